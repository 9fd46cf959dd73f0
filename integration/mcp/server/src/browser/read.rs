//! A page with its frames as text, one page of that at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aio_sys::{Result, fail};
use serde::Serialize;
use serde_json::json;

use super::text::{page, text_of};
use super::turn::{Outcome, Turn};
use super::world::MAX_FRAMES;
use crate::tools::PAGE_BYTES;

/// Of a page with all its frames.
const MAX_BYTES: usize = 16 << 20;
const CUT: &str = "[The page is too long, and the rest is left out. Give a target to read a part of it.]\n";

/// It outlives the browser, so that an old ref never names another element.
static NEXT_REF: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Outline,
    Markdown,
    Html,
}

pub struct Page {
    pub outcome: Outcome,
    pub text: String,
    pub next_cursor: Option<usize>,
}

impl Turn<'_> {
    /// A cursor goes on in the text that the first page was cut from.
    pub async fn read_page(&self, format: Format, target: Option<String>, cursor: usize) -> Result<Page> {
        let kept = self
            .tab
            .state()
            .pages
            .clone()
            .filter(|kept| cursor > 0 && (kept.0, &kept.1) == (format, &target));

        let whole: Arc<str> = match kept {
            Some((.., whole)) => whole,
            // Looking at the page must not answer its question.
            None if self.is_asking() && format == Format::Outline => "".into(),
            None => self.read(self.whole_text(format, target.as_deref())).await?.into(),
        };
        if cursor > whole.len() {
            fail!("the cursor is beyond the end, so the page has changed; start again without it");
        }
        let outcome = self.finish().await?;
        let room = PAGE_BYTES.saturating_sub(json!(outcome).to_string().len()).max(PAGE_BYTES / 4);
        let (text, next_cursor) = page(&whole, cursor, room);
        let text = text.into();
        self.tab.state().pages = (cursor > 0 || next_cursor.is_some()).then_some((format, target, whole));
        Ok(Page { outcome, text, next_cursor })
    }

    async fn whole_text(&self, format: Format, target: Option<&str>) -> Result<String> {
        let frame = match target {
            Some(target) => self.locate(target, "hold", json!({})).await?.frame,
            None => self.tab.target.clone(),
        };
        if format != Format::Html {
            self.introduce_frames().await;
        }
        let mut reading = Reading { turn: self, format, text: String::new(), frames: 0 };
        reading.add(&frame, target.is_some(), "").await?;
        reading.text.truncate(reading.text.trim_end().len());
        Ok(reading.text)
    }
}

struct Reading<'a> {
    turn: &'a Turn<'a>,
    format: Format,
    text: String,
    frames: usize,
}

impl Reading<'_> {
    async fn add(&mut self, frame: &str, is_held: bool, indent: &str) -> Result<()> {
        let first_ref = NEXT_REF.load(Ordering::Relaxed);
        let order = json!({"format": self.format, "isHeld": is_held, "nextRef": first_ref});
        let read = self.turn.script_anew(frame, "read", order).await?;
        self.turn.take_title(frame, &read);
        let next_ref = read["nextRef"].as_u64().unwrap_or_default();
        NEXT_REF.fetch_max(next_ref.min(first_ref + MAX_BYTES as u64), Ordering::Relaxed);
        for part in read["parts"].as_array().into_iter().flatten() {
            if self.text.len() > MAX_BYTES {
                break;
            }
            match part.as_str() {
                Some("") => {}
                Some(line) => self.text.extend([indent, line, "\n"]),
                None if self.frames < MAX_FRAMES => {
                    self.frames += 1;
                    let indent = [indent, text_of(&part["indent"])].concat();
                    if Box::pin(self.add(text_of(&part["frame"]), false, &indent)).await.is_err() {
                        self.text.extend([&indent, "[This frame cannot be read.]\n"]);
                    }
                }
                None => {}
            }
        }
        if (read["isCut"] == true || self.text.len() > MAX_BYTES) && !self.text.ends_with(CUT) {
            self.text += CUT;
        }
        Ok(())
    }
}

//! Editors that splice text into a file, so that every other byte stays and a removal undoes an insertion.
//!
//! The parsers only supply positions: their own editors reflow one-line JSON and rewrite TOML's line endings.

pub mod json;
pub mod markdown;
pub mod toml;

use std::ops::Range;

use aio_sys::Result;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Toml,
}

impl Syntax {
    pub fn get(self, text: &str, keys: &[&str]) -> Result<Option<Value>> {
        match self {
            Self::Json => json::get(text, keys),
            Self::Toml => toml::get(text, keys),
        }
    }

    pub fn set(self, text: &mut String, keys: &[&str], value: &Value) -> Result<()> {
        match self {
            Self::Json => json::set(text, keys, value),
            Self::Toml => toml::set(text, keys, value),
        }
    }

    pub fn remove(self, text: &mut String, keys: &[&str]) -> Result<()> {
        match self {
            Self::Json => json::remove(text, keys),
            Self::Toml => toml::remove(text, keys),
        }
    }
}

const BREAKS: [char; 2] = ['\r', '\n'];

fn newline(text: &str) -> &'static str {
    match text.rfind(BREAKS) {
        _ if text.contains("\r\n") => "\r\n",
        Some(last) if text[last..].starts_with('\r') => "\r",
        _ => "\n",
    }
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind(BREAKS).map_or(0, |found| found + 1)
}

/// The whole lines that `range` touches.
fn lines(text: &str, range: Range<usize>) -> Range<usize> {
    let past = |at: usize| at + if text[at..].starts_with("\r\n") { 2 } else { 1 };
    let end = text[range.end..].find(BREAKS).map_or(text.len(), |found| past(range.end + found));
    line_start(text, range.start)..end
}

/// Adds one line break and then `paragraph`, which ends with one.
fn append_paragraph(text: &mut String, paragraph: &str) {
    let newline = newline(text);
    if !text.is_empty() {
        text.push_str(newline);
    }
    text.push_str(&paragraph.replace('\n', newline));
}

/// Removes whole lines, and the line break before them unless that would join two others.
fn remove_paragraph(text: &mut String, lines: Range<usize>) {
    let before = &text[..lines.start];
    let shorter = before.strip_suffix("\r\n").or(before.strip_suffix(BREAKS)).unwrap_or(before);
    let start =
        if shorter.ends_with(BREAKS) || lines.end == text.len() { shorter.len() } else { lines.start };
    text.replace_range(start..lines.end, "");
}

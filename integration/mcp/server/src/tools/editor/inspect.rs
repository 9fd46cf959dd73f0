//! The tool that asks the editor's language servers.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::check_path;
use crate::editor::{Access, MAX_PATH_BYTES, Session};
use crate::hub::{Call, Hub};
use crate::tools::{Effect, OwnTool, PAGE_BYTES};

const LIMIT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_ITEMS: usize = 2000;
const MAX_QUERY_BYTES: usize = 1000;

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Diagnostics,
    Symbols,
    Definitions,
    References,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    #[serde(default)]
    kind: Kind,
    /// Default: all open files for diagnostics, the workspace for symbols with a query, else the active file.
    path: Option<String>,
    /// Of the symbol whose definitions or references are wanted. Default: the cursor's.
    line: Option<NonZeroU32>,
    column: Option<NonZeroU32>,
    /// A symbol's name: to search for, or in place of column.
    query: Option<String>,
    /// How many items to skip.
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Item {
    path: String,
    line: u32,
    column: u32,
    /// The message, the symbol's name, or the line of code.
    text: String,
    /// The severity, or the kind of symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    /// The source and code, or the enclosing symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<Item>,
    /// Where each item's path leads.
    real: BTreeMap<String, String>,
    remarks: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    items: Vec<Item>,
    total: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
}

impl OwnTool for Inspect {
    const NAME: &str = "vscode_inspect";
    const TITLE: &str = "Ask VS Code's language servers";
    const DESCRIPTION: &str = "List a file's errors and warnings, the symbols of a file or the workspace, or a symbol's \
        definitions or references. Unsaved changes count. Built in: TypeScript, JavaScript, JSON, CSS, HTML, Markdown.";
    const EFFECT: Effect = Effect::Reads;
    type Output = Found;

    fn check(&self) -> Result<(), String> {
        if self.query.as_ref().is_some_and(|query| query.len() > MAX_QUERY_BYTES) {
            return Err(format!("query is over {MAX_QUERY_BYTES} bytes"));
        }
        check_path(self.path.as_deref())
    }

    async fn run(mut self, hub: &'static Hub, call: &Arc<Call>) -> Result<Found> {
        let session = Session::begin(hub, call).await?;
        let spans_files =
            matches!((self.kind, &self.query), (Kind::Diagnostics, _) | (Kind::Symbols, Some(_)));
        if self.path.is_some() || !spans_files {
            self.path = Some(session.file(self.path.as_deref(), Access::Read).await?);
        }
        let answer = session.ask_within(LIMIT, "inspect", &self, MAX_ANSWER_BYTES).await?;
        let Answer { mut items, real, remarks } = answer.ok_or_else(|| {
            Error::new(format!("the language server did not answer within {} s", LIMIT.as_secs()))
        })?;
        remarks.iter().take(5).for_each(|remark| call.note(format!("{remark:.300}")));
        items.truncate(MAX_ITEMS);
        let (found, mut verdicts) = (items.len(), BTreeMap::new());
        items.retain(|Item { path, .. }| {
            let may_read =
                |path: &String| path.len() <= MAX_PATH_BYTES && session.permit(path, Access::Read).is_ok();
            *verdicts
                .entry(path.clone())
                .or_insert_with(|| may_read(path) && real.get(path).is_some_and(may_read))
        });
        if items.len() < found {
            call.note(format!(
                "Left out: {} in files that the policy does not let you read.",
                found - items.len()
            ));
        }
        Ok(page(items, self.offset))
    }
}

fn page(items: Vec<Item>, offset: usize) -> Found {
    let (total, mut bytes, mut end) = (items.len(), 0, offset);
    let mut shown = Vec::new();
    for item in items.into_iter().skip(offset) {
        bytes += json!(item).to_string().len() + 1;
        if bytes > PAGE_BYTES && end > offset {
            break;
        }
        end += 1;
        // One that fills a page alone is not what the extension sends.
        shown.extend((bytes <= PAGE_BYTES).then_some(item));
    }
    Found { items: shown, total, next_offset: (end < total).then_some(end) }
}

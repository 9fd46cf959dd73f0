//! The editor's tools that open, read, change and save a file.

mod command;
mod inspect;

use std::num::NonZeroU32;
use std::sync::Arc;

use aio_sys::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Effect, OwnTool, PAGE_BYTES, Tool, of_component};
use crate::editor::{Access, MAX_PATH_BYTES, Session};
use crate::hub::{Call, Hub};
use crate::lock;

const MAX_TEXT_BYTES: usize = 8 << 20;

pub fn all() -> Vec<Tool> {
    vec![
        of_component::<Open>(),
        of_component::<Get>(),
        of_component::<Set>(),
        of_component::<Save>(),
        of_component::<command::Run>(),
        of_component::<inspect::Inspect>(),
    ]
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Place {
    line: u32,
    column: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Document {
    path: String,
    language: String,
    lines: u32,
    /// It has unsaved changes.
    dirty: bool,
    /// The file has changed under the unsaved changes, or the sandbox has restarted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    changed_on_disk: bool,
    encoding: String,
    line_ending: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Place>,
    /// The file was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<bool>,
}

fn check_path(path: Option<&str>) -> Result<(), String> {
    match path {
        Some("") => Err("path is empty".into()),
        Some(path) if path.len() > MAX_PATH_BYTES => Err(format!("path is over {MAX_PATH_BYTES} bytes")),
        Some(path) if path.contains('\0') => Err("path has a NUL in it".into()),
        _ => Ok(()),
    }
}

/// Finds a file for a tool whose result names it.
async fn named(session: &Session<'_>, path: Option<&str>, access: Access<'_>) -> Result<String> {
    let found = session.file(path, access).await?;
    if let (None, Access::Write(_)) = (path, access) {
        session.check_is_meant(&found)?;
    }
    lock(&session.hub.editor_work).last_named = Some(found.clone());
    Ok(found)
}

async fn save(session: &Session<'_>, path: &str, overwrite: bool) -> Result<Document> {
    session.claim_saves(Some(path));
    session.ask("save", json!({"path": path, "overwrite": overwrite})).await
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Open {
    path: String,
    /// Puts the cursor there. Lines and columns count from 1.
    line: Option<NonZeroU32>,
    column: Option<NonZeroU32>,
    /// VS Code's name for it, such as shiftjis, if the file is not in UTF-8.
    encoding: Option<String>,
}

impl OwnTool for Open {
    const NAME: &str = "vscode_open_file";
    const TITLE: &str = "Open a file in VS Code";
    const DESCRIPTION: &str = "Open a text file in VS Code and make it the active one. A person who has the editor \
        open sees it. The first call starts the editor, which takes some seconds.";
    const EFFECT: Effect = Effect::Reads;
    type Output = Document;

    fn check(&self) -> Result<(), String> {
        check_path(Some(&self.path))
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Document> {
        let session = Session::begin(hub, call).await?;
        let path = named(&session, Some(&self.path), Access::Read).await?;
        session.ask("open", Self { path, ..self }).await
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Get {
    /// Default: the active file.
    path: Option<String>,
    start_line: Option<NonZeroU32>,
    start_column: Option<NonZeroU32>,
    /// The last line to return.
    end_line: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Selection {
    start: Place,
    end: Place,
    /// Its first 1,000 bytes.
    text: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Next {
    start_line: u32,
    start_column: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Content {
    #[serde(flatten)]
    document: Document,
    content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    selection: Option<Selection>,
    /// There is more, which these arguments return.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Next>,
}

impl OwnTool for Get {
    const NAME: &str = "vscode_get_content";
    const TITLE: &str = "Read a file in VS Code";
    const DESCRIPTION: &str = "Read a file as VS Code has it, unsaved changes included, with its cursor and selection. Long text comes in pages.";
    const EFFECT: Effect = Effect::Reads;
    type Output = Content;

    fn check(&self) -> Result<(), String> {
        if self.end_line.is_some() && self.end_line < self.start_line {
            return Err("end_line is before start_line".into());
        }
        check_path(self.path.as_deref())
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Content> {
        let session = Session::begin(hub, call).await?;
        let path = Some(named(&session, self.path.as_deref(), Access::Read).await?);
        let mut params = json!(Self { path, ..self });
        params["bytes"] = PAGE_BYTES.into();
        session.ask("get", params).await
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Set {
    /// The whole new text, or with start_line the new text of those lines.
    content: Option<String>,
    /// Default: the active file.
    path: Option<String>,
    /// Text that is in the file exactly once, to be replaced by new.
    old: Option<String>,
    new: Option<String>,
    start_line: Option<NonZeroU32>,
    /// The last line to replace. Default: start_line. One less than start_line inserts.
    end_line: Option<u32>,
    /// Saves the file too.
    #[serde(default)]
    save: bool,
}

impl OwnTool for Set {
    const NAME: &str = "vscode_set_content";
    const TITLE: &str = "Change a file in VS Code";
    const DESCRIPTION: &str = "Change a file's text in VS Code, as one step that can be undone: all of it (content), \
        one match (old and new), or some lines (content, start_line, end_line). The disk changes only at a save.";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Document;

    fn check(&self) -> Result<(), String> {
        let (start, end) = (self.start_line.map(NonZeroU32::get), self.end_line);
        match (&self.content, &self.old, &self.new, start, end) {
            (_, Some(old), ..) if old.is_empty() => return Err("old is empty".into()),
            (Some(_), None, None, Some(start), Some(end)) if end < start - 1 => {
                return Err("end_line is before start_line".into());
            }
            (Some(_), None, None, Some(_), _) | (Some(_), None, None, None, None) => {}
            (None, Some(_), Some(_), None, None) => {}
            _ => return Err("give content, or old and new, or content and start_line".into()),
        }
        if [&self.content, &self.old, &self.new].into_iter().flatten().any(|text| text.len() > MAX_TEXT_BYTES)
        {
            return Err("the text is over the editor's limit of 8M".into());
        }
        check_path(self.path.as_deref())
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Document> {
        let session = Session::begin(hub, call).await?;
        let text = self.content.as_deref().or(self.new.as_deref());
        let path = named(&session, self.path.as_deref(), Access::Write(text)).await?;
        if self.old.is_some() {
            // Whether it matches tells what the file holds.
            session.file(Some(&path), Access::Read).await?;
        }
        let saves = self.save;
        let changed = session.ask("set", Self { path: Some(path.clone()), ..self }).await?;
        if saves { save(&session, &path, false).await } else { Ok(changed) }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Save {
    /// Default: the active file.
    path: Option<String>,
    /// Saves even if the file has changed on the disk since the unsaved changes began.
    #[serde(default)]
    overwrite: bool,
}

impl OwnTool for Save {
    const NAME: &str = "vscode_save_file";
    const TITLE: &str = "Save a file in VS Code";
    const DESCRIPTION: &str = "Write a file's unsaved changes in VS Code to the sandbox's disk.";
    const EFFECT: Effect = Effect::Replaces;
    type Output = Document;

    fn check(&self) -> Result<(), String> {
        check_path(self.path.as_deref())
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Document> {
        let session = Session::begin(hub, call).await?;
        let path = named(&session, self.path.as_deref(), Access::Write(None)).await?;
        save(&session, &path, self.overwrite).await
    }
}

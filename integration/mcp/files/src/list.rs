//! `file_list`: a folder's entries, or the paths that match a glob.

use std::fs;

use aio_sys::{Result, fail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::Rows;
use crate::walk::{Item, Walk};
use crate::{FileTool, Place};

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The folder. Default: the working directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Only what matches: `*.rs` by name at any depth, `src/**/*.{c,h}` from `path`, `!tests` to leave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glob: Option<String>,
    /// How many levels to list. Default 1, or all with `glob`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub depth: Option<usize>,
    /// Include .git and git-ignored files.
    #[serde(default)]
    pub all: bool,
    /// The entries to skip: the last page's `next_offset`. Default 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// There is more: pass this as `offset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    /// What was left out, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Entry {
    pub path: String,
    #[serde(rename = "type")]
    pub kind: EntryKind,
    /// A file's size in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Where a link leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum EntryKind {
    File,
    Dir,
    Link,
    Other,
}

impl FileTool for List {
    const NAME: &str = "file_list";
    const DESCRIPTION: &str = "List a folder in the sandbox, or find files by `glob`. Sorted by name, about 10 KB \
        a page. Dotfiles are shown; .git and git-ignored files only with `all`.";
    type Output = Listing;

    fn run(self, place: &Place) -> Result<Listing> {
        let depth = self.depth.unwrap_or(if self.glob.is_some() { usize::MAX } else { 1 });
        if depth == 0 {
            fail!("`depth` counts from 1; raise it or leave it out");
        }
        let mut page = Rows::starting_at(self.offset);
        let walk = Walk::new(place, self.path.as_deref(), self.glob.as_deref(), self.all)?;
        let note = walk.run(depth, |item| Ok(page.offer(|| describe(&item))))?;
        Ok(Listing { entries: page.rows, next_offset: page.next_offset, note })
    }
}

fn describe(item: &Item) -> Entry {
    let entry =
        Entry { path: item.shown.display().to_string(), kind: EntryKind::Other, size: None, target: None };
    if item.kind.is_file() {
        Entry { kind: EntryKind::File, size: fs::metadata(item.path).ok().map(|file| file.len()), ..entry }
    } else if item.kind.is_symlink() {
        let target = fs::read_link(item.path).ok().map(|target| target.display().to_string());
        Entry { kind: EntryKind::Link, target, ..entry }
    } else if item.kind.is_dir() {
        Entry { kind: EntryKind::Dir, ..entry }
    } else {
        entry
    }
}

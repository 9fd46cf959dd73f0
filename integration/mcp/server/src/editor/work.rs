//! The open files and the unsaved text. They are kept here, so that they outlive any window, and the editor too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_DRAFTS: usize = 256;
const MAX_DRAFT_BYTES: usize = 64 << 20;
pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub struct Work {
    pub view: View,
    /// The file of the last result, which is the one that the agent takes for the active one.
    pub last_named: Option<String>,
    drafts: BTreeMap<String, Kept>,
    last_revision: u64,
    /// The start of the sandbox whose files the drafts began from.
    since: Option<SystemTime>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct View {
    pub active: Option<Cursor>,
    pub open: Vec<String>,
    #[serde(skip_serializing)]
    pub focused: bool,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    pub path: String,
    line: u32,
    column: u32,
}

/// The unsaved text of one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    /// Text that is too large stays with its window.
    text: Option<String>,
    /// The digest of the text that the changes began from. Without one, they conflict with any file.
    base: String,
    encoding: String,
}

/// What is left of a [`Draft`] for another server.
#[derive(Serialize, Deserialize)]
pub struct Text {
    text: String,
    encoding: String,
}

struct Kept {
    draft: Arc<Draft>,
    revision: u64,
    window: u64,
}

/// The revision of each draft that one window has.
pub type Known = BTreeMap<String, u64>;

impl View {
    pub fn is_bounded(&self) -> bool {
        let mut paths = self.open.iter().chain(self.active.iter().map(|active| &active.path));
        self.open.len() <= 100 && paths.all(|path| path.len() <= MAX_PATH_BYTES)
    }
}

impl Draft {
    fn bytes(&self) -> usize {
        self.text.as_ref().map_or(0, String::len)
    }

    pub fn is_bounded(&self) -> bool {
        self.base.len() <= 64 && self.encoding.len() <= 64
    }
}

impl Work {
    pub fn unsaved(&self) -> impl Iterator<Item = &String> {
        self.drafts.keys()
    }

    /// Takes a window's word on one file. With `false`, there is no room even for its name.
    pub fn record(&mut self, window: u64, known: &mut Known, path: String, draft: Option<Draft>) -> bool {
        self.drafts.remove(&path);
        known.remove(&path);
        let Some(mut draft) = draft else { return true };
        if self.drafts.len() >= MAX_DRAFTS {
            return false;
        }
        draft.text.take_if(|text| self.bytes() + text.len() > MAX_DRAFT_BYTES);
        self.last_revision += 1;
        known.insert(path.clone(), self.last_revision);
        self.drafts.insert(path, Kept { draft: draft.into(), revision: self.last_revision, window });
        true
    }

    /// The next file in which a window is behind, and from now on counts as up to date.
    pub fn next_for(&self, known: &mut Known) -> Option<(String, Option<Arc<Draft>>)> {
        if let Some(path) = known.keys().find(|path| !self.drafts.contains_key(*path)).cloned() {
            known.remove(&path);
            return Some((path, None));
        }
        let (path, kept) =
            self.drafts.iter().find(|(path, kept)| known.get(*path) != Some(&kept.revision))?;
        known.insert(path.clone(), kept.revision);
        Some((path.clone(), Some(kept.draft.clone())))
    }

    fn bytes(&self) -> usize {
        self.drafts.values().map(|kept| kept.draft.bytes()).sum()
    }

    /// For an editor in the sandbox's start at `since`. Returns the files whose text is of an earlier start, which
    /// no tool saves unasked from now on: a restore or a discard was meant to drop changes like these.
    pub fn carry_into(&mut self, since: Option<SystemTime>) -> Vec<String> {
        if std::mem::replace(&mut self.since, since) == since {
            return Vec::new();
        }
        self.drafts.values_mut().for_each(|kept| Arc::make_mut(&mut kept.draft).base.clear());
        self.unsaved().cloned().collect()
    }

    pub fn texts(&self) -> BTreeMap<String, Text> {
        let text = |(path, Kept { draft, .. }): (&String, &Kept)| {
            Some((path.clone(), Text { text: draft.text.clone()?, encoding: draft.encoding.clone() }))
        };
        self.drafts.iter().filter_map(text).collect()
    }

    /// Whether [`Self::inherit`] would lose nothing.
    pub fn has_room_for(&self, files: &BTreeMap<String, Text>) -> bool {
        self.drafts.len() + files.len() <= MAX_DRAFTS
            && self.bytes() + files.values().map(|file| file.text.len()).sum::<usize>() <= MAX_DRAFT_BYTES
            && !files.keys().any(|path| self.drafts.contains_key(path))
    }

    /// The sandbox may have been restored since, so no tool saves these unasked either.
    pub fn inherit(&mut self, files: BTreeMap<String, Text>) {
        for (path, Text { text, encoding }) in files {
            let draft = Draft { text: Some(text), base: String::new(), encoding };
            self.record(u64::MAX, &mut Known::new(), path, Some(draft));
        }
    }

    /// Forgets and returns the files whose text only that window had.
    pub fn lost_with(&mut self, window: u64) -> Vec<String> {
        let is_lost = |_: &String, kept: &mut Kept| kept.window == window && kept.draft.text.is_none();
        self.drafts.extract_if(.., is_lost).map(|(path, _)| path).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(bytes: usize) -> Option<Draft> {
        Some(Draft { text: Some("x".repeat(bytes)), base: "digest".into(), encoding: "utf8".into() })
    }

    #[test]
    fn text_loses_its_base_with_the_sandboxs_start_but_not_with_the_editor() {
        let (mut work, first) = (Work::default(), Some(SystemTime::UNIX_EPOCH));
        work.carry_into(first);
        work.record(1, &mut Known::new(), "/a".into(), draft(1));
        assert!(work.carry_into(first).is_empty());
        assert_eq!(work.drafts["/a"].draft.base, "digest");
        assert_eq!(work.carry_into(Some(SystemTime::now())), ["/a"]);
        assert_eq!(work.drafts["/a"].draft.base, "");
    }

    #[test]
    fn another_servers_text_never_replaces_this_ones() {
        let mut work = Work::default();
        work.record(1, &mut Known::new(), "/a".into(), draft(1));
        assert!(!work.has_room_for(&work.texts()));
        assert!(Work::default().has_room_for(&work.texts()));
    }

    #[test]
    fn another_window_gets_each_change_once_and_its_author_never() {
        let (mut work, mut author, mut other) = (Work::default(), Known::new(), Known::new());
        work.record(1, &mut author, "/a".into(), draft(1));
        work.record(1, &mut author, "/a".into(), draft(2));
        assert!(work.next_for(&mut author).is_none());
        assert_eq!(work.next_for(&mut other).unwrap().1.unwrap().bytes(), 2);
        assert!(work.next_for(&mut other).is_none());
        work.record(1, &mut author, "/a".into(), None);
        assert!(work.next_for(&mut other).unwrap().1.is_none());
        assert!(work.next_for(&mut other).is_none());
    }

    #[test]
    fn text_past_the_bound_is_reported_as_lost_with_its_window() {
        let (mut work, mut known) = (Work::default(), Known::new());
        work.record(1, &mut known, "/fits".into(), draft(MAX_DRAFT_BYTES));
        work.record(1, &mut known, "/over".into(), draft(1));
        assert!(work.lost_with(2).is_empty());
        assert_eq!(work.lost_with(1), ["/over"]);
        let taken = (0..MAX_DRAFTS).filter(|name| work.record(1, &mut known, name.to_string(), draft(0)));
        assert_eq!(taken.count(), MAX_DRAFTS - 1);
    }
}

//! The open files and the unsaved text. They are kept here, so that they outlive any window, and the editor too.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_DRAFTS: usize = 256;
const MAX_DRAFT_BYTES: usize = 64 << 20;
/// The start of the name of a file of drafts.
const PUT_AWAY: &str = "unsaved-";
pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub struct Work {
    pub view: View,
    /// The file of the last result, which is the one that the agent takes for the active one.
    pub last_named: Option<String>,
    drafts: BTreeMap<String, Kept>,
    last_revision: u64,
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
#[derive(Serialize, Deserialize)]
pub struct Draft {
    /// Text that is too large stays with its window.
    text: Option<String>,
    /// The digest of the text that the changes began from.
    base: String,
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
        let taken: usize = self.drafts.values().map(|kept| kept.draft.bytes()).sum();
        draft.text.take_if(|text| taken + text.len() > MAX_DRAFT_BYTES);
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

    /// Leaves the unsaved text in `folder`, for a later server.
    pub fn put_away(&self, folder: &Path) -> Result<()> {
        let whole = self.drafts.iter().filter(|(_, kept)| kept.draft.text.is_some());
        let drafts = BTreeMap::from_iter(whole.map(|(path, kept)| (path, &*kept.draft)));
        if drafts.is_empty() {
            return Ok(());
        }
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec(&drafts)?)?;
            file.persist(folder.join(format!("{PUT_AWAY}{}.json", crate::ids::short())))
                .map_err(std::io::Error::from)
        };
        write()
            .map(drop)
            .context(|| format!("cannot keep the editor's unsaved changes in {}", escaped(folder)))
    }

    /// Takes what earlier servers have left in `folder`. Of two servers, only the one that removes a file has it.
    pub fn left_in(folder: &Path) -> Vec<(String, Draft)> {
        let take = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.starts_with(PUT_AWAY).then_some(())?;
            let drafts: BTreeMap<_, _> = serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?;
            fs::remove_file(entry.path()).ok().and(Some(drafts))
        };
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(take).flatten().collect()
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
        Some(Draft { text: Some("x".repeat(bytes)), base: String::new(), encoding: "utf8".into() })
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

//! What a run saw when it started, as far as that is still known when it ends.
//!
//! Meanwhile the user may have applied or discarded the layers below it, and other runs may have added to
//! them. An editor refreshes git's index all the time, so that one file of the host's is kept open too.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::files::is_dir;
use super::part::Part;
use super::places::Place;
use super::stack::{Found, Stack};
use super::state::Base;
use super::track::Journal;
use crate::git::index::{self, Index};

/// Of a run that was killed, only the time and the generation are known.
pub struct Outset<'a> {
    pub time_ns: i64,
    pub generation: u64,
    pub layers: Stack,
    /// The path of the host's index, and that file as it was.
    pub index: Option<(&'a Path, &'a File)>,
    /// The same file for the work tree, wherever it lies, and its content once read.
    pub tracked: Option<(&'a File, OnceCell<Option<Index>>)>,
    /// Of a named sandbox, which has had a new look at the host for each command.
    pub journal: Option<&'a Journal>,
}

impl Outset<'_> {
    /// What the host did to `path` before this time, the run has seen.
    pub fn time_of(&self, path: &Path) -> i64 {
        self.journal.map_or(0, |journal| journal.time_of(path)).max(self.time_ns)
    }

    /// The inode of the file that git had at `path`, if it tracked one.
    pub fn tracked_inode(&self, path: &Path) -> Option<u32> {
        let (file, index) = self.tracked.as_ref()?;
        index
            .get_or_init(|| Index::parse(&read(file).ok()?, |_| None))
            .as_ref()?
            .inode(path.as_os_str().as_bytes())
    }

    /// The file that the run first saw at `path`.
    pub fn version(&self, part: &Part, path: &Path, place: Place) -> io::Result<Option<Base>> {
        let (mode, digest) = match (self.layers.get(path)?, self.index) {
            (Found::Node(node), _) if !is_dir(&node.stat) => {
                (node.stat.st_mode, Some(part.digest(path, place, &node)?))
            }
            (Found::Host, None) => return Ok(self.journal.and_then(|journal| journal.first_version(path))),
            (Found::Host, Some((index, file))) if index == path => {
                let metadata = file.metadata()?;
                // Git replaces the file, so one that still has its name is as good as the host's.
                if metadata.nlink() > 0 {
                    return Ok(None);
                }
                (metadata.mode(), part.staged_in(path, &read(file)?))
            }
            _ => return Ok(None),
        };
        Ok(digest.map(|digest| Base { mode, digest: Some(digest), stamp: None, lost: false }))
    }
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().min(index::MAX_BYTES) as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}

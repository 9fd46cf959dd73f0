//! What a run saw when it started, as far as that is still known when it ends.
//!
//! Meanwhile the user may have applied or discarded the layers below it, and other runs may have added to
//! them. An editor refreshes git's index all the time, so that one file of the host's is kept open too.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::files::is_dir;
use super::part::Part;
use super::places::Place;
use super::stack::{Found, Stack};
use super::state::Base;
use crate::git::index;

/// Of a run that was killed, only the time and the generation are known.
pub struct Outset<'a> {
    pub time_ns: i64,
    pub generation: u64,
    pub layers: Stack,
    /// The path of the host's index, and that file as it was.
    pub index: Option<(&'a Path, &'a File)>,
}

impl Outset<'_> {
    /// The file that the run first saw at `path`.
    pub fn version(&self, part: &Part, path: &Path, place: Place) -> io::Result<Option<Base>> {
        let (mode, digest) = match (self.layers.get(path)?, self.index) {
            (Found::Node(node), _) if !is_dir(&node.stat) => {
                (node.stat.st_mode, Some(part.digest(path, place, &node)?))
            }
            (Found::Host, Some((index, file))) if index == path => {
                let metadata = file.metadata()?;
                // Git replaces the file, so one that still has its name is as good as the host's.
                if metadata.nlink() > 0 {
                    return Ok(None);
                }
                let mut bytes = vec![0; metadata.len().min(index::MAX_BYTES) as usize];
                file.read_exact_at(&mut bytes, 0)?;
                (metadata.mode(), part.staged_in(path, &bytes))
            }
            _ => return Ok(None),
        };
        Ok(digest.map(|digest| Base { mode, digest: Some(digest), stamp: None, lost: false }))
    }
}

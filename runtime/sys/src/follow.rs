//! Resolving a path's links inside a tree that the kernel cannot be asked about, such as unmounted layers.

use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

/// The kernel's own limit on links in one path.
pub const MAX_LINKS: u32 = 40;
/// Of the path and the links' targets together.
const MAX_NAMES: usize = 1024;

/// What is at a place, and for a link its target.
pub type Found = (FileType, PathBuf);

/// Returns where `path` leads, relative to the top, and what is there. `look` is given relative paths without
/// links. The last names need not exist.
pub fn follow(
    path: &Path,
    look: impl Fn(&Path) -> io::Result<Option<Found>>,
) -> io::Result<(PathBuf, Option<FileType>)> {
    let (mut real, mut ahead, mut links) = (PathBuf::new(), path.to_path_buf(), 0..MAX_LINKS);
    let mut kind = Some(FileType::Directory);
    for _ in 0..MAX_NAMES {
        let mut parts = ahead.components();
        let Some(part) = parts.next() else { return Ok((real, kind)) };
        let mut rest = parts.as_path().to_path_buf();
        match part {
            _ if kind.is_some_and(|kind| !kind.is_dir()) => return Err(Errno::NOTDIR.into()),
            Component::RootDir => real.clear(),
            Component::ParentDir => drop(real.pop()),
            Component::Normal(name) => {
                let next = real.join(name);
                match kind.map_or(Ok(None), |_| look(&next))? {
                    Some((FileType::Symlink, target)) => {
                        rest = links.next().map(|_| target.join(rest)).ok_or(Errno::LOOP)?;
                    }
                    found => (real, kind) = (next, found.map(|(kind, _)| kind)),
                }
            }
            _ => {}
        }
        ahead = rest;
    }
    Err(Errno::NAMETOOLONG.into())
}

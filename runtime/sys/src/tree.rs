//! Listing and removing folders below a descriptor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::paths::if_exists;

/// How deep [`remove_tree`] recurses before it moves the rest up.
const MAX_RECURSION: usize = 64;

pub fn open_dir(dir: impl AsFd, path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    let path = Some(path.as_ref()).filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::openat(
        dir,
        path,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

pub fn list(dir: impl AsFd, path: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::new(open_dir(dir, path)?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        names.extend((name != "." && name != "..").then(|| name.to_owned()));
    }
    Ok(names)
}

/// Removes whatever is at `path`, however deep and whatever its modes. Nothing else may be changing it.
pub fn remove_tree(dir: impl AsFd, path: impl AsRef<Path>) -> io::Result<()> {
    remove(dir.as_fd(), path.as_ref(), None, &mut 0)
}

/// `top` is the outermost folder being removed, and the depth below it.
fn remove(
    dir: BorrowedFd<'_>,
    path: &Path,
    top: Option<(BorrowedFd<'_>, usize)>,
    moved: &mut u64,
) -> io::Result<()> {
    match fs::unlinkat(dir, path, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        removed => return if_exists(removed).map(drop),
    }
    fs::chmodat(dir, path, Mode::RWXU, AtFlags::empty())?;
    if let Some((top, MAX_RECURSION)) = top {
        *moved += 1;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        return Ok(fs::renameat(dir, path, top, format!(".deep-{now}-{moved}"))?);
    }
    let folder = open_dir(dir, path)?;
    let below = top.map_or((folder.as_fd(), 1), |(top, depth)| (top, depth + 1));
    loop {
        let before = *moved;
        list(&folder, "")?
            .iter()
            .try_for_each(|name| remove(folder.as_fd(), Path::new(name), Some(below), moved))?;
        if top.is_some() || *moved == before {
            return Ok(fs::unlinkat(dir, path, AtFlags::REMOVEDIR)?);
        }
    }
}

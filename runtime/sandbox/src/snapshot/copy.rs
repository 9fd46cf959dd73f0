//! Copying one file's attributes.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aio_archive::{Metadata, read_xattrs};
use rustix::fs::{self, AtFlags, Gid, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use crate::paths::kind;
use crate::pending::files::{is_dir, permissions, times};
use crate::pending::layer::ORIGIN;

/// For a file or a folder that has been filled, and has no extended attributes yet.
pub fn attributes(from: BorrowedFd<'_>, stat: &Stat, to: BorrowedFd<'_>) -> io::Result<()> {
    let xattrs = read_xattrs(from)?;
    // Its value is a handle into a mount that the copy will not be part of.
    if is_dir(stat) || xattrs.iter().any(|(name, _)| name == ORIGIN.as_bytes()) {
        fs::fsetxattr(to, ORIGIN, b"", XattrFlags::empty())?;
    }
    give_away(to, OsStr::new(""), stat)?;
    Metadata { xattrs, ..Metadata::of(stat) }.apply(to, false)
}

/// For a new link or FIFO, which cannot be opened.
pub fn attributes_at(folder: impl AsFd, name: &OsStr, stat: &Stat) -> io::Result<()> {
    give_away(folder.as_fd(), name, stat)?;
    if !kind(stat).is_symlink() {
        fs::chmodat(&folder, name, permissions(stat), AtFlags::empty())?;
    }
    Ok(fs::utimensat(&folder, name, &times(stat), AtFlags::SYMLINK_NOFOLLOW)?)
}

fn give_away(folder: BorrowedFd<'_>, name: &OsStr, like: &Stat) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(like.st_uid), Gid::from_raw(like.st_gid));
    match fs::chownat(folder, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH) {
        // An id that this user namespace lacks, such as one of the caller's other groups.
        Err(Errno::INVAL) => Ok(()),
        given => Ok(given?),
    }
}

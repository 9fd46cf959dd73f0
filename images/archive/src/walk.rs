//! Visits all that is in a folder, in the order of the paths, and follows no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::tree::{list, open_dir};
use aio_sys::{Context, Result, fail};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};

use crate::MAX_DEPTH;

pub struct Node<'a> {
    folder: BorrowedFd<'a>,
    name: &'a OsStr,
    pub path: &'a Path,
    pub stat: Stat,
}

impl Node<'_> {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub fn is_executable(&self) -> bool {
        self.stat.st_mode & 0o111 != 0
    }

    pub fn open(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(self.folder, self.name, flags, Mode::empty())?.into())
    }

    pub fn target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(self.folder, self.name, Vec::new())?.into_bytes()).into())
    }
}

pub type Visitor<'a> = dyn FnMut(&Node<'_>) -> Result<()> + 'a;

/// Opens a folder that the user named, which may be a link.
pub fn open_top(folder: &Path) -> Result<OwnedFd> {
    fs::open(folder, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .context(|| format!("cannot open {}", escaped(folder)))
}

/// `path` is what `folder` is called. The name `first` in it comes ahead of the others.
pub fn walk(folder: BorrowedFd<'_>, path: &Path, first: Option<&str>, visit: &mut Visitor<'_>) -> Result<()> {
    let cannot_read = |path: &Path| format!("cannot read {}", escaped(path));
    if path.iter().count() > MAX_DEPTH {
        fail!("{:.200} is nested deeper than the limit of {MAX_DEPTH} folders", escaped(path).to_string());
    }
    let mut names = list(folder, "").context(|| cannot_read(path))?;
    let is_later = |name: &OsString| first.is_none_or(|first| name != first);
    names.sort_by(|one, other| (is_later(one), one).cmp(&(is_later(other), other)));
    for name in &names {
        let path = &path.join(name);
        let stat = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).context(|| cannot_read(path))?;
        let node = Node { folder, name, path, stat };
        visit(&node)?;
        if node.kind().is_dir() {
            walk(open_dir(folder, name).context(|| cannot_read(path))?.as_fd(), path, None, visit)?;
        }
    }
    Ok(())
}

//! The host's copy of a project, read through descriptors and never through a link.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use aio_sys::{Errno, Root};
use rustix::fs::{OFlags, Stat};

use super::files::{Node, is_dir, list, stat_at};

pub struct Host {
    pub path: PathBuf,
    root: Root,
    /// The sandbox's own data, where the project holds it. It counts as absent.
    hidden: Option<PathBuf>,
    /// Paths come sorted, so the last folder is usually the next one too.
    last: RefCell<Option<(OsString, Option<Rc<OwnedFd>>)>>,
}

/// Something on the host, with its folder held open.
pub struct HostNode<'a> {
    pub dir: Rc<OwnedFd>,
    pub name: &'a Path,
    pub stat: Stat,
}

impl HostNode<'_> {
    pub fn node(&self) -> Node<'_> {
        Node { dir: self.dir.as_fd(), path: self.name, stat: self.stat }
    }
}

impl Host {
    pub fn open(path: &Path, state_dir: &Path) -> io::Result<Self> {
        let hidden = state_dir.strip_prefix(path).ok().map(PathBuf::from);
        Ok(Self { path: path.into(), root: Root::open(path)?, hidden, last: RefCell::default() })
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.hidden.as_ref().is_some_and(|hidden| path.starts_with(hidden))
    }

    /// Call after making or removing a folder.
    pub fn forget(&self) {
        self.last.take();
    }

    /// An `O_PATH` descriptor, if `path` is a folder and no link leads to it.
    pub fn folder(&self, path: &Path) -> io::Result<Option<Rc<OwnedFd>>> {
        if let Some((_, found)) = self.last.borrow().as_ref().filter(|(last, _)| last == path.as_os_str()) {
            return Ok(found.clone());
        }
        let found = match self.root.resolve_without_links(path, OFlags::PATH | OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => None,
            found => Some(Rc::new(found?)),
        };
        self.last.replace(Some((path.into(), found.clone())));
        Ok(found)
    }

    pub fn get<'a>(&self, path: &'a Path) -> io::Result<Option<HostNode<'a>>> {
        let name = path.file_name().map_or(path, Path::new);
        let Some(dir) = self.folder(path.parent().unwrap_or(path))?.filter(|_| !self.hides(path)) else {
            return Ok(None);
        };
        Ok(stat_at(&*dir, name)?.map(|stat| HostNode { dir, name, stat }))
    }

    pub fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        Ok(self.get(path)?.map(|found| found.stat))
    }

    /// The content of a regular file of at most `limit` bytes.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let file = self.get(path)?.filter(|found| crate::paths::kind(&found.stat).is_file());
        Ok(file.map(|file| file.node().read(limit)).transpose()?.flatten())
    }

    /// The paths directly in `folder`. Anything but a folder has none.
    pub fn children(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let names = self.folder(folder)?.map(|dir| list(&*dir, "")).transpose()?.unwrap_or_default();
        Ok(names.into_iter().map(|name| folder.join(name)).filter(|path| !self.hides(path)).collect())
    }

    /// Appends every path below `folder`.
    pub fn descendants(&self, folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
        let mut next = found.len();
        found.extend(self.children(folder)?);
        while let Some(path) = found.get(next) {
            if !super::is_too_deep(path) && self.stat(path)?.as_ref().is_some_and(is_dir) {
                found.extend(self.children(&path.clone())?);
            }
            next += 1;
        }
        Ok(())
    }
}

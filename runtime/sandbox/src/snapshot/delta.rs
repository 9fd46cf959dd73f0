//! Writing a layer that makes one manifest of an upper layer look like a later one.
//!
//! The upper layer is hostile and may be changing, so each name is opened below its folder's descriptor, and
//! checked again then.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::tree::open_dir;
use aio_sys::{Context, Result, Root};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, XattrFlags};
use rustix::io::Errno;

use super::copy;
use super::manifest::{Beneath, Entry, Kind, Stamp, unless_replaced};
use super::store::Size;
use crate::paths::kind;
use crate::pending::files::copy_content;
use crate::pending::layer::OPAQUE;

/// Where the files of the new layer come from.
pub enum Files<'a> {
    /// They never change, and are linked.
    Sealed,
    /// They are copied. One that an earlier manifest has under any name is linked from the layers that were
    /// written for it, which are given oldest first.
    Live { earlier: Option<&'a Entry>, layers: &'a [Root] },
}

/// A folder that is being read, and its counterpart in the new layer.
#[derive(Clone, Copy)]
struct Pair<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
}

struct Writer<'a> {
    top: BorrowedFd<'a>,
    files: Files<'a>,
    earlier_paths: OnceCell<HashMap<Stamp, PathBuf>>,
    /// For each inode with several names, the one that was written first.
    first_names: HashMap<u64, PathBuf>,
    size: Size,
}

/// Fills the empty folder `to` with what `new`, the manifest of `from`, has beyond `old`. Whatever has vanished
/// since it was made becomes a whiteout, in `new` too.
pub fn write(
    from: BorrowedFd<'_>,
    to: BorrowedFd<'_>,
    old: Option<&Entry>,
    new: &mut Entry,
    files: Files<'_>,
) -> Result<Size> {
    let (earlier_paths, first_names) = (OnceCell::new(), HashMap::new());
    let mut writer = Writer { top: to, files, earlier_paths, first_names, size: Size::default() };
    writer.fill(Pair { from, to }, Path::new(""), old, new).map(|()| writer.size)
}

impl Writer<'_> {
    fn fill(&mut self, pair: Pair<'_>, path: &Path, old: Option<&Entry>, new: &mut Entry) -> Result<()> {
        let cannot = |path: &Path| format!("cannot copy ./{}", escaped(path));
        for (name, was) in old.into_iter().flat_map(|old| &old.children) {
            if was.kind != Kind::Whiteout && !new.children.contains_key(name) {
                self.size.entries += 1;
                add_whiteout(pair.to, name).context(|| cannot(&path.join(name)))?;
            }
        }
        for (name, entry) in &mut new.children {
            let was = old.and_then(|old| old.children.get(name));
            if was.is_some_and(|was| entry.is_still(was)) {
                continue;
            }
            let path = &path.join(name);
            let is_written = match entry.kind {
                Kind::Whiteout => false,
                Kind::Folder(_) => self.add_folder(pair, name, path, was, entry)?,
                _ => self.add_leaf(pair, name, path, entry).context(|| cannot(path))?,
            };
            if !is_written {
                *entry = Entry::default();
                add_whiteout(pair.to, name).context(|| cannot(path))?;
            }
            self.size.entries += 1;
        }
        let mut finish = || {
            self.size.bytes += fs::fstat(pair.to)?.st_blocks as u64 * 512;
            copy::attributes(pair.from, &fs::fstat(pair.from)?, pair.to)
        };
        finish().context(|| cannot(path))
    }

    /// Returns false if it is no longer there.
    fn add_folder(
        &mut self,
        pair: Pair<'_>,
        name: &OsStr,
        path: &Path,
        old: Option<&Entry>,
        new: &mut Entry,
    ) -> Result<bool> {
        // A folder that has become opaque hides the earlier copies of its files too.
        let is_opaque = new.kind == Kind::Folder(Beneath::Hidden);
        let old =
            old.filter(|old| matches!(old.kind, Kind::Folder(_)) && (!is_opaque || old.kind == new.kind));
        let open = || {
            let Some(from) = unless_replaced(open_dir(pair.from, name))? else { return Ok(None) };
            fs::mkdirat(pair.to, name, Mode::RWXU)?;
            let to = open_dir(pair.to, name)?;
            if is_opaque && old.is_none() {
                fs::fsetxattr(&to, OPAQUE, b"y", XattrFlags::empty())?;
            }
            io::Result::Ok(Some((from, to)))
        };
        let Some((from, to)) = open().context(|| format!("cannot copy ./{}", escaped(path)))? else {
            return Ok(false);
        };
        self.fill(Pair { from: from.as_fd(), to: to.as_fd() }, path, old, new).map(|()| true)
    }

    /// Returns false if it is no longer there.
    fn add_leaf(&mut self, pair: Pair<'_>, name: &OsStr, path: &Path, entry: &Entry) -> io::Result<bool> {
        if matches!(self.files, Files::Sealed) {
            match fs::linkat(pair.from, name, pair.to, name, AtFlags::empty()) {
                Err(Errno::MLINK | Errno::XDEV) => {}
                linked => return Ok(linked.map(|()| true)?),
            }
        }
        if let Some(first) = self.first_names.get(&entry.stamp.inode) {
            return Ok(fs::linkat(self.top, first, pair.to, name, AtFlags::empty()).map(|()| true)?);
        }
        if self.link_earlier_copy(pair.to, name, entry).is_some() {
            return Ok(true);
        }
        let stat = match entry.kind {
            Kind::File => self.copy_file(pair, name)?,
            _ => copy_special(pair, name)?,
        };
        if stat.is_some_and(|stat| stat.st_nlink > 1) {
            self.first_names.insert(entry.stamp.inode, path.into());
        }
        Ok(stat.is_some())
    }

    fn copy_file(&mut self, pair: Pair<'_>, name: &OsStr) -> io::Result<Option<Stat>> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened = unless_replaced(fs::openat(pair.from, name, flags | OFlags::RDONLY, Mode::empty()))?;
        let Some(from) = opened.map(File::from) else { return Ok(None) };
        let stat = fs::fstat(&from)?;
        if !kind(&stat).is_file() {
            return Ok(None);
        }
        let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let to = File::from(fs::openat(pair.to, name, flags, Mode::RUSR | Mode::WUSR)?);
        copy_content(&from, &to, stat.st_size as u64)?;
        copy::attributes(from.as_fd(), &stat, to.as_fd())?;
        self.size.bytes += stat.st_blocks as u64 * 512;
        Ok(Some(stat))
    }

    /// The topmost layer that has a path of the earlier manifest has what that manifest describes.
    fn link_earlier_copy(&self, to: BorrowedFd<'_>, name: &OsStr, entry: &Entry) -> Option<()> {
        let Files::Live { earlier: Some(earlier), layers } = self.files else { return None };
        let paths = self.earlier_paths.get_or_init(|| {
            let mut paths = HashMap::new();
            index(earlier, Path::new(""), &mut paths);
            paths
        });
        let path = paths.get(&entry.stamp).filter(|_| !entry.is_restless)?;
        let (folder, old_name) = path.parent().zip(path.file_name())?;
        let link = |layer: &Root| {
            let folder = layer.resolve_without_links(folder, OFlags::PATH | OFlags::DIRECTORY)?;
            fs::linkat(folder, old_name, to, name, AtFlags::empty())
        };
        layers.iter().rev().map(link).find(|linked| *linked != Err(Errno::NOENT))?.ok()
    }
}

fn index(folder: &Entry, path: &Path, paths: &mut HashMap<Stamp, PathBuf>) {
    for (name, entry) in &folder.children {
        match entry.kind {
            Kind::Folder(_) => index(entry, &path.join(name), paths),
            Kind::Whiteout => {}
            _ => paths.extend((!entry.is_restless).then(|| (entry.stamp, path.join(name)))),
        }
    }
}

fn copy_special(pair: Pair<'_>, name: &OsStr) -> io::Result<Option<Stat>> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Some(from) = unless_replaced(fs::openat(pair.from, name, flags, Mode::empty()))? else {
        return Ok(None);
    };
    let stat = fs::fstat(&from)?;
    match kind(&stat) {
        FileType::Symlink => fs::symlinkat(fs::readlinkat(&from, "", Vec::new())?, pair.to, name)?,
        FileType::Fifo => fs::mknodat(pair.to, name, FileType::Fifo, Mode::RUSR, 0)?,
        _ => return Ok(None),
    }
    copy::attributes_at(pair.to, name, &stat).map(|()| Some(stat))
}

fn add_whiteout(folder: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<()> {
    fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)
}

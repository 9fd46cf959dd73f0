//! What an upper layer held, in enough detail to tell later what has changed.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::tree::{list, open_dir};
use aio_sys::{Context, Errno, Error, Result};
use rustix::fs::{self, AtFlags, FileType, Stat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::paths::kind;
use crate::pending::is_too_deep;
use crate::pending::layer::{OPAQUE, ORIGIN};

/// A copy holds two descriptors for each level.
const MAX_DEPTH: usize = 400;
/// A manifest is in memory, and names cost a sandbox next to nothing.
const MAX_ENTRIES: usize = 4_000_000;

/// Seconds and nanoseconds.
pub type Time = (i64, u32);

/// It holds no owner, which would depend on the user namespace that looked.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub changed: Time,
    pub size: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Also a socket: it is of no use without its server, and yet hides what is beneath it.
    #[default]
    Whiteout,
    File,
    Link,
    Fifo,
    Folder(Beneath),
}

/// What the lower layers add to a folder.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Beneath {
    Merged,
    /// They had no such folder.
    Absent,
    Hidden,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub stamp: Stamp,
    /// Its content can change while its stamp does not.
    pub is_restless: bool,
    pub children: BTreeMap<OsString, Entry>,
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let changed = (stat.st_ctime as _, stat.st_ctime_nsec as _);
        Self { inode: stat.st_ino as _, changed, size: stat.st_size as u64 }
    }
}

/// `None` in place of the errors that mean that a name is gone, or now stands for something else.
pub fn unless_replaced<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl Entry {
    pub fn scan(layer: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self { kind: Kind::Folder(Beneath::Merged), ..Self::of_folder(layer, Path::new(""), 0, &mut 0)? })
    }

    fn of_folder(folder: BorrowedFd<'_>, path: &Path, depth: usize, count: &mut usize) -> Result<Self> {
        if depth > MAX_DEPTH || is_too_deep(path) {
            let error = format!("{:.100}... is nested too deeply", escaped(path).to_string());
            return Err(Error::new(error)
                .with_remedy(format!("remove it: the limits are {MAX_DEPTH} folders and 3800 bytes")));
        }
        let cannot = || format!("cannot read ./{}", escaped(path));
        let stamp = Stamp::of(&fs::fstat(folder).context(cannot)?);
        let mut entry =
            Self { kind: Kind::Folder(beneath(folder).context(cannot)?), stamp, ..Self::default() };
        let names = list(folder, "").context(cannot)?;
        *count += names.len();
        if *count > MAX_ENTRIES {
            return Err(
                Error::new(format!("it has more than {MAX_ENTRIES} files")).with_remedy("remove some")
            );
        }
        for name in names {
            let stat = unless_replaced(fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW));
            let Some(stat) = stat.context(cannot)? else { continue };
            let leaf = |kind| Self { kind, stamp: Stamp::of(&stat), ..Self::default() };
            let child = match kind(&stat) {
                FileType::RegularFile => leaf(Kind::File),
                FileType::Symlink => leaf(Kind::Link),
                FileType::Fifo => leaf(Kind::Fifo),
                FileType::Directory => match unless_replaced(open_dir(folder, &name)).context(cannot)? {
                    Some(child) => Self::of_folder(child.as_fd(), &path.join(&name), depth + 1, count)?,
                    None => Self::default(),
                },
                // All of an overlay's whiteouts are one inode, whose stamp says nothing about this one.
                _ => Self::default(),
            };
            entry.children.insert(name, child);
        }
        Ok(entry)
    }

    /// Whether nothing in it has changed since it was `old`.
    pub fn is_still(&self, old: &Self) -> bool {
        (self.kind, self.stamp, self.children.len()) == (old.kind, old.stamp, old.children.len())
            && !(self.is_restless || old.is_restless)
            && (self.children.iter().zip(&old.children))
                .all(|(new, old)| new.0 == old.0 && new.1.is_still(old.1))
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children.values().any(|child| child.any(test))
    }

    /// Marks the files that `test` picks by a name and a stamp, under all of their names.
    pub fn mark_restless(&mut self, test: impl Fn(&OsStr, &Stamp) -> bool) {
        let mut inodes = HashSet::new();
        self.each_file(&mut |name, file| inodes.extend(test(name, &file.stamp).then_some(file.stamp.inode)));
        self.each_file(&mut |_, file| file.is_restless = inodes.contains(&file.stamp.inode));
    }

    fn each_file(&mut self, visit: &mut impl FnMut(&OsStr, &mut Self)) {
        for (name, child) in &mut self.children {
            if child.kind == Kind::File { visit(name, child) } else { child.each_file(visit) }
        }
    }

    /// Whether a name that `old` covered in the lower layers is now open to them. No layer on top of `old` can
    /// say that: its whiteout would also hide what they gain later.
    pub fn uncovers(&self, old: &Self) -> bool {
        old.children.iter().any(|(name, old)| {
            let Some(new) = self.children.get(name) else { return true };
            match new.kind {
                Kind::Folder(Beneath::Merged) => new.kind != old.kind || new.uncovers(old),
                Kind::Folder(Beneath::Absent) => new.kind != old.kind,
                _ => false,
            }
        })
    }

    /// A digest of which inode has which path. A further link to a file leaves it as it is.
    pub fn shape(&self) -> String {
        let mut hash = Sha256::new();
        self.add_shape(&mut hash);
        format!("{:x}", hash.finalize())
    }

    fn add_shape(&self, hash: &mut Sha256) {
        let changed = matches!(self.kind, Kind::Folder(_)).then_some(self.stamp.changed);
        hash.update(format!("{} {changed:?} {}/", self.stamp.inode, self.children.len()));
        for (name, child) in &self.children {
            hash.update(name.as_encoded_bytes());
            hash.update("/");
            child.add_shape(hash);
        }
    }
}

fn beneath(folder: BorrowedFd<'_>) -> rustix::io::Result<Beneath> {
    let mut value = [0];
    match fs::fgetxattr(folder, OPAQUE, &mut value) {
        Ok(1) if value == *b"y" => Ok(Beneath::Hidden),
        Ok(_) | Err(Errno::NODATA | Errno::RANGE) => {
            Ok(if fs::fgetxattr(folder, ORIGIN, &mut [0; 0]).is_ok() {
                Beneath::Merged
            } else {
                Beneath::Absent
            })
        }
        Err(errno) => Err(errno),
    }
}

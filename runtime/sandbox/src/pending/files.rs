//! File operations below a descriptor, shared by the layers and the host.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::paths::{if_exists, kind};

/// How deep [`remove_tree`] recurses before it moves the rest up.
const MAX_RECURSION: usize = 64;

/// Something that exists. No component of `path` but the last is a link.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub dir: BorrowedFd<'a>,
    pub path: &'a Path,
    pub stat: Stat,
}

impl Node<'_> {
    pub fn open(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(self.dir, self.path, flags, Mode::empty())?.into())
    }

    /// A file's bytes or a link's target. Anything else has none.
    pub fn content(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(match kind(&self.stat) {
            FileType::RegularFile => {
                let size = self.stat.st_size as u64;
                Box::new(BufReader::with_capacity(size.clamp(1, 128 << 10) as usize, self.open()?.take(size)))
            }
            FileType::Symlink => {
                Box::new(Cursor::new(fs::readlinkat(self.dir, self.path, Vec::new())?.into_bytes()))
            }
            _ => Box::new(io::empty()),
        })
    }

    /// `None` in place of a denial, if the file is another user's. More rights cure only a denial of one's own.
    pub fn unless_foreign<T>(&self, read: io::Result<T>) -> io::Result<Option<T>> {
        match read {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && self.stat.st_uid != rustix::process::geteuid().as_raw() =>
            {
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    /// The whole content, unless it is longer than `limit`.
    pub fn read(&self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        if self.stat.st_size as u64 > limit {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(self.stat.st_size as usize);
        self.content()?.read_to_end(&mut bytes).map(|_| Some(bytes))
    }

    /// Whether the type, the permissions and the content are the same. Setuid and setgid bits that only this
    /// file has do not count, since they never reach the host.
    pub fn equals(&self, other: &Node<'_>) -> io::Result<bool> {
        let dropped_bits = if is_dir(&self.stat) { 0 } else { 0o6000 & !other.stat.st_mode };
        if self.stat.st_mode & !dropped_bits != other.stat.st_mode
            || !is_dir(&self.stat) && self.stat.st_size != other.stat.st_size
        {
            return Ok(false);
        }
        let (mut ours, Some(mut theirs)) = (self.content()?, other.unless_foreign(other.content())?) else {
            return Ok(false);
        };
        loop {
            let (one, other) = (ours.fill_buf()?, theirs.fill_buf()?);
            let length = one.len().min(other.len());
            if length == 0 || one[..length] != other[..length] {
                return Ok(one.is_empty() && other.is_empty());
            }
            ours.consume(length);
            theirs.consume(length);
        }
    }
}

pub fn is_dir(stat: &Stat) -> bool {
    kind(stat).is_dir()
}

pub fn permissions(stat: &Stat) -> Mode {
    Mode::from_raw_mode(stat.st_mode)
}

pub fn times(stat: &Stat) -> fs::Timestamps {
    let time = |tv_sec, tv_nsec| fs::Timespec { tv_sec, tv_nsec };
    fs::Timestamps {
        last_access: time(stat.st_atime as _, stat.st_atime_nsec as _),
        last_modification: time(stat.st_mtime as _, stat.st_mtime_nsec as _),
    }
}

pub fn stat_at(dir: impl AsFd, path: impl AsRef<Path>) -> io::Result<Option<Stat>> {
    if_exists(fs::statat(dir, path.as_ref(), AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH))
}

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
        return Ok(fs::renameat(dir, path, top, format!(".deep-{}-{moved}", super::state::now_ns()))?);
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

//! File operations below a descriptor, shared by the layers and the host.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

pub use aio_sys::tree::{list, open_dir, remove_tree};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, SeekFrom, Stat};
use rustix::io::Errno;

use crate::paths::{if_exists, kind};

/// Something that exists. No link on the way to it is followed.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub dir: BorrowedFd<'a>,
    pub path: &'a Path,
    pub stat: Stat,
}

impl Node<'_> {
    pub fn open(&self) -> io::Result<File> {
        Ok(open_below(self.dir, self.path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?.into())
    }

    /// A file's bytes or a link's target. Anything else has none.
    pub fn content(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(match kind(&self.stat) {
            FileType::RegularFile => {
                let size = self.stat.st_size as u64;
                Box::new(BufReader::with_capacity(size.clamp(1, 128 << 10) as usize, self.open()?.take(size)))
            }
            FileType::Symlink => {
                let link = open_below(self.dir, self.path, OFlags::PATH)?;
                Box::new(Cursor::new(fs::readlinkat(link, "", Vec::new())?.into_bytes()))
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

/// Follows no link, though a running sandbox may have put one in a folder's place since it was looked at.
pub fn open_below(dir: impl AsFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    fs::openat2(
        dir,
        path,
        flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

/// The first `size` bytes. Holes stay holes.
pub fn copy_content(from: &File, mut to: &File, size: u64) -> io::Result<()> {
    if size == 0 || fs::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let mut done = 0;
    while done < size {
        let data = fs::seek(from, SeekFrom::Data(done));
        let (start, end) = match data.and_then(|start| Ok((start, fs::seek(from, SeekFrom::Hole(start))?))) {
            Err(Errno::NXIO) => break,
            range => range?,
        };
        fs::seek(from, SeekFrom::Start(start))?;
        fs::seek(to, SeekFrom::Start(start))?;
        let copied = io::copy(&mut from.take(end.min(size).saturating_sub(start)), &mut to)?;
        if copied == 0 {
            break;
        }
        done = start + copied;
    }
    if done < size { to.set_len(size) } else { Ok(()) }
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

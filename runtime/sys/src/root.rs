//! Paths inside a folder that may be hostile. Every operation resolves under the folder's descriptor,
//! as if it were `/`, and acts on the resulting descriptor, so no link or race leads outside.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use crate::follow::MAX_LINKS;

type Result<T, E = Errno> = std::result::Result<T, E>;

/// `openat2` gives up on `..` when any rename or mount on the machine races with it.
const MAX_RETRIES: u32 = 1024;

pub struct Root {
    folder: OwnedFd,
    /// It is this process's own, which no path can leave.
    is_own: bool,
}

impl Root {
    /// Opens the folder at `path`, which is trusted.
    pub fn open(path: &Path) -> Result<Self> {
        fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map(Self::from)
    }

    /// This process's own root, for a program in a sandbox whose filter may refuse `openat2`.
    pub fn own() -> Result<Self> {
        Self::open(Path::new("/")).map(|root| Self { is_own: true, ..root })
    }

    /// Opens `path`, following links as a process confined to this root would.
    pub fn resolve(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        if self.is_own {
            return fs::open(Path::new("/").join(path), flags | OFlags::CLOEXEC, Mode::empty());
        }
        self.open_with(path, flags, ResolveFlags::NO_MAGICLINKS)
    }

    /// Opens `path`, and fails with `ELOOP` at any link. `O_PATH | O_NOFOLLOW` opens a final link itself.
    pub fn resolve_without_links(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        self.open_with(path, flags, ResolveFlags::NO_SYMLINKS)
    }

    fn open_with(&self, path: &Path, flags: OFlags, resolve: ResolveFlags) -> Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let (flags, resolve) = (flags | OFlags::CLOEXEC, resolve | ResolveFlags::IN_ROOT);
        (0..MAX_RETRIES)
            .map(|_| fs::openat2(&self.folder, path, flags, Mode::empty(), resolve))
            .find(|opened| !matches!(opened, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))
    }

    /// Whether `found` is this very folder, on the same mount.
    pub fn is(&self, found: &OwnedFd) -> Result<bool> {
        let place = |fd: &OwnedFd| {
            fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID)
                .map(|found| (found.stx_mnt_id, found.stx_ino))
        };
        Ok(place(&self.folder)? == place(found)?)
    }

    /// Reads a regular file of at most `limit` bytes. A FIFO or a device is refused without being opened.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let regular = |fd: &OwnedFd| match fs::fstat(fd)? {
            stat if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile => {
                Err(io::Error::other("it is not a regular file"))
            }
            stat if stat.st_size as u64 > limit => {
                Err(io::Error::other(format!("it is larger than the limit of {limit} bytes")))
            }
            stat => Ok(stat.st_size as usize),
        };
        regular(&self.resolve(path, OFlags::PATH)?)?;
        let file = self.resolve(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
        let mut content = Vec::with_capacity(regular(&file)? + 1);
        File::from(file).take(limit).read_to_end(&mut content)?;
        Ok(content)
    }

    /// Returns an `O_PATH` descriptor of the folder at `path`, creating it and its parents as needed.
    pub fn ensure_dir(&self, path: &Path) -> Result<OwnedFd> {
        self.ensure(path, FileType::Directory, MAX_LINKS)
    }

    /// The same for a file, which is created empty.
    pub fn ensure_file(&self, path: &Path) -> Result<OwnedFd> {
        self.ensure(path, FileType::RegularFile, MAX_LINKS)
    }

    /// Ensures the folder that holds `path`, and calls `act` with it and the last component's name.
    pub fn in_parent<T, E: From<Errno>>(
        &self,
        path: &Path,
        act: impl FnOnce(BorrowedFd<'_>, &OsStr) -> Result<T, E>,
    ) -> Result<T, E> {
        self.in_parent_within(path, MAX_LINKS, act)
    }

    fn in_parent_within<T, E: From<Errno>>(
        &self,
        path: &Path,
        links_left: u32,
        act: impl FnOnce(BorrowedFd<'_>, &OsStr) -> Result<T, E>,
    ) -> Result<T, E> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        if parent.parent().is_none() {
            return act(self.as_fd(), name);
        }
        let folder = match self.resolve(parent, OFlags::PATH | OFlags::DIRECTORY) {
            Err(Errno::NOENT) => self.ensure(parent, FileType::Directory, links_left),
            found => found,
        };
        act(folder?.as_fd(), name)
    }

    fn ensure(&self, path: &Path, kind: FileType, links_left: u32) -> Result<OwnedFd> {
        let is_dir = kind == FileType::Directory;
        let flags = if is_dir { OFlags::PATH | OFlags::DIRECTORY } else { OFlags::PATH };
        if path.file_name().is_none() {
            return self.resolve(path, flags);
        }
        self.in_parent_within(path, links_left, |parent, name| {
            let created = if is_dir {
                fs::mkdirat(parent, name, Mode::from(0o755))
            } else {
                fs::mknodat(parent, name, kind, Mode::from(0o644), 0)
            };
            match (self.resolve(path, flags), created) {
                // A dangling link: create what it points to, still inside the root.
                (Err(Errno::NOENT), Err(Errno::EXIST)) => {
                    let target = OsString::from_vec(fs::readlinkat(parent, name, Vec::new())?.into_bytes());
                    self.ensure(
                        &path.with_file_name("").join(target),
                        kind,
                        links_left.checked_sub(1).ok_or(Errno::LOOP)?,
                    )
                }
                (Err(Errno::NOENT), Err(errno)) => Err(errno),
                (found, _) => found,
            }
        })
    }
}

impl From<OwnedFd> for Root {
    fn from(folder: OwnedFd) -> Self {
        Self { folder, is_own: false }
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

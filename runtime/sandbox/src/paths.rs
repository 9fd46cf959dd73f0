//! Small helpers for paths and files on the host.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat, openat2, stat};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

/// The path without links of what the absolute `path` leads to, and its metadata.
pub fn real(path: &Path) -> io::Result<(PathBuf, Stat)> {
    let found = stat(path)?;
    // Most paths hold no link, which one call shows.
    match openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(_) => Ok((normalize(path), found)),
        Err(Errno::LOOP) => Ok((fs::canonicalize(path)?, found)),
        Err(errno) => Err(errno.into()),
    }
}

/// The same for a path whose last components may not exist yet.
pub fn real_or_future(path: &Path) -> PathBuf {
    let resolve = |ancestor| Some(real(ancestor).ok()?.0.join(path.strip_prefix(ancestor).ok()?));
    normalize(&path.ancestors().find_map(resolve).unwrap_or_else(|| path.into()))
}

/// Removes `.` and `..` without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            _ => normal.push(component),
        }
    }
    normal
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The start of a short file, such as one of `/proc`. Empty if it cannot be read.
pub fn read_small(path: impl AsRef<Path>) -> Vec<u8> {
    let mut buffer = [0; 4096];
    let length = File::open(path).and_then(|mut file| file.read(&mut buffer)).unwrap_or(0);
    buffer[..length].to_vec()
}

/// Reads a file that a project supplied: a regular one, of at most `limit` bytes.
pub fn read_untrusted(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Most of these files do not exist, which one call shows.
    stat(path)?;
    aio_sys::Root::open(Path::new("/"))?.read(path, limit)
}

/// Opens a file that a project supplied, without waiting for a FIFO's writer.
pub fn open_untrusted(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// `Ok(None)` in place of "no such file".
pub fn if_exists<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

//! Small helpers for paths and files on the host.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use aio_sys::paths::{companion, if_exists, normalize, real, real_or_future};
use aio_sys::text::escaped;
use rustix::fs::{FileType, Mode, OFlags, Stat, stat};
use sha2::{Digest, Sha256};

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

/// `path` as one word of a command that a message suggests.
pub fn shell_word(path: &Path) -> String {
    let text = escaped(path).to_string();
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+:,@=".contains(c)) {
        text
    } else if path.to_str() == Some(&text) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii())
    }
}

//! Opens and reads regular files, and refuses whatever could block or never end.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;

use crate::bounds::CHUNK_BYTES;

/// Options that do not wait, even if a FIFO takes the file's place after it was checked.
pub fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed());
    options
}

pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    let why = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => "it is a folder; name a file, or see its entries with file_list",
        kind if kind.is_symlink() => "it is a symbolic link; remove it with file_delete",
        kind if kind.is_fifo() => "it is a FIFO, not a regular file; use the shell",
        kind if kind.is_socket() => "it is a socket, not a regular file; use the shell",
        _ => "it is a device, not a regular file; use the shell",
    };
    Err(io::Error::other(why))
}

/// Returns the file and its stated size, which means nothing in /proc and /sys.
pub fn regular(path: &Path) -> io::Result<(File, u64)> {
    // Checked first, because merely opening a FIFO wakes the process at its other end.
    let metadata = fs::metadata(path)?;
    require_regular(&metadata)?;
    Ok((options().read(true).open(path)?, metadata.len()))
}

/// Reads `most` bytes, or fewer if the file ends.
pub fn up_to(reader: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most.min(CHUNK_BYTES));
    reader.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn whole(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is over the limit of {} MiB; use the shell", most >> 20));
    let (file, size) = regular(path)?;
    if size > most as u64 {
        return Err(too_large());
    }
    let bytes = up_to(file, most + 1)?;
    if bytes.len() > most { Err(too_large()) } else { Ok(bytes) }
}

//! The stored form: lines that each seal the one before, the files that hold them, and the head.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use aio_sys::paths::if_exists;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const FORMAT: u32 = 1;
pub const HEAD: &str = "head";
const HEAD_BYTES: usize = 256;
const HASH_KEY: &[u8] = b",\"hash\":\"";
const HASH_DIGITS: usize = 64;
/// No log gets this far, and counting on from it cannot overflow.
const MAX_SEQ: u64 = 1 << 62;

/// Without it, nothing would show that records are missing at either end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub format: u32,
    /// The oldest record that is kept.
    pub first: u64,
    /// The first record of the newest file, and that file's length.
    pub file: u64,
    pub bytes: u64,
    /// The newest record.
    pub seq: u64,
    pub hash: String,
}

/// What the chain needs of a record.
#[derive(Deserialize)]
pub struct Link {
    pub seq: u64,
    pub prev: String,
    pub hash: String,
    /// Its writer found records, and no head.
    #[serde(default)]
    pub lost_head: bool,
}

impl Default for Head {
    fn default() -> Self {
        Self { format: FORMAT, first: 1, file: 1, bytes: 0, seq: 0, hash: "0".repeat(HASH_DIGITS) }
    }
}

impl Head {
    /// `None` if it is empty or damaged.
    pub fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = [0; HEAD_BYTES];
        let length = file.read_at(&mut bytes, 0)?;
        match serde_json::from_slice::<Self>(&bytes[..length]) {
            Ok(head) if head.format != FORMAT => Err(io::Error::other("a newer aio-mcp has written it")),
            head => Ok(head.ok().filter(|head| (1..MAX_SEQ).contains(&head.first) && head.seq < MAX_SEQ)),
        }
    }

    /// In one write of a fixed length, so that a kill leaves the old one or the new.
    pub fn write(&self, file: &File) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(self)?;
        bytes.resize(HEAD_BYTES, b' ');
        file.write_all_at(&bytes, 0)
    }
}

/// Ends `line`, which is an object without its last brace. Returns its hash.
pub fn seal(line: &mut Vec<u8>) -> String {
    let hash = format!("{:x}", Sha256::digest(&line));
    line.extend([HASH_KEY, hash.as_bytes(), b"\"}\n"].concat());
    hash
}

impl Link {
    /// `None` unless `line` is a whole record with its own hash.
    pub fn of(line: &[u8]) -> Option<Self> {
        let mut sealed = line[..line.len().checked_sub(HASH_KEY.len() + HASH_DIGITS + 3)?].to_vec();
        seal(&mut sealed);
        serde_json::from_slice(line).ok().filter(|link: &Self| sealed == line && link.seq < MAX_SEQ)
    }
}

pub fn path_of(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{first:012}.jsonl"))
}

/// The number of each file's first record, in order.
pub fn files(folder: &Path) -> io::Result<Vec<u64>> {
    let entries = if_exists(fs::read_dir(folder))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
    let number = |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok();
    let mut numbers: Vec<u64> = entries.iter().filter_map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

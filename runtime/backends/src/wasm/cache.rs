//! Compiled modules, each in a file named for the hash of its source and its compiler.
//!
//! An entry is the code and then a CRC of the key and the code. No sandbox sees the folder, so the CRC is only
//! against damage, and makes it safe to write without `fsync`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use aio_sys::state::{StagingFolder, StateDir};
use aio_sys::{Context, Result, fail};

const FOLDER: &str = "cache/wasm-1";
const STAGING: &str = "staging";
const MAX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 1024;
const CRC_BYTES: u64 = 4;
/// How stale an entry's time of last use may get. It spares most runs a write.
const USE_PRECISION: Duration = Duration::from_secs(3600);
const CHUNK: u64 = 128 << 10;

pub struct Key(blake3::Hash);

impl Key {
    /// Of the first `length` bytes of `module`.
    pub fn of(module: &File, length: u64, compiler: u64) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        read_in_chunks(module, length, |chunk| hasher.write_all(chunk))?;
        Ok(Self(hasher.update(&compiler.to_le_bytes()).finalize()))
    }

    fn name(&self) -> PathBuf {
        self.0.to_hex().as_str().into()
    }

    /// `also` gets the code as it is read.
    fn crc(&self, code: &File, length: u64, also: &mut impl Write) -> io::Result<[u8; CRC_BYTES as usize]> {
        let mut crc = crc32fast::Hasher::new();
        crc.update(self.0.as_bytes());
        read_in_chunks(code, length, |chunk| {
            crc.update(chunk);
            also.write_all(chunk)
        })?;
        Ok(crc.finalize().to_le_bytes())
    }
}

pub fn read_in_chunks(
    file: &File,
    length: u64,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; length.min(CHUNK) as usize];
    (0..length).step_by(CHUNK as usize).try_for_each(|at| {
        let chunk = &mut buffer[..(length - at).min(CHUNK) as usize];
        file.read_exact_at(chunk, at).and_then(|()| take(chunk))
    })
}

/// The entry, open for reading, if it is there and intact.
pub fn find(state: &StateDir, key: &Key) -> Option<File> {
    // Creating the folder also checks that nobody else can write to it.
    let entry = File::open(state.create(FOLDER).ok()?.join(key.name())).ok()?;
    let metadata = entry.metadata().ok().filter(|metadata| metadata.len() <= MAX_BYTES)?;
    let length = metadata.len().checked_sub(CRC_BYTES)?;
    let mut stored = [0; CRC_BYTES as usize];
    entry.read_exact_at(&mut stored, length).ok()?;
    if key.crc(&entry, length, &mut io::sink()).ok()? != stored {
        return None;
    }
    if !metadata.modified().ok()?.elapsed().is_ok_and(|age| age < USE_PRECISION) {
        let _ = entry.set_modified(SystemTime::now());
    }
    Some(entry)
}

pub fn store(state: &StateDir, key: &Key, code: &File) -> Result<()> {
    let cannot = || "cannot keep the compiled module";
    let length = code.metadata().context(cannot)?.len();
    if length > MAX_BYTES - CRC_BYTES {
        fail!("{}: it is larger than the cache", cannot());
    }
    let staging = StagingFolder::create(&state.create(Path::new(FOLDER).join(STAGING))?)?;
    let (folder, staged) = (state.path().join(FOLDER), staging.path().join(key.name()));
    let write = || {
        let mut entry = File::create(&staged)?;
        let crc = key.crc(code, length, &mut entry)?;
        entry.write_all(&crc)?;
        make_room(&folder, length + CRC_BYTES)?;
        fs::rename(&staged, folder.join(key.name()))
    };
    write().context(cannot)
}

/// Removes the entries that have gone unused longest. A run that has one open keeps it.
fn make_room(folder: &Path, mut bytes: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    entries.sort_unstable();
    for (newer, (_, length, path)) in entries.into_iter().rev().enumerate() {
        bytes = bytes.saturating_add(length);
        if bytes > MAX_BYTES || newer + 1 >= MAX_ENTRIES {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

//! Compiled filters on disk. Whatever goes wrong here costs only the time to compile again.
//!
//! A file holds a checksum of the rest, the complete key, and the entry. Since the key is compared, the
//! hash in the file's name need not resist collisions; and since the sum is, nothing needs to be synced.

use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use aio_sys::Result;
use libseccomp::ScmpVersion;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, fstat, open, openat, renameat, statat, unlinkat};
use serde::{Deserialize, Serialize};

/// The name carries the format's version.
pub const FOLDER: &str = "seccomp-2";
/// An engine makes one filter for each profile and set of capabilities in use.
pub const MAX_ENTRIES: usize = 128;
/// Far above a filter and its warnings.
const MAX_ENTRY_BYTES: usize = 1 << 20;

#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub program: Vec<u8>,
    pub warnings: Vec<String>,
}

/// What `compile` gives, which must depend on nothing but `source`.
pub fn get_or_compile(
    cache: Option<&Path>,
    source: &impl Serialize,
    compile: impl FnOnce() -> Result<Entry>,
) -> Result<Entry> {
    let Some(cache) = cache else { return compile() };
    let library = ScmpVersion::current().ok().map(|version| (version.major, version.minor, version.micro));
    let Ok(key) = postcard::to_stdvec(&(env!("SECCOMP_COMPILER"), library, source)) else { return compile() };
    let (folder, name) = (cache.join(FOLDER), format!("{:016x}", hash(&key)));
    if let Some(entry) = load(&folder, &name, &key) {
        return Ok(entry);
    }
    let entry = compile()?;
    let _ = store(&folder, &name, &key, &entry);
    Ok(entry)
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// Whoever can write to the folder chooses the filter, so it must be the caller's alone.
fn open_private(folder: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = open(folder, flags, Mode::empty())?;
    let found = fstat(&folder)?;
    let private = found.st_uid == rustix::process::geteuid().as_raw() && found.st_mode & 0o077 == 0;
    if private { Ok(folder) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn load(folder: &Path, name: &str, key: &[u8]) -> Option<Entry> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(open_private(folder).ok()?, name, flags, Mode::empty()).ok()?);
    let mut content = Vec::with_capacity(key.len() + 8192);
    file.take((key.len() + MAX_ENTRY_BYTES) as u64).read_to_end(&mut content).ok()?;
    let (sum, rest) = content.split_first_chunk()?;
    let entry = rest.strip_prefix(key).filter(|_| u64::from_le_bytes(*sum) == hash(rest))?;
    postcard::from_bytes(entry).ok()
}

fn store(folder: &Path, name: &str, key: &[u8], entry: &Entry) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let folder = open_private(folder)?;
    make_room(&folder)?;
    let rest = postcard::to_extend(entry, key.to_vec()).map_err(io::Error::other)?;
    let staged = format!("{name}.{}", std::process::id());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let write = || {
        let mut file = File::from(openat(&folder, &staged, flags, Mode::RUSR | Mode::WUSR)?);
        file.write_all(&[&hash(&rest).to_le_bytes()[..], &rest].concat())?;
        Ok(renameat(&folder, &staged, &folder, name)?)
    };
    write().inspect_err(|_| {
        let _ = unlinkat(&folder, &staged, AtFlags::empty());
    })
}

/// Removes the oldest files, among them in time any that a killed writer left.
fn make_room(folder: &OwnedFd) -> io::Result<()> {
    let names = Dir::read_from(folder)?.flatten().map(|entry| entry.file_name().to_owned());
    let mut names: Vec<_> = names.filter(|name| !name.to_bytes().starts_with(b".")).collect();
    if let Some(excess) = names.len().checked_sub(MAX_ENTRIES) {
        names.sort_by_cached_key(|name| {
            statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .ok()
                .map(|file| (file.st_mtime, file.st_mtime_nsec))
        });
        for name in &names[..=excess] {
            let _ = unlinkat(folder, name, AtFlags::empty());
        }
    }
    Ok(())
}

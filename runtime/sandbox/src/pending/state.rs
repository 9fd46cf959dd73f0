//! The `state` file of a change set: which layers it has, and what each changed path was on the host.
//!
//! It is a version line, the length of the head as four little-endian bytes, the head, and the records, the
//! last two in postcard's encoding. A launch reads only the head.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use aio_sys::state::replace_locked_file;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use rustix::fs::Stat;
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::paths::if_exists;

const VERSION: &[u8; 14] = b"aio-changes 1\n";

/// File times advance in steps of up to this, so a younger file can change again and keep its stamp.
const CLOCK_STEP_NS: i64 = 20_000_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Head {
    /// The project's root, and then its repository where that lies outside.
    pub parts: Vec<OsString>,
    /// Counts the runs whose changes have been taken in.
    pub generation: u64,
    /// The oldest first.
    pub layers: Vec<u32>,
    /// Patterns that the runs' profiles protect.
    pub protect: Vec<String>,
    /// Host paths and their stamps. While all hold, nothing pending has gone stale. `None` never holds.
    pub watch: Vec<(OsString, Option<Stamp>)>,
    /// Host folders in which an `apply` that has not finished may have left temporary files.
    pub staging: Vec<(u8, OsString)>,
}

/// By path relative to the part. Every entry of a layer has one, as has every host file that a layer hides.
pub type Records = BTreeMap<PathBuf, Record>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub base: Base,
    /// The run that last changed it.
    pub generation: u64,
    /// The layer holds a mere copy of the base.
    pub unaltered: bool,
}

/// The generation of a path whose change was applied or became pointless while its layer was mounted. The entry
/// is still there, and follows the host.
pub const GAVE_WAY: u64 = u64::MAX;

/// What the host had at a path when the sandbox first changed it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Base {
    /// With the file's type. Zero if there was nothing.
    pub mode: u32,
    pub stamp: Option<Stamp>,
    /// Of the content, or of what it means to git. Ignored files have none.
    pub digest: Option<[u8; 32]>,
    /// The host changed the path during the run, so the version that the sandbox saw is not known.
    pub lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    pub modified_ns: i64,
    pub changed_ns: i64,
}

impl Stamp {
    /// No file has this one.
    pub const NEVER: Self = Self { inode: 0, size: 0, modified_ns: 0, changed_ns: 0 };

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            modified_ns: nanoseconds(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed_ns: nanoseconds(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }

    pub fn is_of_same_file(self, stat: &Stat) -> bool {
        self.inode == Self::of(stat).inode
    }

    /// The part that is the same through an overlay.
    pub fn of_content(self) -> Self {
        Self { inode: 0, ..self }
    }

    /// The stamp, if any later change is sure to alter it.
    pub fn settled(stat: &Stat) -> Option<Self> {
        Some(Self::of(stat)).filter(|stamp| stamp.changed_ns < now_ns() - CLOCK_STEP_NS)
    }
}

pub fn now_ns() -> i64 {
    let now = clock_gettime(ClockId::Realtime);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// Returns once a change to a file gets a later time than `time_ns`, if that is soon.
pub fn await_tick_after(time_ns: i64) {
    let files_clock = || {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        now.tv_sec * 1_000_000_000 + now.tv_nsec
    };
    while (0..CLOCK_STEP_NS).contains(&(time_ns - files_clock())) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

impl Head {
    pub fn root(&self) -> &Path {
        self.parts.first().map_or(Path::new(""), Path::new)
    }

    /// Makes the next launch compare every record with the host.
    pub fn distrust_watch(&mut self) {
        self.watch = vec![(OsString::new(), None)];
    }

    pub fn watch_holds(&self) -> bool {
        self.watch.iter().all(|(path, stamp)| {
            stamp.is_some() && rustix::fs::lstat(path).ok().map(|stat| Stamp::of(&stat)) == *stamp
        })
    }
}

pub fn read_head(path: &Path) -> Result<Option<Head>> {
    read(path, |_| Ok(())).map(|found| found.map(|(head, ())| head))
}

pub fn read_all(path: &Path) -> Result<Option<(Head, Vec<Records>)>> {
    read(path, |rest| {
        let parts: Vec<Vec<(OsString, Record)>> = decode(rest)?;
        Ok(parts
            .into_iter()
            .map(|part| part.into_iter().map(|(path, record)| (path.into(), record)).collect())
            .collect())
    })
}

fn read<T>(path: &Path, rest: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> Result<Option<(Head, T)>> {
    let read = |file| {
        let mut file = BufReader::new(file);
        let (mut version, mut length) = ([0; VERSION.len()], [0; 4]);
        match file.read_exact(&mut version).and_then(|()| file.read_exact(&mut length)) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ if version != *VERSION => return Err(damaged()),
            _ => {}
        }
        Ok((decode(&mut file.by_ref().take(u32::from_le_bytes(length).into()))?, rest(&mut file)?))
    };
    if_exists(File::open(path))
        .and_then(|file| file.map(read).transpose())
        .context(|| format!("cannot read {}", escaped(path)))
}

fn decode<T: DeserializeOwned>(from: &mut dyn Read) -> io::Result<T> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| damaged())
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged, or a newer aio-run wrote it; \"aio-run discard\" drops these changes")
}

pub fn encode<'a>(head: &Head, parts: impl Iterator<Item = &'a Records>) -> Result<Vec<u8>> {
    let parts: Vec<Vec<_>> = parts
        .map(|records| records.iter().map(|(path, record)| (path.as_os_str(), record)).collect())
        .collect();
    let encoded = postcard::to_stdvec(head).and_then(|head| Ok((head, postcard::to_stdvec(&parts)?)));
    let (head, records) = encoded.map_err(|error| Error::new(error.to_string()))?;
    Ok([VERSION, &(head.len() as u32).to_le_bytes()[..], &head, &records].concat())
}

/// Call it with the set's lock.
pub fn write<'a>(path: &Path, head: &Head, parts: impl Iterator<Item = &'a Records>) -> Result<()> {
    let content = encode(head, parts)?;
    // So a mere look at the changes waits for no disk, and works on a full one.
    if std::fs::read(path).is_ok_and(|present| present == content) {
        // A killed writer's file would otherwise stay until the next change.
        let _ = std::fs::remove_file(path.with_added_extension("aio.new"));
        Ok(())
    } else {
        replace_locked_file(path, &content)
    }
}

//! What a run is about to create, kept on disk so that a later call can remove it.
//!
//! A record is locked for as long as its run lives. The kernel drops the lock however the run ends, so
//! whoever gets the lock may clean up, and no pid is ever trusted.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use aio_sys::{Context, Result};
use rustix::fs::{FlockOperation, OFlags, flock};
use serde::{Deserialize, Serialize};

use super::delegated::Annex;
use super::group::Group;
use super::{PREFIX, systemd};

const VERSION: u32 = 1;
const MOST_BYTES: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Intent {
    pub groups: Vec<Group>,
    pub annex: Option<Annex>,
    /// A systemd unit that has been asked for, and that the run has not entered yet.
    pub scope: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    intent: T,
}

pub struct Record {
    path: PathBuf,
    intent: Intent,
    _lock: File,
}

/// Removes the groups of runs that ended without doing so, and leaves those of live runs alone.
pub fn sweep(records: &Path) {
    for entry in fs::read_dir(records).into_iter().flatten().flatten() {
        // After a failure the record stays, and the next sweep tries again.
        let _ = Record::adopt(entry.path()).map(Record::undo);
    }
}

impl Record {
    /// Nothing is synced: a crash that loses the record takes the groups too.
    pub fn write(records: &Path, name: &str, intent: Intent) -> Result<Self> {
        let path = records.join(name);
        let write = || -> std::io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(records)?;
            loop {
                let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
                rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
                // A sweep may have taken the file for a dead run's before it was locked.
                if file.metadata()?.nlink() > 0 {
                    file.write_all(&serde_json::to_vec(&Stored { version: VERSION, intent: &intent })?)?;
                    return Ok(file);
                }
            }
        };
        let lock = write().context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, intent, _lock: lock })
    }

    /// Takes over the record at `path` if its run has ended.
    fn adopt(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str().filter(|name| name.starts_with(PREFIX))?;
        // NFS grants an exclusive lock only on a file that is open for writing.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).write(true).custom_flags(flags).open(&path).ok()?;
        flock(&file, FlockOperation::NonBlockingLockExclusive).ok()?;
        // Another sweep may have been quicker, and the name may be a live run's again.
        file.metadata().ok().filter(|status| status.is_file() && status.nlink() > 0)?;
        let mut bytes = Vec::new();
        (&file).take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        let intent = Intent::parse(&bytes, name)?;
        Some(Self { path, intent, _lock: file })
    }

    /// Removes what the intent names, as far as it exists, and then the record.
    pub fn undo(self) -> Result<()> {
        // One group that will not go is no reason to keep the others.
        let outcomes: Vec<_> = self.intent.groups.iter().map(Group::remove).collect();
        outcomes.into_iter().collect::<Result<()>>()?;
        if !self.intent.annex.as_ref().map_or(Ok(true), Annex::undo)? {
            return Ok(());
        }
        if let Some(unit) = &self.intent.scope {
            // More often than not, the unit was never made or has gone.
            let _ = systemd::Manager::connect().and_then(|manager| manager.stop(unit));
        }
        self.discard()
    }

    pub fn discard(self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.context(|| format!("cannot remove {}", self.path.display())),
        }
    }
}

impl Intent {
    /// `None` for another version's record, which is left to that version.
    fn parse(bytes: &[u8], name: &str) -> Option<Self> {
        let version =
            serde_json::from_slice(bytes).map(|stored: Stored<serde::de::IgnoredAny>| stored.version);
        if version.is_ok_and(|version| version != VERSION) {
            return None;
        }
        // A run that died before its record was complete had created nothing.
        let mut intent =
            serde_json::from_slice(bytes).map_or_else(|_| Self::default(), |s: Stored<Self>| s.intent);
        // Removal kills, so a damaged record must not be able to point at anyone else's group.
        intent.groups.retain(|group| group.name() == name.as_bytes());
        intent.annex.take_if(|annex| !annex.0.name().starts_with(name.as_bytes()));
        intent.scope.take_if(|unit| unit != name);
        Some(intent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_can_name_only_its_own_groups() {
        let text =
            br#"{"version":1,"intent":{"groups":["/cg/aio-1","/cg/aio-12","/cg/aio-1/.."],"annex":"/cg/b"}}"#;
        let intent = Intent::parse(text, "aio-1").unwrap();
        assert_eq!(intent.groups, [Group::at("/cg/aio-1")]);
        assert!(intent.annex.is_none());
        let text = br#"{"version":1,"intent":{"groups":[],"scope":"init.scope"}}"#;
        assert!(Intent::parse(text, "aio-1.scope").unwrap().scope.is_none());
    }

    #[test]
    fn an_unfinished_record_names_nothing_and_another_versions_is_left_alone() {
        assert!(Intent::parse(br#"{"version":1,"int"#, "aio-1").unwrap().groups.is_empty());
        assert!(Intent::parse(br#"{"version":2,"intent":[]}"#, "aio-1").is_none());
    }
}

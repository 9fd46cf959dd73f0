//! A run's slot in a change set: its upper and work folders, and its `run` file.
//!
//! The supervisor locks the slot's folder, and the sandbox's pid 1 holds a lock on the `run` file. So a slot
//! whose folder is free has ended, and its file tells when the last process is gone. Making folders is a
//! large part of a launch's cost, so a slot that stayed empty is used again.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use aio_sys::{Context, Result};
use rustix::fs::{AtFlags, CWD, Gid, Mode, Stat, Uid, chmodat, chown, unlinkat};

use super::ChangeSet;
use super::files::{is_dir, list, open_dir, permissions, remove_tree, stat_at};
use crate::paths::if_exists;

pub struct Slot {
    pub id: u32,
    _folder: OwnedFd,
    pub run: File,
}

/// What a `run` file starts with, as two little-endian numbers.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub time_ns: i64,
    pub generation: u64,
}

impl Start {
    /// One that was never written reads as long ago, which makes every change a conflict.
    pub fn read(run: &File) -> Self {
        let mut bytes = [0; 16];
        let _ = run.read_exact_at(&mut bytes, 0);
        let [time, generation] = bytes.as_chunks().0 else { return Self::default() };
        Self { time_ns: i64::from_le_bytes(*time), generation: u64::from_le_bytes(*generation) }
    }
}

pub fn run_file(set: &ChangeSet, id: u32) -> PathBuf {
    set.folder(id).join("run")
}

impl Slot {
    /// Takes the folder `id`, if it is a slot whose run has ended.
    pub fn claim(set: &ChangeSet, id: u32) -> Result<Option<Self>> {
        let Some(folder) = set.claim(id)? else { return Ok(None) };
        let run = if_exists(File::options().read(true).write(true).open(run_file(set, id)));
        let ended = run.and_then(|run| run.map(|run| run.lock().map(|()| run)).transpose());
        Ok(ended.context(|| set.cannot("open"))?.map(|run| Self { id, _folder: folder, run }))
    }

    pub fn create(set: &ChangeSet, id: u32) -> Result<Self> {
        fs::create_dir(set.folder(id))
            .and_then(|()| File::create(run_file(set, id)))
            .context(|| set.cannot("add to"))?;
        Self::claim(set, id)?.ok_or_else(|| aio_sys::Error::new(set.cannot("lock")))
    }

    /// Whether the run wrote anything. A layer that cannot be listed has at least had its mode changed.
    pub fn is_written(&self, set: &ChangeSet, parts: usize) -> bool {
        (0..parts).any(|part| {
            !if_exists(list(CWD, set.upper(self.id, part)))
                .is_ok_and(|names| names.is_none_or(|names| names.is_empty()))
        })
    }

    pub fn start(&self) -> Start {
        Start::read(&self.run)
    }

    pub fn set_start(&self, start: Start) -> io::Result<()> {
        self.run.write_all_at(&[start.time_ns.to_le_bytes(), start.generation.to_le_bytes()].concat(), 0)
    }
}

/// Readies `folder` to be mounted as the upper layer of a project whose root is `like`.
///
/// Returns a hold on the last mount's work folders. While it is open, removing them frees no block, which
/// could wait for the disk.
pub fn prepare(folder: &Path, like: &Stat, as_root: bool) -> io::Result<Option<OwnedFd>> {
    let upper = folder.join("upper");
    match stat_at(CWD, &upper)?.filter(is_dir) {
        Some(stat)
            if stat.st_mode == like.st_mode
                && (!as_root || (stat.st_uid, stat.st_gid) == (like.st_uid, like.st_gid)) =>
        {
            clear_marker(folder)
        }
        _ => {
            remove_tree(CWD, folder)?;
            for path in [folder, &folder.join("work"), &upper] {
                fs::create_dir(path)?;
                if as_root {
                    chown(path, Some(Uid::from_raw(like.st_uid)), Some(Gid::from_raw(like.st_gid))).map_err(
                        |errno| crate::refusal::weak_root().map_or(errno.into(), io::Error::other),
                    )?;
                }
            }
            // The overlay's top has the mode of this one.
            Ok(chmodat(CWD, &upper, permissions(like), AtFlags::empty()).map(|()| None)?)
        }
    }
}

/// Removes the marker with which a `volatile` mount blocks the next one.
fn clear_marker(folder: &Path) -> io::Result<Option<OwnedFd>> {
    let work = open_dir(CWD, folder.join("work"))?;
    let quickly = || {
        for path in ["work", "work/incompat", "work/incompat/volatile"] {
            chmodat(&work, path, Mode::RWXU, AtFlags::empty())?;
        }
        let marker = open_dir(&work, "work/incompat/volatile")?;
        unlinkat(&marker, "dirty", AtFlags::empty())?;
        unlinkat(&work, "work/incompat/volatile", AtFlags::REMOVEDIR).map(|()| Some(marker))
    };
    quickly().or_else(|_| remove_tree(&work, "work").map(|()| None))
}

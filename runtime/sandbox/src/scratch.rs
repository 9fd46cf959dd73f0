//! Upper layers on disk for one run, where they cannot be in memory or are wanted afterwards.
//!
//! Before Linux 6.6 a tmpfs has no user attributes, and without them an overlay cannot remove a folder and
//! make it again, as package managers do all the time.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aio_launch::Plan;
use aio_launch::plan::{HostPath, MountIds, Source, Step, Upper};
use aio_profiles::seccomp::kernel_version;
use aio_sys::state::{claim_leftovers, claim_new_folder, move_aside};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::CWD;

use crate::caller::Caller;
use crate::identity::as_owner;
use crate::pending::files::remove_tree;

const FOLDER: &str = "scratch";

/// Removed when it is dropped, or by a later run once its lock is free.
pub struct Scratch<'a> {
    caller: &'a Caller,
    path: PathBuf,
    _lock: File,
}

pub fn is_needed() -> bool {
    kernel_version(&rustix::system::uname().release().to_string_lossy())
        .is_some_and(|version| version < (6, 6))
}

impl<'a> Scratch<'a> {
    /// Moves the plan's upper layers from memory to a new scratch folder.
    pub fn adopt(plan: &mut Plan, caller: &'a Caller, id_map: Option<MountIds>) -> Result<Self> {
        let scratch = Self::create(caller)?;
        for (at, step) in plan.filesystem.iter_mut().enumerate() {
            let Step::Mount(mount) = step else { continue };
            let Source::Overlay(overlay) = &mut mount.source else { continue };
            let Upper::Memory(mode) = overlay.upper else { continue };
            let path = scratch.path.join(at.to_string());
            ["", "upper", "work"]
                .iter()
                .try_for_each(|name| fs::create_dir(path.join(name)))
                .and_then(|()| fs::set_permissions(path.join("upper"), Permissions::from_mode(mode.0)))
                .context(|| format!("cannot make a layer in {}", escaped(&path)))?;
            overlay.upper = Upper::Disk(HostPath { path, id_map: id_map.clone() });
        }
        Ok(scratch)
    }

    /// The upper layer of the plan's first step.
    pub fn root_layer(&self) -> PathBuf {
        self.path.join("0/upper")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn create(caller: &'a Caller) -> Result<Self> {
        let (own, leftovers) = claim_new_folder(&caller.state.create(FOLDER)?)?;
        let adopt = |(path, _lock)| Self { caller, path, _lock };
        leftovers.into_iter().map(adopt).for_each(drop);
        Ok(adopt(own))
    }

    /// Leaves `folder` to the next [`sweep`](Self::sweep). Neither needs room on the disk.
    pub fn throw_away(caller: &Caller, folder: &Path) -> Result<()> {
        move_aside(folder, &caller.state.create(FOLDER)?)
            .map(drop)
            .context(|| format!("cannot remove {}", escaped(folder)))
    }

    /// Removes the folders that nobody is using.
    pub fn sweep(caller: &'a Caller) -> Result<()> {
        let parent = caller.state.create(FOLDER)?;
        let (guard, leftovers) =
            claim_leftovers(&parent).context(|| format!("cannot list {}", escaped(&parent)))?;
        drop(guard);
        leftovers.into_iter().for_each(|(path, _lock)| drop(Self { caller, path, _lock }));
        Ok(())
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let _ = as_owner(self.caller, || remove_tree(CWD, &self.path).context(|| "cannot remove a layer"));
    }
}

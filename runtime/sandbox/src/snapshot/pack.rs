//! What a snapshot has changed in its image, as one layer of a new image.

use std::fs::File;
use std::path::{Path, PathBuf};

use aio_archive::{LayerOptions, Stack};
use aio_packages::Local;
use aio_profiles::User;
use aio_sys::{Result, fail};
use rustix::fs::Stat;

use super::Snapshot;
use super::flatten::shorten;
use super::store::{Size, Workshop};
use crate::caller::Caller;
use crate::identity::as_user_inside;
use crate::layer;

const ROOT: &str = "root";

impl Snapshot {
    /// Writes a tar stream to `out`. `base` is the sandbox's image, and `user` who it is inside.
    pub fn pack_root(&self, caller: &Caller, base: &Stack, user: User, out: &File) -> Result<()> {
        let (mut workshop, local) = (Workshop::open(caller)?, Local::new(&caller.state));
        let mut layers = self.record.stacks.get(ROOT).cloned().unwrap_or_default();
        if !workshop.borrow(&layers)? {
            fail!("the snapshot {} has been removed", self.tag);
        }
        shorten(&mut workshop, &mut layers, 1)?;
        let empty = || workshop.draft(|_, _| Ok(Size::default())).and_then(|size| workshop.keep(size));
        let flat = layers.pop().map_or_else(empty, Ok)?;

        let etc = base.follow(Path::new("etc")).map_or_else(|_| PathBuf::from("etc"), |(real, _)| real);
        let owner = |path: &Path, stat: &Stat, usual| {
            let inside = owner_inside(caller, user, stat);
            match (inside.0 == user.uid, user.uid) {
                (true, 0) if !caller.is_root => usual,
                // The sandbox's user is lent some of the image's folders, and a user's sandbox all of its files.
                (true, 1..) => base.find(path).ok().flatten().map_or(inside, |found| found.owner()),
                _ => inside,
            }
        };
        let without = layer::FILES_OF_A_RUN.map(|name| etc.join(name));
        let options = LayerOptions { owner: Some(&owner), without: &without, ..LayerOptions::default() };
        let (files, repository) = (workshop.files(&flat), local.shared_folder());
        let _lease = local.lease()?;
        as_user_inside(caller, user, || layer::pack(&files, Some(&repository), options, out))
    }
}

/// A user sees the ids of the sandbox, being in a namespace like it. On root's disk, root and the sandbox's user
/// have changed places.
fn owner_inside(caller: &Caller, user: User, stat: &Stat) -> (u32, u32) {
    let swap = |id, one, other| match id {
        _ if !caller.is_root => id,
        _ if id == one => other,
        _ if id == other => one,
        _ => id,
    };
    (swap(stat.st_uid, 0, user.uid), swap(stat.st_gid, caller.gid, user.gid))
}

//! Telling whose a group is.
//!
//! Two containers can name the same path: one that has stopped and one that came later, or a running one
//! and one that was refused. Only the container whose mark is on the group may signal its processes.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};

use aio_sys::{Context, Errno, Error, Result};
use rustix::fs::{FlockOperation, XattrFlags, flock, getxattr, setxattr};
use serde::{Deserialize, Serialize};

use crate::cgroup::group::Group;

/// Out of the reach of a container that owns its group, but only the host's root can use it.
const TRUSTED_MARK: &str = "trusted.aio.container";
const USER_MARK: &str = "user.aio.container";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    This,
    Another,
    Nobody,
}

impl Claim {
    pub fn new() -> Self {
        Self(format!("{:016x}", RandomState::new().hash_one(())))
    }

    pub fn put_on(&self, group: &Group) -> Result<()> {
        let mark = |name| setxattr(group.path(), name, self.0.as_bytes(), XattrFlags::empty());
        mark(TRUSTED_MARK)
            .or_else(|_| mark(USER_MARK))
            .context(|| format!("cannot mark the cgroup {group} as this container's"))
    }

    pub fn holder(&self, group: &Group) -> Holder {
        let mut mark = [0; 64];
        let mut read = |name| getxattr(group.path(), name, &mut mark).ok();
        match read(TRUSTED_MARK).or_else(|| read(USER_MARK)) {
            Some(length) if mark[..length] == *self.0.as_bytes() => Holder::This,
            Some(_) => Holder::Another,
            None => Holder::Nobody,
        }
    }
}

/// Keeps other containers out of `group` while it is still empty.
pub fn lock(group: &Group) -> Result<File> {
    let folder = File::open(group.path()).context(|| format!("cannot open the cgroup {group}"))?;
    match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Err(in_use(group, "another container is using it")),
        outcome => outcome.map(|()| folder).context(|| format!("cannot lock the cgroup {group}")),
    }
}

pub fn is_being_made(group: &Group) -> bool {
    File::open(group.path())
        .is_ok_and(|folder| flock(&folder, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK))
}

pub fn in_use(group: &Group, why: &str) -> Error {
    Error::new(format!("the container's cgroup {group} is not empty: {why}"))
        .with_remedy("give each container a linux.cgroupsPath of its own")
}

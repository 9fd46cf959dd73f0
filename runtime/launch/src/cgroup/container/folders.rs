//! Making a container's groups and their parents, and removing the parents again.

use std::fs::File;
use std::path::Path;

use aio_sys::{Context, Errno, Result};
use rustix::fs::{Mode, mkdir, rmdir, stat};

use super::claim::{self, Holder};
use super::{Groups, Member};
use crate::cgroup::group::Group;

/// The sticky bit marks a parent as made for containers, so that the last one to leave removes it. It is
/// set by the same call that makes the group, so no crash can come between the two.
const PARENT_MODE: Mode = Mode::from_raw_mode(0o1755);
/// Each further attempt takes another container removing the parent within the same few microseconds.
const MOST_ATTEMPTS: usize = 1000;

impl Groups {
    /// Returns the lock that keeps other containers out until this one's process is in, and who had
    /// the groups before.
    pub(super) fn make(&self) -> Result<(Option<File>, Holder)> {
        let (mut lock, mut previous) = (None, Holder::Nobody);
        for member in &self.members {
            let is_new = member.make()?;
            if lock.is_none() {
                lock = Some(claim::lock(&member.group)?);
                previous = self.holder();
            }
            // Another container may have moved into a new group before the lock was taken.
            if !is_new || previous == Holder::Another {
                member.check_vacant()?;
            }
        }
        if let Some(member) = self.v2().filter(|_| self.unified) {
            // For statistics, later updates and the container's own use. A limit that needs one reports its absence.
            let offered = member.top.read("cgroup.controllers").unwrap_or_default();
            member.enable(offered.split_whitespace());
        }
        Ok((lock, previous))
    }
}

impl Member {
    /// Returns whether the group is new.
    pub(super) fn make(&self) -> Result<bool> {
        let mut attempts = 1..MOST_ATTEMPTS;
        let is_new = loop {
            let Err(error) = self.group.create() else { break true };
            match error.errno() {
                Some(Errno::EXIST) => break false,
                Some(Errno::NOENT | Errno::NODEV) if attempts.next().is_some() => self.make_parents()?,
                _ => return Err(error),
            }
        };
        if self.has("cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                inherit(&self.group, file, is_new)?;
            }
        }
        Ok(is_new)
    }

    fn make_parents(&self) -> Result<()> {
        for parent in self.parents().collect::<Vec<_>>().into_iter().rev() {
            match mkdir(parent, PARENT_MODE) {
                Ok(()) | Err(Errno::EXIST | Errno::NOENT | Errno::NODEV) => {}
                failure => failure.context(|| format!("cannot create the cgroup {}", parent.display()))?,
            }
        }
        Ok(())
    }

    pub(super) fn prune_parents(&self) {
        let prune = |parent: &Path| match stat(parent) {
            Ok(status) if Mode::from_raw_mode(status.st_mode).contains(Mode::SVTX) => rmdir(parent),
            Ok(_) => Err(Errno::PERM),
            Err(errno) => Err(errno),
        };
        for parent in self.parents() {
            if !matches!(prune(parent), Ok(()) | Err(Errno::NOENT | Errno::NODEV)) {
                break;
            }
        }
    }

    pub(super) fn check_vacant(&self) -> Result<()> {
        match self.group.all_processes()?.len() {
            0 => Ok(()),
            1 => Err(claim::in_use(&self.group, "it holds a process")),
            count => Err(claim::in_use(&self.group, &format!("it holds {count} processes"))),
        }
    }

    /// Makes the parents of this v2 group pass on as many of `controllers` as they can.
    fn enable<'a>(&self, controllers: impl Iterator<Item = &'a str>) {
        let lacking = |group: &Group, file, names: &[&'a str]| -> Vec<&'a str> {
            let listed = group.read(file).unwrap_or_default();
            names.iter().copied().filter(|name| !listed.split_whitespace().any(|has| has == *name)).collect()
        };
        let missing = lacking(&self.group, "cgroup.controllers", &controllers.collect::<Vec<_>>());
        if missing.is_empty() {
            return;
        }
        let above: Vec<_> = self.parents().chain([self.top.path()]).map(Group::at).collect();
        for parent in above.iter().rev() {
            let changes = lacking(parent, "cgroup.subtree_control", &missing);
            // A group that holds processes would accept the threaded controllers, and its children would
            // then take no process.
            if changes.is_empty() || !(parent.is_machine_root() || parent.processes().is_empty()) {
                continue;
            }
            if parent.write("cgroup.subtree_control", format!("+{}", changes.join(" +"))).is_err() {
                for name in changes {
                    let _ = parent.write("cgroup.subtree_control", format!("+{name}"));
                }
            }
        }
    }
}

/// A v1 cpuset starts empty and takes no process until it is filled. So may a parent be, which another
/// container has only just made. Returns the value.
fn inherit(group: &Group, file: &str, is_new: bool) -> Result<String> {
    let own = if is_new { Some(String::new()) } else { group.read(file) };
    match (own, group.path().parent()) {
        (Some(own), Some(parent)) if own.trim().is_empty() => {
            let value = inherit(&Group::at(parent), file, false)?;
            group.write(file, value.trim()).map(|()| value)
        }
        (own, _) => Ok(own.unwrap_or_default()),
    }
}

//! The surroundings that all runtimes are measured in: private mounts, and one cgroup that holds the rest.

use std::path::Path;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

const CGROUPS: &str = "/sys/fs/cgroup";
/// Where a hybrid host mounts cgroup v2.
const UNIFIED: &str = "/sys/fs/cgroup/unified";

/// Runs `work` with an empty `/run`, as the reaper of all that it starts, and with the name of a cgroup that
/// is removed afterwards.
pub fn isolated(work: impl FnOnce(&str) -> Result<()> + Send) -> Result<()> {
    let group = format!("aio-bench-{}", std::process::id());
    let inside = || {
        enter_private_mounts().context("cannot set up a private mount namespace")?;
        let outcome = work(&format!("/{group}"));
        reap();
        outcome.and(remove_everywhere(&group).with_context(|| format!("cannot remove the cgroup {group}")))
    };
    set_child_subreaper(Some(getpid()))?;
    // The namespace ends with this thread.
    let outcome = thread::scope(|scope| scope.spawn(inside).join());
    set_child_subreaper(None)?;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Collects the orphans that have ended.
pub fn reap() {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
}

pub fn cgroup_version() -> &'static str {
    if is_cgroup2(CGROUPS) { "v2" } else { "v1" }
}

fn is_cgroup2(path: &str) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

fn enter_private_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    let cover = |path| mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"mode=755");
    // crun refuses a hybrid layout.
    if !is_cgroup2(CGROUPS) && is_cgroup2(UNIFIED) {
        unmount(UNIFIED, UnmountFlags::DETACH)?;
        cover(UNIFIED)?;
    }
    Ok(cover("/run")?)
}

fn remove_everywhere(group: &str) -> io::Result<()> {
    if is_cgroup2(CGROUPS) {
        return remove_group(&Path::new(CGROUPS).join(group));
    }
    let hierarchies = fs::read_dir(CGROUPS)?.flatten().map(|entry| entry.path());
    let outcomes: Vec<_> =
        hierarchies.filter(|path| path != UNIFIED).map(|path| remove_group(&path.join(group))).collect();
    outcomes.into_iter().collect()
}

fn remove_group(group: &Path) -> io::Result<()> {
    if !group.is_dir() {
        return Ok(());
    }
    fs::read_dir(group)?.try_for_each(|entry| remove_group(&entry?.path()))?;
    fs::remove_dir(group)
}

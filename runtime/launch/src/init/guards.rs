//! What a resident pid 1 protects while it still has the caller's identity: its program, and itself.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aio_sys::mount::restrict;
use aio_sys::program::{is_out_of_reach, switch_to};
use aio_sys::{Context, Result};
use rustix::fs::{CWD, OFlags, readlink};
use rustix::mount::{MountAttrFlags, OpenTreeFlags, open_tree};

use crate::plan::Plan;
use crate::procfs::Procfs;

pub struct Guards {
    /// Under a memory limit: this process's OOM score, and the value that the jobs get.
    score: Option<(OwnedFd, String)>,
}

impl Guards {
    pub fn set_up(plan: &Plan, procfs: &Procfs) -> Result<Self> {
        if let Err(error) = protect_program()
            && plan.ids.as_ref().is_some_and(|ids| ids.written_by != crate::plan::MapWriter::Caller)
            && !is_out_of_reach()
        {
            return Err(error).context(|| "cannot protect this program's file from the sandbox").map_err(
                |error| error.with_remedy("install it where only root can change it, such as /usr/local/bin"),
            );
        }
        let wanted = plan.limits.memory_bytes.and(plan.process.oom_score_adj);
        // Once this process cannot be traced, it cannot open the file either.
        let open =
            |score: i16| Ok((procfs.open_path("self/oom_score_adj", OFlags::WRONLY)?, score.to_string()));
        let score = wanted.map(open).transpose();
        let guards = Self { score: rustix::io::Result::context(score, || "cannot set the OOM score")? };
        guards.as_job(|| ());
        Ok(guards)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.score.as_ref().map(|(file, _)| file.as_fd())
    }

    /// Runs `fork` with the jobs' score. The kernel should pick any of them before pid 1, whose death would
    /// end them all.
    pub fn as_job<T>(&self, fork: impl FnOnce() -> T) -> T {
        let Some((file, score)) = &self.score else { return fork() };
        // The caller's own score may be a floor that neither write gets under.
        let _ = rustix::io::write(file, score.as_bytes());
        let forked = fork();
        let _ = rustix::io::write(file, b"0");
        forked
    }
}

/// A job can name `/proc/self/exe` as its command, and another would then reach the host's file through it.
fn protect_program() -> std::io::Result<()> {
    // The link itself leads to a mount of the caller's namespace, which cannot be cloned from this one.
    let path = readlink("/proc/self/exe", Vec::new())?;
    let view = open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    restrict(view.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    switch_to(view.as_fd())?;
    Ok(restrict(view.as_fd(), MountAttrFlags::MOUNT_ATTR_NOEXEC)?)
}

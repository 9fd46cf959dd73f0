//! The engine's command in a nest. It is static and has no variables, so nothing in the tree acts on it.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use aio_launch::Status;
use aio_sys::process::{close_inherited, reset_signal};
use aio_sys::{Context, Result, Root, fail};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal, raise};
use rustix::fs::{CWD, FileType, Mode, OFlags, fcntl_getfl, fstat, open};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use rustix::process::{chdir, pivot_root};
use rustix::stdio;
use serde::de::DeserializeOwned;

use super::{SITE, TREE, become_user, on_site};
use crate::message::{receive, send};

const FAILED: u8 = 125;

/// `work` runs in the stage's root, with every capability of its user namespace and every signal blocked.
pub fn main<J: DeserializeOwned>(work: impl FnOnce(J) -> Result<Status>) -> u8 {
    let (root, post) = match SigSet::all().thread_set_mask().map_err(Into::into).and_then(|()| collect()) {
        Ok(collected) => collected,
        Err(error) => {
            eprintln!("aio-run: cannot start the back end's stage: {error}");
            return FAILED;
        }
    };
    let result = receive(&post).and_then(|job| enter(root).and_then(|()| work(job)));
    if send(&post, &result).is_err() {
        return FAILED;
    }
    // Pid 1 and the supervisor go by this process's own end.
    match result {
        Ok(Status::Exited(0)) => 0,
        Ok(Status::Killed(libc::SIGINT)) => {
            let _ = reset_signal(Signal::SIGINT)
                .and_then(|()| raise(Signal::SIGINT))
                .and_then(|()| SigSet::from(Signal::SIGINT).thread_unblock());
            FAILED
        }
        // Otherwise the supervisor would wait for a reader of the last output.
        Ok(Status::Killed(_)) => {
            let _ = raise(Signal::SIGKILL);
            FAILED
        }
        _ => FAILED,
    }
}

/// Takes the stage's root out of the tree, and opens the file that holds the job.
fn collect() -> std::io::Result<(OwnedFd, File)> {
    let number = env::args().nth(3).unwrap_or_default();
    let post = File::options().read(true).write(true).open(descriptor(number))?;
    reopen_pipes();
    let root = clone_tree(SITE)?;
    unmount(SITE, UnmountFlags::DETACH)?;
    close_inherited(3, &[root.as_fd(), post.as_fd()])?;
    Ok((root, post))
}

/// Not in the tree's own `/proc`: a link in the image can lead the project or a share there.
fn descriptor(number: impl Display) -> PathBuf {
    on_site(format!("/proc/self/fd/{number}"))
}

/// gVisor makes its streams non-blocking, which would reach every process that shares them with the caller.
fn reopen_pipes() {
    let reopen = |fd: BorrowedFd<'_>| {
        fstat(fd).ok().filter(|found| FileType::from_raw_mode(found.st_mode).is_fifo())?;
        let flags = (fcntl_getfl(fd).ok()? & OFlags::ACCMODE) | OFlags::CLOEXEC;
        open(descriptor(fd.as_raw_fd()), flags, Mode::empty()).ok()
    };
    // Another user's pipe still works through its descriptor.
    let _ = (
        reopen(stdio::stdin()).map(stdio::dup2_stdin),
        reopen(stdio::stdout()).map(stdio::dup2_stdout),
        reopen(stdio::stderr()).map(stdio::dup2_stderr),
    );
}

fn enter(root: OwnedFd) -> Result<()> {
    let attach = |tree: &OwnedFd, path: &Path| {
        move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
    };
    let switch = || -> std::io::Result<bool> {
        // Pid 1 keeps the plan's tree as its root.
        unshare(CloneFlags::CLONE_NEWNS)?;
        let tree = clone_tree("/")?;
        attach(&root, SITE.as_ref())?;
        attach(&tree, &on_site(TREE))?;
        chdir(SITE)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        chdir("/")?;
        Ok(Root::from(tree).is(&Root::open(TREE.as_ref())?.resolve(".".as_ref(), OFlags::PATH)?)?)
    };
    if !switch().context(|| "cannot switch to the back end's root")? {
        fail!("a link in the image leads a mount onto /");
    }
    become_user(0, 0, CloneFlags::CLONE_NEWNS)
}

fn clone_tree(path: &str) -> rustix::io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    open_tree(CWD, path, flags)
}

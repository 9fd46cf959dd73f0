//! The clone that makes the first process.

use std::os::fd::AsFd;

use aio_sys::process::{Child, fork_into, fork_into_cgroup};
use aio_sys::{Context, Result, fail};
use nix::sched::CloneFlags;
use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};

use crate::cgroup::Entrance;
use crate::channel::{self, Report};
use crate::namespaces::{cannot_make, clone_flags};
use crate::plan::Namespace;
use crate::setup::Setup;

/// Runs `body` in a child of this process, and tells it whether it was born in the entrance's v2 group.
pub fn first_process(setup: &Setup<'_>, mut body: impl FnMut(bool) -> u8) -> Result<Child> {
    if setup.others.is_empty() {
        return clone(setup, CloneFlags::empty(), &mut body);
    }
    // A go-between enters the namespaces, so that the caller keeps its own, and so that no process in them
    // ever sees one that is still outside some.
    let (ours, theirs) = channel::pair()?;
    let go_between = fork_into(CloneFlags::empty(), || {
        let mut spawn = || {
            // The maps of a new user namespace are written through /proc.
            if !setup.plan.makes(Namespace::User) && !setup.plan.makes(Namespace::Pid) {
                set_dumpable_behavior(DumpableBehavior::NotDumpable)
                    .context(|| "cannot protect the process")?;
            }
            setup.others.enter()?;
            clone(setup, CloneFlags::CLONE_PARENT, &mut body)
        };
        let sent = match spawn() {
            Ok(child) => theirs.send(&Report::Spawned(child.pid.as_raw_pid()), Some(child.pidfd.as_fd())),
            Err(error) => theirs.send(&Report::Failed(error), None),
        };
        sent.is_err().into()
    });
    let go_between = go_between.context(|| "cannot start a process")?;
    drop(theirs);
    // The child has a copy of the socket, so only the go-between's status tells whether a report is there.
    match go_between.wait().context(|| "cannot wait for a process")? {
        0 => {}
        status => fail!("the process that enters the namespaces ended with status {status}"),
    }
    match ours.receive()? {
        Some((Report::Spawned(pid), Some(pidfd))) if let Some(pid) = Pid::from_raw(pid) => {
            Ok(Child { pid, pidfd })
        }
        Some((Report::Failed(error), _)) => Err(error),
        _ => fail!("the process that enters the namespaces made no report"),
    }
}

fn clone(setup: &Setup<'_>, more: CloneFlags, body: &mut dyn FnMut(bool) -> u8) -> Result<Child> {
    let flags = clone_flags(setup.plan) | more;
    // An outer sandbox's filter may refuse `clone3`. Any other cause is met again, and named, on the way in.
    let folder = setup.handles.entrance.and_then(Entrance::folder);
    match folder.map(|folder| fork_into_cgroup(flags, folder, || body(true))) {
        Some(Ok(child)) => Ok(child),
        _ => fork_into(flags, || body(false)).map_err(cannot_make),
    }
}

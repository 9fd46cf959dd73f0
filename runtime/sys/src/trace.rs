//! Holding another process's threads still, as their tracer. They go on when the tracer exits.

use rustix::io::{Errno, Result};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::check;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracee {
    /// This process does not trace it.
    Foreign,
    Moving,
    Held,
    Ended,
}

/// Has the thread stop before it next runs its own code. Neither it nor its parent gets a signal.
pub fn hold(thread: Pid) -> Result<()> {
    [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT].into_iter().try_for_each(|request| {
        // SAFETY: with no options, neither request reads or writes memory.
        check(unsafe { libc::ptrace(request, thread.as_raw_pid(), 0_usize, 0_usize) }).map(drop)
    })
}

/// A thread that has ended is handed back to its parent.
pub fn look_at(thread: Pid) -> Result<Tracee> {
    let any_thread = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
    let options = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | any_thread;
    // Collecting a stop would discard the signal that the thread stopped for.
    match waitid(WaitId::Pid(thread), options | WaitIdOptions::NOWAIT) {
        Err(Errno::CHILD) => Ok(Tracee::Foreign),
        Ok(None) => Ok(Tracee::Moving),
        Ok(Some(status)) if status.trapped() || status.stopped() => Ok(Tracee::Held),
        Ok(Some(_)) => {
            // Another thread of this process may be first.
            let _ = waitid(WaitId::Pid(thread), options);
            Ok(Tracee::Ended)
        }
        Err(errno) => Err(errno),
    }
}

/// Sends SIGSTOP to this very thread.
pub fn stop(process: Pid, thread: Pid) -> Result<()> {
    // SAFETY: the call touches no memory.
    check(unsafe {
        libc::syscall(libc::SYS_tgkill, process.as_raw_pid(), thread.as_raw_pid(), libc::SIGSTOP)
    })
    .map(drop)
}

/// As a parent and its child do from `vfork` to `execve`. False if the kernel will not say.
pub fn share_memory(one: Pid, other: Pid) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: for this kind of comparison, the call touches no memory.
    unsafe {
        libc::syscall(libc::SYS_kcmp, one.as_raw_pid(), other.as_raw_pid(), KCMP_VM, 0_usize, 0_usize) == 0
    }
}

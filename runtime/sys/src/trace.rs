//! Tracing other processes. Their threads go on when the tracer exits.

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

/// What a tracer can ask without passing memory. The numbers are signals to deliver, or 0.
#[derive(Clone, Copy)]
pub enum Request {
    /// With these `PTRACE_O_` options.
    Seize(i32),
    Interrupt,
    Continue(i32),
    /// Go on until the next start or end of a system call.
    Step,
    /// Stay stopped until SIGCONT.
    Listen,
    Detach(i32),
}

pub fn request(thread: Pid, request: Request) -> Result<()> {
    let (request, data) = match request {
        Request::Seize(options) => (libc::PTRACE_SEIZE, options),
        Request::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        Request::Continue(signal) => (libc::PTRACE_CONT, signal),
        Request::Step => (libc::PTRACE_SYSCALL, 0),
        Request::Listen => (libc::PTRACE_LISTEN, 0),
        Request::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: each of these requests takes its data by value, and touches no memory.
    check(unsafe { libc::ptrace(request, thread.as_raw_pid(), 0_usize, data as usize) }).map(drop)
}

/// Makes this process's parent its tracer.
pub fn submit_to_parent() -> Result<()> {
    // SAFETY: the request touches no memory.
    check(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) }).map(drop)
}

/// The general registers of a stopped tracee, in the order of the machine's `user_regs_struct`.
pub struct Registers(pub [u64; 64]);

impl Registers {
    pub fn of(thread: Pid) -> Result<Self> {
        let mut registers = Self([0; 64]);
        registers.transfer(thread, false).map(|()| registers)
    }

    pub fn store(mut self, thread: Pid) -> Result<()> {
        self.transfer(thread, true)
    }

    fn transfer(&mut self, thread: Pid, stores: bool) -> Result<()> {
        let request = if stores { libc::PTRACE_SETREGSET } else { libc::PTRACE_GETREGSET };
        let mut place = libc::iovec { iov_base: self.0.as_mut_ptr().cast(), iov_len: size_of_val(&self.0) };
        // SAFETY: the kernel keeps within the array that `place` describes, and shortens `place` to what it used.
        check(unsafe {
            libc::ptrace(request, thread.as_raw_pid(), libc::NT_PRSTATUS as usize, &raw mut place)
        })
        .map(drop)
    }
}

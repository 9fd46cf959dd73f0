//! Creating processes, and emptying them of what they inherited.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::check;

/// Only the pages that a child touches are ever backed.
const STACK_BYTES: usize = 1 << 20;
/// As much as a program's first thread has.
const DEEP_STACK_BYTES: usize = 8 << 20;
const PANICKED: u8 = 125;

/// A child that has not been waited for.
pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
}

impl Child {
    /// Waits for the child's end. Returns its exit status, or 128 plus the signal that ended it.
    pub fn wait(&self) -> Result<i32> {
        use std::os::fd::AsFd;
        let status =
            rustix::io::retry_on_intr(|| waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED))?;
        let status = status.ok_or(Errno::CHILD)?;
        Ok(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(0))
    }

    pub fn kill(&self) -> Result<()> {
        rustix::process::pidfd_send_signal(&self.pidfd, rustix::process::Signal::KILL)
    }
}

/// Runs `body` in a copy of this process, in new `namespaces`, and exits with what it returns.
///
/// The process must have no threads but [`Background`](crate::Background) ones: a lock that another thread
/// held would never be released in the copy.
/// The copy never returns to the caller's frames, so it drops nothing that they own.
pub fn fork_into(namespaces: CloneFlags, mut body: impl FnMut() -> u8) -> Result<Child> {
    fork_on_stack(namespaces, STACK_BYTES, &mut body)
}

/// Like [`fork_into`], for a `body` that recurses through a tree of folders.
pub fn fork_for_deep_work(namespaces: CloneFlags, mut body: impl FnMut() -> u8) -> Result<Child> {
    fork_on_stack(namespaces, DEEP_STACK_BYTES, &mut body)
}

fn fork_on_stack(namespaces: CloneFlags, stack_bytes: usize, body: &mut dyn FnMut() -> u8) -> Result<Child> {
    assert!(!namespaces.contains(CloneFlags::CLONE_VM));
    crate::background::join_all();
    let mut pidfd: RawFd = -1;
    let pid = clone(namespaces.bits() | libc::CLONE_PIDFD, stack_bytes, body, &mut pidfd)?;
    // SAFETY: CLONE_PIDFD stored a new descriptor, which nothing else owns.
    Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } })
}

/// Like [`fork_into`], for a child that is born in the v2 cgroup whose folder is `cgroup`. Moving it there
/// would wait for a machine-wide lock.
pub fn fork_into_cgroup(
    namespaces: CloneFlags,
    cgroup: BorrowedFd<'_>,
    body: impl FnOnce() -> u8,
) -> Result<Child> {
    const INTO_CGROUP: u64 = 1 << 33;
    assert!(!namespaces.contains(CloneFlags::CLONE_VM));
    crate::background::join_all();
    let mut pidfd: RawFd = -1;
    // A sibling takes its exit signal from this process.
    let signal = if namespaces.contains(CloneFlags::CLONE_PARENT) { 0 } else { libc::SIGCHLD as u64 };
    let flags = u64::from((namespaces.bits() | libc::CLONE_PIDFD) as u32) | INTO_CGROUP;
    let mut arguments =
        [flags, &raw mut pidfd as u64, 0, 0, signal, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
    // SAFETY: `arguments` is a `struct clone_args`, and the kernel writes only to `pidfd`. Given no stack and
    // no CLONE_VM, the child goes on with a copy of this one, as after `fork`.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments)) })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        exit_now(catch_unwind(AssertUnwindSafe(body)).unwrap_or(PANICKED))
    };
    // SAFETY: CLONE_PIDFD stored a new descriptor, which nothing else owns.
    Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } })
}

fn exit_now(status: u8) -> ! {
    // SAFETY: the process ends without running any of its code.
    unsafe { libc::_exit(status.into()) }
}

/// Runs `body` in a child that shares this process's memory and descriptors, which spares copying them.
/// Returns once the child has executed a program or exited.
pub fn vfork(mut body: impl FnMut() -> u8) -> Result<Pid> {
    clone(libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES, STACK_BYTES, &mut body, &mut -1)
}

fn clone(
    flags: libc::c_int,
    stack_bytes: usize,
    mut body: &mut dyn FnMut() -> u8,
    pidfd: &mut RawFd,
) -> Result<Pid> {
    extern "C" fn enter(body: *mut libc::c_void) -> libc::c_int {
        // SAFETY: `body` points into the frame of `clone` below, which the child has a copy of, or which
        // stays suspended for as long as the child shares it.
        let body = unsafe { &mut *body.cast::<&mut dyn FnMut() -> u8>() };
        catch_unwind(AssertUnwindSafe(body)).unwrap_or(PANICKED).into()
    }
    let mut stack = Vec::<u128>::with_capacity(stack_bytes / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let pidfd: *mut RawFd = pidfd;
    // SAFETY: the child runs on `stack`, which is aligned and otherwise unused. Either it has its own copy
    // of all memory, or CLONE_VFORK holds this thread, and with it the stack, until it has left ours.
    let pid = check(unsafe {
        libc::clone(enter, top.cast(), flags | libc::SIGCHLD, (&raw mut body).cast(), pidfd)
    })?;
    Pid::from_raw(pid as i32).ok_or(Errno::CHILD)
}

/// A null-terminated array of C strings, built ahead so that [`execute`] does not allocate.
pub struct StringArray {
    _strings: Vec<CString>,
    pointers: Vec<*const libc::c_char>,
}

impl StringArray {
    pub fn new(strings: Vec<CString>) -> Self {
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Self { _strings: strings, pointers }
    }
}

/// Replaces this process's program, or returns why it could not.
pub fn execute(program: &CStr, arguments: &StringArray, environment: &StringArray) -> Errno {
    // SAFETY: both arrays end in a null pointer and own the strings that they point to.
    let result =
        unsafe { libc::execve(program.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr()) };
    check(result).err().unwrap_or(Errno::INVAL)
}

/// Closes every descriptor from `first` up, apart from `keep`.
///
/// For a child of [`fork_into`], whose inherited descriptors belong to frames that it never returns to.
/// It must keep each descriptor that it will use or drop later.
pub fn close_inherited(first: u32, keep: &[BorrowedFd<'_>]) -> Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut next = first;
    for kept in keep.into_iter().chain([u32::MAX]) {
        if next < kept {
            // SAFETY: the call touches no memory, and by this function's contract no live value owns
            // a descriptor in the range.
            check(unsafe { libc::syscall(libc::SYS_close_range, next, kept - 1, 0) })?;
        }
        next = next.max(kept.saturating_add(1));
    }
    Ok(())
}

/// Keeps a descriptor that this process has inherited from the programs that it starts.
pub fn close_on_exec(number: RawFd) -> Result<()> {
    // SAFETY: the call touches no memory, and leaves the descriptor open for whatever owns it.
    check(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) }).map(drop)
}

/// Closes descriptors 0 to 2. The process must not print afterwards: they will be reused.
pub fn close_standard_streams() -> Result<()> {
    // SAFETY: the call touches no memory, and no value owns the standard streams.
    check(unsafe { libc::syscall(libc::SYS_close_range, 0, 2, 0) }).map(drop)
}

/// The inherited `NAME=VALUE` strings. No thread may be changing the environment.
fn environment() -> impl Iterator<Item = *mut libc::c_char> {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    let entry = |at| {
        // SAFETY: `environ` is null or a null-terminated array, and the iteration stops at its end.
        unsafe { if environ.is_null() { std::ptr::null_mut() } else { *environ.add(at) } }
    };
    (0..).map(entry).take_while(|entry| !entry.is_null())
}

/// The names in the environment. Unlike `vars_os`, it leaves no copy of the values in freed memory.
pub fn variable_names() -> Vec<OsString> {
    // SAFETY: each entry is a C string, which is only borrowed while its name is copied.
    let bytes = |entry| unsafe { CStr::from_ptr(entry) }.to_bytes();
    environment()
        .filter_map(|entry| bytes(entry).split(|byte| *byte == b'=').next())
        .map(|name| OsStr::from_bytes(name).into())
        .collect()
}

/// Overwrites the inherited environment, so that no later fault in this process can disclose it.
pub fn erase_environment() {
    crate::background::join_all();
    for entry in environment() {
        // SAFETY: the entry is a writable C string. There is no other thread, and Rust's own accessors
        // return copies, so nothing borrows it.
        unsafe { entry.write_bytes(0, libc::strlen(entry)) };
    }
}

/// Executes `program` with this process's own arguments and environment, or returns why it could not.
pub fn execute_again(program: BorrowedFd<'_>) -> Errno {
    let arguments = std::env::args_os().filter_map(|word| CString::new(word.as_bytes()).ok());
    let arguments = StringArray::new(arguments.collect());
    let environment: Vec<_> = environment().chain([std::ptr::null_mut()]).collect();
    let (path, arguments) = (c"".as_ptr(), arguments.pointers.as_ptr());
    // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
    let result = unsafe {
        let fd = program.as_raw_fd();
        libc::syscall(libc::SYS_execveat, fd, path, arguments, environment.as_ptr(), libc::AT_EMPTY_PATH)
    };
    check(result).err().unwrap_or(Errno::INVAL)
}

/// Gives `signal` its default action. An ignored signal stays ignored across `execve`.
pub fn reset_signal(signal: Signal) -> nix::Result<()> {
    // SAFETY: the default action runs no code in this process.
    unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }.map(drop)
}

/// Sends any signal, real-time ones included, with the meaning that `kill` gives to `target`.
pub fn send_signal(target: i32, signal: i32) -> Result<()> {
    // SAFETY: the call touches no memory.
    check(unsafe { libc::kill(target, signal) }).map(drop)
}

/// Makes the program that `command` starts get SIGKILL when the thread that starts it ends.
pub fn die_with_caller(command: &mut Command) -> &mut Command {
    let caller = rustix::process::getpid();
    let tie = move || {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        if rustix::process::getppid() == Some(caller) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec, the closure makes two system calls and neither allocates nor locks.
    unsafe { command.pre_exec(tie) }
}

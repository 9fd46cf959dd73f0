//! Signalling through a pidfd, which never reaches a process that merely has the same pid.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;
use rustix::process::Pid;

use crate::check;

/// Its number in this process's namespace. `None` once it has ended.
pub fn pid_of(pidfd: BorrowedFd<'_>) -> Option<Pid> {
    let text = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())).ok()?;
    let number: u32 = text.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
    Pid::from_raw(number as i32)
}

/// Takes any signal, where rustix has no safe way to name a real-time one.
pub fn send_signal(pidfd: BorrowedFd<'_>, signal: i32) -> Result<()> {
    let no_details = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: with a null `siginfo_t` the call touches no memory, and the kernel checks the number.
    check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, no_details, 0) })
        .map(drop)
}

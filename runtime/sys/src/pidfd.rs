//! Signalling through a pidfd, which never reaches a process that merely has the same pid.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;

use crate::check;

/// Takes any signal, where rustix has no safe way to name a real-time one.
pub fn send_signal(pidfd: BorrowedFd<'_>, signal: i32) -> Result<()> {
    let no_details = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: with a null `siginfo_t` the call touches no memory, and the kernel checks the number.
    check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, no_details, 0) })
        .map(drop)
}

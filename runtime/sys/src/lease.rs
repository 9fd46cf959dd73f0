//! Asks the kernel whether a file is being written, by trying for a lease on it.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;

/// `file` is the caller's own and open for reading only. Whoever opens it for writing just now sends SIGIO.
pub fn has_writer(file: OwnedFd) -> bool {
    // SAFETY: F_SETLEASE takes an integer and touches no memory. The lease ends as `file` is closed.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) };
    crate::check(result) == Err(Errno::AGAIN)
}

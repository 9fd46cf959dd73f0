//! Pseudo-terminal controls that no safe wrapper offers.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;

use crate::check;

/// In packet mode, each read from `master` starts with a status byte, which is 0 before data, and
/// under `EXTPROC` a change of the terminal's modes makes `master` readable.
pub fn set_packet_mode(master: BorrowedFd<'_>, on: bool) -> Result<()> {
    let on = libc::c_int::from(on);
    // SAFETY: TIOCPKT reads one `int`, which outlives the call.
    check(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCPKT, &raw const on) }).map(drop)
}

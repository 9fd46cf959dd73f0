//! A program's entry point, without the part of Rust's start-up that a launch can do without.
//!
//! To name a stack overflow, that start-up parses `/proc/self/maps` and maps a signal stack for every
//! thread. An overflow still ends the program, with SIGSEGV.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::stdio;

/// Makes `$main`, a `fn() -> u8`, the entry point of a `#![no_main]` program.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        // SAFETY: under `no_main`, nothing else in the program has this symbol's name.
        #[allow(unsafe_code)]
        #[unsafe(export_name = "main")]
        extern "C" fn entry_point() -> ::std::ffi::c_int {
            $crate::entry::prepare();
            $main().into()
        }
    };
}

/// The part of the start-up that matters.
#[doc(hidden)]
pub fn prepare() {
    // A file that took the number of a closed standard stream would get its output.
    let mut streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()]
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::empty()));
    let _ = poll(&mut streams, Some(&Timespec::default()));
    for _ in streams.iter().filter(|stream| stream.revents().contains(PollFlags::NVAL)) {
        std::mem::forget(open("/dev/null", OFlags::RDWR, Mode::empty()));
    }
    // SAFETY: ignoring a signal runs no code in this process.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

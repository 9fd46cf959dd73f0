//! The sandbox's network namespace. Making one takes the kernel longer than any mount, so a thread does
//! it meanwhile.

use std::os::fd::{AsFd, OwnedFd};

use aio_sys::{Background, Context, Errno, Result};
use nix::sched::{CloneFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::ids::refused;

#[derive(Default)]
pub struct NewNetwork(Option<Background<rustix::io::Result<OwnedFd>>>);

impl NewNetwork {
    pub fn start() -> Result<Self> {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
            aio_sys::net::loopback_up()
        };
        Background::start(make).map(|job| Self(Some(job))).context(|| "cannot start a thread")
    }

    /// Moves this thread, from now on the only one, into the namespace. Later calls do nothing.
    pub fn enter(&mut self) -> Result<()> {
        let Some(job) = self.0.take() else { return Ok(()) };
        job.finish()
            .and_then(|namespace| {
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            })
            .map_err(|errno| refused(errno, "cannot make the sandbox's network namespace"))
    }
}

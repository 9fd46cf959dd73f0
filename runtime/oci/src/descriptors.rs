//! The descriptors that the caller passes on to a container.

use std::env;
use std::ffi::OsString;

use aio_sys::{Result, fail};

pub struct Passed {
    /// They follow the standard streams.
    pub count: u32,
    /// For a container that is activated by sockets.
    pub variables: Vec<OsString>,
}

impl Passed {
    /// Call it before this process opens anything, which would take the number of one that is missing.
    pub fn find(preserved: u16, takes_sockets: bool) -> Result<Self> {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let is_activated = takes_sockets && number("LISTEN_PID") == Some(std::process::id());
        let sockets = number("LISTEN_FDS").filter(|_| is_activated).unwrap_or(0);
        let count = sockets.saturating_add(preserved.into());
        let is_open = |fd: &u32| rustix::fs::lstat(format!("/proc/self/fd/{fd}")).is_ok();
        if let Some(fd) = (3..count.saturating_add(3)).find(|fd| !is_open(fd)) {
            fail!("descriptor {fd} is to be preserved, and is not open");
        }
        let mut variables = Vec::new();
        if sockets > 0 {
            variables.extend([format!("LISTEN_FDS={sockets}").into(), "LISTEN_PID=1".into()]);
            variables.extend(
                env::var_os("LISTEN_FDNAMES")
                    .map(|names| OsString::from_iter(["LISTEN_FDNAMES=".into(), names])),
            );
        }
        Ok(Self { count, variables })
    }
}

//! Makes sockets in the sandbox's network namespace, for a process that stays outside it.
//!
//! Only a process with one thread can enter the user namespace, and without root it could not come back. So a
//! child that shares this process's descriptors enters, opens some, and exits.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};
use rustix::process::{WaitOptions, waitpid};
use rustix::thread::move_into_link_name_space;

use crate::lock;

/// How many TCP sockets one child makes.
const BATCH: usize = 16;

pub type SocketKind = (AddressFamily, SocketType, Option<Protocol>);

pub struct Namespace {
    pub network: OwnedFd,
    pub user: OwnedFd,
    /// For IPv4 and for IPv6.
    spare: [Mutex<Vec<OwnedFd>>; 2],
}

impl Namespace {
    pub fn new(network: OwnedFd) -> Result<Self> {
        Ok(Self { user: aio_sys::net::owner_of(network.as_fd())?, network, spare: Default::default() })
    }

    /// Runs `job` in the namespace. It shares this process's memory, and must not allocate.
    fn visit(&self, mut job: impl FnMut()) -> Result<()> {
        let mut entered = Err(Errno::CHILD);
        let child = aio_sys::process::vfork(|| {
            entered = move_into_link_name_space(self.user.as_fd(), None)
                .and_then(|()| move_into_link_name_space(self.network.as_fd(), None))
                .map(|()| job());
            0
        })?;
        let _ = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
        entered
    }

    /// None of them blocks.
    pub fn open<const N: usize>(&self, kinds: [SocketKind; N]) -> Result<[Result<OwnedFd>; N]> {
        let mut sockets = [const { Err(Errno::CHILD) }; N];
        self.visit(|| {
            for (socket, (family, kind, protocol)) in sockets.iter_mut().zip(kinds) {
                *socket = socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol);
            }
        })?;
        Ok(sockets)
    }

    /// Does nothing where the kernel lacks the setting.
    pub fn switch_off(&self, sysctl: &CStr) -> Result<()> {
        self.visit(|| {
            let file = rustix::fs::open(sysctl, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
            let _ = file.and_then(|file| rustix::io::write(file, b"0"));
        })
    }

    pub fn tcp_socket(&self, family: AddressFamily) -> Result<OwnedFd> {
        let mut spare = lock(&self.spare[usize::from(family == AddressFamily::INET6)]);
        if let Some(socket) = spare.pop() {
            return Ok(socket);
        }
        let [first, rest @ ..] = self.open([(family, SocketType::STREAM, None); BATCH])?;
        spare.extend(rest.into_iter().flatten());
        first
    }
}

//! Passes a container's word that it is ready on to the service manager that runs this program.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{env, fs, io};

use aio_sys::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SendFlags, SocketAddrUnix};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::config::Config;
use crate::container::Container;
use crate::sockets::Address;

const VARIABLE: &str = "NOTIFY_SOCKET";
const FOLDER: &str = "notify";
const INSIDE: &str = "/run/notify";
const SOCKET: &str = "notify.sock";
/// How long the manager may take to read the message.
const BARRIER_PATIENCE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

fn manager() -> Option<OsString> {
    env::var_os(VARIABLE).filter(|address| !address.is_empty())
}

/// Shows the container the place of the socket, if there is a manager. `folder` is the container's.
pub fn share(config: &mut Config, folder: &Path) -> bool {
    let Some(process) = config.process.as_mut().filter(|_| manager().is_some()) else { return false };
    process.env.push(format!("{VARIABLE}={INSIDE}/{SOCKET}").into());
    let mut mount = oci_spec::runtime::Mount::default();
    let options = ["bind", "nosuid", "noexec", "nodev", "ro"].map(Into::into);
    mount
        .set_destination(INSIDE.into())
        .set_source(Some(folder.join(FOLDER)))
        .set_options(Some(options.into()));
    config.mounts.push(mount);
    true
}

pub fn make_place(container: &Container) -> Result<()> {
    let folder = container.file(FOLDER);
    fs::create_dir(&folder)
        .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)))
        .context(|| "cannot make a folder for the notify socket")
}

pub struct Relay {
    pub socket: UnixDatagram,
    manager: OsString,
}

impl Relay {
    /// Call it before the container starts.
    pub fn listen(container: &Container) -> Result<Option<Self>> {
        let Some(manager) = manager().filter(|_| container.file(FOLDER).exists()) else { return Ok(None) };
        let path = container.file(FOLDER).join(SOCKET);
        let address = Address::of(&path)?;
        let listen = || -> io::Result<_> {
            let socket = UnixDatagram::unbound()?;
            // An earlier `start` may have been killed.
            let _ = fs::remove_file(&path);
            rustix::net::bind(&socket, &address.short)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).map(|()| socket)
        };
        Ok(Some(Self { socket: listen().context(|| "cannot make the notify socket")?, manager }))
    }

    /// Returns once the container is ready or `first` has ended.
    pub fn await_ready(&self, first: Pid) -> Result<()> {
        let Ok(pidfd) = pidfd_open(first, PidfdFlags::empty()) else { return Ok(()) };
        loop {
            let mut fds = [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&pidfd, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut fds, None)).context(|| "cannot wait for the container")?;
            if fds[0].revents().is_empty() || self.pass_on(first)? {
                return Ok(());
            }
        }
    }

    /// Takes one message. Only readiness goes on: other words could make the manager act on the host.
    pub fn pass_on(&self, main: Pid) -> Result<bool> {
        let mut message = [0; 4096];
        let length = self.socket.recv(&mut message).context(|| "cannot read the notify socket")?;
        let is_ready = message[..length].split(|byte| *byte == b'\n').any(|line| line == b"READY=1");
        if is_ready {
            self.announce(main).context(|| format!("cannot send to ${VARIABLE}"))?;
        }
        Ok(is_ready)
    }

    fn announce(&self, main: Pid) -> io::Result<()> {
        let address = match self.manager.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddrUnix::new_abstract_name(name),
            None => SocketAddrUnix::new(&self.manager),
        }?;
        let socket = OwnedFd::from(UnixDatagram::unbound()?);
        rustix::net::connect(&socket, &address)?;
        for message in ["READY=1\n".into(), format!("MAINPID={main}\n")] {
            rustix::net::send(&socket, message.as_bytes(), SendFlags::NOSIGNAL)?;
        }
        // The manager drops a message whose sender has exited. It closes this pipe once it has read them all.
        let (closed, sent) = io::pipe()?;
        aio_sys::net::send_with(socket.as_fd(), b"BARRIER=1", Some(sent.as_fd()))?;
        drop(sent);
        poll(&mut [PollFd::new(&closed, PollFlags::IN)], Some(&BARRIER_PATIENCE))?;
        Ok(())
    }
}

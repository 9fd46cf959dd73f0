//! Unix sockets at paths of any length, and the descriptors that are sent to a caller's.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result};
use rustix::fs::{Mode, OFlags};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// How long a listener may take to make room for a connection or a message.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Address {
    pub short: SocketAddrUnix,
    _folder: Option<OwnedFd>,
}

impl Address {
    /// An address holds about 100 bytes, so a longer path goes through its folder's descriptor.
    pub fn of(path: &Path) -> Result<Self> {
        let address = || match (SocketAddrUnix::new(path), path.parent().zip(path.file_name())) {
            (Err(Errno::NAMETOOLONG), Some((folder, name))) => {
                let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                let short = SocketAddrUnix::new(
                    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
                )?;
                Ok(Self { short, _folder: Some(folder) })
            }
            (short, _) => short.map(|short| Self { short, _folder: None }),
        };
        address().context(|| format!("cannot use {} as a socket", escaped(path)))
    }
}

/// Sends `message` and `fd` on a connection of their own. `what` names the socket in errors.
pub fn deliver(what: &str, path: &Path, message: &[u8], fd: BorrowedFd<'_>) -> Result<()> {
    let address = Address::of(path)?;
    let connect = |kind| {
        let socket = net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
        net::connect(&socket, &address.short).map(|()| socket)
    };
    let send = || -> io::Result<()> {
        let socket = match connect(SocketType::STREAM) {
            Err(Errno::PROTOTYPE) => connect(SocketType::SEQPACKET),
            connected => connected,
        }?;
        let sent = aio_sys::net::send_with(socket.as_fd(), message, Some(fd))?;
        UnixStream::from(socket).write_all(&message[sent..])
    };
    send().context(|| format!("cannot send to the {what} {}", escaped(path)))
}

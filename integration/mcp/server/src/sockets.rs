//! Sockets of the sandbox's own, for the server. A short job makes each one there and hands it out, so the server
//! resolves none of the sandbox's paths and reaches nothing that the sandbox could not.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aio_launch::Job;
use aio_sandbox::named::TOOLS_PROGRAM;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use crate::blocking;
use crate::hub::Hub;
use crate::sandbox::Sandbox;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// A TCP port of its loopback.
    Dial(u16),
    /// `link` leads to the socket afterwards.
    Listen { path: PathBuf, link: Option<PathBuf> },
}

/// The server's end, and the one for a job's input.
pub fn pair() -> Result<(tokio::net::UnixStream, OwnedFd)> {
    let pair = UnixStream::pair().and_then(|(ours, theirs)| {
        ours.set_nonblocking(true)?;
        Ok((tokio::net::UnixStream::from_std(ours)?, theirs.into()))
    });
    pair.context(|| "cannot make a socket pair")
}

/// With `since`, it reaches only that start of the sandbox, and restarts none.
pub async fn dial(hub: &'static Hub, since: Option<SystemTime>, port: u16) -> Result<tokio::net::TcpStream> {
    let socket =
        blocking(move || hub.sandbox.up_for(since).and_then(|_| obtain(&hub.sandbox, &Order::Dial(port))))
            .await?;
    tokio::net::TcpStream::from_std(socket.into())
        .context(|| format!("cannot use the connection to port {port}"))
}

/// It replaces what is at `path`, and is deaf once the sandbox has been restarted.
pub async fn listen(hub: &'static Hub, path: PathBuf) -> Result<tokio::net::UnixListener> {
    let order = Order::Listen { path, link: None };
    let socket = blocking(move || hub.sandbox.up().and_then(|_| obtain(&hub.sandbox, &order))).await?;
    tokio::net::UnixListener::from_std(socket.into()).context(|| "cannot use the sandbox's socket")
}

/// The socket does not block.
pub fn obtain(sandbox: &Sandbox, order: &Order) -> Result<OwnedFd> {
    let cannot = || "cannot get a socket from the sandbox";
    let (ours, theirs) = UnixStream::pair().context(cannot)?;
    ours.set_read_timeout(Some(PATIENCE)).context(cannot)?;
    let order = serde_json::to_string(order).map_err(io::Error::other).context(cannot)?;
    let argv = vec![TOOLS_PROGRAM.into(), "socket".into(), order.into()];
    let job = Job { argv, cwd: "/".into(), time_limit_ms: Some(u64::MAX), is_tied: true, ..Job::default() };
    let line = sandbox.named.line()?;
    let _running = line.start(&job, [Some(theirs.as_fd()); 3], None).context(cannot)?;
    drop(theirs);
    let (mut said, mut space) = ([0; 512], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let length = rustix::io::retry_on_intr(|| {
        recvmsg(&ours, &mut [IoSliceMut::new(&mut said)], &mut control, RecvFlags::CMSG_CLOEXEC)
    });
    let said = String::from_utf8_lossy(&said[..length.context(cannot)?.bytes]);
    let socket = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let why = said.trim().strip_prefix("aio-mcp: ").unwrap_or(cannot());
    let socket = socket.ok_or_else(|| Error::new(why))?;
    rustix::net::sockopt::socket_type(&socket)
        .and(rustix::io::ioctl_fionbio(&socket, true))
        .context(cannot)?;
    Ok(socket)
}

/// The job's half.
pub fn hand_out(order: &str) -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context(|| "cannot protect the process")?;
    let socket: OwnedFd = match serde_json::from_str(order) {
        Ok(Order::Dial(port)) => {
            let connect = |address: SocketAddr| TcpStream::connect_timeout(&address, PATIENCE / 3);
            connect((Ipv4Addr::LOCALHOST, port).into())
                .or_else(|error| connect((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))
                .and_then(|socket| socket.set_nodelay(true).map(|()| socket.into()))
                .context(|| format!("cannot reach the sandbox's port {port}"))?
        }
        Ok(Order::Listen { path, link }) => {
            let _ = std::fs::remove_file(&path);
            let socket =
                UnixListener::bind(&path).context(|| format!("cannot listen at {}", escaped(&path)))?;
            if let Some(link) = link {
                let _ = std::fs::remove_file(&link);
                // With a read-only /tmp, the socket's own path still works.
                let _ = std::os::unix::fs::symlink(path, link);
            }
            socket.into()
        }
        Err(_) => return Err(crate::files::worker::outdated()),
    };
    aio_sys::net::send_with(io::stdin().as_fd(), b".", Some(socket.as_fd()))
        .map(drop)
        .context(|| "cannot hand the socket out")
}

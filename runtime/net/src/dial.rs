//! Opens TCP connections, with a limit on the wait.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::sockopt::{set_tcp_congestion, set_tcp_nodelay, socket_error};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::address::family_of;

pub const LIMIT: Duration = Duration::from_secs(30);
/// The congestion control for loopback, which every kernel has. BBR would set a timer for each packet.
pub const UNPACED: &str = "reno";
/// How long an address has before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

pub fn wait(fds: &mut [PollFd<'_>], limit: Option<Duration>) -> Result<usize> {
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    retry_on_intr(|| poll(fds, limit.as_ref()))
}

pub fn host_socket(family: AddressFamily) -> Result<OwnedFd> {
    socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// For a socket that will connect to `address`, or listen on it. Accepted sockets inherit the settings.
pub fn tune(socket: &OwnedFd, address: SocketAddr) -> Result<()> {
    if address.ip().is_loopback() {
        let _ = set_tcp_congestion(socket, UNPACED);
    }
    set_tcp_nodelay(socket, true)
}

fn begin(socket: OwnedFd, address: SocketAddr) -> Result<OwnedFd> {
    tune(&socket, address)?;
    match rustix::net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(errno) => Err(errno),
    }
}

pub fn connect(socket: OwnedFd, address: SocketAddr, limit: Duration) -> Result<OwnedFd> {
    let socket = begin(socket, address)?;
    match wait(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(limit))? {
        0 => Err(Errno::TIMEDOUT),
        _ => socket_error(&socket)?.map(|()| socket),
    }
}

/// Connects to the first of `addresses` that answers. The families take turns, so that a broken one costs little.
pub fn first_of(
    addresses: &[SocketAddr],
    socket_for: impl Fn(AddressFamily) -> Result<OwnedFd>,
) -> Result<(OwnedFd, SocketAddr)> {
    let rank = |at: &usize| {
        addresses[..*at].iter().filter(|other| other.is_ipv4() == addresses[*at].is_ipv4()).count()
    };
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_by_key(rank);
    let mut untried = order.into_iter().map(|at| addresses[at]);
    let (deadline, mut pending, mut failure) = (Instant::now() + LIMIT, Vec::new(), None);
    loop {
        for address in untried.by_ref() {
            match socket_for(family_of(address)).and_then(|socket| begin(socket, address)) {
                Ok(socket) => {
                    pending.push((socket, address));
                    break;
                }
                Err(errno) => failure = failure.or(Some(errno)),
            }
        }
        if pending.is_empty() {
            return Err(failure.unwrap_or(Errno::HOSTUNREACH));
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(Errno::TIMEDOUT)?;
        let mut fds: Vec<_> = pending.iter().map(|(socket, _)| PollFd::new(socket, PollFlags::OUT)).collect();
        wait(&mut fds, Some(if untried.len() > 0 { HEAD_START } else { left }))?;
        if let Some(at) = fds.iter().position(|fd| !fd.revents().is_empty()) {
            let (socket, address) = pending.remove(at);
            // A server that answers and resets at once was still reached, and the relay passes on both.
            if was_connected(&socket) {
                return Ok((socket, address));
            }
            failure = socket_error(&socket)?.err().or(failure);
        }
    }
}

fn was_connected(socket: &OwnedFd) -> bool {
    rustix::net::getpeername(socket).is_ok()
        || rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0)
}

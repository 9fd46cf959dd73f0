//! The gateway's one lasting thread. It waits for packets, queries and connections, and for nothing else.

use std::collections::VecDeque;
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use aio_sys::{Context, Errno, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{AddressFamily, SocketType, bind, ipproto};

use crate::address::{OWN_V4, OWN_V6};
use crate::connection::{self, Target};
use crate::gateway::Shared;
use crate::intercept::{Reader, Tap};
use crate::journal::{Denial, Kind};
use crate::namespace::Namespace;
use crate::{dial, dns, lock, routes};

/// How many attempts are held, and how many are judged before the other sources have a turn.
const MAX_QUEUED: usize = 4096;
/// How much any other source may bring in its turn.
const TURN: usize = 64;
/// How long a listener is left alone when the process has no descriptor for its connection.
const BACK_OFF: Duration = Duration::from_millis(10);
const DNS_PORT: u16 = 53;

/// What a restricted network is watched through.
#[derive(Default)]
pub struct Watch {
    taps: Vec<Reader>,
    name_server: Option<Arc<UdpSocket>>,
    pub has_ipv6: bool,
}

impl Watch {
    pub fn install(namespace: &Namespace) -> Result<Self> {
        let (v4, v6, raw) = (AddressFamily::INET, AddressFamily::INET6, SocketType::RAW);
        let (tcp, udp) = (Some(ipproto::TCP), Some(ipproto::UDP));
        let kinds = [
            (AddressFamily::NETLINK, raw, None),
            (v4, SocketType::DGRAM, None),
            (v4, raw, tcp),
            (v4, raw, udp),
            (v6, raw, tcp),
            (v6, raw, udp),
        ];
        let install = || {
            let [route, name_server, tcp_v4, udp_v4, tcp_v6, udp_v6] = namespace.open(kinds)?;
            let (route, name_server) = (route?, name_server?);
            let family = |own, tcp: Result<_, Errno>, udp: Result<_, Errno>| {
                let taps = [Tap::open(tcp?, own, true)?, Tap::open(udp?, own, false)?];
                routes::install(&route, own).map(|()| taps)
            };
            let mut taps = Vec::from(family(OWN_V4.into(), tcp_v4, udp_v4)?);
            // Where the host has turned IPv6 off, the sandbox does without.
            let has_ipv6 = family(OWN_V6.into(), tcp_v6, udp_v6).map(|more| taps.extend(more)).is_ok();
            set_socket_reuseaddr(&name_server, true)?;
            bind(&name_server, &SocketAddrV4::new(OWN_V4, DNS_PORT))?;
            Ok::<_, std::io::Error>(Self { taps, name_server: Some(Arc::new(name_server.into())), has_ipv6 })
        };
        install().context(|| "cannot route the sandbox's network to its gateway").map_err(|error| match error
            .errno()
        {
            Some(Errno::OPNOTSUPP | Errno::AFNOSUPPORT) => {
                error.with_remedy("the kernel needs policy routing (CONFIG_IP_MULTIPLE_TABLES)")
            }
            _ => error,
        })
    }

    pub fn serve(&self, shared: &Arc<Shared>) {
        let mut listeners = lock(&shared.listeners).clone();
        loop {
            let events = [shared.closing.as_fd(), shared.changed.as_fd()].into_iter();
            let sources = (self.taps.iter().map(AsFd::as_fd))
                .chain(self.name_server.iter().map(AsFd::as_fd))
                .chain(listeners.iter().map(AsFd::as_fd));
            let mut fds: Vec<_> =
                events.chain(sources).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            if dial::wait(&mut fds, None).is_err() {
                thread::sleep(BACK_OFF);
            }
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let (is_closing, has_changed, mut ready) = (ready[0], ready[1], ready[2..].iter());
            let mut is_ready = || ready.next() == Some(&true);
            // The last round too, for what the command did just before it ended.
            self.taps.iter().filter(|_| is_ready()).for_each(|tap| read_tap(shared, tap));
            self.name_server.iter().filter(|_| is_ready()).for_each(|socket| read_queries(shared, socket));
            for listener in listeners.iter().filter(|_| is_ready()) {
                if let Err(Errno::MFILE | Errno::NFILE) = (0..TURN).try_for_each(|_| listener.accept(shared))
                {
                    thread::sleep(BACK_OFF);
                }
            }
            if is_closing {
                return;
            }
            if has_changed {
                let _ = rustix::io::read(&shared.changed, &mut [0; 8]);
                listeners = lock(&shared.listeners).clone();
            }
        }
    }
}

/// It empties the queue before it acts, since a SYN that finds no room is sent again only after a second.
fn read_tap(shared: &Arc<Shared>, reader: &Reader) {
    let mut attempts = VecDeque::new();
    for turn in 0.. {
        if turn < MAX_QUEUED {
            let room = MAX_QUEUED - attempts.len();
            attempts.extend((0..room).map_while(|_| reader.next().ok()).flatten());
        }
        match attempts.pop_front() {
            Some(attempt) if reader.tap.is_tcp => connection::begin(shared, &reader.tap, attempt),
            Some(attempt) => {
                let (target, _) = Target::of(shared, attempt.destination);
                let denial = Denial::new(
                    format!("{target}/udp"),
                    "only TCP passes the gateway; --net bridge carries UDP",
                    None,
                );
                shared.journal.deny(Kind::Udp, denial);
                reader.tap.refuse(&attempt);
            }
            None => return,
        }
    }
}

fn read_queries(shared: &Arc<Shared>, socket: &Arc<UdpSocket>) {
    let mut buffer = [0; 1500];
    for _ in 0..TURN {
        let Ok((length, client)) = socket.recv_from(&mut buffer) else { return };
        dns::serve(shared, socket, &buffer[..length], client);
    }
}

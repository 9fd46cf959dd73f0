//! Sees the sandbox's attempts to reach other addresses, and completes or refuses its connections.
//!
//! Nothing listens for them, so the sandbox's own servers have every port to themselves.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use aio_sys::net::{Setting, attach_filter, receive_v6, set};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W,
};
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_reuseaddr, set_tcp_congestion};
use rustix::net::{RecvFlags, SendFlags, bind, recv, sendto};

use crate::address::{family_of, octets_of};
use crate::dial;
use crate::namespace::Namespace;
use crate::routes::MARK;

const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
const TCP_HEADER_BYTES: usize = 20;
/// Room for the longest IPv4 header, and a TCP one.
const HEADERS_BYTES: usize = 80;
/// For a burst of connections. The kernel grants less unless the host's `rmem_max` is raised.
const QUEUE_BYTES: usize = 4 << 20;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
/// Leaves repair mode without probing the peer.
const REPAIR_OFF: i32 = -1;

/// A SYN, or a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub client: SocketAddr,
    pub destination: SocketAddr,
    /// Tells a SYN that is sent again from a new connection.
    sequence: u32,
}

/// A raw socket, for one protocol in one family.
pub struct Tap {
    socket: OwnedFd,
    own: IpAddr,
    pub is_tcp: bool,
}

/// A tap as its one reader holds it.
pub struct Reader {
    pub tap: Arc<Tap>,
    is_filtered: Cell<bool>,
}

impl Tap {
    pub fn open(socket: OwnedFd, own: IpAddr, is_tcp: bool) -> Result<Reader> {
        if own.is_ipv6() {
            set(socket.as_fd(), Setting::TellDestinationV6, 1)?;
        }
        let included = if own.is_ipv4() { Setting::HeaderIncludedV4 } else { Setting::HeaderIncludedV6 };
        set(socket.as_fd(), included, 1)?;
        if is_tcp {
            set(socket.as_fd(), Setting::Mark, MARK)?;
            set_socket_recv_buffer_size(&socket, QUEUE_BYTES)?;
        }
        Ok(Reader { tap: Self { socket, own, is_tcp }.into(), is_filtered: false.into() })
    }

    /// Makes the client's `connect`, or its wait for a datagram, fail.
    pub fn refuse(&self, attempt: &Attempt) {
        let answer = match self.own {
            _ if self.is_tcp => attempt.reset(),
            IpAddr::V4(_) => attempt.unreachable(),
            // The kernel has answered.
            IpAddr::V6(_) => return,
        };
        // A raw socket takes the port for a protocol's number.
        let client = SocketAddr::new(attempt.client.ip(), 0);
        let _ = sendto(&self.socket, &answer, SendFlags::empty(), &client);
    }

    /// Passes the headers of packets from the own address, and of TCP only those with a lone SYN.
    fn filter(&self) -> Vec<libc::sock_filter> {
        let step = |code: u32, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k };
        let drop_unless = |k| [libc::sock_filter { jt: 1, ..step(BPF_JMP | BPF_JEQ, k) }, step(BPF_RET, 0)];
        let (source_at, word) = match self.own {
            IpAddr::V4(own) => (12, own.to_bits()),
            IpAddr::V6(own) => (8, (own.to_bits() >> 96) as u32),
        };
        let mut program = vec![step(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_NET_OFF + source_at) as u32)];
        program.extend(drop_unless(word));
        if self.is_tcp {
            program.extend(self.own.is_ipv4().then(|| step(BPF_LDX | BPF_B | BPF_MSH, 0)));
            program.extend([
                step(BPF_LD | BPF_B | BPF_IND, 13),
                step(BPF_ALU | BPF_AND, (SYN | RST | ACK).into()),
            ]);
            program.extend(drop_unless(SYN.into()));
        }
        program.push(step(BPF_RET, HEADERS_BYTES as u32));
        program
    }
}

impl Reader {
    /// Reads one packet. It is an error if there is none.
    pub fn next(&self) -> Result<Option<Attempt>> {
        let (tap, mut packet) = (&self.tap, [0; HEADERS_BYTES]);
        let attempt = if tap.own.is_ipv4() {
            let (length, _) = recv(&tap.socket, &mut packet, RecvFlags::empty())?;
            Attempt::in_v4_packet(tap.own, tap.is_tcp, &packet[..length])
        } else {
            let (length, source, target) = receive_v6(tap.socket.as_fd(), &mut packet)?;
            Attempt::in_segment(tap.own, tap.is_tcp, (source.into(), target.into()), &packet[..length])
        };
        // Compiling it would cost a launch more than all else here, and it only saves work.
        if !self.is_filtered.replace(true) {
            let _ = attach_filter(tap.socket.as_fd(), &tap.filter());
        }
        Ok(attempt)
    }
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tap.socket.as_fd()
    }
}

impl Attempt {
    pub fn in_v4_packet(own: IpAddr, is_tcp: bool, packet: &[u8]) -> Option<Self> {
        let address = |at: usize| Some(IpAddr::from(*packet.get(at..)?.first_chunk::<4>()?));
        let segment = packet.get(4 * usize::from(packet.first()? & 0xf)..)?;
        Self::in_segment(own, is_tcp, (address(12)?, address(16)?), segment)
    }

    /// `None` unless it starts something from the address `own` to one outside the sandbox.
    pub fn in_segment(
        own: IpAddr,
        is_tcp: bool,
        (source, target): (IpAddr, IpAddr),
        segment: &[u8],
    ) -> Option<Self> {
        let leaves = target != own
            && !target.to_canonical().is_loopback()
            && !target.to_canonical().is_unspecified()
            && !target.is_multicast()
            && target != Ipv4Addr::BROADCAST;
        let opens = !is_tcp || segment.get(13)? & (SYN | RST | ACK) == SYN;
        let &[a, b, c, d, sequence @ ..] = segment.first_chunk::<8>()?;
        (source == own && leaves && opens).then(|| Self {
            client: (source, u16::from_be_bytes([a, b])).into(),
            destination: (target, u16::from_be_bytes([c, d])).into(),
            sequence: u32::from_be_bytes(sequence),
        })
    }

    /// Connects to the waiting client from the address that it dialled. TCP makes one connection of two SYNs
    /// that cross.
    pub fn accept(&self, namespace: &Namespace) -> Result<OwnedFd> {
        let socket = namespace.tcp_socket(family_of(self.destination))?;
        set(socket.as_fd(), Setting::Mark, MARK)?;
        set(socket.as_fd(), Setting::Transparent, 1)?;
        let _ = set_tcp_congestion(&socket, dial::UNPACED);
        set_socket_reuseaddr(&socket, true)?;
        match bind(&socket, &self.destination) {
            // A server in the sandbox has this port on all addresses. Repair mode binds regardless.
            Err(Errno::ADDRINUSE) => {
                set(socket.as_fd(), Setting::Repair, 1)?;
                bind(&socket, &self.destination)?;
                set(socket.as_fd(), Setting::Repair, REPAIR_OFF)?;
                set_socket_reuseaddr(&socket, true)?;
            }
            bound => bound?,
        }
        dial::connect(socket, self.client, HANDSHAKE_LIMIT)
    }

    /// The IP packet that a closed port answers with.
    pub fn reset(&self) -> Vec<u8> {
        let addresses = [octets_of(self.destination.ip()), octets_of(self.client.ip())].concat();
        let (length, protocol) = (TCP_HEADER_BYTES as u8, libc::IPPROTO_TCP as u8);
        let mut segment = [0; TCP_HEADER_BYTES];
        segment[..2].copy_from_slice(&self.destination.port().to_be_bytes());
        segment[2..4].copy_from_slice(&self.client.port().to_be_bytes());
        segment[8..12].copy_from_slice(&self.sequence.wrapping_add(1).to_be_bytes());
        segment[12..14].copy_from_slice(&[(length / 4) << 4, RST | ACK]);
        let sum = checksum(&[&addresses[..], &[0, protocol, 0, length], &segment].concat());
        segment[16..18].copy_from_slice(&sum.to_be_bytes());
        packet(self.destination.ip(), self.client.ip(), libc::IPPROTO_TCP, &segment)
    }

    /// The same for a datagram over IPv4: "port unreachable", which quotes its headers.
    pub fn unreachable(&self) -> Vec<u8> {
        let (client, destination) = (self.client, self.destination);
        let header = [client.port(), destination.port(), 8, 0].map(u16::to_be_bytes).concat();
        let quoted = packet(client.ip(), destination.ip(), libc::IPPROTO_UDP, &header);
        let mut message = [&[3, 3, 0, 0, 0, 0, 0, 0], &quoted[..]].concat();
        let sum = checksum(&message);
        message[2..4].copy_from_slice(&sum.to_be_bytes());
        packet(destination.ip(), client.ip(), libc::IPPROTO_ICMP, &message)
    }
}

/// For a short payload. The kernel fills in IPv4's length and checksum.
fn packet(source: IpAddr, target: IpAddr, protocol: i32, payload: &[u8]) -> Vec<u8> {
    let header: &[u8] = match source {
        IpAddr::V4(_) => &[0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol as u8, 0, 0],
        IpAddr::V6(_) => &[0x60, 0, 0, 0, 0, payload.len() as u8, protocol as u8, 64],
    };
    [header, &octets_of(source), &octets_of(target), payload].concat()
}

fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word));
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

//! The addresses, routes and routing rules under which a connection out of the sandbox waits for the gateway.
//!
//! Every address is routed to `lo`, from the sandbox's own. The kernel would answer such a SYN itself, with a
//! reset or from a server that listens on all addresses. So TCP to the own address is dropped, unless it comes
//! from that address or from a socket with the gateway's mark.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::address::octets_of;
use crate::dial::UNPACED;

/// Setting a mark takes a capability.
pub const MARK: i32 = 1;
const LOOPBACK_INDEX: u32 = 1;

// From <linux/rtnetlink.h> and <linux/fib_rules.h>.
const RTAX_CC_ALGO: u16 = 16;
const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_FWMASK: u16 = 16;
const FRA_IP_PROTO: u16 = 22;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_BLACKHOLE: u8 = 6;

/// Sets up the family of `own`, through a routing socket of the namespace.
pub fn install(socket: &OwnedFd, own: IpAddr) -> io::Result<()> {
    let octets = octets_of(own);
    let bits = 8 * octets.len() as u8;
    let family = if own.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
    let number = |kind, value: u32| DefaultNla::new(kind, value.to_ne_bytes().into());
    let address = |kind| DefaultNla::new(kind, octets.clone());
    let mut batch = Vec::new();
    let mut add = |kind, header: &[u8], attributes: &[DefaultNla]| {
        let mut body = header.to_vec();
        attributes.emit(&mut body).map_err(io::Error::other)?;
        let mut message = NetlinkMessage::from(DefaultMessage::new(kind, body));
        message.header.flags = NLM_F_REQUEST | if kind == libc::RTM_DELRULE { 0 } else { NLM_F_CREATE };
        let mut bytes = Vec::new();
        message.emit(&mut bytes).map_err(io::Error::other).map(|()| batch.extend(bytes))
    };

    // `struct ifaddrmsg`: family, prefix length, flags, scope, device.
    let header =
        [[family, bits, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE], LOOPBACK_INDEX.to_ne_bytes()];
    add(libc::RTM_NEWADDR, &header.concat(), &[address(libc::IFA_LOCAL)])?;

    // `struct fib_rule_hdr`: family, lengths of destination and source, TOS, table, padding, action, flags.
    let local_from = |bits| [family, 0, bits, 0, libc::RT_TABLE_LOCAL, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0];
    // The table of local addresses is the first to be asked, until its rule moves behind the new ones.
    add(libc::RTM_DELRULE, &local_from(0), &[number(FRA_PRIORITY, 0)])?;
    add(libc::RTM_NEWRULE, &local_from(bits), &[number(FRA_PRIORITY, 1), address(FRA_SRC)])?;
    if own.is_ipv4() {
        // IPv4 looks up a route before it has chosen the source.
        add(libc::RTM_NEWRULE, &local_from(bits), &[number(FRA_PRIORITY, 1), number(FRA_SRC, 0)])?;
    }
    let unmarked_tcp = [
        number(FRA_PRIORITY, 2),
        address(FRA_DST),
        DefaultNla::new(FRA_IP_PROTO, vec![libc::IPPROTO_TCP as u8]),
        number(FRA_FWMARK, 0),
        number(FRA_FWMASK, MARK as u32),
    ];
    add(libc::RTM_NEWRULE, &[family, bits, 0, 0, 0, 0, 0, FR_ACT_BLACKHOLE, 0, 0, 0, 0], &unmarked_tcp)?;
    add(libc::RTM_NEWRULE, &local_from(0), &[number(FRA_PRIORITY, 3)])?;

    // `struct rtmsg`: as above up to the table, then protocol, scope, type, flags. In the local table, the route
    // would let any address be bound.
    let (table, scope) = (libc::RT_TABLE_MAIN, libc::RT_SCOPE_HOST);
    let header = [family, 0, 0, 0, table, libc::RTPROT_STATIC, scope, libc::RTN_LOCAL, 0, 0, 0, 0];
    let mut metrics = Vec::new();
    [DefaultNla::new(RTAX_CC_ALGO, [UNPACED.as_bytes(), &[0]].concat())]
        .as_slice()
        .emit(&mut metrics)
        .map_err(io::Error::other)?;
    let route = [
        number(libc::RTA_OIF, LOOPBACK_INDEX),
        address(libc::RTA_PREFSRC),
        DefaultNla::new(libc::RTA_METRICS, metrics),
    ];
    add(libc::RTM_NEWROUTE, &header, &route)?;

    // The kernel has acted on all of it when this returns, and answers only what failed.
    send(socket, &batch, SendFlags::empty())?;
    let mut reply = [0; 1024];
    let length = match recv(socket, &mut reply, RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN) => return Ok(()),
        received => received?.0,
    };
    match NetlinkMessage::<DefaultMessage>::deserialize(&reply[..length]).map_err(io::Error::other)?.payload {
        NetlinkPayload::Error(error) => Err(io::Error::from_raw_os_error(-error.code)),
        _ => Err(Errno::PROTO.into()),
    }
}

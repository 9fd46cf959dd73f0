//! The sandbox's own addresses, and the classes of all others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rustix::net::AddressFamily;

/// The source of the sandbox's connections, and its name server. The range is reserved for benchmarks.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd61, 0x696f, 0, 0, 0, 0, 0, 1);

/// Clouds' metadata services outside the link-local ranges.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Public,
    /// Loopback, or a private network.
    Private,
    /// Link-local, a metadata service, multicast, or reserved.
    Special,
}

pub fn class_of(address: IpAddr) -> Class {
    match address {
        _ if METADATA.contains(&address) => Class::Special,
        IpAddr::V4(address) => match address.octets() {
            [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => Class::Special,
            [10 | 127, ..] | [100, 64..128, ..] | [172, 16..32, ..] | [192, 168, ..] | [198, 18 | 19, ..] => {
                Class::Private
            }
            _ => Class::Public,
        },
        IpAddr::V6(address) => match (embedded_in(address), address.segments()) {
            (Some(inner), _) => class_of(inner.into()),
            (_, [0, 0, 0, 0, 0, 0, 0, 1] | [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..]) => Class::Private,
            // Teredo hides an IPv4 address.
            (_, [0x2001, 0, ..]) => Class::Special,
            (_, [0x2000..=0x3fff, ..]) => Class::Public,
            _ => Class::Special,
        },
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded_in(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some((u32::from(high) << 16 | u32::from(low)).into()),
        _ => None,
    }
}

/// Like [`class_of`], and the host's own addresses are private: they lead to its services as loopback does.
pub fn class_on_host(address: IpAddr) -> Class {
    // Connecting a datagram socket sends nothing. The route to a local address starts at that address.
    let is_own = |address: IpAddr| {
        let any: IpAddr =
            if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0))?;
        let source = socket.connect((address, 9)).and_then(|()| socket.local_addr());
        Ok::<_, std::io::Error>(source.is_ok_and(|source| source.ip() == address))
    };
    let inner = if let IpAddr::V6(address) = address { embedded_in(address) } else { None };
    let mut forms = [address].into_iter().chain(inner.map(IpAddr::V4));
    let unsure = |error: std::io::Error| error.raw_os_error() != Some(libc::EAFNOSUPPORT);
    match class_of(address) {
        Class::Public if forms.any(|form| is_own(form).unwrap_or_else(unsure)) => Class::Private,
        class => class,
    }
}

pub fn family_of(address: SocketAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

pub fn octets_of(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// `localhost`, in the order to try.
pub fn loopbacks(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_inner_address_is_not_public() {
        let public = "8.8.8.8 172.32.0.1 100.128.0.1 198.20.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808 \
                      2002:808:808::";
        let private = "127.0.0.1 127.255.0.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.19.0.1 \
                       ::1 fc00::1 fdff::1 fec0::1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1::1";
        let special = "0.0.0.0 0.1.2.3 169.254.169.254 224.0.0.1 255.255.255.255 100.100.100.200 168.63.129.16 :: \
                       fe80::1 ff02::1 fd00:ec2::254 ::ffff:169.254.169.254 ::127.0.0.1 ::ffff:0:7f00:1 \
                       64:ff9b::a9fe:a9fe 64:ff9b:1::a00:1 2002:a9fe:a9fe:: 2001:0:1:2::";
        for (class, addresses) in
            [(Class::Public, public), (Class::Private, private), (Class::Special, special)]
        {
            for address in addresses.split_whitespace() {
                assert_eq!(class_of(address.parse().unwrap()), class, "{address}");
            }
        }
    }
}

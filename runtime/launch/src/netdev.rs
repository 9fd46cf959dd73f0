//! Moving the host's network devices into a container, as `linux.netDevices` asks.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use aio_sys::{Context, Errno, Error, Result, fail};
use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_DUMP_INTR,
    NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload, NlasIterator,
};
use rustix::net::netdevice::name_to_index;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// In a name inside, this stands for the lowest number that makes the name unique.
const TEMPLATE: &str = "%d";
/// The size of `struct ifaddrmsg`: family, prefix length, flags, scope, and the device's index.
const ADDRESS_HEADER: usize = 8;
/// The kernel sends a list in parts of at most this size.
const MAX_REPLY_BYTES: usize = 32 << 10;
/// How often a list is asked for while others keep changing it.
const MAX_LISTINGS: usize = 20;

/// Refuses what the kernel would not take as a device's name, or as a template for one.
pub fn check_name(name: &str) -> Result<()> {
    // The kernel's white space includes the vertical tab and Latin-1's no-break space.
    let forbidden = |byte| matches!(byte, b'/' | b':' | b'%' | 0 | b' ' | b'\t'..=b'\r' | 0xa0);
    let fault = match name {
        "" | "." | ".." => "is not a name",
        _ if name.len() >= libc::IFNAMSIZ => "is longer than 15 bytes",
        _ if name.replacen(TEMPLATE, "", 1).bytes().any(forbidden) => {
            "has a slash, a colon, white space, or a % other than one %d"
        }
        _ => return Ok(()),
    };
    fail!("the network device name {name:?} {fault}")
}

/// Moves each device, given by its name on the host and its name inside, into `namespace`, restores its
/// permanent global addresses and brings it up. Nothing moves unless all names are in order.
pub fn move_into(namespace: BorrowedFd<'_>, devices: &[(String, String)]) -> Result<()> {
    if devices.is_empty() {
        return Ok(());
    }
    let host = Route::open().context(|| "cannot open a netlink socket")?;
    let inside = Route::open_in(namespace)?;
    let find = |(name, _): &(String, String)| {
        name_to_index(&host.0, name).context(|| format!("cannot find the host's network device {name:?}"))
    };
    let indexes = devices.iter().map(find).collect::<Result<Vec<_>>>()?;
    let names = choose_names(devices, |name| name_to_index(&inside.0, name).is_ok())?;
    // A device loses its addresses as it moves.
    let addresses = host.lasting_addresses().context(|| "cannot list the host's addresses")?;

    for (((host_name, _), old_index), name) in devices.iter().zip(indexes).zip(names) {
        let attributes = [
            DefaultNla::new(libc::IFLA_NET_NS_FD, namespace.as_raw_fd().to_ne_bytes().into()),
            DefaultNla::new(libc::IFLA_IFNAME, [name.as_bytes(), &[0]].concat()),
        ];
        let index = (host.change_link(old_index, 0, &attributes))
            .and_then(|()| Ok(name_to_index(&inside.0, &name)?))
            .context(|| format!("cannot move the network device {host_name:?} into the container"))?;
        for address in
            addresses.iter().filter(|address| address[4..ADDRESS_HEADER] == old_index.to_ne_bytes())
        {
            (inside.add_address(index, address))
                .context(|| format!("cannot restore an address of the network device {host_name:?}"))?;
        }
        (inside.change_link(index, libc::IFF_UP as u32, &[]))
            .context(|| format!("cannot bring the network device {host_name:?} up"))?;
    }
    Ok(())
}

/// Templates are filled in here and not by the kernel, which would not say what it chose, and could take
/// the name that a later device asks for.
fn choose_names(devices: &[(String, String)], exists: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut names: Vec<String> = devices.iter().map(|(_, name)| name.clone()).collect();
    for at in 0..names.len() {
        let wanted = &devices[at].1;
        check_name(wanted)?;
        if wanted.contains(TEMPLATE) {
            let mut number = 0_u32;
            let filled = |number: u32| wanted.replace(TEMPLATE, &number.to_string());
            while names.contains(&filled(number)) || exists(&filled(number)) {
                number += 1;
            }
            names[at] = filled(number);
            check_name(&names[at])?;
        } else if names[..at].contains(wanted) || exists(wanted) {
            return Err(Error::new(format!("the container already has a network device named {wanted:?}"))
                .with_remedy("choose another name, or end it in %d"));
        }
    }
    Ok(names)
}

/// A routing socket, which acts on the namespace that it was made in.
struct Route(OwnedFd);

impl Route {
    fn open() -> Result<Self, Errno> {
        socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None).map(Self)
    }

    fn open_in(namespace: BorrowedFd<'_>) -> Result<Self> {
        let enter = |namespace| move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network));
        let own =
            File::open("/proc/thread-self/ns/net").context(|| "cannot open the host's network namespace")?;
        // Entering its own first shows that this thread has the right to come back.
        (enter(own.as_fd()).and_then(|()| enter(namespace)))
            .context(|| "cannot enter the container's network namespace to move devices there")?;
        let socket = Self::open();
        enter(own.as_fd()).context(|| "cannot return to the host's network namespace")?;
        socket.context(|| "cannot open a netlink socket in the container")
    }

    /// Sets the bits `flags` and these attributes.
    fn change_link(&self, index: u32, flags: u32, attributes: &[DefaultNla]) -> io::Result<()> {
        // `struct ifinfomsg`: family and type, index, flags, and which of the flags to change.
        let mut body = [0, index, flags, flags].map(u32::to_ne_bytes).concat();
        attributes.emit(&mut body).map_err(io::Error::other)?;
        self.request(libc::RTM_SETLINK, NLM_F_ACK, body).map(drop)
    }

    /// The kernel's description of each permanent address of global scope.
    fn lasting_addresses(&self) -> io::Result<Vec<Vec<u8>>> {
        let list = || self.request(libc::RTM_GETADDR, NLM_F_DUMP, vec![0; ADDRESS_HEADER]).transpose();
        let mut addresses = (0..MAX_LISTINGS).find_map(|_| list()).unwrap_or(Err(Errno::AGAIN.into()))?;
        addresses.retain(|address| match address.first_chunk::<ADDRESS_HEADER>() {
            Some([_, _, flags, libc::RT_SCOPE_UNIVERSE, ..]) => {
                u32::from(*flags) & libc::IFA_F_PERMANENT != 0
            }
            _ => false,
        });
        Ok(addresses)
    }

    fn add_address(&self, index: u32, description: &[u8]) -> io::Result<()> {
        let mut body = [&description[..4], &index.to_ne_bytes()].concat();
        let attributes = NlasIterator::new(&description[ADDRESS_HEADER..]).map_err(io::Error::other)?;
        // A label repeats the device's old name.
        let attributes: Vec<_> = (attributes.filter(|attribute| attribute.kind() != libc::IFA_LABEL))
            .map(|attribute| DefaultNla::new(attribute.kind(), attribute.value().into()))
            .collect();
        attributes.emit(&mut body).map_err(io::Error::other)?;
        self.request(libc::RTM_NEWADDR, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, body).map(drop)
    }

    /// The bodies of the replies, or none if they are a list that changed while it was being sent.
    fn request(&self, kind: u16, flags: u16, body: Vec<u8>) -> io::Result<Option<Vec<Vec<u8>>>> {
        let mut message = NetlinkMessage::from(DefaultMessage::new(kind, body));
        message.header.flags = NLM_F_REQUEST | flags;
        let mut buffer = Vec::new();
        message.emit(&mut buffer).map_err(io::Error::other)?;
        send(&self.0, &buffer, SendFlags::empty())?;

        let (mut bodies, mut consistent) = (Vec::new(), true);
        buffer.resize(MAX_REPLY_BYTES, 0);
        loop {
            let (length, _) = recv(&self.0, &mut buffer[..], RecvFlags::empty())?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let reply = NetlinkMessage::<DefaultMessage>::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get((reply.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
                consistent &= reply.header.flags & NLM_F_DUMP_INTR == 0;
                let code = match reply.payload {
                    NetlinkPayload::InnerMessage(inner) => {
                        bodies.push(inner.payload().to_vec());
                        continue;
                    }
                    NetlinkPayload::Error(error) => error.code,
                    NetlinkPayload::Done(done) => done.code.unwrap_or(0),
                    _ => continue,
                };
                return if code < 0 {
                    Err(io::Error::from_raw_os_error(-code))
                } else {
                    Ok(consistent.then_some(bodies))
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use nix::sched::{CloneFlags, unshare};

    use super::*;

    fn ip(arguments: &str) -> String {
        let output = Command::new("ip").args(arguments.split(' ')).output().expect("iproute2 is installed");
        assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn pairs(devices: &[(&str, &str)]) -> Vec<(String, String)> {
        devices.iter().map(|(host, inside)| (host.to_string(), inside.to_string())).collect()
    }

    /// Runs `test` on a thread in a new namespace that has the veth devices `a` to `d`. It is given
    /// another, for the container, that has `eth0` and `a`.
    fn on_a_private_host(test: fn(File)) {
        let body = move || {
            if unshare(CloneFlags::CLONE_NEWNET).is_err() {
                return eprintln!("skipped: making a network namespace takes root");
            }
            ip("link add eth0 type veth peer name a");
            let container = File::open("/proc/thread-self/ns/net").unwrap();
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            ip("link add name a type veth peer name b");
            ip("link add name c type veth peer name d");
            // Were the namespace to end, its devices would take their peers with them.
            let _host = File::open("/proc/thread-self/ns/net").unwrap();
            test(container);
        };
        std::thread::spawn(body).join().unwrap();
    }

    #[test]
    fn a_device_arrives_up_and_renamed_with_its_permanent_global_addresses() {
        on_a_private_host(|container| {
            ip("link set dev a mtu 1400 address 02:00:00:00:00:07");
            let kept = ["192.0.2.1/24", "192.0.2.2/24", "192.0.2.9 peer 198.51.100.9/32", "2001:db8::1/64"];
            let dropped = ["203.0.113.1/32 scope link", "203.0.113.2/32 valid_lft 900 preferred_lft 900"];
            for address in kept.iter().chain(&dropped) {
                ip(&format!("address add {address} dev a"));
            }
            ip("address add 203.0.113.3/24 dev d");
            move_into(container.as_fd(), &pairs(&[("a", "eth%d"), ("b", "eth1"), ("c", "c")])).unwrap();
            assert_eq!(ip("-oneline link show type veth").lines().count(), 1, "only d is left on the host");

            move_into_link_name_space(container.as_fd(), None).unwrap();
            let shown = ip("address show dev eth2");
            for expected in kept.iter().chain(&["mtu 1400", "02:00:00:00:00:07", ",UP"]) {
                assert!(shown.contains(expected), "{expected} is not in {shown}");
            }
            assert!(!ip("address").contains("203.0.113."));
            assert!(["eth1", "c"].iter().all(|name| ip(&format!("link show dev {name}")).contains(",UP")));
        });
    }

    #[test]
    fn nothing_moves_when_a_name_is_taken_or_missing() {
        on_a_private_host(|container| {
            let before = ip("link");
            for (second, reason) in [
                (("c", "eth0"), "already has a network device named \"eth0\""),
                (("c", "new"), "already has a network device named \"new\""),
                (("absent", "x"), "cannot find the host's network device \"absent\""),
            ] {
                let error = move_into(container.as_fd(), &pairs(&[("b", "new"), second])).unwrap_err();
                assert!(error.to_string().contains(reason), "{error}");
                assert_eq!(ip("link"), before);
            }
            let error = move_into(container.as_fd(), &pairs(&[("lo", "lo2")])).unwrap_err();
            assert!(error.to_string().contains("cannot move the network device \"lo\""), "{error}");
        });
    }

    #[test]
    fn names_follow_the_kernels_rules() {
        for name in ["eth0", "net%d", "a%db", "fifteen-letters", "é.1"] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", ".", "..", "sixteen--letters", "a/b", "a:1", "a b", "a\0", "a%s", "%d%d"] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}

//! The nodes and links in `/dev`.

use std::path::Path;

use aio_launch::cgroup::Resources;
use aio_launch::plan::{Entry, Mode, Node, Step};
use aio_sys::Result;
use aio_sys::paths::normalize_in_root;
use aio_sys::text::escaped;
use oci_spec::runtime::{LinuxDevice, LinuxDeviceType};

use super::mounts::bound_dev;
use super::process::id;
use crate::config::{Config, invalid};
use crate::log;

const DEFAULTS: [(&str, u32, u32); 6] = [
    ("/dev/null", 1, 3),
    ("/dev/zero", 1, 5),
    ("/dev/full", 1, 7),
    ("/dev/random", 1, 8),
    ("/dev/urandom", 1, 9),
    ("/dev/tty", 5, 0),
];
/// The multiplexer, the terminals that it makes, and the tun device, which containers have come to rely on.
const ALSO_ALLOWED: [(i64, Option<i64>); 3] = [(5, Some(2)), (136, None), (10, Some(200))];
const PTMX: &str = "/dev/ptmx";
const LINKS: [(&str, &str); 5] = [
    (PTMX, "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Any node may be made, since the rules decide whether it can be opened.
pub fn allow_defaults(resources: &mut Resources) {
    for kind in ['c', 'b'] {
        resources.allow_device(kind, None, None, "m");
    }
    let defaults = DEFAULTS.map(|(_, major, minor)| (major.into(), Some(minor.into())));
    for (major, minor) in defaults.into_iter().chain(ALSO_ALLOWED) {
        resources.allow_device('c', Some(major), minor, "rwm");
    }
}

pub fn resolve(config: &Config, steps: &mut Vec<Step>) -> Result<()> {
    let listed = config.linux.devices.iter().enumerate().map(|(at, device)| node(at, device));
    let mut nodes = listed.collect::<Result<Vec<_>>>()?;
    if let Some(host_folder) = bound_dev(config) {
        // Nothing is made in a folder of the host.
        for node in nodes.extract_if(.., |node| node.path.starts_with("/dev")) {
            if !node.path.strip_prefix("/dev").is_ok_and(|rest| host_folder.join(rest).exists()) {
                log::warn(&format!("{} is not made, since /dev is a bind mount", escaped(&node.path)));
            }
        }
        steps.extend(nodes.into_iter().map(Step::Node));
        return Ok(());
    }
    // The host's multiplexer is of no use with the container's own devpts.
    nodes.retain(|node| node.path != Path::new(PTMX));
    for (path, major, minor) in DEFAULTS {
        if nodes.iter().all(|node| node.path != Path::new(path)) {
            nodes.push(Node {
                path: path.into(),
                mode: Mode(libc::S_IFCHR | 0o666),
                major,
                minor,
                uid: 0,
                gid: 0,
            });
        }
    }
    steps.extend(nodes.into_iter().map(Step::Node));
    steps.extend(LINKS.map(|(path, target)| Step::Create(Entry::link(path, target))));
    Ok(())
}

fn node(at: usize, device: &LinuxDevice) -> Result<Node> {
    let field = |name| format!("linux.devices[{at}].{name}");
    let kind = match device.typ() {
        LinuxDeviceType::C | LinuxDeviceType::U => libc::S_IFCHR,
        LinuxDeviceType::B => libc::S_IFBLK,
        LinuxDeviceType::P => libc::S_IFIFO,
        LinuxDeviceType::A => return Err(invalid(field("type"), "it must be c, u, b or p")),
    };
    let path = normalize_in_root(device.path());
    if path.file_name().is_none() {
        return Err(invalid(field("path"), "it must name a file"));
    }
    // The kernel has 12 bits for a major number, and 20 for a minor one.
    let number = |name, value: i64, bits: u32| match u32::try_from(value) {
        Ok(number) if number < 1 << bits => Ok(number),
        _ => Err(invalid(field(name), format!("it must be from 0 to {}", (1 << bits) - 1))),
    };
    Ok(Node {
        path,
        mode: Mode(kind | device.file_mode().unwrap_or(0o666) & 0o7777),
        major: number("major", device.major(), 12)?,
        minor: number("minor", device.minor(), 20)?,
        uid: id(&field("uid"), device.uid().unwrap_or(0))?,
        gid: id(&field("gid"), device.gid().unwrap_or(0))?,
    })
}

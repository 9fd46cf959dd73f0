//! Namespaces, and the settings that belong to one.

use std::path::PathBuf;

use aio_launch::Plan;
use aio_launch::netdev::check_name;
use aio_launch::plan::{IdMaps, IdRange, Joined, MapWriter, Namespace};
use aio_sys::Result;
use oci_spec::runtime::{LinuxIdMapping, LinuxNamespace, LinuxNamespaceType};
use rustix::process::{getegid, geteuid};
use rustix::thread::CapabilitySet;

use crate::config::{Config, given, invalid};
use crate::log;

/// The kernel's limit on the lines of a map.
const MAX_RANGES: usize = 340;

pub fn kind(named: LinuxNamespaceType) -> Namespace {
    match named {
        LinuxNamespaceType::User => Namespace::User,
        LinuxNamespaceType::Mount => Namespace::Mount,
        LinuxNamespaceType::Pid => Namespace::Pid,
        LinuxNamespaceType::Network => Namespace::Network,
        LinuxNamespaceType::Ipc => Namespace::Ipc,
        LinuxNamespaceType::Uts => Namespace::Uts,
        LinuxNamespaceType::Cgroup => Namespace::Cgroup,
        LinuxNamespaceType::Time => Namespace::Time,
    }
}

fn path_to_join(namespace: &LinuxNamespace) -> Option<PathBuf> {
    namespace.path().clone().filter(|path| !path.as_os_str().is_empty())
}

/// Whether it asks for a new network namespace, and for no user namespace that would own that.
pub fn has_plain_new_network(config: &Config) -> bool {
    let listed = |wanted| config.linux.namespaces.iter().find(|namespace| kind(namespace.typ()) == wanted);
    listed(Namespace::User).is_none()
        && listed(Namespace::Network).is_some_and(|network| path_to_join(network).is_none())
}

pub fn resolve(config: &Config, plan: &mut Plan) -> Result<()> {
    for (at, namespace) in config.linux.namespaces.iter().enumerate() {
        let kind = kind(namespace.typ());
        if plan.has(kind) {
            return Err(invalid(format!("linux.namespaces[{at}]"), "this type of namespace is listed twice"));
        }
        match path_to_join(namespace) {
            Some(path) if path.is_absolute() => plan.joined.push(Joined { kind, path }),
            Some(_) => return Err(invalid(format!("linux.namespaces[{at}].path"), "it must be absolute")),
            None => plan.namespaces.push(kind),
        }
    }
    for (field, name) in [("hostname", &config.hostname), ("domainname", &config.domainname)] {
        if given(name).is_some() && !plan.has(Namespace::Uts) {
            return Err(invalid(field, "without a uts namespace it would change the host's"));
        }
    }
    plan.hostname = given(&config.hostname).map(Into::into);
    plan.domainname = given(&config.domainname).map(Into::into);
    if !config.linux.net_devices.is_empty() && !plan.has(Namespace::Network) {
        return Err(invalid("linux.netDevices", "they need a network namespace"));
    }
    for (outside, inside) in network_devices(config) {
        (check_name(&outside).and_then(|()| check_name(&inside)))
            .map_err(|error| invalid(format!("linux.netDevices.{outside}"), error))?;
    }
    resolve_clocks(config, plan)?;
    resolve_ids(config, plan)
}

/// Each one's name on the host, and inside.
pub fn network_devices(config: &Config) -> Vec<(String, String)> {
    let devices = config.linux.net_devices.iter();
    devices.map(|(name, device)| (name.clone(), given(device.name()).unwrap_or(name).into())).collect()
}

fn resolve_clocks(config: &Config, plan: &mut Plan) -> Result<()> {
    for (clock, offset) in &config.linux.time_offsets {
        let (path, nanoseconds) = (format!("linux.timeOffsets.{clock}"), offset.nanosecs().unwrap_or(0));
        if !plan.makes(Namespace::Time) {
            return Err(invalid(path, "time namespace offsets need a new time namespace"));
        }
        if !matches!(clock.as_str(), "monotonic" | "boottime") || nanoseconds >= 1_000_000_000 {
            return Err(invalid(
                path,
                "the clock must be monotonic or boottime, and nanosecs under one second",
            ));
        }
        plan.time_offsets.push((clock.clone(), offset.secs().unwrap_or(0), nanoseconds));
    }
    Ok(())
}

fn resolve_ids(config: &Config, plan: &mut Plan) -> Result<()> {
    let (uids, gids) = (&config.linux.uid_mappings, &config.linux.gid_mappings);
    let has_maps = !uids.is_empty() || !gids.is_empty();
    if plan.makes(Namespace::User) {
        plan.ids = Some(id_maps("linux", uids, gids)?);
    } else if has_maps && !plan.joins(Namespace::User) {
        return Err(invalid("linux.uidMappings", "they need a user namespace"));
    } else if has_maps {
        // Engines repeat the maps of a pod's namespace for each of its containers.
        log::debug("the user namespace that is joined keeps its own id mappings");
    } else if !plan.joins(Namespace::User) && !may(CapabilitySet::SYS_ADMIN) {
        let problem = "without root, a container needs a user namespace, as \"spec --rootless\" writes it";
        return Err(invalid("linux.namespaces", problem));
    }
    Ok(())
}

fn may(capabilities: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|own| own.effective.contains(capabilities))
}

/// `within` is the JSON path of the object that has the two lists.
pub fn id_maps(within: &str, uids: &[LinuxIdMapping], gids: &[LinuxIdMapping]) -> Result<IdMaps> {
    let uids = ranges(&format!("{within}.uidMappings"), uids)?;
    let gids = ranges(&format!("{within}.gidMappings"), gids)?;
    let is_only =
        |ranges: &[IdRange], own| matches!(ranges, [IdRange { outside, count: 1, .. }] if *outside == own);
    let written_by = if may(CapabilitySet::SETUID | CapabilitySet::SETGID) {
        MapWriter::Caller
    } else if is_only(&uids, geteuid().as_raw()) && is_only(&gids, getegid().as_raw()) {
        MapWriter::Itself
    } else {
        MapWriter::Helpers
    };
    Ok(IdMaps { uids, gids, written_by })
}

fn ranges(path: &str, mappings: &[LinuxIdMapping]) -> Result<Vec<IdRange>> {
    if !(1..=MAX_RANGES).contains(&mappings.len()) {
        return Err(invalid(path, format!("there must be from 1 to {MAX_RANGES} of them")));
    }
    let range = |(at, mapping): (usize, &LinuxIdMapping)| {
        let range =
            IdRange { inside: mapping.container_id(), outside: mapping.host_id(), count: mapping.size() };
        match range.inside.max(range.outside).checked_add(range.count) {
            Some(_) if range.count > 0 => Ok(range),
            _ => Err(invalid(format!("{path}[{at}]"), "the range is empty, or goes past id 4294967294")),
        }
    };
    mappings.iter().enumerate().map(range).collect()
}

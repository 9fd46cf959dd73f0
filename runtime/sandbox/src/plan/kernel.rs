//! `/proc`, `/sys` and `/dev`.

use std::fs;
use std::path::Path;

use aio_launch::plan::{Entry, HostPath, Source, Step};
use aio_profiles::Network;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use rustix::fs::{Access, FileType, access};

use super::tree::{Tree, mount, tmpfs};
use crate::paths;

const PROC_MASKED: [&str; 10] = [
    "acpi",
    "asound",
    "interrupts",
    "kcore",
    "keys",
    "latency_stats",
    "sched_debug",
    "scsi",
    "timer_list",
    "timer_stats",
];
const PROC_READ_ONLY: [&str; 5] = ["bus", "fs", "irq", "sys", "sysrq-trigger"];
const SYS_MASKED: [&str; 2] = ["/sys/firmware", "/sys/devices/virtual/powercap"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEV_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub fn add(tree: &mut Tree<'_>) -> Result<()> {
    let proc = Path::new("/proc");
    let masked = PROC_MASKED.map(|name| Step::Mask(proc.join(name)));
    let read_only = PROC_READ_ONLY.map(|name| Step::ReadOnly(proc.join(name)));
    tree.add(proc, [mount(proc, Source::Proc, false)].into_iter().chain(masked).chain(read_only));

    let sys = Path::new("/sys");
    let mut steps = Vec::new();
    if tree.inputs.policy.net != Network::Host {
        steps.push(mount(sys, Source::Sysfs, true));
    } else {
        // A new sysfs is only for the owner of the network namespace. The host's brings its cgroups along.
        steps.push(mount(sys, Source::Bind(HostPath { path: sys.into(), id_map: None }), true));
        let mut below: Vec<_> = tree.inputs.mounts.below(sys).collect();
        below.sort();
        below.dedup_by(|later, earlier| later.starts_with(earlier));
        steps.extend(below.into_iter().map(|point| Step::Mask(point.into())));
    }
    steps.extend(SYS_MASKED.map(|path| Step::Mask(path.into())));
    let is_below = |path: &Path| path.starts_with(sys);
    let policy = tree.inputs.policy;
    if policy.tmpfs.iter().any(|tmpfs| is_below(&tmpfs.path))
        || policy.mounts.iter().any(|share| share.guest.as_deref().is_some_and(is_below))
    {
        tree.add(sys, steps);
    } else {
        // Mounting it waits for the network namespace, which is made meanwhile.
        tree.add_last(steps);
    }

    let mut steps = vec![tmpfs("/dev", "1m", 0o755)];
    steps.extend(DEVICES.map(|path| mount(path, Source::Device { path: path.into(), owner: None }, false)));
    steps.extend(DEV_LINKS.map(|(path, target)| Step::Create(Entry::link(path, target))));
    steps.extend([mount("/dev/pts", Source::Devpts, false), mount("/dev/mqueue", Source::Mqueue, false)]);
    for device in &tree.inputs.policy.devices {
        let before = steps.len();
        add_device(tree, &paths::normalize(device), &mut steps)?;
        if steps.len() == before {
            fail!("--device {}: it is not a device, nor a folder that holds any", escaped(device));
        }
    }
    tree.add(Path::new("/dev"), steps);
    Ok(())
}

/// Adds the node that `path` leads to, or every node in the folder `path`.
fn add_device(tree: &Tree<'_>, path: &Path, steps: &mut Vec<Step>) -> Result<()> {
    let named = || format!("--device {}", escaped(path));
    let (real, stat) = paths::real(path).context(named)?;
    match paths::kind(&stat) {
        FileType::CharacterDevice | FileType::BlockDevice => {
            let remedy = format!("join the group that owns it (gid {})", stat.st_gid);
            access(&real, Access::READ_OK).context(named).map_err(|error| error.with_remedy(remedy))?;
            let (caller, identity) = (tree.inputs.caller, tree.inputs.identity);
            let owner = identity.maps.outside(identity.uid, identity.gid).filter(|_| caller.is_root);
            steps.push(mount(path, Source::Device { path: real, owner }, false));
        }
        FileType::Directory if real != Path::new("/dev") && real.parent().is_some() => {
            for found in fs::read_dir(path).context(named)? {
                let found = found.context(named)?.path();
                match fs::read_link(&found) {
                    Ok(target) => steps.push(Step::Create(Entry::link(found, target))),
                    Err(_) => add_device(tree, &found, steps)?,
                }
            }
        }
        _ => {}
    }
    Ok(())
}

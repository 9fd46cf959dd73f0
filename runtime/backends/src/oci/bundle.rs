//! The bundle's `config.json`.
//!
//! The engine has made the tree, the network and the cgroup, and the init confines the command. That leaves
//! the kernel's own filesystems, and the namespaces that hide the runtime.

use std::collections::HashSet;
use std::path::Path;

use aio_launch::Plan;
use aio_launch::plan::{Source, Step};
use aio_sys::text::escaped;
use aio_sys::{Error, Result, fail};
use oci_spec::OciSpecError;
use oci_spec::runtime::{
    Capability, Linux, LinuxCapabilitiesBuilder, LinuxNamespaceBuilder, LinuxNamespaceType, Mount,
    ProcessBuilder, RootBuilder, Spec, SpecBuilder,
};

use crate::nest::{TREE, init};

pub fn spec(plan: &Plan, is_gvisor: bool) -> Result<Spec> {
    let mounts = mounts(plan, is_gvisor)?;
    let build = || -> Result<_, OciSpecError> {
        let for_init = || HashSet::from([Capability::Setfcap]);
        let capabilities = LinuxCapabilitiesBuilder::default()
            .bounding(for_init())
            .permitted(for_init())
            .effective(for_init())
            .inheritable([])
            .ambient([]);
        let process = ProcessBuilder::default()
            .args(init::command().map(String::from))
            .env(["HOME=/".to_owned()])
            .cwd("/")
            .capabilities(capabilities.build()?)
            .rlimits([])
            .no_new_privileges(true);
        SpecBuilder::default()
            .version("1.0.2")
            .hostname(plan.hostname.clone().unwrap_or_default())
            // The tree's own flags are locked, and a runtime that tried to set them would fail.
            .root(RootBuilder::default().path(TREE).readonly(false).build()?)
            .mounts(mounts)
            .process(process.build()?)
            .linux(linux(plan)?)
            .build()
    };
    build().map_err(|error| Error::new(format!("cannot describe the bundle: {error}")))
}

fn linux(plan: &Plan) -> Result<Linux, OciSpecError> {
    use LinuxNamespaceType::{Ipc, Mount, Pid, Uts};
    let namespaces = [Mount, Pid, Ipc, Uts].map(|kind| LinuxNamespaceBuilder::default().typ(kind).build());
    let (mut masked, mut read_only) = (Vec::new(), Vec::new());
    for step in &plan.filesystem {
        let (list, path) = match step {
            Step::Mask(path) => (&mut masked, path),
            Step::ReadOnly(path) => (&mut read_only, path),
            _ => continue,
        };
        list.extend(path.to_str().filter(|_| path.starts_with("/proc")).map(String::from));
    }
    let mut linux = Linux::default();
    linux
        .set_resources(None)
        .set_namespaces(Some(namespaces.into_iter().collect::<Result<_, _>>()?))
        .set_masked_paths(Some(masked))
        .set_readonly_paths(Some(read_only));
    Ok(linux)
}

fn mounts(plan: &Plan, is_gvisor: bool) -> Result<Vec<Mount>> {
    let mut mounts = vec![
        mount("proc", "proc", "/proc", "nosuid,nodev,noexec"),
        mount("tmpfs", "tmpfs", "/dev", "nosuid,mode=755,size=1m"),
        mount("devpts", "devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,max=1024"),
        mount("mqueue", "mqueue", "/dev/mqueue", "nosuid,nodev,noexec"),
    ];
    let is_covered = |path: &Path| {
        let covered = ["/proc", "/dev"].into_iter().chain(is_gvisor.then_some("/sys"));
        covered.map(Path::new).any(|folder| path.starts_with(folder) && path != folder)
    };
    for planned in plan.mounts() {
        match (&planned.source, planned.target.to_str()) {
            (Source::Device { .. } | Source::Devpts | Source::Mqueue, _) => {}
            (Source::Tmpfs { .. }, Some(target @ "/dev/shm")) => mounts.push(from_tree(target)),
            // gVisor would cover an empty one with a tmpfs that has no limit.
            (Source::Tmpfs { .. } | Source::Bind(_) | Source::Overlay(_), Some(target @ "/tmp"))
                if is_gvisor =>
            {
                mounts.push(from_tree(target));
            }
            _ if is_covered(&planned.target) => {
                fail!("an OCI runtime would cover the mount at {}", escaped(&planned.target))
            }
            _ => {}
        }
    }
    mounts.extend(init::MOUNTS.map(|(source, target)| mount("bind", source, target, "bind")));
    Ok(mounts)
}

fn from_tree(path: &str) -> Mount {
    mount("bind", &format!("{TREE}{path}"), path, "rbind")
}

fn mount(kind: &str, source: &str, target: &str, options: &str) -> Mount {
    let mut mount = Mount::default();
    mount
        .set_typ(Some(kind.into()))
        .set_source(Some(source.into()))
        .set_destination(target.into())
        .set_options(Some(options.split(',').map(String::from).collect()));
    mount
}

//! From a container's configuration to a [`Plan`]. Nothing here changes the host, apart from the cache of
//! compiled filters.

mod attributes;
mod capabilities;
mod devices;
mod labels;
mod mounts;
pub mod namespaces;
pub mod options;
mod process;
mod sysctl;

use std::path::Path;

use aio_launch::Plan;
use aio_launch::cgroup::Groups;
use aio_launch::plan::{Base, Entry, InPlace, Joined, Namespace, Step, Switch};
use aio_sys::Result;
use aio_sys::text::escaped;
pub use attributes::number_list;
pub use devices::allow_defaults as allow_default_devices;
pub use mounts::has_writable_cgroup;

use crate::config::{self, Config, given, invalid};
use crate::host::Host;
use crate::{hooks, log};

/// What the plan of a container's first process is made from.
pub struct Inputs<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub bundle: &'a Path,
    pub groups: &'a Groups,
    pub no_pivot: bool,
    pub keyring: Option<&'a str>,
}

pub fn for_create(inputs: &Inputs<'_>) -> Result<Plan> {
    let Inputs { host, config, .. } = inputs;
    check_platform(config)?;
    hooks::check(&config.hooks)?;
    let mut plan = Plan::default();
    namespaces::resolve(config, &mut plan)?;
    sysctl::resolve(&config.linux.sysctl, &mut plan)?;
    let process = config.process.as_ref();
    plan.process = process::resolve(host, config, process, &plan, inputs.keyring)?;
    plan.base = Base::InPlace(root(inputs, &plan)?);

    let mut seals = mounts::resolve(inputs, &mut plan)?;
    devices::resolve(config, &mut plan.filesystem)?;
    let steps = &mut plan.filesystem;
    let hooks = &config.hooks;
    if [&hooks.prestart, &hooks.create_runtime, &hooks.create_container].iter().any(|hooks| !hooks.is_empty())
        || !config.linux.net_devices.is_empty()
    {
        steps.push(Step::Attend);
    }
    if plan.process.cwd.file_name().is_some() {
        steps.push(Step::Create(Entry::dir(&plan.process.cwd, 0o755)));
    }
    steps.extend(process.is_some_and(|process| process.terminal == Some(true)).then_some(Step::Console));
    seals.extend(
        config
            .root
            .as_ref()
            .is_some_and(|root| root.readonly() == Some(true))
            .then(|| Step::Seal("/".into())),
    );
    steps.extend(seals);
    steps.extend(config.linux.readonly_paths.iter().map(|path| Step::ReadOnly(Path::new("/").join(path))));
    steps.extend(config.linux.masked_paths.iter().cloned().map(Step::Mask));
    Ok(plan)
}

/// The plan of another process in a container. `peer` is the first one's folder in `/proc`.
pub fn for_exec(
    host: &Host,
    config: &Config,
    process: &config::Process,
    peer: &Path,
    keyring: Option<&str>,
) -> Result<Plan> {
    let kinds = config.linux.namespaces.iter().map(|namespace| namespaces::kind(namespace.typ()));
    let joined = kinds.map(|kind| Joined { kind, path: peer.join("ns").join(kind.file_name()) }).collect();
    let mut plan = Plan { joined, ..Plan::default() };
    plan.base = if plan.joins(Namespace::Mount) { Base::Joined } else { Base::Borrowed(peer.join("root")) };
    plan.process = process::resolve(host, config, Some(process), &plan, keyring)?;
    let last = process.exec_cpu_affinity.as_ref().and_then(|affinity| given(&affinity.r#final));
    if let Some(attributes) = plan.process.attributes.as_mut().filter(|_| process.exec_cpu_affinity.is_some())
    {
        attributes.cpus = last.map(|list| number_list("process.execCPUAffinity.final", list)).transpose()?;
    }
    Ok(plan)
}

fn check_platform(config: &Config) -> Result<()> {
    let version = &config.oci_version;
    if !version.is_empty() && !matches!(version.split_once('.'), Some(("0" | "1", _))) {
        return Err(invalid("ociVersion", format!("{version:?} is not a 1.x version of the runtime spec")));
    }
    if config.vm.is_some() {
        return Err(invalid("vm", "this runtime starts no virtual machines"));
    }
    let others = [
        ("windows", config.windows),
        ("solaris", config.solaris),
        ("freebsd", config.freebsd),
        ("zos", config.zos),
    ];
    for (name, _) in others.iter().filter(|(_, section)| section.is_some()) {
        log::warn(&format!("config.json's {name} section does not apply on Linux"));
    }
    if config.annotations.contains_key("") {
        return Err(invalid("annotations", "a key is empty"));
    }
    Ok(())
}

fn root(Inputs { config, bundle, no_pivot, .. }: &Inputs<'_>, plan: &Plan) -> Result<InPlace> {
    let Some(named) =
        config.root.as_ref().map(|root| root.path()).filter(|path| !path.as_os_str().is_empty())
    else {
        return Err(invalid("root.path", "it is missing"));
    };
    let path = std::fs::canonicalize(bundle.join(named))
        .and_then(|path| if path.is_dir() { Ok(path) } else { Err(rustix::io::Errno::NOTDIR.into()) })
        .map_err(|error| {
            invalid("root.path", aio_sys::Cause::explain(error, escaped(&bundle.join(named)).to_string()))
        })?;
    let propagation = given(&config.linux.rootfs_propagation).map(|name| {
        options::propagation(name).ok_or_else(|| {
            invalid(
                "linux.rootfsPropagation",
                format!("{name:?} is not shared, slave, private or unbindable"),
            )
        })
    });
    let switch = match (plan.has(Namespace::Mount), no_pivot) {
        (false, _) if path.parent().is_none() => {
            return Err(invalid("root.path", "\"/\" needs a mount namespace"));
        }
        (false, _) => Switch::Chroot,
        (true, true) => Switch::Move,
        (true, false) => Switch::Pivot,
    };
    Ok(InPlace {
        path,
        propagation: propagation.transpose()?,
        switch,
        mask_options: labels::mount_option(config)?,
    })
}

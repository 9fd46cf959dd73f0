//! The `mounts` list.

use std::path::Path;

use aio_launch::Plan;
use aio_launch::plan::{BindIds, Bits, Entry, MountIds, Namespace, Origin, Step, Verbatim};
use aio_sys::Result;
use aio_sys::paths::normalize_in_root;
use aio_sys::text::escaped;
use oci_spec::runtime::Mount;

use super::options::Options;
use super::{Inputs, labels, namespaces};
use crate::config::{Config, given, invalid};
use crate::log;

const READ_ONLY: u32 = libc::MS_RDONLY as u32;
const CGROUPS: &str = "/sys/fs/cgroup";

/// The files in `/proc` that tools such as LXCFS replace, and which grant nothing.
const COVERABLE: [&str; 12] = [
    "cpuinfo",
    "diskstats",
    "loadavg",
    "meminfo",
    "net/dev",
    "pressure",
    "slabinfo",
    "stat",
    "swaps",
    "sys/crypto/fips_enabled",
    "sys/kernel/ns_last_pid",
    "uptime",
];

/// Adds the steps to `plan`. Returns those that must wait until `/dev` has been filled.
pub fn resolve(inputs: &Inputs<'_>, plan: &mut Plan) -> Result<Vec<Step>> {
    let (label, mut seals) = (labels::mount_option(inputs.config)?, Vec::new());
    for (at, mount) in inputs.config.mounts.iter().enumerate() {
        let entry = Item { mount, at, options: options_of(mount), label: label.as_deref() };
        let mut step = entry.resolve(inputs.bundle, plan)?;
        match &step.origin {
            Origin::Filesystem { kind, .. } if kind == "cgroup" => entry.add_cgroups(inputs, step, plan),
            Origin::Filesystem { .. }
                if step.target == Path::new("/dev") && step.flags.set & READ_ONLY != 0 =>
            {
                step.flags.set &= !READ_ONLY;
                seals.push(Step::Seal(step.target.clone()));
                plan.filesystem.push(Step::Verbatim(step));
            }
            _ => plan.filesystem.push(Step::Verbatim(step)),
        }
    }
    Ok(seals)
}

fn options_of(mount: &Mount) -> Options<'_> {
    let mut options = Options::parse(mount.options().as_deref().unwrap_or_default());
    options.bind = options.bind.or((given(mount.typ()) == Some("bind")).then_some(false));
    options
}

/// The host folder that the container has as its `/dev`, if any.
pub fn bound_dev(config: &Config) -> Option<&Path> {
    let last =
        config.mounts.iter().rfind(|mount| normalize_in_root(mount.destination()) == Path::new("/dev"))?;
    options_of(last).bind.and(last.source().as_deref())
}

/// The spec's condition for giving the cgroup to the container's user.
pub fn has_writable_cgroup(config: &Config) -> bool {
    config.mounts.iter().any(|mount| {
        mount.source().as_deref() == Some("cgroup".as_ref())
            && normalize_in_root(mount.destination()) == Path::new(CGROUPS)
            && options_of(mount).flags.set & READ_ONLY == 0
    })
}

struct Item<'a> {
    mount: &'a Mount,
    at: usize,
    options: Options<'a>,
    label: Option<&'a str>,
}

impl Item<'_> {
    fn refuse<T>(&self, field: &str, problem: &str) -> Result<T> {
        Err(invalid(format!("mounts[{}].{field}", self.at), problem))
    }

    fn resolve(&self, bundle: &Path, plan: &Plan) -> Result<Verbatim> {
        let Self { mount, options, .. } = self;
        if mount.destination().as_os_str().is_empty() {
            return self.refuse("destination", "it is empty");
        }
        // A `..` would otherwise be resolved through the image's links.
        let target = normalize_in_root(mount.destination());
        if mount.destination().is_relative() {
            log::warn(&format!(
                "a relative mount destination is deprecated: taking it as {}",
                escaped(&target)
            ));
        }
        let (id_map, mut flags) = (self.id_map(plan)?, options.flags);
        let source = mount.source().as_deref().filter(|source| !source.as_os_str().is_empty());
        let kind = given(mount.typ()).unwrap_or_default();
        if options.copy_up && (kind != "tmpfs" || options.bind.is_some()) {
            return self.refuse("options", "tmpcopyup is only for a tmpfs");
        }
        let origin = match (options.bind, source) {
            (Some(_), _) if options.remount => Origin::Present,
            (Some(_), None) => return self.refuse("source", "a bind mount needs one"),
            (Some(recursive), Some(source)) => Origin::Bind { path: bundle.join(source), recursive, id_map },
            (None, _) if kind.is_empty() && !options.remount => {
                return self.refuse("type", "it is needed, unless the options have bind");
            }
            (None, _) => {
                flags.set |= if options.remount { libc::MS_REMOUNT as u32 } else { 0 };
                let device = source.unwrap_or(kind.as_ref()).into();
                Origin::Filesystem {
                    kind: kind.into(),
                    device,
                    options: self.data(kind),
                    copy_up: options.copy_up,
                }
            }
        };
        if options.bind.is_some() && !options.data.is_empty() {
            log::warn(&format!(
                "{:?} has no effect on the bind mount {}",
                options.data.join(","),
                escaped(&target)
            ));
        }
        let may_cover_proc = target
            .strip_prefix("/proc")
            .is_ok_and(|rest| COVERABLE.iter().any(|name| rest.starts_with(name)));
        let (tree_attributes, propagation) = (options.tree_attributes, options.propagation.clone());
        Ok(Verbatim { target, origin, flags, tree_attributes, propagation, may_cover_proc })
    }

    /// The kernel's own filesystems take their labels from the policy.
    fn data(&self, kind: &str) -> String {
        let is_labelled = matches!(kind, "proc" | "sysfs" | "mqueue" | "cgroup" | "cgroup2")
            || self.options.data.iter().any(|option| option.starts_with("context="));
        let label = self.label.filter(|_| !is_labelled);
        self.options.data.iter().copied().chain(label).collect::<Vec<_>>().join(",")
    }

    fn id_map(&self, plan: &Plan) -> Result<Option<BindIds>> {
        let [uids, gids] = [self.mount.uid_mappings(), self.mount.gid_mappings()]
            .map(|list| list.as_deref().unwrap_or_default());
        let has_maps = !uids.is_empty() || !gids.is_empty();
        let Some(recursive) = self.options.id_map.or(has_maps.then_some(false)) else { return Ok(None) };
        let ids = match has_maps {
            _ if self.options.bind.is_none() => {
                return self.refuse("options", "only a bind mount can be id-mapped");
            }
            true => MountIds::Mapped(namespaces::id_maps(&format!("mounts[{}]", self.at), uids, gids)?),
            false if plan.has(Namespace::User) => MountIds::Same,
            false => {
                return self
                    .refuse("options", "idmap needs uidMappings and gidMappings, or a user namespace");
            }
        };
        Ok(Some(BindIds { ids, recursive }))
    }

    /// Shows the container's own groups, laid out as the host has the hierarchies.
    fn add_cgroups(&self, inputs: &Inputs<'_>, mut whole: Verbatim, plan: &mut Plan) {
        let hierarchies = inputs.groups.hierarchies();
        let bind = |path: &Path| Origin::Bind { path: path.into(), recursive: false, id_map: None };
        let new = |kind: &str, options| Origin::Filesystem {
            kind: kind.into(),
            device: kind.into(),
            options,
            copy_up: false,
        };
        if let [only] = hierarchies.as_slice()
            && only.is_v2
        {
            whole.origin = match (plan.makes(Namespace::Cgroup), plan.joins(Namespace::Cgroup)) {
                (true, _) => bind(&only.folder),
                (_, true) => new("cgroup2", String::new()),
                // /proc/self/cgroup then gives a path from the top.
                _ => bind(&only.mount_point),
            };
            return plan.filesystem.push(Step::Verbatim(whole));
        }
        let options = ["mode=755"].into_iter().chain(self.label).collect::<Vec<_>>().join(",");
        let flags = Bits { set: whole.flags.set & !READ_ONLY, clear: 0 };
        let top = Verbatim {
            origin: new("tmpfs", options),
            flags,
            tree_attributes: Bits::default(),
            ..whole.clone()
        };
        plan.filesystem.push(Step::Verbatim(top));
        for hierarchy in &hierarchies {
            let name = hierarchy.mount_point.file_name().unwrap_or_default();
            let (target, origin) = (whole.target.join(name), bind(&hierarchy.folder));
            plan.filesystem.push(Step::Verbatim(Verbatim { target, origin, ..whole.clone() }));
            let together = name
                .to_str()
                .filter(|names| names.contains(','))
                .into_iter()
                .flat_map(|names| names.split(','));
            plan.filesystem
                .extend(together.map(|one| Step::Create(Entry::link(whole.target.join(one), name))));
        }
        if whole.flags.set & READ_ONLY != 0 || whole.tree_attributes.set & libc::MOUNT_ATTR_RDONLY != 0 {
            plan.filesystem.push(Step::Seal(whole.target));
        }
    }
}

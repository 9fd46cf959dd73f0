//! Which hierarchy holds each controller, and where this process is in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use aio_sys::stat::read_generated;
use aio_sys::{Context, Error, Result};

use super::group::Group;
use super::systemd;
use crate::mountinfo::{Entry, MountTable};

const MEMBERSHIP: &str = "/proc/self/cgroup";
pub const USUAL_MOUNT: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controller {
    Memory,
    Cpu,
    Pids,
}

impl Controller {
    const ALL: [Self; 3] = [Self::Memory, Self::Cpu, Self::Pids];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
        }
    }

    fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "CPU",
            Self::Pids => "processes",
        }
    }

    /// Explains why no hierarchy offers this controller.
    fn unavailable(self, top: Option<&Group>) -> Error {
        let name = self.name();
        let table = std::fs::read_to_string("/proc/cgroups").unwrap_or_default();
        let row = table.lines().find(|row| row.split('\t').next() == Some(name));
        if row.is_some_and(|row| row.ends_with("\t0")) {
            return Error::new(format!("the {name} controller was disabled at boot")).with_remedy(format!(
                "on the kernel command line, remove cgroup_disable={name} or add cgroup_enable={name}, \
                 and reboot"
            ));
        }
        match top {
            Some(top) if top.is_machine_root() => Error::new(format!("this kernel has no {name} controller"))
                .with_remedy(format!("boot one that was built with it, without cgroup_disable={name}")),
            Some(_) => Error::new(format!("the {name} controller is not delegated to this container"))
                .with_remedy(format!("on the host, add +{name} to cgroup.subtree_control above its cgroup")),
            None => Error::new("no cgroup filesystem that holds this process is mounted")
                .with_remedy(format!("as root, run \"mount -t cgroup2 none {USUAL_MOUNT}\"")),
        }
    }
}

/// How every error about `controllers` begins.
pub fn cannot_limit(controllers: &[Controller]) -> String {
    let resources: Vec<_> = controllers.iter().map(|controller| controller.resource()).collect();
    match resources.as_slice() {
        [most @ .., last] if !most.is_empty() => format!("cannot limit {} and {last}", most.join(", ")),
        _ => format!("cannot limit {}", resources.concat()),
    }
}

pub struct Layout {
    mounts: MountTable,
    /// Lines of `id:controllers:path`. The v2 hierarchy's names no controllers.
    membership: Vec<u8>,
}

impl Layout {
    pub fn read() -> Result<Self> {
        Ok(Self { mounts: MountTable::read()?, membership: read_membership()? })
    }

    /// This process's group in the hierarchy that holds `controller`.
    pub fn own_group(&self, controller: Controller) -> Result<(Version, Group)> {
        let name = controller.name();
        if path_in(&self.membership, name).is_some() {
            return self.own_v1(controller).map(|own| (Version::V1, own)).ok_or_else(|| {
                Error::new(format!("this process's {name} cgroup is not mounted")).with_remedy(format!(
                    "as root, run \"mount --mkdir -t cgroup -o {name} none {USUAL_MOUNT}/{name}\""
                ))
            });
        }
        let own = self.own_v2().ok_or_else(|| controller.unavailable(None))?;
        let top = own.ancestors().last().unwrap_or_else(|| own.clone());
        if top.offers(controller) { Ok((Version::V2, own)) } else { Err(controller.unavailable(Some(&top))) }
    }

    /// This process's v2 group, read afresh after a move.
    pub fn current_v2(&self) -> Result<Group> {
        let own = self.locate_v2(&read_membership()?);
        own.ok_or_else(|| Error::new("this process's new cgroup is outside the mounted hierarchy"))
    }

    /// Whether systemd hands out the v2 controllers. In a hybrid layout it leaves them alone.
    pub fn systemd_manages_v2(&self) -> bool {
        let usual = self.mounts.containing(Path::new(USUAL_MOUNT));
        usual.is_some_and(|mount| mount.fs_type == "cgroup2") && systemd::is_running()
    }

    pub fn describe(&self) -> &'static str {
        let any_v1 = Controller::ALL.into_iter().any(|controller| self.own_v1(controller).is_some());
        match (any_v1, self.own_v2().is_some()) {
            (true, true) => "hybrid cgroups (v1 and v2)",
            (true, false) => "cgroup v1",
            (false, true) if self.systemd_manages_v2() => "cgroup v2 with systemd",
            (false, true) => "cgroup v2 without systemd",
            (false, false) => "no cgroups",
        }
    }

    /// Where the hierarchy of `controller` is mounted. The v2 hierarchy's name is empty.
    pub fn mount_point(&self, controller: &str) -> Option<Group> {
        let mut mounts = self.mounts.iter().filter(|mount| shows(mount, controller));
        let uncovered =
            |mount: &Entry<'_>| self.mounts.containing(mount.point).is_some_and(|top| top.id == mount.id);
        mounts.find(uncovered).map(|mount| Group::at(mount.point))
    }

    /// This process's group in the hierarchy of `controller`.
    pub fn own(&self, controller: &str) -> Option<Group> {
        self.locate(path_in(&self.membership, controller)?, |mount| shows(mount, controller))
    }

    fn own_v1(&self, controller: Controller) -> Option<Group> {
        self.own(controller.name())
    }

    fn own_v2(&self) -> Option<Group> {
        self.locate_v2(&self.membership)
    }

    fn locate_v2(&self, membership: &[u8]) -> Option<Group> {
        self.locate(path_in(membership, "")?, |mount| shows(mount, ""))
    }

    /// Finds the folder of the group at `path`. A container's mount shows only part of the hierarchy.
    fn locate(&self, path: &Path, of_hierarchy: impl Fn(&Entry<'_>) -> bool) -> Option<Group> {
        self.mounts.iter().filter(of_hierarchy).find_map(|mount| {
            let rest = path.strip_prefix(mount.root).ok()?;
            // A group outside this cgroup namespace has a path that begins with "/..".
            let inside = rest.components().all(|part| part != Component::ParentDir);
            let folder = mount.point.components().chain(rest.components()).collect::<std::path::PathBuf>();
            let uncovered = self.mounts.containing(&folder).is_some_and(|holder| holder.id == mount.id);
            (inside && uncovered).then(|| Group::at(folder))
        })
    }
}

pub fn read_membership() -> Result<Vec<u8>> {
    read_generated(MEMBERSHIP).context(|| format!("cannot read {MEMBERSHIP}"))
}

fn shows(mount: &Entry<'_>, controller: &str) -> bool {
    match controller {
        "" => mount.fs_type == "cgroup2",
        name => mount.fs_type == "cgroup" && mount.has_super_option(name),
    }
}

/// Each hierarchy's controllers, separated by commas, and this process's path in it.
pub fn memberships(membership: &[u8]) -> impl Iterator<Item = (&str, &Path)> {
    membership.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(3, |&byte| byte == b':');
        Some((str::from_utf8(fields.nth(1)?).ok()?, Path::new(OsStr::from_bytes(fields.next()?))))
    })
}

fn path_in<'a>(membership: &'a [u8], controller: &str) -> Option<&'a Path> {
    let listed = |controllers: &str| controllers.split(',').any(|name| name == controller);
    memberships(membership).find_map(|(controllers, path)| listed(controllers).then_some(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(mounts: &str, membership: &str) -> Layout {
        let mounts = format!("1 0 0:1 / / rw - ext4 none rw\n{mounts}");
        Layout { mounts: MountTable::parse(mounts.into()), membership: membership.into() }
    }

    #[test]
    fn a_controller_is_found_by_its_whole_name_among_those_mounted_with_it() {
        let layout = layout(
            "2 1 0:2 / /cg/cpuset rw - cgroup none rw,cpuset\n\
             3 1 0:3 / /cg/cpu,cpuacct rw - cgroup none rw,cpu,cpuacct\n",
            "3:cpuset:/other\n2:cpu,cpuacct:/a:b\n0::/\n",
        );
        assert_eq!(layout.own_v1(Controller::Cpu), Some(Group::at("/cg/cpu,cpuacct/a:b")));
        assert_eq!(layout.describe(), "cgroup v1");
    }

    #[test]
    fn a_containers_mount_root_is_left_out_of_the_path() {
        let mounts = "2 1 0:2 /docker/1 /cg rw - cgroup none rw,pids\n";
        let own = |membership| layout(mounts, membership).own_v1(Controller::Pids);
        assert_eq!(own("1:pids:/docker/1/job\n"), Some(Group::at("/cg/job")));
        assert_eq!(own("1:pids:/docker/10\n"), None);
    }

    #[test]
    fn a_group_outside_the_namespace_or_under_another_mount_is_not_found() {
        let mount = "2 1 0:2 / /sys/cg rw - cgroup2 none rw\n";
        assert_eq!(layout(mount, "0::/a\n").own_v2(), Some(Group::at("/sys/cg/a")));
        assert_eq!(layout(mount, "0::/../a\n").own_v2(), None);
        assert_eq!(layout(&format!("{mount}3 1 0:3 / /sys rw - tmpfs none rw\n"), "0::/a\n").own_v2(), None);
    }

    #[test]
    fn errors_name_each_resource() {
        assert_eq!(cannot_limit(&[Controller::Cpu]), "cannot limit CPU");
        assert_eq!(cannot_limit(&Controller::ALL), "cannot limit memory, CPU and processes");
    }
}

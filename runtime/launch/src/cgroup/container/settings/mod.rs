//! Turning `linux.resources` into an ordered list of writes, and making them.
//!
//! libcgroups does not serve here: it skips a limit whose controller is missing, and systemd must be told
//! the same figures. Engines send 0 for a figure that the user did not set, and -1 for no limit.

/// Returns the error for a field. The message goes on from the field's name.
macro_rules! refuse {
    ($field:expr, $($rest:tt)*) => {
        return Err($crate::cgroup::container::settings::refusal($field, &format!($($rest)*)))
    };
}

mod cpu;
mod io;
mod memory;

use std::fmt::Display;

use aio_sys::{Cause, Errno, Error, Kind, Result};

use super::{Groups, Resources, Warn, no_cgroup};
use crate::cgroup::group::Group;
use crate::cgroup::layout::Version;

/// One write to a file of the container's group.
#[derive(Debug)]
pub struct Setting {
    /// Where in `linux.resources` it comes from.
    field: &'static str,
    pub file: String,
    pub value: String,
    if_absent: IfAbsent,
}

/// What to do where the file does not exist.
#[derive(Debug)]
enum IfAbsent {
    Fail,
    /// The value asks for what happens anyway.
    Skip,
    /// Write this value to that file.
    Use(&'static str, String),
}

struct Plan<'a> {
    version: Version,
    settings: Vec<Setting>,
    /// Reads a file as it is now, for values and orders that depend on it.
    current: &'a dyn Fn(&str) -> Option<String>,
    warn: Warn<'a>,
}

impl Groups {
    /// `is_new` says that the groups have no limits yet.
    pub(super) fn settings(
        &self,
        resources: &Resources,
        is_new: bool,
        warn: Warn<'_>,
    ) -> Result<Vec<Setting>> {
        let is_blank = is_new && !self.members.iter().any(|member| member.existed);
        let current = |file: &str| self.group_with(file).filter(|_| !is_blank)?.read(file);
        let settings = Plan::of(resources, self.version(), &current, warn)?;
        let homeless = |setting: &&Setting| {
            !matches!(setting.if_absent, IfAbsent::Skip) && self.group_with(&setting.file).is_none()
        };
        match settings.iter().find(homeless) {
            Some(setting) => Err(explained(self.absence(setting), setting.field)),
            None => Ok(settings),
        }
    }

    pub(super) fn apply(&self, settings: &[Setting], warn: Warn<'_>) -> Result<()> {
        for setting in settings {
            self.write(setting).map_err(|error| explained(error, setting.field))?;
            if self.was_discarded(setting) {
                warn(
                    "linux.resources.memory.reservation is not applied: this kernel has it only on cgroup v2",
                );
            }
        }
        Ok(())
    }

    /// Recent kernels accept a v1 soft limit, and drop it. An older one rounds it down.
    fn was_discarded(&self, Setting { file, value, .. }: &Setting) -> bool {
        let stored = || self.group_with(file)?.number(file);
        file == memory::SOFT_LIMIT_V1 && value.parse().is_ok_and(|asked: u64| stored() > Some(asked))
    }

    fn write(&self, setting: &Setting) -> Result<()> {
        let Some(group) = self.group_with(&setting.file) else { return Ok(()) };
        let is_absent = |outcome: &Result<()>, file| outcome.is_err() && !group.has(file);
        let mut outcome = group.write(&setting.file, &setting.value);
        if !is_absent(&outcome, &setting.file) {
            return outcome.map_err(|error| match error.errno() {
                Some(Errno::BUSY) if setting.file.starts_with("memory.") => {
                    error.with_remedy("the container already uses more than that")
                }
                Some(Errno::INVAL) if setting.file == "memory.limit_in_bytes" => {
                    error.with_remedy("it cannot be above the limit with swap, so raise that too")
                }
                Some(Errno::RANGE | Errno::INVAL) if setting.file.starts_with("cpuset.") => {
                    error.with_remedy("name only CPUs and nodes that the group above has, as in 0-3,7")
                }
                _ => error,
            });
        }
        match &setting.if_absent {
            IfAbsent::Skip => return Ok(()),
            IfAbsent::Use(file, value) => {
                outcome = group.write(file, value);
                if !is_absent(&outcome, file) {
                    return outcome;
                }
            }
            IfAbsent::Fail => {}
        }
        Err(self.absence(setting))
    }

    fn group_with(&self, file: &str) -> Option<&Group> {
        let member = if self.unified { self.v2() } else { self.member(controller_of(file)) };
        member.map(|member| &member.group)
    }

    /// Explains why there is no file for `setting`.
    fn absence(&self, setting: &Setting) -> Error {
        let name = controller_of(&setting.file);
        let Some(group) = self.group_with(&setting.file) else {
            if self.members.is_empty() {
                return no_cgroup();
            }
            if self.inherited.iter().any(|member| member.has(name)) {
                return Error::new(format!("this user may not make a {name} cgroup"));
            }
            return Error::new(format!("the cgroup v1 controller {name} is not mounted"));
        };
        let offered = group.read("cgroup.controllers");
        if name == "cgroup" || offered.is_none_or(|names| names.split_whitespace().any(|has| has == name)) {
            return Error::new(format!("this kernel has no {} in {group}", setting.file));
        }
        Error::new(format!("the {name} controller is not available in {group}")).with_remedy(
            if self.scope.as_ref().is_some_and(|scope| !scope.is_roots()) {
                format!("as root, add {name} to Delegate= in user@.service")
            } else {
                format!("each group above it must list {name} in cgroup.subtree_control, and hold no process")
            },
        )
    }
}

impl<'a> Plan<'a> {
    fn of(
        resources: &Resources,
        version: Version,
        current: &'a dyn Fn(&str) -> Option<String>,
        warn: Warn<'a>,
    ) -> Result<Vec<Setting>> {
        let mut plan = Self { version, settings: Vec::new(), current, warn };
        resources.memory.iter().try_for_each(|memory| plan.memory(memory))?;
        resources.cpu.iter().try_for_each(|cpu| plan.cpu(cpu))?;
        resources.block_io.iter().try_for_each(|io| plan.block_io(io))?;
        match resources.pids_limit() {
            Some(..0) => plan.set_default("pids.limit", "pids.max", "max"),
            // Neither lets a member fork, and systemd takes no 0.
            Some(limit) => plan.set("pids.limit", "pids.max", limit.max(1)),
            None => {}
        }
        plan.huge_pages(resources)?;
        plan.network(resources)?;
        plan.rdma(resources)?;
        // Last, so that it overrides the fields above.
        plan.unified(resources)?;
        Ok(plan.settings)
    }

    fn huge_pages(&mut self, resources: &Resources) -> Result<()> {
        const FIELD: &str = "hugepageLimits";
        for entry in resources.hugepage_limits.iter().flatten() {
            let size = &entry.page_size;
            let digits = ["KB", "MB", "GB"].iter().find_map(|unit| size.strip_suffix(unit));
            if digits.is_none_or(|digits| digits.parse::<u32>().is_err()) {
                refuse!(FIELD, ": \"{size}\" is not a page size such as 2MB");
            }
            let ending = self.by_version("limit_in_bytes", "max");
            self.set(FIELD, &format!("hugetlb.{size}.{ending}"), entry.limit);
            self.push(FIELD, &format!("hugetlb.{size}.rsvd.{ending}"), entry.limit, IfAbsent::Skip);
        }
        Ok(())
    }

    fn network(&mut self, resources: &Resources) -> Result<()> {
        let Some(network) = &resources.network else { return Ok(()) };
        if let Some(class) = nonzero(network.class_id()) {
            self.set_v1_only("network.classID", "net_cls.classid", class)?;
        }
        network.priorities().iter().flatten().try_for_each(|entry| {
            let value = format!("{} {}", entry.name(), entry.priority());
            self.set_v1_only("network.priorities", "net_prio.ifpriomap", value)
        })
    }

    fn rdma(&mut self, resources: &Resources) -> Result<()> {
        for (device, limits) in resources.rdma.iter().flatten() {
            let words = [("hca_handle", limits.hca_handles()), ("hca_object", limits.hca_objects())];
            let words: String =
                words.iter().filter_map(|(key, most)| Some(format!(" {key}={}", (*most)?))).collect();
            if words.is_empty() {
                refuse!("rdma", ": {device} has neither hcaHandles nor hcaObjects");
            }
            self.set("rdma", "rdma.max", format!("{device}{words}"));
        }
        Ok(())
    }

    fn unified(&mut self, resources: &Resources) -> Result<()> {
        for (file, value) in resources.unified.iter().flatten() {
            if self.version == Version::V1 {
                refuse!("unified", ": it needs cgroup v2, and this machine's controllers are on v1");
            }
            if file.contains('/') || controller_of(file).is_empty() {
                refuse!("unified", ": \"{file}\" is not a file name of the form CONTROLLER.PARAMETER");
            }
            // The kernel takes one line in a write, and does not see an empty write.
            let lines = value.lines().filter(|line| !line.is_empty());
            lines.chain(value.is_empty().then_some("\n")).for_each(|line| self.set("unified", file, line));
        }
        Ok(())
    }

    fn push(&mut self, field: &'static str, file: &str, value: impl Display, if_absent: IfAbsent) {
        self.settings.push(Setting { field, file: file.into(), value: value.to_string(), if_absent });
    }

    fn set(&mut self, field: &'static str, file: &str, value: impl Display) {
        self.push(field, file, value, IfAbsent::Fail);
    }

    /// For a value that holds anyway where the kernel lacks the file.
    fn set_default(&mut self, field: &'static str, file: &str, value: impl Display) {
        self.push(field, file, value, IfAbsent::Skip);
    }

    fn set_v1_only(&mut self, field: &'static str, file: &str, value: impl Display) -> Result<()> {
        if self.version == Version::V2 {
            return Err(refusal(field, ": cgroup v2 has nothing like it").with_remedy("leave it out"));
        }
        self.set(field, file, value);
        Ok(())
    }

    fn by_version<T>(&self, v1: T, v2: T) -> T {
        if self.version == Version::V1 { v1 } else { v2 }
    }

    /// `None` also for "max".
    fn current_number(&self, file: &str) -> Option<i64> {
        (self.current)(file)?.trim().parse().ok()
    }
}

fn controller_of(file: &str) -> &str {
    file.split_once('.').map_or("", |(controller, _)| controller)
}

fn refusal(field: &str, rest: &str) -> Error {
    let path = format!("linux.resources.{field}");
    Error::new(format!("cannot set {path}{rest}")).with_kind(Kind::Setting(path))
}

fn explained(cause: Error, field: &str) -> Error {
    let path = format!("linux.resources.{field}");
    cause.explain(format!("cannot set {path}")).with_kind(Kind::Setting(path))
}

fn nonzero<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

#[cfg(test)]
mod tests;

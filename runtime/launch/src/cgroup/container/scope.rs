//! The systemd scope that holds a container.

use std::collections::BTreeMap;
use std::path::PathBuf;

use aio_sys::{Errno, Error, Result, fail};
use rustix::process::{Pid, geteuid};
use serde::{Deserialize, Serialize};
use zbus::Variant;

use super::{Request, annotations};
use crate::cgroup::group::Group;
use crate::cgroup::layout::Version;
use crate::cgroup::systemd::{self, Manager, Property};

const DEFAULT_PREFIX: &str = "aio-runtime";
const MOST_NAME_BYTES: usize = 255;
/// systemd puts an underscore before a group that is named after one of these.
const RESERVED_NAMES: [&str; 9] =
    ["cgroup", "cpu", "cpuacct", "cpuset", "io", "blkio", "memory", "devices", "pids"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    unit: String,
    slice: String,
    /// Whose service manager has it.
    uid: u32,
    /// Further properties, as the annotations spell them.
    annotated: BTreeMap<String, String>,
}

impl Scope {
    /// Also returns the absolute path that the scope's group will have.
    pub fn locate(path: Option<&str>, request: &Request<'_>) -> Result<(Self, PathBuf)> {
        let scope = Self::parse(path, request.id, if request.rootless { outer_uid() } else { 0 })?;
        if !systemd::is_running() {
            return Err(Error::new("cannot use the systemd cgroup driver: systemd is not running")
                .with_remedy("leave out --systemd-cgroup"));
        }
        let base = if scope.is_roots() { String::new() } else { Manager::of(scope.uid)?.control_group()? };
        let path = PathBuf::from("/").join(base).join(scope.path());
        Ok((scope, path))
    }

    fn parse(path: Option<&str>, id: &str, uid: u32) -> Result<Self> {
        let parts = path.map_or_else(|| vec!["", DEFAULT_PREFIX, id], |path| path.split(':').collect());
        let &[slice, prefix, name] = parts.as_slice() else {
            fail!(
                "with the systemd driver, linux.cgroupsPath must read \"slice:prefix:name\", not \"{}\"",
                parts.join(":")
            );
        };
        if name.ends_with(".slice") {
            fail!("linux.cgroupsPath names the slice {name}, and systemd puts processes only in a scope");
        }
        let slice = match slice {
            "" if uid == 0 => "system.slice",
            "" => "user.slice",
            named => named,
        };
        let well_formed = |stem: &str| stem == "-" || stem.split('-').all(|part| !part.is_empty());
        if !is_unit_name(slice) || !slice.strip_suffix(".slice").is_some_and(well_formed) {
            fail!("\"{slice}\" in linux.cgroupsPath is not the name of a systemd slice");
        }
        // An id may hold a plus sign, which a unit's name may not.
        let unit = format!("{prefix}-{name}.scope").replace('+', "\\x2b");
        if !is_unit_name(&unit) {
            fail!("\"{unit}\", from linux.cgroupsPath, is not a valid name for a systemd unit");
        }
        Ok(Self { unit, slice: slice.into(), uid, annotated: BTreeMap::new() })
    }

    /// Below the manager's own group. `a-b.slice` is in `a.slice`.
    fn path(&self) -> PathBuf {
        let stem = self.slice.strip_suffix(".slice").filter(|stem| *stem != "-").unwrap_or_default();
        let ends = stem.match_indices('-').map(|(at, _)| at).chain([stem.len()]).filter(|&end| end > 0);
        let names = ends.map(|end| format!("{}.slice", &stem[..end])).chain([self.unit.clone()]);
        let clashes = |name: &str| {
            name.starts_with(['_', '.'])
                || name.starts_with("cgroup.")
                || name.rsplit_once('.').is_some_and(|(stem, _)| RESERVED_NAMES.contains(&stem))
        };
        names.map(|name| if clashes(&name) { format!("_{name}") } else { name }).collect()
    }

    pub fn annotate(&mut self, all: &BTreeMap<String, String>) -> Result<()> {
        for (key, text) in all {
            self.annotated
                .extend(key.strip_prefix(annotations::PREFIX).map(|name| (name.into(), text.clone())));
        }
        annotations::properties(&self.annotated).map(drop)
    }

    pub fn is_roots(&self) -> bool {
        self.uid == 0
    }

    pub fn start(&self, pid: Pid, limits: Vec<Property>, version: Version) -> Result<()> {
        let io_accounting = if version == Version::V1 { "BlockIOAccounting" } else { "IOAccounting" };
        let annotated = annotations::properties(&self.annotated)?;
        let mut properties: Vec<(&str, Variant<'_>)> = vec![
            ("Description", "aio-runtime container".into()),
            ("Slice", self.slice.clone().into()),
            ("PIDs", vec![pid.as_raw_nonzero().get() as u32].into()),
            ("CollectMode", "inactive-or-failed".into()),
            // At shutdown, the engine stops its containers in its own order.
            ("DefaultDependencies", false.into()),
        ];
        for switch in ["Delegate", "CPUAccounting", "MemoryAccounting", "TasksAccounting", io_accounting] {
            properties.push((switch, true.into()));
        }
        properties.extend(limits);
        properties.extend(annotated.iter().map(|(name, value)| (name.as_str(), value.clone())));
        Manager::of(self.uid)?.start(&self.unit, &properties)
    }

    /// Moves `pid` to a part of the scope that takes processes.
    pub fn attach(&self, top: &Group, pid: Pid) -> Result<()> {
        let inhabited = top.find(|group| !group.processes().is_empty());
        let inner = inhabited.as_ref().and_then(|group| group.path().strip_prefix(top.path()).ok()?.to_str());
        let subgroup = format!("/{}", inner.unwrap_or_default());
        Manager::of(self.uid)?.attach(&self.unit, &subgroup, pid.as_raw_nonzero().get() as u32)
    }

    pub fn set(&self, properties: &[Property]) -> Result<()> {
        if properties.is_empty() { Ok(()) } else { Manager::of(self.uid)?.set(&self.unit, properties) }
    }

    pub fn stop(&self) -> Result<()> {
        match Manager::of(self.uid) {
            Ok(manager) => manager.stop(&self.unit),
            // A manager that has gone took its units with it.
            Err(error) if matches!(error.errno(), None | Some(Errno::NOENT | Errno::CONNREFUSED)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn is_unit_name(name: &str) -> bool {
    name.len() <= MOST_NAME_BYTES && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.\\".contains(c))
}

/// This process's uid outside its user namespace. A rootless engine calls from inside one, as uid 0.
fn outer_uid() -> u32 {
    let uid = geteuid().as_raw();
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let translate = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        uid.checked_sub(inside).filter(|&offset| offset < count).map(|offset| outside + offset)
    };
    map.lines().find_map(translate).unwrap_or(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_lies_below_every_slice_that_its_own_names() {
        for (given, uid, path) in [
            (None, 0, "system.slice/aio-runtime-id.scope"),
            (Some(":docker:1"), 7, "user.slice/docker-1.scope"),
            (Some("a-b-c.slice:cri:1"), 0, "a.slice/a-b.slice/a-b-c.slice/cri-1.scope"),
            (Some("-.slice:p:1"), 0, "p-1.scope"),
            (Some("cpu-a.slice:p:1"), 0, "_cpu.slice/cpu-a.slice/p-1.scope"),
        ] {
            assert_eq!(Scope::parse(given, "id", uid).unwrap().path(), PathBuf::from(path));
        }
    }

    #[test]
    fn a_path_that_names_no_scope_is_refused() {
        for given in ["/a/b", "a:p:1", "a--b.slice:p:1", "../a.slice:p:1", ":p:../1", ":p:a.slice", ":p:1:2"]
        {
            assert!(Scope::parse(Some(given), "id", 0).is_err(), "{given}");
        }
    }
}

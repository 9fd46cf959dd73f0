//! The limits that a group can carry, and how each version of cgroups is told them.

use aio_sys::{Errno, Error, Result};
use libcgroups::common::{CgroupManager, ControllerOpt};
use oci_spec::runtime::{LinuxCpu, LinuxMemory, LinuxPids, LinuxResources};
use serde::Serialize;

use super::group::Group;
use super::layout::{Controller, Version, cannot_limit};

/// The kernel's `PID_MAX_LIMIT`.
const MOST_TASKS: u64 = if cfg!(target_pointer_width = "64") { 1 << 22 } else { 1 << 15 };
pub const USUAL_PERIOD_US: u64 = 100_000;
const LONGEST_PERIOD_US: u64 = 1_000_000;
const LEAST_QUOTA_US: u64 = 1_000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Limits {
    /// Memory and swap together.
    pub memory_bytes: Option<u64>,
    /// Thousandths of a CPU: 1500 is one and a half.
    pub cpu_millis: Option<u32>,
    /// Processes and threads together.
    pub tasks: Option<u64>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.memory_bytes.is_none() && self.cpu_millis.is_none() && self.tasks.is_none()
    }

    /// Refuses a value that the kernel would reject or read as something else. It has no side effects.
    pub fn validate(&self) -> Result<()> {
        let refuse = |controller, value: String, range: String| {
            let what = format!("{} to {value}", cannot_limit(&[controller]));
            Err(Error::new(what).with_remedy(format!("the kernel takes {range}")))
        };
        let page = rustix::param::page_size() as u64;
        if let Some(bytes) = self.memory_bytes.filter(|bytes| !(page..=i64::MAX as u64).contains(bytes)) {
            let range = format!("from {page} bytes to under 8 EiB");
            return refuse(Controller::Memory, format!("{bytes} bytes"), range);
        }
        if self.cpu_millis == Some(0) {
            return refuse(Controller::Cpu, "0".into(), "0.001 CPUs or more".into());
        }
        if let Some(tasks) = self.tasks.filter(|tasks| !(1..=MOST_TASKS).contains(tasks)) {
            return refuse(Controller::Pids, tasks.to_string(), format!("from 1 to {MOST_TASKS}"));
        }
        Ok(())
    }

    pub(super) fn controllers(&self) -> Vec<Controller> {
        let asked = [
            self.memory_bytes.and(Some(Controller::Memory)),
            self.cpu_millis.and(Some(Controller::Cpu)),
            self.tasks.and(Some(Controller::Pids)),
        ];
        asked.into_iter().flatten().collect()
    }

    pub(super) fn only(&self, controllers: &[Controller]) -> Self {
        Self {
            memory_bytes: self.memory_bytes.filter(|_| controllers.contains(&Controller::Memory)),
            cpu_millis: self.cpu_millis.filter(|_| controllers.contains(&Controller::Cpu)),
            tasks: self.tasks.filter(|_| controllers.contains(&Controller::Pids)),
        }
    }

    pub(super) fn apply(&self, group: &Group, version: Version) -> Result<()> {
        let (swap_file, quota_file) = match version {
            Version::V1 => ("memory.memsw.limit_in_bytes", "cpu.cfs_quota_us"),
            Version::V2 => ("memory.swap.max", "cpu.max"),
        };
        if self.memory_bytes.is_some() && !group.has(swap_file) && rustix::system::sysinfo().totalswap > 0 {
            return Err(Error::new("this machine has swap, and its kernel does not count swap by cgroup")
                .with_remedy(
                    "boot with swapaccount=1 on the kernel command line, or run \"sudo swapoff -a\"",
                ));
        }
        if self.cpu_millis.is_some() && !group.has(quota_file) {
            return Err(Error::new("this kernel has no CPU quotas")
                .with_remedy("use one that was built with CONFIG_CFS_BANDWIDTH"));
        }
        match version {
            Version::V1 => self.apply_v1(group, swap_file),
            Version::V2 => self.apply_v2(group),
        }
    }

    /// libcgroups' v1 manager needs the same path in every hierarchy, which the caller's groups may not have.
    fn apply_v1(&self, group: &Group, swap_file: &str) -> Result<()> {
        if let Some(bytes) = self.memory_bytes {
            // The limit with swap may never be below the one without, so it comes second.
            group.write("memory.limit_in_bytes", bytes)?;
            if group.has(swap_file) {
                group.write(swap_file, bytes)?;
            }
            // This is inherited, and would leave the sandbox hanging at its limit.
            if group.keyed_number("memory.oom_control", "oom_kill_disable") == Some(1) {
                group.write("memory.oom_control", 0)?;
            }
        }
        if let Some(millis) = self.cpu_millis {
            // v1 refuses a larger share than an ancestor's, where v2 lets the smaller one win.
            let inherited = group.ancestors().filter_map(|ancestor| Bandwidth::read_v1(&ancestor));
            let bandwidth = inherited.fold(Bandwidth::of(millis), Bandwidth::tighter);
            group.write("cpu.cfs_period_us", bandwidth.period_us)?;
            group.write("cpu.cfs_quota_us", bandwidth.quota_us).map_err(|error| match error.errno() {
                Some(Errno::INVAL) => error.with_remedy("ask for no more CPUs than this container may use"),
                _ => error,
            })?;
        }
        self.tasks.map_or(Ok(()), |tasks| group.write("pids.max", tasks))
    }

    fn apply_v2(&self, group: &Group) -> Result<()> {
        let options = ControllerOpt {
            resources: &self.resources(),
            disable_oom_killer: false,
            oom_score_adj: None,
            freezer_state: None,
        };
        libcgroups::v2::manager::Manager::new(group.path().into(), Default::default())
            .and_then(|manager| manager.apply(&options))
            .map_err(|error| Error::new(error.to_string()))
    }

    fn resources(&self) -> LinuxResources {
        let mut resources = LinuxResources::default();
        resources.set_memory(self.memory_bytes.map(|bytes| {
            // The runtime spec's `swap` includes memory, so the same figure allows none.
            *LinuxMemory::default().set_limit(Some(bytes as i64)).set_swap(Some(bytes as i64))
        }));
        resources.set_cpu(self.cpu_millis.map(Bandwidth::of).map(|Bandwidth { quota_us, period_us }| {
            LinuxCpu::default().set_quota(Some(quota_us as i64)).set_period(Some(period_us)).clone()
        }));
        resources.set_pids(self.tasks.map(|tasks| *LinuxPids::default().set_limit(tasks as i64)));
        resources
    }
}

/// CPU time for each period.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Bandwidth {
    quota_us: u64,
    period_us: u64,
}

impl Bandwidth {
    fn of(millis: u32) -> Self {
        let over = |period_us| Self { quota_us: u64::from(millis) * period_us / 1000, period_us };
        let usual = over(USUAL_PERIOD_US);
        if usual.quota_us >= LEAST_QUOTA_US { usual } else { over(LONGEST_PERIOD_US) }
    }

    /// `None` for a group without a quota, which reads as -1.
    fn read_v1(group: &Group) -> Option<Self> {
        Some(Self {
            quota_us: group.number("cpu.cfs_quota_us")?,
            period_us: group.number("cpu.cfs_period_us")?,
        })
    }

    fn tighter(self, other: Self) -> Self {
        let scaled = |this: Self, by: Self| u128::from(this.quota_us) * u128::from(by.period_us);
        if scaled(self, other) <= scaled(other, self) { self } else { other }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_share_is_exact_and_within_the_kernels_bounds() {
        for millis in (1..2000).chain([u32::MAX]) {
            let Bandwidth { quota_us, period_us } = Bandwidth::of(millis);
            assert_eq!(quota_us * 1000, u64::from(millis) * period_us);
            assert!((1000..1 << 44).contains(&quota_us) && period_us <= 1_000_000);
        }
    }

    #[test]
    fn the_tighter_share_goes_by_ratio() {
        let half = Bandwidth { quota_us: 500_000, period_us: 1_000_000 };
        assert_eq!(Bandwidth::of(600).tighter(half), half);
        assert_eq!(Bandwidth::of(400).tighter(half), Bandwidth::of(400));
    }

    #[test]
    fn values_that_the_kernel_cannot_honour_are_refused() {
        let valid =
            |memory_bytes, cpu_millis, tasks| Limits { memory_bytes, cpu_millis, tasks }.validate().is_ok();
        assert!(valid(Some(1 << 20), Some(1), Some(1)));
        assert!([0, 4095, 1 << 63].iter().all(|&bytes| !valid(Some(bytes), None, None)));
        assert!(!valid(None, Some(0), None));
        assert!([0, MOST_TASKS + 1].iter().all(|&tasks| !valid(None, None, Some(tasks))));
    }
}

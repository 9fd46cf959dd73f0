//! The writes for `linux.resources.cpu`.

use std::ops::RangeInclusive;

use aio_sys::Result;
use oci_spec::runtime::LinuxCpu;

use super::{Plan, nonzero};
use crate::cgroup::layout::Version;
use crate::cgroup::limits::USUAL_PERIOD_US;

const SHARES: RangeInclusive<u64> = 2..=262_144;

impl Plan<'_> {
    pub(super) fn cpu(&mut self, cpu: &LinuxCpu) -> Result<()> {
        // An idle group refuses a weight.
        if cpu.idle() == Some(0) {
            self.set_default("cpu.idle", "cpu.idle", 0);
        }
        match (nonzero(cpu.shares()), self.version) {
            (Some(shares), Version::V2) => self.set("cpu.shares", "cpu.weight", weight(shares)),
            (Some(shares), Version::V1) if SHARES.contains(&shares) => {
                self.set("cpu.shares", "cpu.shares", shares)
            }
            // The kernel would clamp it without a word.
            (Some(shares), Version::V1) => {
                refuse!("cpu.shares", " to {shares}: it goes from {} to {}", SHARES.start(), SHARES.end())
            }
            (None, _) => {}
        }
        if let Some(idle) = nonzero(cpu.idle()) {
            self.set("cpu.idle", "cpu.idle", idle);
        }
        self.bandwidth(cpu)?;
        self.realtime(cpu)?;
        for (field, file, list) in
            [("cpu.cpus", "cpuset.cpus", cpu.cpus()), ("cpu.mems", "cpuset.mems", cpu.mems())]
        {
            list.iter().filter(|list| !list.is_empty()).for_each(|list| self.set(field, file, list));
        }
        Ok(())
    }

    /// The burst may at no moment be above the quota.
    fn bandwidth(&mut self, cpu: &LinuxCpu) -> Result<()> {
        let (quota, period) = (nonzero(cpu.quota()).map(|quota| quota.max(-1)), nonzero(cpu.period()));
        if let (Some(quota @ 0..), Some(burst)) = (quota, cpu.burst())
            && burst > quota as u64
        {
            refuse!("cpu.burst", " to {burst}: it cannot be above the quota of {quota}");
        }
        let file = self.by_version("cpu.cfs_burst_us", "cpu.max.burst");
        let shrinks = |&burst: &u64| burst <= self.current_number(file).unwrap_or(0) as u64;
        let early = cpu.burst().filter(shrinks);
        early.iter().for_each(|burst| self.set_default("cpu.burst", file, burst));
        if quota.is_some() || period.is_some() {
            self.quota_and_period(quota, period);
        }
        cpu.burst().filter(|_| early.is_none()).iter().for_each(|burst| self.set("cpu.burst", file, burst));
        Ok(())
    }

    /// Always writes both, since systemd works from their ratio.
    fn quota_and_period(&mut self, quota: Option<i64>, period: Option<u64>) {
        let now = match self.version {
            Version::V1 => {
                ["cpu.cfs_quota_us", "cpu.cfs_period_us"].into_iter().filter_map(self.current).collect()
            }
            Version::V2 => (self.current)("cpu.max").unwrap_or_default(),
        };
        let mut now = now.split_whitespace();
        let old_quota = now.next().and_then(|quota| quota.parse().ok()).unwrap_or(-1);
        let old_period = now.next().and_then(|period| period.parse().ok()).unwrap_or(USUAL_PERIOD_US);
        let (quota, period) = (quota.unwrap_or(old_quota), period.unwrap_or(old_period));
        let set = if quota < 0 && period == USUAL_PERIOD_US { Self::set_default } else { Self::set };
        if self.version == Version::V2 {
            let quota = if quota < 0 { "max".into() } else { quota.to_string() };
            return set(self, "cpu.quota", "cpu.max", format!("{quota} {period}"));
        }
        let mut writes = [
            ("cpu.period", "cpu.cfs_period_us", period.to_string()),
            ("cpu.quota", "cpu.cfs_quota_us", quota.to_string()),
        ];
        // The share between the two writes must not pass the parent's either.
        if old_quota > 0 && period < old_period {
            writes.reverse();
        }
        writes.into_iter().for_each(|(field, file, value)| set(self, field, file, value));
    }

    fn realtime(&mut self, cpu: &LinuxCpu) -> Result<()> {
        let (runtime, period) = (nonzero(cpu.realtime_runtime()), nonzero(cpu.realtime_period()));
        let mut writes = [
            period.map(|period| ("cpu.realtimePeriod", "cpu.rt_period_us", period.to_string())),
            runtime.map(|runtime| ("cpu.realtimeRuntime", "cpu.rt_runtime_us", runtime.to_string())),
        ];
        if period.is_some_and(|period| period < self.current_number("cpu.rt_period_us").unwrap_or(0) as u64) {
            writes.reverse();
        }
        writes.into_iter().flatten().try_for_each(|(field, file, value)| self.set_v1_only(field, file, value))
    }
}

/// The curve that other runtimes use: it maps the least, the default and the most shares (2, 1,024 and
/// 262,144) to the least, the default and the most weight (1, 100 and 10,000).
fn weight(shares: u64) -> u64 {
    let log = (shares.clamp(*SHARES.start(), *SHARES.end()) as f64).log2();
    10_f64.powf((log * log + 125.0 * log - 126.0) / 612.0).ceil() as u64
}

//! Telling systemd a container's limits. At each reload it rewrites the files that it knows.

use aio_sys::attributes::{MOST_CPUS, number_list};
use zbus::Variant;

use super::Warn;
use super::devices::Policy;
use super::settings::Setting;
use crate::cgroup::layout::Version;
use crate::cgroup::limits::USUAL_PERIOD_US;
use crate::cgroup::systemd::Property;

/// systemd stores a quota as a whole percentage of a CPU.
const QUOTA_STEP_US: u64 = 10_000;
/// `CPUWeight=idle`.
const IDLE_WEIGHT: u64 = 0;

/// A later property overrides an earlier one, as a later write does.
pub fn of_limits(settings: &[Setting], version: Version) -> Vec<Property> {
    let mut properties: Vec<_> =
        settings.iter().flat_map(|setting| translate(&setting.file, &setting.value)).collect();
    let value =
        |file| settings.iter().rfind(|setting| setting.file == file).map(|setting| setting.value.as_str());
    let (quota, period) = match version {
        Version::V1 => (value("cpu.cfs_quota_us"), value("cpu.cfs_period_us")),
        Version::V2 => {
            let mut words = value("cpu.max").unwrap_or_default().split_whitespace();
            (words.next(), words.next())
        }
    };
    let period = period.and_then(amount).filter(|&period| period > 0);
    properties.extend(period.map(|period| ("CPUQuotaPeriodUSec", period.into())));
    properties.extend(quota.and_then(amount).map(|quota| {
        let per_second = quota.checked_mul(1_000_000).and_then(|scaled| {
            scaled.div_ceil(period.unwrap_or(USUAL_PERIOD_US)).checked_next_multiple_of(QUOTA_STEP_US)
        });
        ("CPUQuotaPerSecUSec", per_second.unwrap_or(u64::MAX).into())
    }));
    properties
}

fn translate(file: &str, value: &str) -> Vec<Property> {
    let number = |name, least| amount(value).map(|number| (name, Variant::from(number.max(least))));
    let throttle = |name, (device, rate): (&str, &str)| {
        let rate = amount(rate).map(|rate| if rate == 0 { u64::MAX } else { rate })?;
        Some((name, Variant::from(vec![(format!("/dev/block/{device}"), rate)])))
    };
    let property = match file {
        "memory.limit_in_bytes" => number("MemoryLimit", 1),
        "memory.max" => number("MemoryMax", 1),
        "memory.high" => number("MemoryHigh", 1),
        "memory.low" => number("MemoryLow", 0),
        "memory.min" => number("MemoryMin", 0),
        "memory.swap.max" => number("MemorySwapMax", 0),
        "pids.max" => number("TasksMax", 1),
        "cpu.shares" => number("CPUShares", 2),
        "cpu.weight" => number("CPUWeight", 1),
        "cpu.idle" if value.trim() == "1" => Some(("CPUWeight", IDLE_WEIGHT.into())),
        "cpuset.cpus" => mask(value).map(|mask| ("AllowedCPUs", mask.into())),
        "cpuset.mems" => mask(value).map(|mask| ("AllowedMemoryNodes", mask.into())),
        "blkio.weight" => number("BlockIOWeight", 10),
        "io.weight" => amount(value.trim_start_matches("default")).map(|weight| ("IOWeight", weight.into())),
        "io.bfq.weight" => amount(value).map(|weight| ("IOWeight", io_weight_for_bfq(weight).into())),
        "blkio.throttle.read_bps_device" => {
            value.split_once(' ').and_then(|pair| throttle("BlockIOReadBandwidth", pair))
        }
        "blkio.throttle.write_bps_device" => {
            value.split_once(' ').and_then(|pair| throttle("BlockIOWriteBandwidth", pair))
        }
        "io.max" => {
            let mut words = value.split_whitespace();
            let device = words.next().unwrap_or_default();
            let limit = |word: &str| match word.split_once('=')? {
                ("rbps", rate) => throttle("IOReadBandwidthMax", (device, rate)),
                ("wbps", rate) => throttle("IOWriteBandwidthMax", (device, rate)),
                ("riops", rate) => throttle("IOReadIOPSMax", (device, rate)),
                ("wiops", rate) => throttle("IOWriteIOPSMax", (device, rate)),
                _ => None,
            };
            return words.filter_map(limit).collect();
        }
        _ => None,
    };
    property.into_iter().collect()
}

/// For cgroup v1, where systemd would otherwise allow every device again. On v2 it leaves the filter alone.
pub fn of_devices(policy: &Policy, warn: Warn<'_>) -> Vec<Property> {
    let inexpressible =
        |rule| warn(&format!("systemd cannot hold the device rule \"{rule}\", and drops it when it reloads"));
    if policy.allows_by_default {
        policy.exceptions.iter().copied().for_each(inexpressible);
        return Vec::new();
    }
    let mut allowed = Vec::new();
    for &rule in &policy.exceptions {
        let kind = if rule.is_block { "block" } else { "char" };
        match (rule.major, rule.minor) {
            (Some(major), Some(minor)) => {
                allowed.push((format!("/dev/{kind}/{major}:{minor}"), rule.letters()))
            }
            (Some(major), None) => allowed.push((format!("{kind}-{major}"), rule.letters())),
            (None, None) => allowed.push((format!("{kind}-*"), rule.letters())),
            (None, Some(_)) => inexpressible(rule),
        }
    }
    vec![("DevicePolicy", "strict".into()), ("DeviceAllow", allowed.into())]
}

/// A figure as the kernel reads it, with "no limit" as systemd writes it.
fn amount(text: &str) -> Option<u64> {
    let text = text.trim();
    if matches!(text, "max" | "-1") {
        return Some(u64::MAX);
    }
    match "KMGTPE".find(text.chars().last()?.to_ascii_uppercase()) {
        Some(power) => text[..text.len() - 1].parse::<u64>().ok()?.checked_mul(1 << (10 * (power + 1))),
        None => text.parse().ok(),
    }
}

/// The `IOWeight=` from which systemd derives this BFQ weight.
fn io_weight_for_bfq(weight: u64) -> u64 {
    if weight <= 100 { weight.max(1) } else { 100 + (weight.min(1000) - 100) * 11 }
}

/// Turns a list such as `0-3,7` into bits, the lowest byte first.
fn mask(list: &str) -> Option<Vec<u8>> {
    let bits = number_list(list, MOST_CPUS).ok()?;
    let mut mask = vec![0; bits.last()? / 8 + 1];
    bits.iter().for_each(|bit| mask[bit / 8] |= 1 << (bit % 8));
    Some(mask)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_and_lists_read_as_the_kernel_reads_them() {
        assert_eq!(
            ["max", "12", "2M", "é", "99999E"].map(amount),
            [Some(u64::MAX), Some(12), Some(2 << 20), None, None]
        );
        assert_eq!(mask("0-2,9"), Some(vec![0b111, 0b10]));
        assert_eq!(mask("0-99999999999"), None);
    }
}

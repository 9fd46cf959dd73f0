//! After the command: looks for traces of what the sandbox refused it.

use aio_sys::stat::read_generated;
use rustix::process::Pid;

use crate::channel::Findings;
use crate::plan::{Namespace, Overlay, Plan, Source, Upper};

fn read(path: &str) -> String {
    String::from_utf8_lossy(&read_generated(path).unwrap_or_default()).into()
}

/// How often anything has tried an address, or a name server, beyond the network namespace.
pub fn network_attempts(plan: &Plan) -> u64 {
    if !plan.makes(Namespace::Network) {
        return 0;
    }
    let (v4, v6) = (read("/proc/net/snmp"), read("/proc/net/snmp6"));
    let no_route_v6 = v6.lines().find_map(|line| line.strip_prefix("Ip6OutNoRoutes")).map(str::trim);
    // A name lookup is a datagram to a port of the loopback interface where nothing listens.
    let counters = [counter(&v4, "Ip:", "OutNoRoutes"), counter(&v4, "Udp:", "NoPorts"), no_route_v6];
    counters.into_iter().flatten().filter_map(|count| count.parse::<u64>().ok()).sum()
}

/// `earlier_attempts` are the [`network_attempts`] from before the command.
pub fn complete(findings: &mut Findings, plan: &Plan, command: Pid, earlier_attempts: u64) {
    findings.tried_network = network_attempts(plan) > earlier_attempts;
    let last_pid = read("/proc/loadavg").split_whitespace().last().and_then(|pid| pid.parse::<u64>().ok());
    findings.tasks_started = last_pid.unwrap_or(0).saturating_sub(command.as_raw_pid() as u64 - 1);

    let in_memory = plan.mounts().filter(|mount| {
        matches!(
            mount.source,
            Source::Tmpfs { .. } | Source::Overlay(Overlay { upper: Upper::Memory(_), .. })
        )
    });
    let full = in_memory.filter(|mount| {
        rustix::fs::statfs(&mount.target)
            .is_ok_and(|space| space.f_bavail == 0 || space.f_ffree == 0 && space.f_files > 0)
    });
    findings.full = full.map(|mount| mount.target.clone()).collect();
}

/// In `/proc/net/snmp`, each protocol has a line of names and then a line of values.
fn counter<'a>(table: &'a str, protocol: &str, name: &str) -> Option<&'a str> {
    let mut lines = table.lines().filter(|line| line.starts_with(protocol)).map(str::split_whitespace);
    lines.next()?.zip(lines.next()?).find_map(|(heading, value)| (heading == name).then_some(value))
}

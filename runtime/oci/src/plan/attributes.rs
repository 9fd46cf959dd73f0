//! A process's limits, scheduling and other inherited settings.

use aio_launch::plan::{Attributes, Rlimit, Scheduling};
use aio_sys::Result;
use oci_spec::runtime::{
    IOPriorityClass, LinuxIOPriority, LinuxMemoryPolicy, LinuxPersonality, LinuxPersonalityDomain,
    LinuxSchedulerPolicy as Policy, MemoryPolicyFlagType, MemoryPolicyModeType, PosixRlimit, PosixRlimitType,
};
use rustix::process::Resource;
use rustix::thread::CpuSet;

use super::labels;
use crate::config::{Config, Process, Scheduler, given, invalid};

/// In the order of their bits.
const SCHEDULER_FLAGS: [&str; 7] = [
    "RESET_ON_FORK",
    "RECLAIM",
    "DL_OVERRUN",
    "KEEP_POLICY",
    "KEEP_PARAMS",
    "UTIL_CLAMP_MIN",
    "UTIL_CLAMP_MAX",
];

pub fn resolve(config: &Config, process: &Process, keyring: Option<&str>) -> Result<Attributes> {
    if process.user.umask().is_some_and(|mask| mask > 0o777) {
        return Err(invalid("process.user.umask", "it must be from 0 to 511, which is octal 777"));
    }
    Ok(Attributes {
        // Images expect this one, which other runtimes give them whatever the engine's own is.
        umask: process.user.umask().or(Some(0o022)),
        rlimits: rlimits(&process.rlimits)?,
        keyring: keyring.map(Into::into),
        // An engine may be pinned to a few CPUs, which its containers should not be.
        cpus: Some((0..CpuSet::MAX_CPU).collect()),
        scheduling: process.scheduler.as_ref().map(scheduling).transpose()?,
        io_priority: process.io_priority.as_ref().map(io_priority).transpose()?,
        personality: config.linux.personality.as_ref().map(personality).transpose()?,
        memory_policy: config.linux.memory_policy.as_ref().map(memory_policy).transpose()?,
        apparmor_profile: labels::apparmor_profile(process)?,
        selinux_label: labels::selinux_label(process)?,
    })
}

fn rlimits(named: &[PosixRlimit]) -> Result<Vec<Rlimit>> {
    let mut limits: Vec<Rlimit> = Vec::new();
    for (at, limit) in named.iter().enumerate() {
        let (name, resource) = match limit.typ() {
            PosixRlimitType::RlimitCpu => ("RLIMIT_CPU", Resource::Cpu),
            PosixRlimitType::RlimitFsize => ("RLIMIT_FSIZE", Resource::Fsize),
            PosixRlimitType::RlimitData => ("RLIMIT_DATA", Resource::Data),
            PosixRlimitType::RlimitStack => ("RLIMIT_STACK", Resource::Stack),
            PosixRlimitType::RlimitCore => ("RLIMIT_CORE", Resource::Core),
            PosixRlimitType::RlimitRss => ("RLIMIT_RSS", Resource::Rss),
            PosixRlimitType::RlimitNproc => ("RLIMIT_NPROC", Resource::Nproc),
            PosixRlimitType::RlimitNofile => ("RLIMIT_NOFILE", Resource::Nofile),
            PosixRlimitType::RlimitMemlock => ("RLIMIT_MEMLOCK", Resource::Memlock),
            PosixRlimitType::RlimitAs => ("RLIMIT_AS", Resource::As),
            PosixRlimitType::RlimitLocks => ("RLIMIT_LOCKS", Resource::Locks),
            PosixRlimitType::RlimitSigpending => ("RLIMIT_SIGPENDING", Resource::Sigpending),
            PosixRlimitType::RlimitMsgqueue => ("RLIMIT_MSGQUEUE", Resource::Msgqueue),
            PosixRlimitType::RlimitNice => ("RLIMIT_NICE", Resource::Nice),
            PosixRlimitType::RlimitRtprio => ("RLIMIT_RTPRIO", Resource::Rtprio),
            PosixRlimitType::RlimitRttime => ("RLIMIT_RTTIME", Resource::Rttime),
        };
        let refuse = |problem| Err(invalid(format!("process.rlimits[{at}]"), format!("{name} {problem}")));
        if limits.iter().any(|earlier| earlier.name == name) {
            return refuse("is listed twice");
        }
        if limit.soft() > limit.hard() {
            return refuse("has a soft limit above its hard limit");
        }
        limits.push(Rlimit { name, resource, soft: limit.soft(), hard: limit.hard() });
    }
    Ok(limits)
}

fn scheduling(scheduler: &Scheduler) -> Result<Scheduling> {
    let refuse = |field, problem| Err(invalid(format!("process.scheduler.{field}"), problem));
    let policy = match scheduler.policy {
        Policy::SchedOther => 0,
        Policy::SchedFifo => 1,
        Policy::SchedRr => 2,
        Policy::SchedBatch => 3,
        Policy::SchedIso => 4,
        Policy::SchedIdle => 5,
        Policy::SchedDeadline => 6,
    };
    let (nice, priority) = (scheduler.nice.unwrap_or(0), scheduler.priority.unwrap_or(0));
    let [runtime, deadline, period] =
        [scheduler.runtime, scheduler.deadline, scheduler.period].map(Option::unwrap_or_default);
    if !(-20..=19).contains(&nice) {
        return refuse("nice", "it must be from -20 to 19");
    }
    if priority != 0 && !matches!(scheduler.policy, Policy::SchedFifo | Policy::SchedRr) {
        return refuse("priority", "it is only for SCHED_FIFO and SCHED_RR");
    }
    if runtime | deadline | period != 0 && scheduler.policy != Policy::SchedDeadline {
        return refuse("policy", "runtime, deadline and period are only for SCHED_DEADLINE");
    }
    let mut flags = 0;
    for name in scheduler.flags.iter().flatten() {
        let Some(bit) =
            SCHEDULER_FLAGS.iter().position(|known| name.strip_prefix("SCHED_FLAG_") == Some(known))
        else {
            return Err(invalid("process.scheduler.flags", format!("{name:?} is not a scheduler flag")));
        };
        flags |= 1 << bit;
    }
    // The spec has flags that set the clamps on utilization, and no values for them. -1 is the kernel's default.
    Ok(Scheduling {
        size: 0,
        policy,
        flags,
        nice,
        priority,
        runtime,
        deadline,
        period,
        utilization: [u32::MAX; 2],
    })
}

fn io_priority(named: &LinuxIOPriority) -> Result<u16> {
    let class = match named.class() {
        IOPriorityClass::IoprioClassRt => 1,
        IOPriorityClass::IoprioClassBe => 2,
        IOPriorityClass::IoprioClassIdle => 3,
    };
    match named.priority() {
        level @ 0..=7 => Ok(class << 13 | level as u16),
        _ => Err(invalid("process.ioPriority.priority", "it must be from 0 to 7")),
    }
}

fn personality(named: &LinuxPersonality) -> Result<u32> {
    if named.flags().as_ref().is_some_and(|flags| !flags.is_empty()) {
        return Err(invalid("linux.personality.flags", "the runtime spec defines none"));
    }
    Ok(match named.domain() {
        LinuxPersonalityDomain::PerLinux => 0,
        LinuxPersonalityDomain::PerLinux32 => 8,
    })
}

fn memory_policy(named: &LinuxMemoryPolicy) -> Result<(u32, Vec<usize>)> {
    const NODES: &str = "linux.memoryPolicy.nodes";
    let nodes = given(named.nodes()).map(|list| number_list(NODES, list)).transpose()?.unwrap_or_default();
    let (mode, takes_nodes) = match named.mode() {
        MemoryPolicyModeType::MpolDefault => (0, Some(false)),
        MemoryPolicyModeType::MpolPreferred => (1, None),
        MemoryPolicyModeType::MpolBind => (2, Some(true)),
        MemoryPolicyModeType::MpolInterleave => (3, Some(true)),
        MemoryPolicyModeType::MpolLocal => (4, Some(false)),
        MemoryPolicyModeType::MpolPreferredMany => (5, Some(true)),
        MemoryPolicyModeType::MpolWeightedInterleave => (6, Some(true)),
    };
    if takes_nodes == Some(nodes.is_empty()) {
        let wanted = if nodes.is_empty() { "at least one node" } else { "no nodes" };
        return Err(invalid(NODES, format!("{} takes {wanted}", named.mode())));
    }
    let flags = named.flags().iter().flatten().map(|flag| match flag {
        MemoryPolicyFlagType::MpolFNumaBalancing => 1 << 13,
        MemoryPolicyFlagType::MpolFRelativeNodes => 1 << 14,
        MemoryPolicyFlagType::MpolFStaticNodes => 1 << 15,
    });
    Ok((flags.fold(mode, |bits, flag| bits | flag), nodes))
}

/// Reads a list of CPUs or nodes, such as `0-3,7`.
pub fn number_list(path: &str, list: &str) -> Result<Vec<usize>> {
    aio_sys::attributes::number_list(list, CpuSet::MAX_CPU).map_err(|piece| {
        invalid(path, format!("{piece:?} is not a number or a range below {}", CpuSet::MAX_CPU))
    })
}

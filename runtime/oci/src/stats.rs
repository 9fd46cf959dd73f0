//! A container's statistics, in the JSON that runc gives them.
//!
//! libcgroups' reader lacks many of these figures, and fails as a whole on one missing file.

use std::collections::BTreeMap;

use aio_launch::cgroup::{Group, Groups};
use aio_sys::attributes::{MOST_CPUS, number_list};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::container::Container;

const NANOSECONDS: u64 = 1_000_000_000;
/// Each is a file of the v1 cpuset controller, and a key in the output.
const CPUSET_SWITCHES: [&str; 9] = [
    "cpu_exclusive",
    "mem_hardwall",
    "mem_exclusive",
    "memory_migrate",
    "memory_spread_page",
    "memory_spread_slab",
    "memory_pressure",
    "sched_load_balance",
    "sched_relax_domain_level",
];
/// Each table's key in the output, and its file for a v1 I/O scheduler.
const IO_TABLES: [(&str, &str); 8] = [
    ("ioServiceBytesRecursive", "io_service_bytes"),
    ("ioServicedRecursive", "io_serviced"),
    ("ioQueueRecursive", "io_queued"),
    ("ioServiceTimeRecursive", "io_service_time"),
    ("ioWaitTimeRecursive", "io_wait_time"),
    ("ioMergedRecursive", "io_merged"),
    ("ioTimeRecursive", "time"),
    ("sectorsRecursive", "sectors"),
];

#[derive(Serialize)]
pub struct Stats {
    cpu: Value,
    cpuset: Value,
    memory: Value,
    pids: Value,
    blkio: Value,
    hugetlb: Value,
    intel_rdt: Value,
    /// runc fills it only for interfaces that it made, and an OCI configuration names none.
    network_interfaces: (),
}

impl Stats {
    /// A figure that cannot be read counts as 0.
    pub fn read(container: &Container) -> Self {
        let of = |controller| Source::of(&container.record.groups, controller);
        Self {
            cpu: cpu(&of("cpu"), &of("cpuacct")),
            cpuset: cpuset(&of("cpuset")),
            memory: memory(&of("memory")),
            pids: pids(&of("pids")),
            blkio: block_io(&of("blkio")),
            hugetlb: huge_pages(&of("hugetlb")),
            intel_rdt: json!({}),
            network_interfaces: (),
        }
    }
}

/// The container's group for one controller, if it has one.
struct Source {
    group: Option<Group>,
    is_v2: bool,
}

impl Source {
    fn of(groups: &Groups, controller: &str) -> Self {
        let hierarchy = groups.hierarchy_of(controller);
        let is_v2 = hierarchy.as_ref().is_some_and(|hierarchy| hierarchy.is_v2);
        Self { group: hierarchy.map(|hierarchy| Group::at(hierarchy.folder)), is_v2 }
    }

    fn text(&self, file: &str) -> String {
        self.group.as_ref().and_then(|group| group.read(file)).unwrap_or_default()
    }

    fn number(&self, file: &str) -> u64 {
        match self.text(file).trim() {
            "max" => u64::MAX,
            text => text.parse().unwrap_or(0),
        }
    }

    /// For a file whose lines are `key number`.
    fn table(&self, file: &str) -> Table {
        let entry =
            |line: &str| line.split_once(' ').and_then(|(key, n)| Some((key.into(), n.parse().ok()?)));
        Table(self.text(file).lines().filter_map(entry).collect())
    }

    /// Lines read `some avg10=0.00 avg60=0.00 avg300=0.00 total=0`.
    fn pressure(&self, file: &str) -> Value {
        let figure =
            |word: &str| word.split_once('=').and_then(|(key, n)| Some((key.into(), n.parse().ok()?)));
        let line = |line: &str| {
            let (kind, figures) = line.split_once(' ')?;
            Some((kind.into(), Value::Object(figures.split(' ').filter_map(figure).collect())))
        };
        Value::Object(self.text(file).lines().filter_map(line).collect())
    }
}

#[derive(Serialize)]
struct Table(BTreeMap<String, u64>);

impl Table {
    fn get(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }
}

/// Leaves out the members of `object` that are zero or empty, apart from those in `kept`.
fn sparse(mut object: Value, kept: &[&str]) -> Value {
    let is_blank =
        |value: &Value| *value == 0 || *value == json!([]) || *value == json!({}) || value.is_null();
    if let Some(members) = object.as_object_mut() {
        members.retain(|key, value| kept.contains(&key.as_str()) || !is_blank(value));
    }
    object
}

/// Like [`sparse`], but with nothing to say it keeps nothing.
fn sparse_or_empty(object: Value, kept: &[&str]) -> Value {
    if sparse(object.clone(), &[]) == json!({}) { json!({}) } else { sparse(object, kept) }
}

/// Times are in nanoseconds.
fn cpu(cpu: &Source, accounts: &Source) -> Value {
    let stat = cpu.table("cpu.stat");
    let micro = |key| stat.get(key).saturating_mul(1000);
    let (usage, throttled_time) = if cpu.is_v2 {
        let usage =
            json!({"total": micro("usage_usec"), "kernel": micro("system_usec"), "user": micro("user_usec")});
        (usage, micro("throttled_usec"))
    } else {
        (cpu_usage_v1(accounts), stat.get("throttled_time"))
    };
    let throttling = json!({
        "periods": stat.get("nr_periods"),
        "throttledPeriods": stat.get("nr_throttled"),
        "throttledTime": throttled_time,
    });
    let all = json!({
        "usage": sparse_or_empty(usage, &["kernel", "user"]),
        "throttling": sparse(throttling, &[]),
        "psi": cpu.pressure("cpu.pressure"),
    });
    sparse(all, &[])
}

fn cpu_usage_v1(accounts: &Source) -> Value {
    let ticks = accounts.table("cpuacct.stat");
    let time = |key| ticks.get(key).saturating_mul(NANOSECONDS / rustix::param::clock_ticks_per_second());
    // Under a heading, its lines read `cpu user system`.
    let by_cpu = accounts.text("cpuacct.usage_all");
    let column = |index| numbers(by_cpu.lines().filter_map(|line| line.split(' ').nth(index)));
    json!({
        "total": accounts.number("cpuacct.usage"),
        "percpu": numbers(accounts.text("cpuacct.usage_percpu").split_whitespace()),
        "percpu_user": column(1),
        "percpu_kernel": column(2),
        "kernel": time("system"),
        "user": time("user"),
    })
}

fn numbers<'a>(words: impl Iterator<Item = &'a str>) -> Vec<u64> {
    words.filter_map(|word| word.parse().ok()).collect()
}

fn cpuset(source: &Source) -> Value {
    let list = |file| number_list(&source.text(file), MOST_CPUS).unwrap_or_default();
    let mut all = sparse(json!({"cpus": list("cpuset.cpus"), "mems": list("cpuset.mems")}), &[]);
    for name in CPUSET_SWITCHES {
        all[name] = source.text(&format!("cpuset.{name}")).trim().parse::<i64>().unwrap_or(0).into();
    }
    all
}

fn memory(source: &Source) -> Value {
    let entry = |limit: u64, usage: u64, max: u64, failcnt: u64| {
        sparse_or_empty(
            json!({"limit": limit, "usage": usage, "max": max, "failcnt": failcnt}),
            &["limit", "failcnt"],
        )
    };
    let raw = source.table("memory.stat");
    let all = if source.is_v2 {
        let number = |name| source.number(&format!("memory.{name}"));
        let (limit, usage) = (number("max"), number("current"));
        json!({
            "cache": raw.get("file"),
            "usage": entry(limit, usage, number("peak"), source.table("memory.events").get("max")),
            // As on v1, this counts memory and swap together.
            "swap": entry(limit.saturating_add(number("swap.max")), usage + number("swap.current"), 0, 0),
            "psi": source.pressure("memory.pressure"),
            "raw": raw,
        })
    } else {
        let counter = |prefix| {
            let number = |name| source.number(&format!("{prefix}.{name}"));
            entry(
                number("limit_in_bytes"),
                number("usage_in_bytes"),
                number("max_usage_in_bytes"),
                number("failcnt"),
            )
        };
        json!({
            "cache": raw.get("cache"),
            "usage": counter("memory"),
            "swap": counter("memory.memsw"),
            "kernel": counter("memory.kmem"),
            "kernelTCP": counter("memory.kmem.tcp"),
            "raw": raw,
        })
    };
    sparse(all, &[])
}

fn pids(source: &Source) -> Value {
    let limit = Some(source.number("pids.max")).filter(|&limit| limit != u64::MAX);
    sparse(json!({"current": source.number("pids.current"), "limit": limit}), &[])
}

fn block_io(source: &Source) -> Value {
    let mut all = json!({"psi": source.pressure("io.pressure")});
    if source.is_v2 {
        let stat = source.text("io.stat");
        for ((name, _), keys) in IO_TABLES.iter().zip([["rbytes=", "wbytes="], ["rios=", "wios="]]) {
            all[name] = stat.lines().flat_map(|line| io_rows_v2(line, keys)).collect();
        }
    } else {
        for (name, file) in IO_TABLES {
            let tables = ["bfq.", "", "throttle."].iter().map(|kind| {
                source.text(&format!("blkio.{kind}{file}_recursive")).lines().filter_map(io_row_v1).collect()
            });
            all[name] = tables.into_iter().find(|rows: &Vec<_>| !rows.is_empty()).into();
        }
    }
    sparse(all, &[])
}

/// A line reads `8:0 Read 4096`, or has no operation.
fn io_row_v1(line: &str) -> Option<Value> {
    let (device, rest) = line.split_once(' ')?;
    let (operation, value) = rest.split_once(' ').map_or((None, rest), |(name, value)| (Some(name), value));
    io_row(device, operation, value)
}

/// A line reads `8:0 rbytes=4096 wbytes=0 rios=1 wios=0`.
fn io_rows_v2(line: &str, keys: [&str; 2]) -> Vec<Value> {
    let row = |(key, operation)| {
        let mut words = line.split(' ');
        io_row(words.next()?, Some(operation), words.find_map(|word| word.strip_prefix(key))?)
    };
    keys.into_iter().zip(["Read", "Write"]).filter_map(row).collect()
}

fn io_row(device: &str, operation: Option<&str>, value: &str) -> Option<Value> {
    let (major, minor) = device.split_once(':')?;
    let [major, minor, value] = [major, minor, value].map(|number| number.parse::<u64>().ok());
    Some(sparse(json!({"major": major?, "minor": minor?, "op": operation, "value": value?}), &[]))
}

/// By page size. Reservations are what a limit binds, where the kernel counts them.
fn huge_pages(source: &Source) -> Value {
    let usage_file = if source.is_v2 { "current" } else { "usage_in_bytes" };
    let files = source.group.iter().filter_map(|group| group.path().read_dir().ok()).flatten().flatten();
    let names: Vec<_> = files.filter_map(|file| file.file_name().into_string().ok()).collect();
    let mut all = Map::new();
    for name in &names {
        let size =
            name.strip_prefix("hugetlb.").and_then(|rest| rest.strip_suffix(usage_file)?.strip_suffix('.'));
        let Some(size) = size.filter(|size| !size.contains('.')) else { continue };
        let kind = if names.contains(&format!("hugetlb.{size}.rsvd.{usage_file}")) { "rsvd." } else { "" };
        let number = |name| source.number(&format!("hugetlb.{size}.{kind}{name}"));
        let failures = if source.is_v2 {
            source.table(&format!("hugetlb.{size}.events")).get("max")
        } else {
            number("failcnt")
        };
        let entry =
            json!({"usage": number(usage_file), "max": number("max_usage_in_bytes"), "failcnt": failures});
        all.insert(size.into(), sparse(entry, &["failcnt"]));
    }
    all.into()
}

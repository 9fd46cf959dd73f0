//! A container's control groups. The tests follow the machine's layout, and the guest supplies the others.

mod devices;
mod events;
mod limits;
mod placement;
mod rootless;
mod systemd;
mod update;
mod v2;

use std::fs;
use std::path::{Path, PathBuf};

use aio_tests::*;

const TOP: &str = "/sys/fs/cgroup";
const MIB: u64 = 1 << 20;
/// Holds 200 MiB, for a shell in the container.
const USE_MEMORY: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

fn is_v2() -> bool {
    Path::new(TOP).join("cgroup.controllers").exists()
}

fn by_version<T>(v1: T, v2: T) -> T {
    if is_v2() { v2 } else { v1 }
}

/// Skips the test, and returns true, unless `holds`.
fn lacks(holds: bool, what: &str) -> bool {
    if !holds {
        skip(&format!("it needs {what}"));
    }
    !holds
}

fn hierarchy(controller: &str) -> PathBuf {
    Path::new(TOP).join(by_version(controller, ""))
}

/// The group of a process, from the top of the hierarchy that has `controller`.
fn path_of(pid: u64, controller: &str) -> String {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let holds = |names: &str| names.split(',').any(|name| name == by_version(controller, ""));
    let mut fields = lines.lines().map(|line| line.splitn(3, ':').collect::<Vec<_>>());
    fields.find(|fields| holds(fields[1])).unwrap()[2].into()
}

/// The group that the container's process is really in.
fn group(b: &Bundle, controller: &str) -> PathBuf {
    hierarchy(controller).join(&path_of(b.pid(), controller)[1..])
}

/// Asserts what files of the container's groups hold.
#[track_caller]
fn has(b: &Bundle, expected: &[(&str, &str)]) {
    let pid = b.pid();
    for (file, value) in expected {
        let controller = file.split('.').next().unwrap();
        let path = hierarchy(controller).join(&path_of(pid, controller)[1..]).join(file);
        assert_eq!(fs::read_to_string(&path).unwrap().trim(), *value, "{}", path.display());
    }
}

fn memory_file() -> &'static str {
    by_version("memory.limit_in_bytes", "memory.max")
}

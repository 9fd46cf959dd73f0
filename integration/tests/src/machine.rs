//! Looking at the machine from outside, for what a sandbox has left on it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::World;
use crate::job::PATIENCE;

/// Waits for a state that no event announces.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "expected within {PATIENCE:?}: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The processes whose command line contains `word`.
pub fn processes_naming(word: &str) -> Vec<u32> {
    pids().filter(|&pid| mentions(pid, "cmdline", word)).collect()
}

/// A command that sleeps, and that [`is_sleeping`] finds by `label`.
pub fn sleeper(w: &World, label: &str) -> String {
    format!("sh -c 'sleep 600; : {}-{label}.'", w.marker())
}

pub fn is_sleeping(w: &World, label: &str) -> bool {
    let is_sleeper = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sh\0-c\0sleep 600; :"))
    };
    processes_naming(&format!("{}-{label}.", w.marker())).iter().any(is_sleeper)
}

pub(crate) fn pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Whether `/proc/PID/FILE` contains `word`.
pub(crate) fn mentions(pid: u32, file: &str, word: &str) -> bool {
    fs::read(format!("/proc/{pid}/{file}")).is_ok_and(|text| String::from_utf8_lossy(&text).contains(word))
}

/// The control groups that these runs of `aio-run` made. Their names start with the run's pid.
pub fn cgroups_of(runs: &[u32]) -> Vec<PathBuf> {
    let prefixes: Vec<_> = runs.iter().map(|pid| format!("aio-{pid}-")).collect();
    let (mut found, mut queue) = (Vec::new(), vec![Path::new("/sys/fs/cgroup").to_path_buf()]);
    while let Some(folder) = queue.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix)) {
                found.push(entry.path());
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                queue.push(entry.path());
            }
        }
    }
    found
}

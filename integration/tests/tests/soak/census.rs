//! Counting what one world's programs hold on the machine, which others may be using too.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use aio_tests::World;

/// For what is freed in the background, or by systemd.
const PATIENCE: Duration = Duration::from_secs(30);
/// Counters and times in the stored state vary in length.
const SPARE_BYTES: u64 = 256;
/// An allocator keeps some of what is freed.
const SPARE_KIB: u64 = 2048;

/// The audit log is meant to grow, and has its own bound. `.tmp*` is the folder of a test's registry.
const FILES: &str = r#"find $SCRATCH /tmp /dev/shm -ignore_readdir_race \
    -path $AIO_HOME/audit -prune -o -path "$SCRATCH/.tmp*" -prune \
    -o -type f -printf '%s %p\n' -o -printf '0 %p\n'"#;

pub struct Census {
    pub processes: Vec<Process>,
    mounts: BTreeSet<String>,
    cgroups: BTreeSet<PathBuf>,
    /// Folders too, with their sizes.
    pub files: BTreeMap<String, u64>,
}

pub struct Process {
    pub pid: u32,
    parent: u32,
    pub command: String,
    threads: u64,
    descriptors: u64,
    /// Zero outside a sandbox.
    mounts: u64,
    /// What no file backs.
    memory_kib: u64,
}

/// Gives the world temporary folders of its own, and mounts that show whatever propagates from a sandbox.
pub fn fence(w: &World) {
    // The namespace starts out private, so these peer groups have no member outside it.
    w.admin("mount --make-rshared /; mount -t tmpfs tmp /tmp; mount -t tmpfs shm /dev/shm");
    w.unshare_programs();
}

impl Census {
    /// `runs` are the pids of the `aio-run` processes that had limits, after which their cgroups are named.
    pub fn take(w: &World, runs: &BTreeSet<u32>) -> Self {
        let script = format!("readlink /proc/self/ns/mnt; cat /proc/self/mountinfo; echo; {FILES}");
        let listing = w.start_admin(&script).finish();
        let (namespace, rest) = listing.text().split_once('\n').unwrap();
        let (mounts, files) = rest.split_once("\n\n").unwrap();
        let file = |line: &str| line.split_once(' ').map(|(size, path)| (path.into(), size.parse().unwrap()));
        Self {
            processes: processes(w, namespace),
            mounts: mounts
                .lines()
                .map(|line| line.split(' ').take(5).collect::<Vec<_>>().join(" "))
                .collect(),
            cgroups: cgroups(w, runs),
            files: files.lines().filter_map(file).collect(),
        }
    }

    /// Waits until nothing is held that was not held at this census, and returns the census that shows it.
    #[track_caller]
    pub fn assert_no_leak(&self, w: &World, runs: &BTreeSet<u32>) -> Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let now = Self::take(w, runs);
            let leaks = now.leaks_since(self);
            if leaks.is_empty() {
                return now;
            }
            assert!(Instant::now() < deadline, "leaked: {leaks:#?}\nbefore: {self}\nafter: {now}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// By kind, what there is more of.
    pub fn leaks_since(&self, before: &Self) -> BTreeMap<&'static str, String> {
        let is_new = |process: &&Process| before.processes.iter().all(|old| old.pid != process.pid);
        let new_processes = self.processes.iter().filter(is_new).map(|process| &process.command);
        let new_files = self.files.iter().filter(|(path, size)| before.files.get(*path) < Some(*size));
        let (new_processes, new_files) = (first_of(new_processes), first_of(new_files));
        let mut leaks = BTreeMap::new();
        for ((kind, now, spare), (_, then, _)) in self.totals().into_iter().zip(before.totals()) {
            let suspects = if matches!(kind, "files" | "bytes") { &new_files } else { &new_processes };
            leaks.extend((now > then + spare).then(|| (kind, format!("from {then} to {now}: {suspects}"))));
        }
        if !self.mounts.is_subset(&before.mounts) {
            leaks.insert("mounts", first_of(self.mounts.difference(&before.mounts)));
        }
        if !self.cgroups.is_subset(&before.cgroups) {
            leaks.insert("cgroups", first_of(self.cgroups.difference(&before.cgroups)));
        }
        leaks
    }

    /// Each with how much it may grow.
    fn totals(&self) -> [(&'static str, u64, u64); 7] {
        let sum = |of: fn(&Process) -> u64| self.processes.iter().map(of).sum();
        [
            ("processes", sum(|_| 1), 0),
            ("threads", sum(|process| process.threads), 0),
            ("descriptors", sum(|process| process.descriptors), 0),
            ("mounts in sandboxes", sum(|process| process.mounts), 0),
            ("KiB of memory", sum(|process| process.memory_kib), SPARE_KIB),
            ("files", self.files.len() as u64, 0),
            ("bytes", self.files.values().sum(), SPARE_BYTES),
        ]
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.totals().iter().try_for_each(|(kind, count, _)| write!(f, "{count} {kind}, "))?;
        write!(f, "{} mounts, {} cgroups", self.mounts.len(), self.cgroups.len())
    }
}

fn first_of(all: impl Iterator<Item = impl fmt::Debug>) -> String {
    format!("{:?}", all.take(12).collect::<Vec<_>>())
}

fn read(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// Those that run the world's own copies of the programs or have its marker, and all below them, zombies too.
fn processes(w: &World, namespace: &str) -> Vec<Process> {
    let identity = |path: PathBuf| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let programs = fs::read_dir(w.path("bin")).unwrap().map(|entry| identity(entry.unwrap().path()));
    let programs: Vec<_> = programs.collect();
    let is_ours = |process: &Process| {
        programs.contains(&identity(format!("/proc/{}/exe", process.pid).into()))
            || process.command.contains(w.marker())
            || read(process.pid, "environ").contains(w.marker())
    };
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let all = pids.filter_map(|entry| Process::of(entry.file_name().to_str()?.parse().ok()?));
    let all = all.filter(|process| !process.command.starts_with("docker-registry"));
    let (mut ours, mut others): (Vec<_>, Vec<_>) = all.partition(is_ours);
    let mut at = 0;
    while let Some(parent) = ours.get(at).map(|process| process.pid) {
        ours.extend(others.extract_if(.., |process| process.parent == parent));
        at += 1;
    }
    for process in &mut ours {
        process.descriptors =
            fs::read_dir(format!("/proc/{}/fd", process.pid)).map_or(0, Iterator::count) as u64;
        if fs::read_link(format!("/proc/{}/ns/mnt", process.pid))
            .is_ok_and(|own| own.as_os_str() != namespace)
        {
            process.mounts = read(process.pid, "mountinfo").lines().count() as u64;
        }
    }
    ours
}

impl Process {
    fn of(pid: u32) -> Option<Self> {
        let status = read(pid, "status");
        let field = |name: &str| -> Option<u64> {
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
        };
        Some(Self {
            pid,
            parent: field("PPid:")? as u32,
            command: read(pid, "cmdline").replace('\0', " "),
            threads: field("Threads:")?,
            descriptors: 0,
            mounts: 0,
            memory_kib: field("RssAnon:").unwrap_or(0) + field("VmSwap:").unwrap_or(0),
        })
    }
}

/// A container's are named after the world. A pid may be another's by now, so a run's must be empty to count.
fn cgroups(w: &World, runs: &BTreeSet<u32>) -> BTreeSet<PathBuf> {
    let (mut found, mut queue) = (BTreeSet::new(), vec![PathBuf::from("/sys/fs/cgroup")]);
    while let Some(folder) = queue.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let pid = name.strip_prefix("aio-").and_then(|rest| rest.split('-').next()?.parse::<u32>().ok());
            let is_empty = || fs::read(entry.path().join("cgroup.procs")).is_ok_and(|pids| pids.is_empty());
            if name.contains(w.marker()) || pid.is_some_and(|pid| runs.contains(&pid)) && is_empty() {
                found.insert(entry.path());
            } else {
                queue.push(entry.path());
            }
        }
    }
    found
}

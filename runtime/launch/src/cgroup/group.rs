//! One folder of a cgroup filesystem: reading it, writing it, and removing it.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aio_sys::stat::read_generated;
use aio_sys::{Context, Errno, Result, text};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, AtFlags, CWD, Dir, Mode, OFlags, StatVfsMountFlags, statvfs};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::layout::Controller;

/// How long killed processes get to leave a group.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// How many pidfds are open at once, well under the usual limit of 1,024 descriptors.
pub const PIN_BATCH: usize = 128;
/// Leaves room for a file's name within `PATH_MAX`.
const LONGEST_PATH: usize = 3072;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group(#[serde(with = "text::exact")] PathBuf);

impl Group {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn name(&self) -> &[u8] {
        self.0.file_name().unwrap_or_default().as_bytes()
    }

    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn children(&self) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| Self(entry.path()))
    }

    /// Visits the groups below this one, each after its children, and then this one. A container can nest them
    /// deeper than a path reaches, so what `visit` gets for a very deep one lasts only for that call.
    pub fn walk(&self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let open = |from: BorrowedFd<'_>, name: &Path| {
            rustix::fs::openat(
                from,
                name,
                OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        let children = |folder: &OwnedFd| -> Vec<PathBuf> {
            let entries = Dir::read_from(folder).into_iter().flatten().flatten();
            let names = entries.filter(|entry| entry.file_type().is_dir());
            let names = names.map(|entry| PathBuf::from(OsStr::from_bytes(entry.file_name().to_bytes())));
            names.filter(|name| name.file_name().is_some()).collect()
        };
        let Ok(mut folder) = open(CWD, &self.0) else { return visit(self) };
        let (mut path, mut unvisited) = (self.0.clone(), vec![children(&folder)]);
        loop {
            if let Some(name) = unvisited.last_mut().and_then(Vec::pop) {
                // It may have been removed meanwhile.
                if let Ok(child) = open(folder.as_fd(), &name) {
                    unvisited.push(children(&child));
                    path.push(name);
                    folder = child;
                }
                continue;
            }
            unvisited.pop();
            if unvisited.is_empty() {
                return visit(self);
            }
            folder = open(folder.as_fd(), "..".as_ref())
                .context(|| format!("cannot list the groups in {self}"))?;
            let nearby = || Self::at(format!("/proc/self/fd/{}", folder.as_raw_fd()));
            visit(&match path.file_name().filter(|_| path.as_os_str().len() > LONGEST_PATH) {
                Some(name) => nearby().child(name),
                None => Self::at(&path),
            })?;
            path.pop();
        }
    }

    /// The processes of this group and of all below it.
    pub fn all_processes(&self) -> Result<Vec<i32>> {
        let mut all = Vec::new();
        self.walk(|group| {
            all.extend(group.processes());
            Ok(())
        })?;
        Ok(all)
    }

    /// This group or one below it, of those that `is_wanted`.
    pub fn find(&self, is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        let mut found = None;
        let _ = self.walk(|group| {
            found = Some(group)
                .filter(|group| group.0.starts_with(&self.0) && is_wanted(group))
                .cloned()
                .or(found.take());
            Ok(())
        });
        found
    }

    /// The groups above this one, nearest first, as far as the mount shows them.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.0.ancestors().skip(1).map(Self::at).take_while(|group| group.has("cgroup.procs"))
    }

    pub fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    /// Whether this is the machine's topmost v2 group, which the root of a cgroup namespace is not.
    pub fn is_machine_root(&self) -> bool {
        !self.has("cgroup.type")
    }

    /// Whether this process may make groups in this one, and if not, why.
    pub fn writable(&self) -> Result<(), Errno> {
        // The kernel looks at the mode first, and a container's read-only mount is what no mode would mend.
        let is_read_only = || statvfs(&self.0).is_ok_and(|fs| fs.f_flag.contains(StatVfsMountFlags::RDONLY));
        rustix::fs::accessat(CWD, &self.0, Access::WRITE_OK, AtFlags::EACCESS)
            .map_err(|errno| if errno == Errno::ACCESS && is_read_only() { Errno::ROFS } else { errno })
    }

    /// Whether this v2 group has `controller` to pass on.
    pub(super) fn offers(&self, controller: Controller) -> bool {
        self.lists("cgroup.controllers", controller)
    }

    pub(super) fn lists(&self, file: &str, controller: Controller) -> bool {
        self.read(file).is_some_and(|names| names.split_whitespace().any(|name| name == controller.name()))
    }

    /// On v2, a process outside this pid namespace is listed as 0.
    pub fn processes(&self) -> Vec<i32> {
        self.read("cgroup.procs").unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file)?.trim().parse().ok()
    }

    /// Reads from a file whose lines are `key number`.
    pub fn keyed_number(&self, file: &str, key: &str) -> Option<u64> {
        self.read(file)?.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn read(&self, file: &str) -> Option<String> {
        String::from_utf8(read_generated(self.0.join(file)).ok()?).ok()
    }

    pub fn open_to_write(&self, file: &str) -> Result<File> {
        File::options().write(true).open(self.0.join(file)).context(|| format!("cannot open {self}/{file}"))
    }

    pub fn write(&self, file: &str, value: impl Display) -> Result<()> {
        // Each write is a whole command to the kernel, so the value is formatted first.
        let written = self.open_to_write(file)?.write_all(value.to_string().as_bytes());
        written.context(|| format!("cannot write \"{value}\" to {self}/{file}"))
    }

    pub fn create(&self) -> Result<()> {
        let created = rustix::fs::mkdir(&self.0, Mode::from_raw_mode(0o755));
        created.context(|| format!("cannot create the cgroup {self}")).map_err(|error| match error.errno() {
            Some(Errno::AGAIN) => {
                error.with_remedy("raise cgroup.max.descendants or cgroup.max.depth above it")
            }
            _ => error,
        })
    }

    /// Removes the group, the groups in it and their processes. One that is already gone is no error.
    pub fn remove(&self) -> Result<()> {
        self.remove_by(Instant::now() + EXIT_PATIENCE)
    }

    pub fn remove_if_empty(&self) -> Result<()> {
        self.remove_by(Instant::now())
    }

    fn remove_by(&self, deadline: Instant) -> Result<()> {
        loop {
            if self.try_to_remove(deadline)? {
                return Ok(());
            }
            let is_v2 = self.has("cgroup.events");
            if is_v2 {
                self.kill_v2(deadline);
            }
            self.walk(|group| {
                if !is_v2 {
                    group.kill_v1(deadline);
                }
                if group == self { Ok(()) } else { group.try_to_remove(deadline).map(drop) }
            })?;
            // A process that has exited can hold its group until it has left its CPU, with no event on v1.
            std::thread::yield_now();
        }
    }

    /// Returns false if the group is busy, and there is time left.
    fn try_to_remove(&self, deadline: Instant) -> Result<bool> {
        match rustix::fs::rmdir(&self.0) {
            Ok(()) | Err(Errno::NOENT | Errno::NODEV) => Ok(true),
            Err(Errno::BUSY) if Instant::now() < deadline => Ok(false),
            Err(errno) => Err(errno).context(|| format!("cannot remove the cgroup {self}")),
        }
    }

    fn kill_v2(&self, deadline: Instant) {
        let _ = self.write("cgroup.kill", 1);
        self.await_event("populated 0", deadline);
    }

    /// Waits until this v2 group's `cgroup.events` has `line`, and returns whether it has.
    pub fn await_event(&self, line: &str, deadline: Instant) -> bool {
        let Ok(events) = File::open(self.0.join("cgroup.events")) else { return false };
        let mut text = [0; 128];
        // Reading arms the notification, so a change between the read and the wait is not lost.
        while let Ok(length) = rustix::io::pread(&events, &mut text, 0) {
            if text[..length].split(|&byte| byte == b'\n').any(|found| found == line.as_bytes()) {
                return true;
            }
            if !wait(PollFd::new(&events, PollFlags::PRI), deadline) {
                break;
            }
        }
        false
    }

    fn kill_v1(&self, deadline: Instant) {
        let mut victims = self.pin(&self.processes());
        victims.retain(|pidfd| pidfd_send_signal(pidfd, Signal::KILL).is_ok());
        for pidfd in &victims {
            wait(PollFd::new(pidfd, PollFlags::IN), deadline);
        }
    }

    /// Opens those of the first [`PIN_BATCH`] of `pids` that are in this group.
    pub fn pin(&self, pids: &[i32]) -> Vec<OwnedFd> {
        let open = |&pid| Some((pid, pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?));
        let opened: Vec<_> = pids.iter().filter_map(open).take(PIN_BATCH).collect();
        // A pid may have been reused before it was opened. If it is still listed, its pidfd is either a
        // member's or a dead process's.
        let members = self.processes();
        opened.into_iter().filter(|(pid, _)| members.contains(pid)).map(|(_, pidfd)| pidfd).collect()
    }
}

/// Waits for `event`, and returns whether there is time left.
fn wait(event: PollFd<'_>, deadline: Instant) -> bool {
    let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
    let _ = poll(&mut [event], Some(&left));
    Instant::now() < deadline
}

impl Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::escaped(&self.0).fmt(f)
    }
}

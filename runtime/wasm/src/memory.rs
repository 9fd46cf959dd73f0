//! The memory limit, which must hold without a cgroup too.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use aio_sys::{Context, Result};
use rustix::fs::{Mode, OFlags, fstatvfs, open};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wasmtime::ResourceLimiter;

use crate::protocol::{Channel, Job, Report};

/// What this program takes before it has seen a module.
const OWN_BYTES: u64 = 8 << 20;
/// About what the kernel takes for an empty file.
const INODE_BYTES: u64 = 1 << 10;
/// No event tells that a tmpfs has grown.
const RECOUNT: Duration = Duration::from_millis(10);
const KILLED: i32 = 137;

/// Runs `work` with a heap of at most `limit` bytes. Past that, the process aborts.
pub fn within<T>(limit: Option<u64>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(limit) = limit else { return work() };
    let before = getrlimit(Resource::Data);
    let set =
        |current| setrlimit(Resource::Data, Rlimit { current, ..before }).context(|| "cannot limit the heap");
    set(Some((limit + OWN_BYTES).min(before.current.unwrap_or(u64::MAX))))?;
    let done = work();
    set(before.current).and(done)
}

/// Adds up the module's memories, its tables, and its files in memory.
#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    limit: u64,
    granted: AtomicU64,
    in_files: AtomicU64,
    channel: Arc<Channel>,
}

impl Budget {
    pub fn new(job: &Job, channel: Arc<Channel>) -> Result<Self> {
        let (limit, granted, in_files) = (job.memory_limit.unwrap_or(u64::MAX), 0.into(), 0.into());
        let budget = Self(Arc::new(Account { limit, granted, in_files, channel }));
        let cannot = || "cannot count the files in memory";
        let places =
            job.in_memory.iter().map(|path| open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()));
        let places = places.collect::<Result<Vec<_>, _>>().context(cannot)?;
        if !places.is_empty() {
            let account = budget.0.clone();
            thread::Builder::new().spawn(move || account.watch(&places)).context(cannot)?;
        }
        Ok(budget)
    }

    /// Growth past the module's own maximum fails as it would anywhere.
    fn grow(&self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> bool {
        let is_valid = maximum.is_none_or(|maximum| desired <= maximum);
        if is_valid {
            let more = (desired - current).saturating_mul(unit) as u64;
            let granted = &self.0.granted;
            granted.store(granted.load(Ordering::Relaxed).saturating_add(more), Ordering::Relaxed);
            self.0.enforce();
        }
        is_valid
    }
}

impl Account {
    fn watch(&self, places: &[OwnedFd]) {
        loop {
            thread::sleep(RECOUNT);
            let used = places.iter().flat_map(fstatvfs).map(|space| {
                space.f_blocks.saturating_sub(space.f_bfree) * space.f_frsize
                    + space.f_files.saturating_sub(space.f_ffree) * INODE_BYTES
            });
            self.in_files.store(used.sum(), Ordering::Relaxed);
            self.enforce();
        }
    }

    /// Ends the run as a cgroup would, so that a limit means the same with one and without.
    fn enforce(&self) {
        if self.granted.load(Ordering::Relaxed).saturating_add(self.in_files.load(Ordering::Relaxed))
            > self.limit
        {
            let _ = self.channel.send(&Report::OutOfMemory, None);
            std::process::exit(KILLED);
        }
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, now: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        Ok(self.grow(now, desired, most, 1))
    }

    fn table_growing(&mut self, now: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        Ok(self.grow(now, desired, most, size_of::<usize>()))
    }
}

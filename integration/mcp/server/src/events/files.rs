//! Turns what the sandbox writes into `file.change` events, off the calls' path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use aio_launch::mountinfo::MountTable;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use super::Kind;
use super::survey::{Difference, Survey};
use crate::hub::{Fields, Hub};
use crate::ids::Ids;
use crate::lock;
use crate::sandbox::Up;

/// The least time between two surveys after calls, and between two while no call writes.
const AFTER_CALLS: Duration = Duration::from_millis(50);
const UNASKED: Duration = Duration::from_secs(1);
/// Surveys take at most a tenth of a core while calls or jobs run, and otherwise a hundredth of that.
const BUSY_SHARE: u32 = 10;
const IDLE_SHARE: u32 = 1000;
/// Nothing waits for a survey that takes longer.
const QUICK: Duration = Duration::from_millis(20);
/// In one event.
const MAX_PATHS: usize = 200;
const MAX_PATHS_BYTES: usize = 32 << 10;
/// With more since the last survey, none is named as a cause.
const MAX_CALLS: usize = 64;
/// How far the clock of files can be behind.
const TICK_NS: i64 = 10_000_000;

#[derive(Default)]
pub struct Watcher {
    hints: Mutex<Hints>,
    is_due: Condvar,
    /// Held during a survey.
    last: Mutex<Option<(Place, Survey)>>,
}

#[derive(Default)]
struct Hints {
    is_due: bool,
    /// Those that run, or that have ended since the last survey began.
    calls: Vec<Writer>,
    /// The last survey's CPU time.
    took: Duration,
}

#[derive(Clone)]
struct Writer {
    ids: Ids,
    began: i64,
    ended: Option<i64>,
    /// What a file tool has changed, with whether it is still there.
    named: Option<(PathBuf, bool)>,
}

/// Where one start of the sandbox writes to the project.
struct Place {
    since: SystemTime,
    /// On the host.
    folder: PathBuf,
    /// What the sandbox has covered by a mount, such as the folder with the audit log.
    hidden: Vec<PathBuf>,
}

#[derive(Default)]
struct Changes {
    files: Vec<Value>,
    bytes: usize,
    total: usize,
}

fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

fn now() -> i64 {
    nanoseconds(SystemTime::now())
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Watcher {
    /// Call these two around each call that may write.
    pub fn begin(&self, ids: &Ids) {
        let mut hints = lock(&self.hints);
        if hints.calls.len() < MAX_CALLS {
            hints.calls.push(Writer { ids: ids.clone(), began: now() - TICK_NS, ended: None, named: None });
        }
    }

    pub fn end(&self, hub: &Hub, tool: &str, ids: &Ids, result: Option<&Fields>) {
        let field = |name| result?.get(name)?.as_str().map(PathBuf::from);
        let named = match tool {
            "file_write" | "file_edit" => field("path").zip(Some(true)),
            "file_delete" => field("deleted").zip(Some(false)),
            _ => None,
        };
        let is_in_project = |path: &Path| {
            hub.sandbox
                .known()
                .is_some_and(|up| up.description.project.last().is_some_and(|top| path.starts_with(top)))
        };
        if let Some((path, exists)) = named.as_ref().filter(|(path, _)| !is_in_project(path)) {
            let mut changes = Changes::default();
            changes.add(path, *exists);
            changes.publish(hub, Some(ids));
        }
        let mut hints = lock(&self.hints);
        if let Some(call) = hints.calls.iter_mut().rfind(|call| call.ids.request_id == ids.request_id) {
            (call.ended, call.named) = (Some(now()), named);
        }
        if !std::mem::replace(&mut hints.is_due, true) {
            self.is_due.notify_one();
        }
    }

    pub fn follow(&self, hub: &Hub) {
        loop {
            self.survey(hub);
            let (began, took) = (Instant::now(), lock(&self.hints).took);
            loop {
                let waited =
                    self.is_due.wait_timeout_while(lock(&self.hints), UNASKED, |hints| !hints.is_due);
                let is_due = waited.unwrap_or_else(PoisonError::into_inner).0.is_due;
                if is_due || hub.shell.running() > 0 || began.elapsed() >= took * IDLE_SHARE {
                    break;
                }
            }
            std::thread::sleep((took * BUSY_SHARE).saturating_sub(began.elapsed()).max(AFTER_CALLS));
        }
    }

    /// Publishes what is new, unless that would take long.
    pub fn catch_up(&self, hub: &Hub) {
        if lock(&self.hints).took < QUICK {
            self.survey(hub);
        }
    }

    fn survey(&self, hub: &Hub) {
        let mut last = lock(&self.last);
        let Some(up) = hub.sandbox.known() else { return };
        lock(&self.hints).is_due = false;
        let (began, cpu) = (now(), cpu_time());
        let (place, earlier) = last.take().filter(|(place, _)| place.since == up.since).unzip();
        let found = place
            .or_else(|| Place::of(hub, &up))
            .map(|place| (Survey::of(&place.folder, &place.hidden), place));
        let calls = {
            let mut hints = lock(&self.hints);
            let calls = hints.calls.clone();
            // One that has ended since may have written since.
            hints.calls.retain(|call| call.ended.is_none_or(|time| time >= began));
            calls
        };
        // The folder of a sandbox that has ended is taken apart.
        if let Some((survey, place)) = found.filter(|_| hub.sandbox.named.started_at() == Some(up.since)) {
            // At first, what was there before is no news. A deletion has no time, so it counts in a start of this server's.
            let (start, is_ours) = (nanoseconds(up.since.max(hub.started)), up.since >= hub.started);
            let is_news = |change: &Difference<'_>| {
                earlier.is_some() || change.changed_ns.map_or(is_ours, |time| time >= start)
            };
            publish(
                hub,
                &up,
                &calls,
                survey.since(earlier.as_ref().unwrap_or(&Survey::default())).filter(is_news),
            );
            *last = Some((place, survey));
        }
        lock(&self.hints).took = cpu_time() - cpu;
    }
}

impl Place {
    fn of(hub: &Hub, up: &Up) -> Option<Self> {
        let (since, about) = (up.since, &up.description);
        match (about.workspace.as_str(), about.project.as_slice()) {
            ("review", [_, _]) => {
                Some(Self { since, folder: hub.sandbox.named.changes().live_upper()?, hidden: Vec::new() })
            }
            ("write", [host, guest]) => {
                let mounts =
                    MountTable::parse(std::fs::read(format!("/proc/{}/mountinfo", about.init)).ok()?);
                let hidden =
                    mounts.iter().filter_map(|mount| mount.point.strip_prefix(guest).ok()).map(Into::into);
                Some(Self { since, folder: host.clone(), hidden: hidden.collect() })
            }
            _ => None,
        }
    }
}

/// The call that has named the path, or else the only one that ran at the time, which a deletion does not have.
fn cause<'a>(
    all: &'a [Writer],
    path: &Path,
    time: Option<i64>,
    only_job: Option<&'a Ids>,
) -> Option<&'a Ids> {
    let ran_then = |call: &&Writer| {
        time.is_none_or(|time| (call.began..=call.ended.unwrap_or(i64::MAX)).contains(&time))
    };
    let calls = all.iter().rev().filter(ran_then);
    let names_it = |call: &&Writer| {
        call.named
            .as_ref()
            .is_some_and(|(named, exists)| path.starts_with(named) && *exists == time.is_some())
    };
    let mut others = calls.clone().filter(|call| call.named.is_none());
    match (calls.clone().find(names_it), others.next(), others.next()) {
        _ if all.len() >= MAX_CALLS => None,
        (Some(call), ..) | (None, Some(call), None) => Some(&call.ids),
        (None, None, _) => only_job,
        _ => None,
    }
}

/// One event for each cause.
fn publish<'a>(hub: &Hub, up: &Up, calls: &[Writer], found: impl Iterator<Item = Difference<'a>>) {
    let (only_job, mut causes) = (hub.shell.only_call(), BTreeMap::<_, (_, Changes)>::new());
    for Difference { path, changed_ns } in found {
        let path = up.description.project.last().map_or(path.into(), |top| top.join(path));
        let ids = cause(calls, &path, changed_ns, only_job.as_ref());
        causes
            .entry(ids.map(|ids| &ids.request_id))
            .or_insert((ids, Changes::default()))
            .1
            .add(&path, changed_ns.is_some());
    }
    causes.into_values().for_each(|(ids, changes)| changes.publish(hub, ids));
}

impl Changes {
    fn add(&mut self, path: &Path, exists: bool) {
        (self.total, self.bytes) = (self.total + 1, self.bytes + path.as_os_str().len());
        if self.total <= MAX_PATHS && self.bytes <= MAX_PATHS_BYTES {
            self.files.push(
                json!({"path": path.to_string_lossy(), "change": if exists { "written" } else { "deleted" }}),
            );
        }
    }

    fn publish(self, hub: &Hub, ids: Option<&Ids>) {
        hub.publish(Kind::FileChange, ids, json!({"files": self.files, "total": self.total}));
    }
}

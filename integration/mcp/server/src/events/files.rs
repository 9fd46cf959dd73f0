//! Turns what the sandbox writes into `file.change` events, off the calls' path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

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
/// Surveys take at most a tenth of the time while calls or jobs run, and otherwise a hundredth of that.
const BUSY_SHARE: u32 = 10;
const IDLE_SHARE: u32 = 1000;
/// In one event.
const MAX_PATHS: usize = 1000;
/// With more since the last survey, none is named as a cause.
const MAX_CALLS: usize = 64;
/// How far the clock of files can be behind.
const TICK_NS: i64 = 10_000_000;

#[derive(Default)]
pub struct Watcher {
    hints: Mutex<Hints>,
    is_due: Condvar,
    /// Held during a survey.
    last: Mutex<Last>,
}

/// The calls that run, or that have ended since the last survey began.
#[derive(Default)]
struct Hints {
    is_due: bool,
    calls: Vec<Writer>,
}

struct Writer {
    ids: Ids,
    began: i64,
    ended: Option<i64>,
    /// What a file tool has changed, with whether it is still there.
    named: Option<(PathBuf, bool)>,
}

#[derive(Default)]
struct Last {
    /// The start of the sandbox, and the host's folder that then took its writes to the project.
    place: Option<(SystemTime, Option<PathBuf>)>,
    survey: Survey,
    took: Duration,
}

fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

fn now() -> i64 {
    nanoseconds(SystemTime::now())
}

fn folder_of(hub: &Hub, up: &Up) -> Option<PathBuf> {
    match up.description.workspace.as_str() {
        "review" => hub.sandbox.named.changes().live_upper(),
        "write" => up.description.project.first().cloned(),
        _ => None,
    }
}

impl Watcher {
    /// Call these two around each call that may write.
    pub fn begin(&self, ids: &Ids) {
        let mut hints = lock(&self.hints);
        if hints.calls.len() < MAX_CALLS {
            hints.calls.push(Writer { ids: ids.clone(), began: now() - TICK_NS, ended: None, named: None });
        }
    }

    pub fn end(&self, tool: &str, ids: &Ids, result: Option<&Fields>) {
        let field = |name| result?.get(name)?.as_str().map(PathBuf::from);
        let mut hints = lock(&self.hints);
        if let Some(call) = hints.calls.iter_mut().rfind(|call| call.ids.request_id == ids.request_id) {
            call.ended = Some(now());
            call.named = match tool {
                "file_write" | "file_edit" => field("path").zip(Some(true)),
                "file_delete" => field("deleted").zip(Some(false)),
                _ => None,
            };
        }
        if !std::mem::replace(&mut hints.is_due, true) {
            self.is_due.notify_one();
        }
    }

    pub fn follow(&self, hub: &Hub) {
        loop {
            let took = self.survey(hub);
            let (began, least) = (Instant::now(), took * BUSY_SHARE);
            loop {
                let waited =
                    self.is_due.wait_timeout_while(lock(&self.hints), UNASKED, |hints| !hints.is_due);
                let is_due = waited.unwrap_or_else(PoisonError::into_inner).0.is_due;
                if is_due || hub.shell.running() > 0 || began.elapsed() >= took * IDLE_SHARE {
                    break;
                }
            }
            std::thread::sleep(least.saturating_sub(began.elapsed()).max(AFTER_CALLS));
        }
    }

    /// Publishes what is new. Returns how long the survey took.
    pub fn survey(&self, hub: &Hub) -> Duration {
        let mut last = lock(&self.last);
        let Some(up) = hub.sandbox.known() else { return Duration::ZERO };
        let project = up.description.project.last().map_or(Path::new(""), Path::new);
        lock(&self.hints).is_due = false;
        let (began, found, only_job) = (now(), last.renew(hub, &up), hub.shell.only_call());
        let mut hints = lock(&self.hints);
        let mut changes = BTreeMap::new();
        for Difference { path, changed_ns } in found {
            let path = project.join(path);
            let ids = hints.cause(&path, changed_ns, only_job.as_ref());
            changes.insert(path, (changed_ns.is_some(), ids.cloned()));
        }
        // Any other may have written since, and so stays for the next survey.
        for call in hints.calls.extract_if(.., |call| call.ended.is_some_and(|time| time < began)) {
            let unseen = call.named.filter(|(path, _)| !last.covers(path, project));
            changes.extend(unseen.map(|(path, exists)| (path, (exists, Some(call.ids)))));
        }
        drop(hints);
        publish(hub, changes);
        last.took
    }
}

impl Hints {
    /// The call that has named the path, or else the only one that ran at the time, which a deletion does not have.
    fn cause<'a>(&'a self, path: &Path, time: Option<i64>, only_job: Option<&'a Ids>) -> Option<&'a Ids> {
        let ran_then = |call: &&Writer| {
            time.is_none_or(|time| (call.began..=call.ended.unwrap_or(i64::MAX)).contains(&time))
        };
        let calls = self.calls.iter().rev().filter(ran_then);
        let names_it = |call: &&Writer| {
            call.named
                .as_ref()
                .is_some_and(|(named, exists)| path.starts_with(named) && *exists == time.is_some())
        };
        let mut others = calls.clone().filter(|call| call.named.is_none());
        match (calls.clone().find(names_it), others.next(), others.next()) {
            _ if self.calls.len() >= MAX_CALLS => None,
            (Some(call), ..) | (None, Some(call), None) => Some(&call.ids),
            (None, None, _) => only_job,
            _ => None,
        }
    }
}

impl Last {
    fn renew(&mut self, hub: &Hub, up: &Up) -> Vec<Difference> {
        let is_first = self.place.as_ref().is_none_or(|(since, _)| *since != up.since);
        // The folder of a sandbox that has ended is taken apart.
        let is_up = || hub.sandbox.named.started_at() == Some(up.since);
        let place =
            self.place.clone().filter(|_| !is_first).unwrap_or_else(|| (up.since, folder_of(hub, up)));
        let began = Instant::now();
        let survey = place.1.as_deref().map(Survey::of).unwrap_or_default();
        self.took = began.elapsed();
        if !is_up() {
            return Vec::new();
        }
        let earlier = std::mem::replace(&mut self.survey, survey);
        let mut found = self.survey.since(&if is_first { Survey::default() } else { earlier });
        // What was there before is no news. Deletions have no time, so they count only in a start of this server's.
        let (start, is_ours) = (nanoseconds(up.since.max(hub.started)), up.since >= hub.started);
        found.retain(|change| !is_first || change.changed_ns.map_or(is_ours, |time| time >= start));
        self.place = Some(place);
        found
    }

    fn covers(&self, path: &Path, project: &Path) -> bool {
        let has_folder = self.place.as_ref().is_some_and(|(_, folder)| folder.is_some());
        has_folder && path.starts_with(project)
    }
}

/// One event for each cause.
fn publish(hub: &Hub, changes: BTreeMap<PathBuf, (bool, Option<Ids>)>) {
    let mut causes = BTreeMap::<Option<String>, (Option<Ids>, Vec<Value>, usize)>::new();
    for (path, (exists, ids)) in changes {
        let key = ids.as_ref().map(|ids| ids.request_id.clone());
        let (_, listed, total) = causes.entry(key).or_insert((ids, Vec::new(), 0));
        *total += 1;
        if listed.len() < MAX_PATHS {
            listed.push(
                json!({"path": path.to_string_lossy(), "change": if exists { "written" } else { "deleted" }}),
            );
        }
    }
    for (ids, files, total) in causes.into_values() {
        hub.publish(Kind::FileChange, ids.as_ref(), json!({"files": files, "total": total}));
    }
}

//! What the gateway decided: the log, and the latest denials.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use serde::{Deserialize, Serialize};

use crate::lock;

const MAX_DENIALS: usize = 256;
/// Of their texts together. The sandbox chooses the names, and they must fit in one message.
const MAX_DENIAL_BYTES: usize = 32 << 10;
/// Each budget takes this many lines at once, and from then on one in each interval.
const BURST_LINES: u32 = 20_000;
const LINE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_LOG_BYTES: usize = 256 << 20;
/// The queries of one lookup, and the datagrams of one flow, make one line in this time.
const REPEAT_WINDOW: Duration = Duration::from_secs(1);

/// Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub destination: String,
    pub reason: String,
    /// The rule that would allow it, where one would.
    pub rule: Option<String>,
}

/// A place among the denials. The default is before the first.
pub type Cursor = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Lookup,
    Tcp,
    Udp,
    Tls,
    HostPort,
    Published,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Record {
    kind: Kind,
    destination: String,
    verdict: &'static str,
    rule: Option<String>,
    /// What was dialled, or for a published port who dialled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub proxied: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub struct Journal {
    log: Option<Mutex<Log>>,
    /// The oldest first. One that happens again moves to the end.
    denials: Mutex<VecDeque<(Cursor, Denial)>>,
}

struct Log {
    file: File,
    /// The connections of each rule have their own, so that no flood hides them. All else shares one.
    budgets: BTreeMap<Option<String>, Budget>,
    latest_repeatable: Option<(Record, Instant)>,
}

struct Budget {
    bytes_left: usize,
    lines_left: u32,
    refilled: Instant,
    dropped: u64,
}

impl Denial {
    pub(crate) fn new(destination: String, reason: impl Into<String>, rule: Option<String>) -> Self {
        Self { destination, reason: reason.into(), rule }
    }

    pub(crate) fn unlisted(destination: String) -> Self {
        Self::new(destination.clone(), "it is not on the allow-list", Some(destination))
    }

    fn bytes(&self) -> usize {
        self.destination.len() + self.reason.len() + self.rule.as_ref().map_or(0, String::len)
    }

    /// As a shell takes it.
    pub fn flag(&self) -> Option<String> {
        let quoted = |rule: &String| if rule.contains('[') { format!("'{rule}'") } else { rule.clone() };
        self.rule.as_ref().map(|rule| format!("--allow {}", quoted(rule)))
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.destination, self.reason)?;
        self.flag().map_or(Ok(()), |flag| write!(f, "; {flag} allows it"))
    }
}

impl Record {
    pub fn allowed(kind: Kind, destination: String, rule: &str) -> Self {
        Self {
            kind,
            destination,
            verdict: "allowed",
            rule: Some(rule.into()),
            address: None,
            proxied: false,
            reason: None,
            remedy: None,
            error: None,
        }
    }

    pub fn denied(kind: Kind, denial: &Denial) -> Self {
        let (reason, remedy) = (Some(denial.reason.clone()), denial.flag());
        Self {
            verdict: "denied",
            rule: None,
            reason,
            remedy,
            ..Self::allowed(kind, denial.destination.clone(), "")
        }
    }

    pub fn failed(self, error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..self }
    }
}

impl Journal {
    pub fn new(log: Option<File>) -> Self {
        let log = log.map(|file| {
            // A pipe that nobody reads must not hold up the sandbox.
            let _ = fcntl_getfl(&file).and_then(|flags| fcntl_setfl(&file, flags | OFlags::NONBLOCK));
            Log { file, budgets: BTreeMap::new(), latest_repeatable: None }
        });
        Self { log: log.map(Mutex::new), denials: Mutex::default() }
    }

    /// Each denial after `cursor` once, and the cursor for the next call.
    pub fn denials_since(&self, cursor: Cursor) -> (Vec<Denial>, Cursor) {
        let denials = lock(&self.denials);
        let newer = denials.iter().filter(|(place, _)| *place > cursor).map(|(_, denial)| denial.clone());
        (newer.collect(), denials.back().map_or(0, |(place, _)| *place))
    }

    /// Call it before the sandbox learns of the denial, since its command may end at once.
    pub(crate) fn deny(&self, kind: Kind, denial: Denial) {
        self.write(Record::denied(kind, &denial));
        self.remember(denial);
    }

    pub(crate) fn remember(&self, denial: Denial) {
        let mut denials = lock(&self.denials);
        let place = denials.back().map_or(0, |(place, _)| *place) + 1;
        denials.retain(|(_, known)| *known != denial);
        denials.push_back((place, denial));
        let mut bytes: usize = denials.iter().map(|(_, denial)| denial.bytes()).sum();
        while denials.len() > MAX_DENIALS || bytes > MAX_DENIAL_BYTES {
            bytes -= denials.pop_front().map_or(0, |(_, oldest)| oldest.bytes());
        }
    }

    pub(crate) fn write(&self, record: Record) {
        self.log.iter().for_each(|log| lock(log).take(record.clone()));
    }

    pub(crate) fn flush(&self) {
        if let Some(log) = &self.log {
            let Log { file, budgets, .. } = &mut *lock(log);
            budgets.iter_mut().for_each(|(rule, budget)| budget.own_up(file, rule));
        }
    }
}

impl Log {
    fn take(&mut self, record: Record) {
        let now = Instant::now();
        if matches!(record.kind, Kind::Lookup | Kind::Udp) {
            if matches!(&self.latest_repeatable, Some((latest, at)) if *latest == record && now - *at < REPEAT_WINDOW)
            {
                return;
            }
            self.latest_repeatable = Some((record.clone(), now));
        }
        let rule = record.rule.clone().filter(|_| record.kind != Kind::Lookup);
        let full = Budget { bytes_left: MAX_LOG_BYTES, lines_left: BURST_LINES, refilled: now, dropped: 0 };
        let budget = self.budgets.entry(rule.clone()).or_insert(full);
        let is_written = budget.take_line(now) && {
            budget.own_up(&self.file, &rule);
            budget.append(&self.file, &record)
        };
        budget.dropped += u64::from(!is_written);
    }
}

impl Budget {
    fn take_line(&mut self, now: Instant) -> bool {
        let earned = ((now - self.refilled).as_millis() / LINE_INTERVAL.as_millis()).min(BURST_LINES.into());
        if earned > 0 {
            (self.lines_left, self.refilled) = ((self.lines_left + earned as u32).min(BURST_LINES), now);
        }
        let has_room = self.lines_left > 0 && self.bytes_left > 0;
        self.lines_left -= u32::from(has_room);
        has_room
    }

    fn own_up(&mut self, file: &File, rule: &Option<String>) {
        let line = |count| serde_json::json!({"kind": "dropped", "count": count, "rule": rule});
        if self.dropped > 0 && self.append(file, &line(self.dropped)) {
            self.dropped = 0;
        }
    }

    /// In one write, so that a reader never sees two lines mixed.
    fn append(&mut self, mut file: &File, fields: &impl Serialize) -> bool {
        #[derive(Serialize)]
        struct Line<'a, T> {
            time: String,
            #[serde(flatten)]
            fields: &'a T,
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut line = serde_json::to_vec(&Line { time, fields }).unwrap_or_default();
        line.push(b'\n');
        self.bytes_left = self.bytes_left.saturating_sub(line.len());
        file.write_all(&line).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denial(number: usize) -> Denial {
        Denial::unlisted(format!("n{number}.test"))
    }

    #[test]
    fn a_denial_that_happens_again_is_new_again() {
        let journal = Journal::new(None);
        [0, 1, 0].into_iter().for_each(|number| journal.deny(Kind::Tcp, denial(number)));
        let (denials, cursor) = journal.denials_since(0);
        assert_eq!(denials, [denial(1), denial(0)]);
        assert_eq!(journal.denials_since(cursor), (Vec::new(), cursor));
        journal.deny(Kind::Tcp, denial(0));
        assert_eq!(journal.denials_since(cursor).0, [denial(0)]);
    }

    #[test]
    fn a_flood_is_bounded_and_counted() {
        let (file, sent) = (tempfile::NamedTempFile::new().unwrap(), 3 * BURST_LINES as usize);
        let journal = Journal::new(Some(file.reopen().unwrap()));
        (0..sent).for_each(|number| journal.deny(Kind::Tcp, denial(number)));
        journal.write(Record::allowed(Kind::Tcp, "a.test:80".into(), "a.test"));
        journal.flush();
        assert_eq!(journal.denials_since(0).0.len(), MAX_DENIALS);
        (0..MAX_DENIALS).for_each(|number| journal.remember(Denial::unlisted(format!("{number:250}"))));
        assert!(journal.denials_since(0).0.iter().map(Denial::bytes).sum::<usize>() <= MAX_DENIAL_BYTES);
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines: Vec<serde_json::Value> = text.lines().map(|line| line.parse().unwrap()).collect();
        assert!(lines.len() < 2 * BURST_LINES as usize);
        assert_eq!(
            lines.iter().map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>(),
            sent as u64 + 1
        );
        assert!(text.contains("a.test:80"));
    }
}

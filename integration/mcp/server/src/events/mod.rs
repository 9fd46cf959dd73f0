//! What happens in the sandbox without being a call's result. Each event goes to the audit log, to
//! `sandbox_context` and to whoever has subscribed.

pub mod files;
mod subscription;
mod survey;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
pub use subscription::Subscription;

use crate::budget::Budget;
use crate::hub::Hub;
use crate::ids::Ids;
use crate::lock;

/// How many are kept for those who have not subscribed.
const RECENT: usize = 100;
/// Of a record's own fields.
const RECORD_BYTES: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    PageLoad,
    /// A page can make any number of these, so only subscribers who ask get them.
    PageConsole,
    Download,
    FileChange,
    JobExit,
    EditorSave,
    Component,
    /// Tells one subscriber how many it has missed.
    Lost,
}

#[derive(Serialize)]
pub struct Event {
    pub kind: Kind,
    pub time: String,
    #[serde(flatten)]
    pub ids: Ids,
    pub data: Value,
}

pub struct Events {
    pub files: files::Watcher,
    recent: Mutex<VecDeque<Arc<Event>>>,
    subscribers: Mutex<Vec<Weak<Subscription>>>,
    /// A page or a program can cause events without end, and a full log refuses every sandbox's calls.
    log_share: Budget,
    /// Since the last one that was logged.
    unlogged: AtomicU64,
}

impl Default for Events {
    fn default() -> Self {
        let (files, recent, subscribers, unlogged) = Default::default();
        Self { files, recent, subscribers, log_share: Budget::new(8 << 10, 64 << 20), unlogged }
    }
}

impl Kind {
    /// Those that one can subscribe to.
    pub const ALL: [Self; 7] = [
        Self::PageLoad,
        Self::PageConsole,
        Self::Download,
        Self::FileChange,
        Self::JobExit,
        Self::EditorSave,
        Self::Component,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PageLoad => "page.load",
            Self::PageConsole => "page.console",
            Self::Download => "download",
            Self::FileChange => "file.change",
            Self::JobExit => "job.exit",
            Self::EditorSave => "editor.save",
            Self::Component => "component",
            Self::Lost => "lost",
        }
    }

    pub fn usual() -> Vec<Self> {
        Self::ALL.into_iter().filter(|kind| *kind != Self::PageConsole).collect()
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Event {
    fn new(kind: Kind, ids: Ids, data: Value) -> Arc<Self> {
        Arc::new(Self {
            kind,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            ids,
            data,
        })
    }
}

impl Events {
    /// The oldest first.
    pub fn recent(&self) -> Vec<Arc<Event>> {
        lock(&self.recent).iter().cloned().collect()
    }

    /// It gets the later events of these kinds, until it is dropped.
    pub fn subscribe(&self, context_id: &str, kinds: Vec<Kind>) -> Arc<Subscription> {
        let (subscription, mut all) =
            (Arc::new(Subscription::new(context_id, kinds)), lock(&self.subscribers));
        all.retain(|subscriber| subscriber.strong_count() > 0);
        all.push(Arc::downgrade(&subscription));
        subscription
    }
}

impl Hub {
    /// `ids` are those of the call that has caused it, if one has. It never waits for a subscriber.
    pub fn publish(&self, kind: Kind, ids: Option<&Ids>, data: Value) {
        let event = Event::new(kind, ids.cloned().unwrap_or_else(|| Ids::new(self.id.clone(), None)), data);
        if kind != Kind::PageConsole {
            self.log_event(&event);
            let mut recent = lock(&self.events.recent);
            recent.push_back(event.clone());
            let surplus = recent.len().saturating_sub(RECENT);
            recent.drain(..surplus);
        }
        let subscribers = lock(&self.events.subscribers);
        subscribers.iter().filter_map(Weak::upgrade).for_each(|subscriber| subscriber.offer(&event));
    }

    fn log_event(&self, event: &Event) {
        let Events { log_share, unlogged, .. } = &self.events;
        if log_share.debt().is_some() {
            unlogged.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let mut record = json!({"kind": event.kind, "data": event.data});
        if let count @ 1.. = unlogged.swap(0, Ordering::Relaxed) {
            record["unlogged"] = count.into();
        }
        log_share.spend(RECORD_BYTES + record.to_string().len());
        self.record_object("event", Some(&event.ids), &record);
    }
}

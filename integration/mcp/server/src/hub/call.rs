//! One call while it runs: its ids, its cancellation, and the notes for its result.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use serde_json::Value;
use tokio::sync::SetOnce;

use crate::ids::Ids;
use crate::lock;
use crate::shell::Job;

pub struct Call {
    pub ids: Ids,
    /// The server's address as an HTTP client has named it.
    pub origin: Option<String>,
    /// If a program in the sandbox has made it, the start of the sandbox that this runs in.
    pub inside: Option<SystemTime>,
    /// The definition of the catalogue that the user's own command asks for.
    pub wish: OnceLock<Value>,
    cancellation: SetOnce<()>,
    /// For its result.
    notes: Mutex<Vec<String>>,
    /// The job that it waits for, and whether that is its own.
    job: Mutex<Option<(Arc<Job>, bool)>>,
}

impl Call {
    pub fn new(ids: Ids, origin: Option<String>) -> Arc<Self> {
        Self::of(ids, origin, None)
    }

    pub fn from_inside(ids: Ids, since: SystemTime) -> Arc<Self> {
        Self::of(ids, None, Some(since))
    }

    fn of(ids: Ids, origin: Option<String>, inside: Option<SystemTime>) -> Arc<Self> {
        let (notes, job, wish) = Default::default();
        Arc::new(Self { ids, origin, inside, wish, cancellation: SetOnce::new(), notes, job })
    }

    /// Cancelling the call kills `job` from now on.
    pub fn adopt(&self, job: &Arc<Job>) {
        *lock(&self.job) = Some((job.clone(), true));
        if self.is_cancelled() {
            job.kill();
        }
    }

    /// Cancelling the call only ends its wait for `job`.
    pub fn watch(&self, job: &Arc<Job>) {
        *lock(&self.job) = Some((job.clone(), false));
    }

    pub fn job(&self) -> Option<Arc<Job>> {
        lock(&self.job).clone().map(|(job, _)| job)
    }

    /// Cancelling the call no longer touches its job, which may outlast it.
    pub(super) fn let_go_of_job(&self) {
        *lock(&self.job) = None;
    }

    pub fn cancel(&self) {
        let _ = self.cancellation.set(());
        match lock(&self.job).clone() {
            Some((job, true)) => job.kill(),
            Some((job, false)) => job.update(|_| ()),
            None => {}
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation.initialized()
    }

    pub async fn cancelled(&self) {
        self.cancellation.wait().await;
    }

    /// Adds to the result's `notes`, or to the error's text.
    pub fn note(&self, text: impl Into<String>) {
        lock(&self.notes).push(text.into());
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }
}

//! Gets dialogs, crashes and pages that hang out of a turn's way.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use aio_sys::{Error, Result};
use serde_json::json;
use tokio::time::timeout;

use super::{TOLD, Turn};
use crate::browser::Browser;
use crate::browser::tab::{Dialog, End, Motion, Stage, Tab};
use crate::browser::tabs::BLANK;
use crate::lock;

/// In one call.
const MAX_DIALOGS: usize = 20;
/// How long another client has to answer a dialog.
const GUESTS_TIME: Duration = Duration::from_secs(3);
/// The script of a page that is silent for so long after a time-out is stopped.
const SILENCE: Duration = Duration::from_secs(2);

impl Turn<'_> {
    pub fn open_dialog(&self) -> Option<(Arc<Tab>, Dialog)> {
        self.tabs.dialog_of(&self.tab)
    }

    pub fn is_asking(&self) -> bool {
        self.open_dialog().is_some_and(|(_, dialog)| dialog.is_question())
    }

    pub fn answer(&self, holder: &Tab, accept: bool, text: &str) {
        holder.answer(&self.tabs.cdp, accept, text);
    }

    /// Returns at a question, if the page may ask, or with `true` if there is no end to them.
    pub(super) async fn answer_dialogs(&self, may_ask: bool) -> bool {
        loop {
            let (holder, dialog) = self.tabs.until(|| self.open_dialog()).await;
            let closed = self.tabs.until(|| holder.state().dialog.is_none().then_some(()));
            let is_first = lock(&self.answered).is_empty();
            if is_first && self.tabs.has_guests() && timeout(GUESTS_TIME, closed).await.is_ok() {
                continue;
            }
            let is_question = dialog.is_question();
            if is_question && may_ask {
                return false;
            }
            if lock(&self.answered).len() >= MAX_DIALOGS {
                lock(&self.answered).truncate(1);
                return true;
            }
            self.answer(&holder, !is_question, "");
            lock(&self.answered).push(dialog);
        }
    }

    /// Gets a crash, and any dialog that is open already, out of the way. The turn may go on in a new tab.
    pub async fn cleared(self) -> Result<Self> {
        if self.tab.state().end == Some(End::Crashed) {
            self.call.note(format!("The page at {} had crashed, so the tab is blank now.", self.url()));
            self.guard(self.load(BLANK, Stage::Load), false).await?;
        }
        if self.open_dialog().is_some()
            && let Err(error) = self.guard(self.ping(), false).await
        {
            self.call.note(format!("Before this call, {error}."));
            let (hub, call, limit) = (self.tabs.hub, self.call, self.limit);
            drop(self);
            return Self::begin(hub, call, limit).await;
        }
        Ok(self)
    }

    pub async fn ping(&self) -> Result<()> {
        // An error is an answer too.
        let _ = self.send("Runtime.evaluate", json!({"expression": "0"})).await;
        Ok(())
    }

    /// How long a page may be silent before its tab is given up. It may only be slow, and its history would be lost.
    pub fn patience(&self) -> Duration {
        (self.limit / 3).max(Duration::from_secs(5))
    }

    /// Whether it answers in time, while every dialog is dismissed.
    async fn answers(&self, limit: Duration, probe: impl Future) -> bool {
        let dismiss = async {
            for _ in 0..TOLD {
                self.answer(&self.tabs.until(|| self.open_dialog()).await.0, false, "");
            }
        };
        tokio::select! {
            answered = timeout(limit, probe) => answered.is_ok(),
            () = dismiss => false,
        }
    }

    /// A navigation that is under way holds back every command. Says whether there was one.
    fn stop_navigation(&self) -> bool {
        let is_moving = self.tab.frame(&self.tab.target, |main| main.motion != Motion::Still) == Some(true);
        if is_moving {
            self.tell("Page.stopLoading", json!({}));
        }
        is_moving
    }

    pub(super) async fn time_out(&self) -> Error {
        let late = format!("timed out after {} s", self.limit.as_secs_f64());
        let was_leaving = self.stop_navigation();
        if self.answers(if was_leaving { self.patience() } else { SILENCE }, self.ping()).await {
            return Error::new(format!("{late}: {}", lock(&self.lack)));
        }
        self.rescue(was_leaving)
            .await
            .map_or_else(|error| error, |how| Error::new(format!("{late}: the page hangs, {how}")))
    }

    /// Stops the page's script, or else gives the tab up. Says which. A page that hangs as it is left
    /// would do so each time.
    pub(super) async fn rescue(&self, was_leaving: bool) -> Result<String> {
        self.tell("Runtime.terminateExecution", json!({}));
        // A timer of the page may start it again.
        let probe = async {
            let _ = self.ping().await;
            let pause = json!({"expression": "new Promise(go => setTimeout(go, 100))", "awaitPromise": true});
            let _ = self.send("Runtime.evaluate", pause).await;
        };
        if !was_leaving && self.answers(self.patience(), probe).await {
            return Ok("so its script was stopped".into());
        }
        Ok(format!(
            "so its tab was closed, and the blank tab {} is in its place",
            self.replace().await?.number
        ))
    }

    pub fn was_rescued(&self) -> bool {
        self.was_rescued.load(Ordering::Relaxed)
    }

    async fn replace(&self) -> Result<Arc<Tab>> {
        self.was_rescued.store(true, Ordering::Relaxed);
        let fresh = self.tabs.open(BLANK).await?;
        if *self.tabs.current.borrow() == self.tab.target {
            self.tabs.select(&fresh);
        }
        self.tabs.discard(&self.tab);
        Ok(fresh)
    }

    /// Makes sure that the page can be left. If it hangs, the turn goes on in a new tab.
    pub async fn leave(self) -> Result<Self> {
        if self.tab.state().end.is_some() {
            return Ok(self);
        }
        self.stop_navigation();
        // A new tab's process may still be starting.
        let is_new = self.tab.state().url == BLANK && !self.tab.state().is_set_up;
        if is_new || self.answers(self.patience(), self.ping()).await {
            return Ok(self);
        }
        self.start_over().await
    }

    pub async fn start_over(self) -> Result<Self> {
        let fresh = self.replace().await?;
        let (old, new) = (self.tab.number, fresh.number);
        self.call.note(format!("The page in tab {old} hung, so tab {new} has taken its place."));
        Self::on(Browser::of(self.tabs.hub).await?, fresh, self.call, self.limit).await
    }
}

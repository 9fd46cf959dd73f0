//! One call's turn on a tab: its time limit, and what has changed at its end.

mod rescue;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_sys::{Error, Result, fail};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Browser;
use super::downloads::Saved;
use super::tab::{Dialog, End, Motion, Stage, Tab, TabInfo};
use super::tabs::{PATIENCE, Tabs};
use super::text::{clipped, parsed, text_of};
use crate::component::InUse;
use crate::hub::{Call, Hub};
use crate::lock;

/// Of dialogs and of new tabs, in a result.
const TOLD: usize = 3;

pub struct Turn<'a> {
    pub browser: InUse<Browser>,
    pub tabs: Arc<Tabs>,
    pub tab: Arc<Tab>,
    pub call: &'a Call,
    pub deadline: Instant,
    limit: Duration,
    /// What a time-out says.
    lack: Mutex<String>,
    answered: Mutex<Vec<Dialog>>,
    was_rescued: AtomicBool,
    /// An answer of the page has had its title.
    has_title: AtomicBool,
    pub before: Before,
    _held: OwnedMutexGuard<()>,
}

/// How things were at the start of a turn.
pub struct Before {
    pub moves: u64,
    pub dropped: u64,
    pub windows: u64,
    pub last_tab: u32,
    pub downloads: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Outcome {
    pub tab: u32,
    pub url: String,
    pub title: String,
    /// The page's HTTP status, after a navigation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub navigated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub new_tabs: Vec<TabInfo>,
    /// It waits for browser_dialog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialog: Option<Dialog>,
    /// Alerts are accepted, and questions that were left open are dismissed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub closed_dialogs: Vec<Dialog>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub downloads: Vec<Saved>,
}

impl<'a> Turn<'a> {
    /// On the current tab.
    pub async fn begin(hub: &'static Hub, call: &'a Call, limit: Duration) -> Result<Self> {
        loop {
            let browser = Browser::of(hub).await?;
            let tab = browser.tabs.current_tab().await?;
            let turn = Self::on(browser, tab, call, limit).await?;
            // The call before this one may have lost the tab, or the browser.
            if turn.tab.state().end != Some(End::Closed) && !turn.browser.process.has_ended() {
                return Ok(turn);
            }
        }
    }

    /// On the current tab, with nothing in the way.
    pub async fn ready(hub: &'static Hub, call: &'a Call, limit: Duration) -> Result<Self> {
        Self::begin(hub, call, limit).await?.cleared().await
    }

    /// The tab becomes the current one.
    pub async fn in_new_tab(hub: &'static Hub, call: &'a Call, limit: Duration) -> Result<Self> {
        let browser = Browser::of(hub).await?;
        let tab = browser.tabs.add().await?;
        Self::on(browser, tab, call, limit).await
    }

    pub async fn on(browser: InUse<Browser>, tab: Arc<Tab>, call: &'a Call, limit: Duration) -> Result<Self> {
        let Ok(held) = timeout(limit, tab.turn.clone().lock_owned()).await else {
            fail!("another call has kept tab {} busy for {} s", tab.number, limit.as_secs_f64());
        };
        let tabs = browser.tabs.clone();

        let mut state = tab.state();
        state.ids = Some(call.ids.clone());
        let before = Before {
            moves: state.moves,
            dropped: state.dropped,
            windows: state.windows.0,
            last_tab: tabs.last_number.load(Ordering::Relaxed),
            downloads: lock(&tabs.downloads).begun,
        };
        drop(state);
        let (lack, answered) = (Mutex::new("the page did not answer".into()), Mutex::default());
        Ok(Self {
            browser,
            tabs,
            tab,
            call,
            deadline: Instant::now() + limit,
            limit,
            lack,
            answered,
            was_rescued: false.into(),
            has_title: false.into(),
            before,
            _held: held,
        })
    }

    pub fn send(&self, method: &str, params: Value) -> impl Future<Output = Result<Value>> + use<'_> {
        self.tabs.cdp.send(&self.tab.session, method, params)
    }

    pub fn tell(&self, method: &str, params: Value) {
        self.tabs.cdp.tell(&self.tab.session, method, params);
    }

    /// From the last answer of a turn, which saves asking for it.
    pub fn take_title(&self, frame: &str, answer: &Value) {
        if let Some(title) = answer["title"].as_str().filter(|_| frame == self.tab.target) {
            self.tab.state().title = clipped(title, 300);
            self.has_title.store(true, Ordering::Relaxed);
        }
    }

    /// Its answer may have any text of the page's.
    pub async fn send_for_text(&self, method: &str, order: &Value) -> Result<Value> {
        let (answer, answered) = oneshot::channel();
        let on_reply =
            |reply: Result<&RawValue, &RawValue>| drop(answer.send(reply.map(parsed).map_err(parsed)));
        self.tabs.cdp.request(&self.tab.session, method, order, Box::new(on_reply));
        let reply = answered.await.map_err(|_| Error::new("the browser has ended"))?;
        reply.map_err(|error| Error::new(clipped(text_of(&error["message"]), 300)))
    }

    /// Sets what a time-out says.
    pub fn lacks(&self, what: impl Into<String>) {
        *lock(&self.lack) = what.into();
    }

    /// Does work that only reads. It dismisses any question that the page asks.
    pub async fn read<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.guard(work, false).await?;
        done.ok_or_else(|| Error::new("a dialog is in the way"))
    }

    /// Does work that the page may answer with a question, which ends it without a result.
    pub async fn act<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.guard(work, true).await
    }

    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>, asks: bool) -> Result<Option<T>> {
        let was_crashed = self.tab.state().end == Some(End::Crashed);
        let end = || self.tab.state().end.filter(|end| !was_crashed || *end == End::Closed);
        let done = tokio::select! {
            biased;
            end = self.tabs.until(end) => Err(self.loss(end)),
            done = work => done.map(Some),
            is_endless = self.answer_dialogs(asks) => match is_endless {
                true => fail!("the page opens endless dialogs, {}", self.rescue(false).await?),
                false => return Ok(None),
            },
            why = self.browser.process.ended() => return Err(self.browser_loss(&why)),
            () = sleep_until(self.deadline) => return Err(self.time_out().await),
        };
        if done.is_err() && self.tabs.cdp.has_ended() {
            let why = timeout(PATIENCE, self.browser.process.ended()).await;
            return Err(why.map_or_else(|_| self.tabs.give_up(), |why| self.browser_loss(&why)));
        }
        done.map_err(|error| end().map_or(error, |end| self.loss(end)))
    }

    /// Does work that needs nothing of the page.
    pub async fn unguarded<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(self.tabs.give_up()))
    }

    fn browser_loss(&self, why: &str) -> Error {
        self.explain_limits();
        Error::new(format!("the browser has ended, as {why}")).with_remedy("the next call starts it again")
    }

    fn loss(&self, end: End) -> Error {
        if end == End::Closed {
            return Error::new(format!("tab {} was closed", self.tab.number));
        }
        self.explain_limits();
        Error::new(format!("the page in tab {} has crashed", self.tab.number))
    }

    fn explain_limits(&self) {
        super::chromium::limits_note(self.tabs.hub).into_iter().for_each(|note| self.call.note(note));
    }

    pub fn url(&self) -> String {
        clipped(&self.tab.state().url, 200)
    }

    /// Waits for `found` until the deadline.
    pub async fn at_most<T>(&self, found: impl FnMut() -> Option<T>) -> Option<T> {
        // The guard must not be first.
        timeout_at(self.deadline - self.limit / 50, self.tabs.until(found)).await.ok()
    }

    /// Says what has changed.
    pub async fn finish(&self) -> Result<Outcome> {
        let downloads = self.await_downloads().await?;
        let tab = if self.tab.state().end == Some(End::Closed) {
            self.call.note(format!("Tab {} has closed.", self.tab.number));
            self.tabs.current_tab().await?
        } else {
            self.tab.clone()
        };
        let dialog = self.open_dialog().map(|(_, dialog)| dialog);
        let mut opened = self.tabs.listed();
        opened.retain(|other| other.number > self.before.last_tab && other.number != tab.number);
        opened.truncate(TOLD);
        let has_title = self.has_title.load(Ordering::Relaxed)
            && tab.number == self.tab.number
            && tab.state().moves == self.before.moves;
        if dialog.is_some() {
            self.call
                .note("The page waits on a dialog. Answer it with browser_dialog; other actions dismiss it.");
        }
        if !has_title || !opened.is_empty() {
            futures_util::future::join_all(opened.iter().chain([&tab]).map(|tab| self.tabs.refresh(tab)))
                .await;
        }
        self.explain_denials().await;
        let state = tab.state();
        let navigated = tab.number == self.tab.number && state.moves != self.before.moves;
        let (url, title, status) = (clipped(&state.url, 1000), state.title.clone(), state.status);
        drop(state);
        Ok(Outcome {
            tab: tab.number,
            url,
            title,
            status: status.filter(|_| navigated),
            navigated,
            new_tabs: opened.iter().map(|tab| tab.info("")).collect(),
            dialog,
            closed_dialogs: lock(&self.answered).iter().take(TOLD).cloned().collect(),
            downloads,
        })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // A load that goes on is still this call's.
        let is_loading =
            |main: &mut super::tab::Frame| main.stage < Stage::Load || main.motion != Motion::Still;
        if self.tab.frame(&self.tab.target, is_loading) != Some(true) && !self.tab.state().has_news {
            self.tab.state().ids = None;
        }
    }
}

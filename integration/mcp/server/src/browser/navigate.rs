//! Goes to a page, and waits for what an action has set off.

use std::time::Duration;

use aio_sys::{Result, fail};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::tab::{Motion, Stage, State, Tab};
use super::tabs::BLANK;
use super::text::{clipped, text_of};
use super::turn::Turn;
use crate::hub::Hub;
use crate::ids::Ids;
use crate::lock;
use crate::look::Look;

/// How many rounds of [`Turn::soon`] a navigation or a download that the page has asked for may take to start.
const START: u32 = 20;
const ROUND: Duration = Duration::from_millis(50);
const MAX_URL_BYTES: usize = 2 << 20;

pub enum Go {
    To(String),
    Back,
    Forward,
    Reload,
}

/// Completes an address, and holds it against the rules for `browser_navigate`.
pub fn permitted(hub: &Hub, ids: &Ids, typed: &str) -> Result<String> {
    let url = aio_rules::complete_url(typed);
    if url.is_empty() || url.len() > MAX_URL_BYTES {
        fail!("the url is empty, or over 2M");
    }
    if url.starts_with("javascript:") {
        fail!("a javascript: address is no page; use browser_evaluate");
    }
    hub.permit(ids, "browser_navigate", json!({"url": url})).map(|()| url)
}

fn has_reached(tab: &Tab, frame: &str, stage: Stage) -> bool {
    tab.frame(frame, |frame| frame.motion == Motion::Still && frame.stage >= stage).unwrap_or(true)
}

impl Turn<'_> {
    pub async fn go(self, go: Go, stage: Stage) -> Result<Self> {
        let (hub, first) = (self.tabs.hub, self.tab.number);
        let (url, entry) = match &go {
            Go::To(typed) => (permitted(hub, &self.call.ids, typed)?, Value::Null),
            Go::Back => self.history_entry(-1, "earlier").await?,
            Go::Forward => self.history_entry(1, "later").await?,
            Go::Reload => self.history_entry(0, "current").await?,
        };
        // A server in the sandbox is about to read the project's files.
        let (_look, turn) = tokio::try_join!(Look::take(hub, self.call), self.leave())?;
        let work = async {
            match go {
                Go::Back | Go::Forward if turn.tab.number == first => {
                    turn.travel("Page.navigateToHistoryEntry", json!({"entryId": entry}), &url, stage).await
                }
                Go::Reload if turn.tab.number == first => {
                    turn.travel("Page.reload", json!({}), &url, stage).await
                }
                _ => turn.load(&url, stage).await,
            }
        };
        let is_stuck = tokio::select! {
            done = turn.guard(work, true) => done.map(|_| false)?,
            () = turn.stall() => true,
        };
        if !is_stuck {
            return Ok(turn);
        }
        let turn = turn.start_over().await?;
        turn.guard(turn.load(&url, stage), true).await?;
        Ok(turn)
    }

    /// Returns if the old page does not make way, though no server is being waited for.
    async fn stall(&self) {
        let mut stalled = 0;
        while stalled < self.patience().as_secs() {
            sleep(Duration::from_secs(1)).await;
            let state = self.tab.state();
            let is_stalled =
                state.moves == self.before.moves && state.url != BLANK && state.awaited.is_none();
            stalled = if is_stalled && !self.was_rescued() { stalled + 1 } else { 0 };
        }
    }

    /// Waits for what may never come. Each round takes an answer of the page, so a busy machine gets longer.
    async fn soon<T>(&self, rounds: u32, found: impl FnMut() -> Option<T>) -> Option<T> {
        let pass = async {
            for _ in 0..rounds {
                sleep(ROUND).await;
                let _ = self.ping().await;
            }
        };
        tokio::select! {
            biased;
            found = self.tabs.until(found) => Some(found),
            () = pass => None,
        }
    }

    /// A navigation before that would lose its events, and Chromium's renderer often crashes if one overtakes
    /// `Emulation.setFocusEmulationEnabled`.
    pub async fn await_set_up(&self) {
        let is_settled = |state: &State| state.is_set_up || state.end.is_some();
        self.tabs.until(|| is_settled(&self.tab.state()).then_some(())).await;
    }

    async fn history_entry(&self, step: isize, which: &str) -> Result<(String, Value)> {
        let history = self.guard(self.send("Page.getNavigationHistory", json!({})), false).await?;
        let history = history.unwrap_or_default();
        let at = history["currentIndex"].as_u64().and_then(|at| (at as usize).checked_add_signed(step));
        let Some(entry) = at.and_then(|at| history["entries"].get(at)) else {
            fail!("tab {} has no {which} page", self.tab.number);
        };
        Ok((permitted(self.tabs.hub, &self.call.ids, text_of(&entry["url"]))?, entry["id"].clone()))
    }

    fn start(&self, url: &str) -> u64 {
        self.lacks(format!("{} did not answer", clipped(url, 200)));
        let mut state = self.tab.state();
        (state.failure, state.awaited) = (None, None);
        state.moves
    }

    pub async fn load(&self, url: &str, stage: Stage) -> Result<()> {
        self.await_set_up().await;
        let moves = self.start(url);
        let answer = match self.send("Page.navigate", json!({"url": url})).await {
            Err(error) if error.to_string().contains("invalid URL") => {
                fail!("{:?} is not a valid url", clipped(url, 200))
            }
            answer => answer?,
        };
        let (loader, error) = (answer["loaderId"].as_str(), text_of(&answer["errorText"]));
        if answer["isDownload"] == true {
            self.tabs.until(|| self.has_new_download().then_some(())).await;
            return Ok(());
        }
        if error == "net::ERR_ABORTED" {
            // A browser that is older does not say that it is a download.
            if self.soon(START, || self.has_new_download().then_some(())).await.is_some() {
                return Ok(());
            }
            return Err(self.failure(url, error).await);
        }
        let has_arrived = || {
            let state = self.tab.state();
            loader.map_or(state.moves != moves, |loader| state.loaders.iter().any(|known| known == loader))
        };
        self.tabs.until(|| has_arrived().then_some(())).await;
        if !error.is_empty() {
            self.tab.state().failure.get_or_insert_with(|| (url.into(), error.into()));
        }
        self.arrive(stage).await
    }

    async fn travel(&self, method: &str, params: Value, url: &str, stage: Stage) -> Result<()> {
        self.await_set_up().await;
        let moves = self.start(url);
        self.send(method, params).await?;
        self.tabs.until(|| (self.tab.state().moves != moves || self.has_new_download()).then_some(())).await;
        self.arrive(stage).await
    }

    async fn arrive(&self, stage: Stage) -> Result<()> {
        self.check_arrival().await?;
        let awaited = match stage {
            Stage::NetworkIdle => "its requests did not come to rest",
            _ => "it did not finish loading",
        };
        self.lacks(format!(
            "{} is open, but {awaited}; use it as it is, or give another wait_until",
            self.url()
        ));
        self.tabs.until(|| has_reached(&self.tab, &self.tab.target, stage).then_some(())).await;
        self.check_arrival().await
    }

    /// An answer with an HTTP error is still a page.
    async fn check_arrival(&self) -> Result<()> {
        let failure = self.tab.state().failure.clone();
        match failure {
            Some((url, error))
                if !["net::ERR_HTTP_RESPONSE_CODE_FAILURE", "net::ERR_ABORTED"].contains(&&*error) =>
            {
                Err(self.failure(&url, &error).await)
            }
            _ => Ok(()),
        }
    }

    pub fn has_new_download(&self) -> bool {
        lock(&self.tabs.downloads).since(self.before.downloads, self.tab.family).next().is_some()
    }

    /// Waits for the navigation, window or download that an action in `frame` has set off.
    pub async fn settle(&self, frame: &str, starts_download: bool) -> Result<()> {
        let (tab, frames) = (&self.tab, [frame, &self.tab.target]);
        let is = |motion| frames.iter().any(|id| tab.frame(id, |frame| frame.motion == motion) == Some(true));
        if self.soon(START, || (!is(Motion::Asked)).then_some(())).await.is_none() {
            for id in frames {
                tab.frame(id, |frame| frame.motion = Motion::Still);
            }
        }
        self.lacks("the action was done, but the page that it leads to did not answer");
        self.tabs.until(|| (!is(Motion::Started)).then_some(())).await;
        let has_moved = || tab.state().moves != self.before.moves;
        if has_moved() || frame != tab.target {
            let is_read = || frames.iter().all(|id| has_reached(tab, id, Stage::DomContentLoaded));
            if self.at_most(|| is_read().then_some(())).await.is_none() {
                self.call.note("The page is still loading.");
            }
        }
        if has_moved() {
            self.check_arrival().await?;
        } else if tab.state().dropped != self.before.dropped {
            self.soon(START, || self.has_new_download().then_some(())).await;
        }
        let (windows, has_address) = tab.state().windows;
        if windows != self.before.windows {
            self.await_window(has_address).await;
        }
        if starts_download
            && self.at_most(|| (self.has_new_download() || has_moved()).then_some(())).await.is_none()
        {
            self.call.note("The page has asked for a download, which has not started yet.");
        }
        Ok(())
    }

    async fn await_window(&self, has_address: bool) {
        let opened = || self.tabs.find(|tab| tab.number > self.before.last_tab);
        let Some(window) = self.soon(START * 2, opened).await else { return };
        let is_there = || {
            let is_loaded =
                window.state().url != BLANK && has_reached(&window, &window.target, Stage::DomContentLoaded);
            !has_address || is_loaded || window.state().end.is_some() || self.has_new_download()
        };
        self.at_most(|| is_there().then_some(())).await;
        if self.has_new_download() && window.state().moves == 0 {
            self.tabs.discard(&window);
        }
    }
}

//! Follows every tab of the browser, whoever has opened it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_sys::{Error, Result, fail};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::cdp::{BROWSER, Cdp};
use super::downloads::Downloads;
use super::tab::{Dialog, End, Frame, State, Tab, TabInfo};
use super::text::{URL_BYTES, clipped, parsed, text_of};
use super::world::joined;
use crate::events::Kind;
use crate::hub::Hub;
use crate::lock;

/// Beyond it, the tools open none and a page's popups are closed.
const MAX_TABS: usize = 24;
/// After so many, the page that opens them is closed too.
const MAX_REFUSED_POPUPS: u32 = 8;
/// How long the browser's own process may take over a command.
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const BLANK: &str = "about:blank";
pub const HIDDEN: &str = "about:blank#download";

pub struct Tabs {
    pub hub: &'static Hub,
    pub cdp: Arc<Cdp>,
    pub current: watch::Sender<String>,
    /// In the order of their numbers.
    open: Mutex<Vec<Arc<Tab>>>,
    pub last_number: AtomicU32,
    pub downloads: Mutex<Downloads>,
    /// The sessions of other clients of the whole browser.
    guests: Mutex<HashSet<String>>,
    pub is_guarded: AtomicBool,
    changed: Notify,
}

impl Tabs {
    pub fn watch(hub: &'static Hub, cdp: Arc<Cdp>, current: watch::Sender<String>) -> Arc<Self> {
        let tabs = Arc::new(Self {
            hub,
            cdp,
            current,
            open: Mutex::default(),
            last_number: 0.into(),
            downloads: Mutex::default(),
            guests: Mutex::default(),
            is_guarded: false.into(),
            changed: Notify::new(),
        });
        let own = tabs.clone();
        tabs.cdp.listen(BROWSER, move |method, params| own.on_event(method, &parsed(params)));
        let pages = json!([{"type": "page"}]);
        let attach =
            json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": pages});
        tabs.cdp.tell(BROWSER, "Target.setAutoAttach", attach);
        tabs.claim_downloads();
        tabs
    }

    pub fn tell_change(&self) {
        self.changed.notify_waiters();
    }

    /// Waits for the events that make `found` return something.
    pub async fn until<T>(&self, mut found: impl FnMut() -> Option<T>) -> T {
        loop {
            let change = self.changed.notified();
            match found() {
                Some(found) => return found,
                None => change.await,
            }
        }
    }

    pub fn find(&self, is_it: impl Fn(&Tab) -> bool) -> Option<Arc<Tab>> {
        lock(&self.open).iter().find(|tab| is_it(tab)).cloned()
    }

    /// A dialog of any tab of its family holds a tab up.
    pub fn dialog_of(&self, held: &Tab) -> Option<(Arc<Tab>, Dialog)> {
        let holder = self.find(|tab| tab.family == held.family && tab.state().dialog.is_some())?;
        let dialog = holder.state().dialog.clone()?;
        Some((holder, dialog))
    }

    pub fn listed(&self) -> Vec<Arc<Tab>> {
        lock(&self.open).iter().filter(|tab| !tab.is_hidden).cloned().collect()
    }

    pub fn infos(&self) -> Vec<TabInfo> {
        let current = self.current.borrow().clone();
        self.listed().iter().map(|tab| tab.info(&current)).collect()
    }

    pub fn numbered(&self, number: u32) -> Result<Arc<Tab>> {
        self.find(|tab| tab.number == number && !tab.is_hidden).ok_or_else(|| {
            let numbers = Vec::from_iter(self.listed().iter().map(|tab| tab.number.to_string()));
            Error::new(format!("there is no tab {number}, only {}", numbers.join(", ")))
        })
    }

    pub fn has_guests(&self) -> bool {
        !lock(&self.guests).is_empty()
    }

    /// Opens one if another client has closed the last.
    pub async fn current_tab(&self) -> Result<Arc<Tab>> {
        let current = self.current.borrow().clone();
        match self.find(|tab| tab.target == current) {
            Some(tab) => Ok(tab),
            None => self.open(BLANK).await.inspect(|tab| self.select(tab)),
        }
    }

    /// Opens a blank one, and selects it.
    pub async fn add(&self) -> Result<Arc<Tab>> {
        self.check_room()?;
        self.open(BLANK).await.inspect(|tab| self.select(tab))
    }

    fn check_room(&self) -> Result<()> {
        if self.listed().len() >= MAX_TABS {
            fail!("{MAX_TABS} tabs are open, which is the most; close one with browser_tabs");
        }
        Ok(())
    }

    pub async fn open(&self, url: &str) -> Result<Arc<Tab>> {
        let open = async {
            let made = self.cdp.send(BROWSER, "Target.createTarget", json!({"url": url})).await?;
            Ok(self.until(|| self.find(|tab| made["targetId"] == tab.target)).await)
        };
        timeout(PATIENCE, open).await.unwrap_or_else(|_| Err(self.give_up()))
    }

    /// Ends a browser whose own process no longer answers.
    pub fn give_up(&self) -> Error {
        if let Some(browser) = self.hub.browser.peek().filter(|known| Arc::ptr_eq(&known.cdp, &self.cdp)) {
            self.hub.browser.retire(self.hub, &browser, "it had stopped answering".into());
        }
        Error::new("the browser does not answer, so it was stopped")
            .with_remedy("the next call starts it again")
    }

    pub fn select(&self, tab: &Tab) {
        self.current.send_replace(tab.target.clone());
        self.cdp.tell(BROWSER, "Target.activateTarget", json!({"targetId": tab.target}));
    }

    /// The last one makes way for a blank one, since a browser may end with its last tab.
    pub async fn close(&self, tab: &Tab) -> Result<()> {
        if self.listed().iter().all(|other| other.number == tab.number) {
            self.open(BLANK).await?;
        }
        self.discard(tab);
        Ok(())
    }

    pub fn discard(&self, tab: &Tab) {
        self.cdp.tell(BROWSER, "Target.closeTarget", json!({"targetId": tab.target}));
        self.forget(tab);
    }

    fn forget(&self, tab: &Tab) {
        lock(&self.open).retain(|other| other.target != tab.target);
        self.cdp.abandon(&tab.session);
        self.stop_console(tab);
        tab.state().end = Some(End::Closed);
        if *self.current.borrow() == tab.target {
            let listed = self.listed();
            let next = listed.iter().rfind(|other| other.family == tab.family).or(listed.last());
            self.current.send_replace(next.map(|next| next.target.clone()).unwrap_or_default());
        }
        self.tell_change();
    }

    fn on_event(self: &Arc<Self>, method: &str, params: &Value) {
        let (session, info) = (text_of(&params["sessionId"]), &params["targetInfo"]);
        match method {
            "Target.attachedToTarget" if info["type"] == "browser" => {
                lock(&self.guests).insert(session.into());
            }
            // Any further session of a tab is somebody else's, or the console log's.
            "Target.attachedToTarget"
                if info["type"] == "page" && self.find(|tab| info["targetId"] == tab.target).is_none() =>
            {
                self.adopt(session, info);
            }
            "Target.detachedFromTarget" => {
                lock(&self.guests).remove(session);
                self.find(|tab| tab.session == session).inspect(|tab| self.forget(tab));
            }
            "Browser.downloadWillBegin" => self.begin_download(params),
            "Browser.downloadProgress" => self.follow_download(params),
            "Fetch.requestPaused" => self.judge_request(params),
            _ => return,
        }
        self.tell_change();
    }

    fn adopt(self: &Arc<Self>, session: &str, info: &Value) {
        let (target, url) = (text_of(&info["targetId"]).to_owned(), text_of(&info["url"]));
        let opener = self.find(|tab| info["openerId"] == tab.target);
        if info["openerId"].is_string() && self.check_room().is_err() {
            return self.refuse_popup(session, &target, opener.as_deref());
        }
        let is_hidden = url == HIDDEN && opener.is_none();
        let number = if is_hidden { 0 } else { self.last_number.fetch_add(1, Ordering::Relaxed) + 1 };
        let state = State {
            url: if url.is_empty() { BLANK.into() } else { clipped(url, URL_BYTES) },
            frames: HashMap::from([(target.clone(), Frame::default())]),
            ids: opener.as_ref().and_then(|opener| opener.state().ids.clone()),
            ..State::default()
        };
        let tab = Arc::new(Tab {
            number,
            target,
            session: session.into(),
            family: opener.map_or(number, |opener| opener.family),
            is_hidden,
            turn: Arc::default(),
            state: state.into(),
            logs: Mutex::default(),
        });
        lock(&self.open).push(tab.clone());
        if !is_hidden && self.current.borrow().is_empty() {
            self.current.send_replace(tab.target.clone());
        }
        let (tabs, own) = (self.clone(), tab.clone());
        self.cdp.listen(session, move |method, params| tabs.on_tab_event(&own, method, params));
        let own = tab.clone();
        let take_tree = move |reply: Result<&RawValue, &RawValue>| {
            reply.into_iter().for_each(|tree| own.state().take_tree(&parsed(tree)["frameTree"]));
        };
        let tell = |method, params| self.cdp.tell(session, method, params);
        tell("Page.enable", json!({}));
        self.cdp.request(session, "Page.getFrameTree", &json!({}), Box::new(take_tree));
        tell("Page.setLifecycleEventsEnabled", json!({"enabled": true}));
        tell(
            "Network.enable",
            json!({"maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 1}),
        );
        // A file that the agent has just edited must not come from the cache.
        tell("Network.setCacheDisabled", json!({"cacheDisabled": true}));
        self.say_online(session);
        let source = joined(&[include_str!("script/online.js")]) + "()";
        tell("Page.addScriptToEvaluateOnNewDocument", json!({"source": source}));
        // Otherwise only the tab in front is drawn and has the focus.
        let (tabs, own) = (self.clone(), tab.clone());
        let set_up = move |_: Result<&RawValue, &RawValue>| {
            own.state().is_set_up = true;
            tabs.tell_change();
        };
        self.cdp.request(
            session,
            "Emulation.setFocusEmulationEnabled",
            &json!({"enabled": true}),
            Box::new(set_up),
        );
        tell("Runtime.runIfWaitingForDebugger", json!({}));
        if !is_hidden {
            tokio::spawn(self.clone().start_console(tab));
        }
    }

    /// With only a loopback, `navigator.onLine` is false and apps stop fetching. The figures throttle nothing.
    fn say_online(&self, session: &str) {
        let online =
            json!({"offline": false, "latency": 1, "downloadThroughput": -1, "uploadThroughput": -1});
        self.cdp.tell(session, "Network.overrideNetworkState", online);
    }

    fn refuse_popup(&self, session: &str, target: &str, opener: Option<&Tab>) {
        self.cdp.tell(session, "Runtime.runIfWaitingForDebugger", json!({}));
        self.cdp.tell(BROWSER, "Target.closeTarget", json!({"targetId": target}));
        let note = |text: String| self.hub.sandbox.note(text);
        note(format!("A page's popup was closed, since {MAX_TABS} tabs are open, which is the most."));
        let Some(opener) = opener else { return };
        opener.state().refused_popups += 1;
        if opener.state().refused_popups >= MAX_REFUSED_POPUPS {
            note(format!("Tab {} opened endless popups, so it was closed with them.", opener.number));
            if self.listed().iter().all(|tab| tab.family == opener.family) {
                self.cdp.tell(BROWSER, "Target.createTarget", json!({"url": BLANK}));
            }
            self.cdp.tell(&opener.session, "Runtime.terminateExecution", json!({}));
            let is_its = |tab: &&Arc<Tab>| tab.family == opener.family && tab.number >= opener.number;
            self.listed().iter().filter(is_its).for_each(|tab| self.discard(tab));
        }
    }

    fn on_tab_event(self: &Arc<Self>, tab: &Arc<Tab>, method: &str, params: &RawValue) {
        match method.split_once('.').unwrap_or_default() {
            ("Page", event) => {
                // The next document may be in another process. A command that is sent now waits for that.
                if event == "frameStartedNavigating" {
                    self.say_online(&tab.session);
                }
                let had_news = tab.state().has_news;
                tab.state().follow(&tab.target, event, &parsed(params));
                if !had_news && tab.state().has_news {
                    let (tabs, tab) = (self.clone(), tab.clone());
                    tokio::spawn(async move { tabs.refresh(&tab).await });
                }
            }
            ("Network", event) => return tab.follow_request(event, params),
            ("Fetch", "requestPaused") => self.force_download(tab, &parsed(params)),
            ("Inspector", "targetCrashed") => {
                let mut state = tab.state();
                (state.end, state.dialog) = (Some(End::Crashed), None);
            }
            ("Inspector", "targetReloadedAfterCrash") => tab.state().end = None,
            _ => return,
        }
        self.tell_change();
    }

    /// Reads the title, which has no event, and publishes a load that waits for it. The browser's own process
    /// has it in the history, so a page that is busy holds nothing up.
    pub async fn refresh(&self, tab: &Tab) {
        let moves = tab.state().moves;
        let history =
            timeout(PATIENCE, self.cdp.send(&tab.session, "Page.getNavigationHistory", json!({}))).await;
        let history = history.ok().and_then(Result::ok).unwrap_or_default();
        let entry = history["currentIndex"].as_u64().and_then(|at| history["entries"].get(at as usize));
        let mut state = tab.state();
        match entry {
            Some(entry) => state.title = clipped(text_of(&entry["title"]), 300),
            None if state.moves != moves => return,
            None => {}
        }
        if std::mem::take(&mut state.has_news) && !tab.is_hidden && state.failure.is_none() {
            let data =
                json!({"url": state.url, "title": state.title, "tab": tab.number, "status": state.status});
            // With no call under way, the next load is nobody's.
            state.ids.take_if(|_| tab.turn.try_lock().is_ok());
            let ids = state.load_ids.take();
            drop(state);
            self.hub.publish(Kind::PageLoad, ids.as_ref(), data);
        }
    }
}

//! The agent's browser.

pub mod act;
pub mod cdp;
pub mod chromium;
pub mod downloads;
mod evaluate;
pub mod keys;
pub mod logs;
pub mod navigate;
mod network;
pub mod read;
pub mod screenshot;
pub mod tab;
mod tabs;
pub mod text;
pub mod turn;
mod world;

use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Error, Result};
use cdp::Cdp;
use downloads::Saved;
pub use navigate::Go;
use schemars::JsonSchema;
use serde::Serialize;
pub use tab::TabInfo;
use tab::{Dialog, Stage, Tab};
use tabs::{BLANK, PATIENCE, Tabs};
use tokio::sync::watch;
use turn::{Outcome, Turn};

use crate::component::{InUse, Instance, Process};
use crate::hub::{Call, Hub};
use crate::ids::Ids;
use crate::lock;

/// For a page to load, unless the call gives its own.
pub const LOAD_LIMIT: Duration = Duration::from_secs(30);
/// A tab that waits for another client's leave to start is never set up before that.
const SET_UP_LIMIT: Duration = Duration::from_secs(2);

const FLAGS: &[&str] = &[
    "--window-size=1280,720",
    "--hide-scrollbars",
    "--disable-popup-blocking",
    // All frames of a tab are then in one process and one session. It would guard nothing without `--sandbox`.
    "--disable-site-isolation-trials",
    // A page that comes back from it has no load events.
    "--disable-back-forward-cache",
    BLANK,
];

pub struct Browser {
    process: Arc<Process>,
    pub cdp: Arc<Cdp>,
    /// The target id of the tab that the tools act on. Empty while there is none.
    pub current: watch::Sender<String>,
    tabs: Arc<Tabs>,
}

/// For `sandbox_context`.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    tabs: Vec<TabInfo>,
    /// The latest first.
    downloads: Vec<Saved>,
}

impl Instance for Browser {
    const NAME: &str = "browser";
    const LOSS: &str = "Its tabs and cookies are gone.";

    fn process(&self) -> &Process {
        &self.process
    }

    fn has_unsaved_work(&self) -> bool {
        lock(&self.tabs.downloads).are_under_way()
    }
}

impl Browser {
    /// Starts it if it does not run.
    pub async fn of(hub: &'static Hub) -> Result<InUse<Self>> {
        // Its pipe closes a moment before its end is known.
        if let Some(dying) = hub.browser.peek().filter(|browser| browser.cdp.has_ended())
            && tokio::time::timeout(PATIENCE, dying.process.ended()).await.is_err()
        {
            dying.tabs.give_up();
        }
        hub.browser.get(hub, Self::start(hub)).await.inspect(|browser| browser.tabs.follow_policy())
    }

    async fn start(hub: &'static Hub) -> Result<Self> {
        let (process, cdp) = chromium::start(hub, &hub.browser, FLAGS).await?;
        let current = watch::Sender::new(String::new());
        let tabs = Tabs::watch(hub, cdp.clone(), current.clone());
        tokio::select! {
            _ = tabs.until(|| tabs.listed().pop()) => {}
            error = process.failure() => return Err(chromium::with_limits(hub, error)),
            () = tokio::time::sleep(PATIENCE) => {
                return Err(chromium::with_limits(hub, Error::new("the browser has opened no tab")));
            }
        }
        Ok(Self { process, cdp, current, tabs })
    }

    pub fn summary(&self) -> Summary {
        let mut tabs = self.tabs();
        let mut others = 0..10;
        tabs.retain(|tab| tab.current || others.next().is_some());
        Summary { tabs, downloads: lock(&self.tabs.downloads).saved().into_iter().take(5).collect() }
    }

    /// With the titles as they were last read.
    pub fn tabs(&self) -> Vec<TabInfo> {
        self.tabs.infos()
    }

    /// With the titles as they are now.
    pub async fn fresh_tabs(&self) -> Vec<TabInfo> {
        futures_util::future::join_all(self.tabs.listed().iter().map(|tab| self.tabs.refresh(tab))).await;
        self.tabs()
    }

    pub fn select_tab(&self, number: u32) -> Result<()> {
        self.tabs.numbered(number).map(|tab| self.tabs.select(&tab))
    }

    /// It is blank, and becomes the current one.
    pub async fn open_tab(&self) -> Result<()> {
        self.tabs.add().await.map(drop)
    }

    pub async fn close_tab(&self, number: u32) -> Result<()> {
        self.tabs.close(&*self.tabs.numbered(number)?).await
    }

    /// The current tab's dialog, and the tab that has opened it.
    pub fn open_dialog(&self) -> Option<(Arc<Tab>, Dialog)> {
        self.tabs.dialog_of(&*self.current_tab()?)
    }

    fn current_tab(&self) -> Option<Arc<Tab>> {
        self.tabs.find(|tab| tab.target == *self.current.borrow())
    }

    /// As [`Turn::await_set_up`] does, for every tab.
    pub async fn await_set_up(&self) {
        let is_new = |tab: &Tab| {
            let state = tab.state();
            !state.is_set_up && state.end.is_none()
        };
        let _ = tokio::time::timeout(
            SET_UP_LIMIT,
            self.tabs.until(|| self.tabs.find(is_new).is_none().then_some(())),
        )
        .await;
    }

    /// Gives an address that is only a path, as a snapshot shows a link, the origin of the current page.
    pub fn resolve(&self, address: &str) -> Option<String> {
        let page = self.current_tab()?.state().url.clone();
        let (scheme, rest) =
            page.split_once("://").filter(|(scheme, _)| ["http", "https"].contains(scheme))?;
        let is_path = address.starts_with('/') && !address.starts_with("//");
        Some(format!("{scheme}://{}{address}", rest.split('/').next()?)).filter(|_| is_path)
    }

    /// In the current tab, under the policy, for a caller that is no tool. An error includes its notes.
    pub async fn navigate(hub: &'static Hub, ids: &Ids, go: Go) -> Result<Outcome> {
        let call = Call::new(ids.clone(), None);
        let done =
            async { Turn::begin(hub, &call, LOAD_LIMIT).await?.go(go, Stage::Commit).await?.finish().await }
                .await;
        done.map_err(|error| Error::new([vec![format!("{error}.")], call.take_notes()].concat().join(" ")))
    }
}

//! The tools that go to addresses.

use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Result, fail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Seconds, limit};
use crate::browser::downloads::{self, Saved};
use crate::browser::navigate::permitted;
use crate::browser::tab::Stage;
use crate::browser::turn::{Outcome, Turn};
use crate::browser::{Browser, Go, LOAD_LIMIT, TabInfo};
use crate::hub::{Call, Hub};
use crate::tools::{Effect, OwnTool};

const DOWNLOAD_LIMIT: Duration = Duration::from_secs(120);
const TABS_TOLD: usize = 30;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Navigate {
    /// localhost is the sandbox's own.
    url: Option<String>,
    /// In place of a url.
    action: Option<Step>,
    /// Default load.
    #[serde(alias = "waitUntil", alias = "wait")]
    wait_until: Option<Stage>,
    /// Then also wait until this target is visible.
    wait_for: Option<String>,
    /// In seconds. Default 30.
    timeout: Option<Seconds>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Step {
    Back,
    Forward,
    Reload,
}

impl OwnTool for Navigate {
    const NAME: &str = "browser_navigate";
    const TITLE: &str = "Open a page";
    const DESCRIPTION: &str = "Open a url in the sandbox's browser, or go back, forward or reload. With only wait_for, \
        wait on the current page. Read the page with browser_snapshot.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Outcome;

    fn check(&self) -> Result<(), String> {
        match (&self.url, self.action, &self.wait_for) {
            (None, None, None) => Err("missing field `url`".into()),
            (Some(_), Some(_), _) => Err("give `url` or `action`, not both".into()),
            _ => Ok(()),
        }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Outcome> {
        let go = match (self.url.as_deref(), self.action) {
            (Some("back"), _) | (_, Some(Step::Back)) => Some(Go::Back),
            (Some("forward"), _) | (_, Some(Step::Forward)) => Some(Go::Forward),
            (Some("reload"), _) | (_, Some(Step::Reload)) => Some(Go::Reload),
            (url, None) => url.map(|url| Go::To(url.into())),
        };
        let mut turn = Turn::begin(hub, call, limit(self.timeout, LOAD_LIMIT)).await?;
        if let Some(go) = go {
            turn = turn.go(go, self.wait_until.unwrap_or(Stage::Load)).await?;
        }
        if let Some(target) = &self.wait_for {
            turn = turn.cleared().await?;
            turn.read(turn.locate(target, "see", serde_json::json!({}))).await?;
        }
        turn.finish().await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tabs {
    /// Default: new with a url, select with a tab, and otherwise list.
    action: Option<TabAction>,
    /// Its number. Default: the current one.
    #[serde(alias = "id")]
    tab: Option<u32>,
    /// For a new tab.
    url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TabAction {
    List,
    #[serde(alias = "open", alias = "create")]
    New,
    #[serde(alias = "switch")]
    Select,
    Close,
}

#[derive(Serialize, JsonSchema)]
pub struct TabList {
    tabs: Vec<TabInfo>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    downloads: Vec<Saved>,
}

impl OwnTool for Tabs {
    const NAME: &str = "browser_tabs";
    const TITLE: &str = "Manage tabs";
    const DESCRIPTION: &str =
        "List, open, select or close tabs. The other browser tools act on the current one.";
    const EFFECT: Effect = Effect::Anything;
    type Output = TabList;

    fn check(&self) -> Result<(), String> {
        match (self.action, &self.url, self.tab) {
            (None | Some(TabAction::New), Some(_), None) => Ok(()),
            (_, Some(_), _) => Err("`url` is only for a new tab".into()),
            (Some(TabAction::Select), _, None) => Err("select needs `tab`".into()),
            _ => Ok(()),
        }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<TabList> {
        let url = self.url.map(|url| permitted(hub, &call.ids, &url)).transpose()?;
        let (browser, mut downloads) = (Browser::of(hub).await?, Vec::new());
        match (self.action, url, self.tab) {
            (_, Some(url), _) => {
                let turn =
                    Turn::in_new_tab(hub, call, LOAD_LIMIT).await?.go(Go::To(url), Stage::Load).await?;
                downloads = turn.finish().await?.downloads;
            }
            (Some(TabAction::New), ..) => browser.open_tab().await?,
            (None | Some(TabAction::Select), _, Some(tab)) => browser.select_tab(tab)?,
            (Some(TabAction::Close), _, tab) => {
                let current = browser.tabs().iter().find(|tab| tab.current).map(|tab| tab.tab);
                let Some(tab) = tab.or(current) else { fail!("no tab is open") };
                browser.close_tab(tab).await?;
            }
            _ => {}
        }
        let (mut tabs, mut others) = (browser.fresh_tabs().await, 0..TABS_TOLD);
        tabs.retain(|tab| tab.current || others.next().is_some());
        Ok(TabList { tabs, downloads })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Download {
    url: String,
    /// In seconds. Default 120.
    timeout: Option<Seconds>,
}

impl OwnTool for Download {
    const NAME: &str = "browser_download";
    const TITLE: &str = "Download a file";
    const DESCRIPTION: &str = "Download a url into /sandbox/downloads with the browser's cookies, and return the file's \
        path. The shell and the editor see it at once.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Saved;

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Saved> {
        downloads::fetch(hub, call, &self.url, limit(self.timeout, DOWNLOAD_LIMIT)).await
    }
}

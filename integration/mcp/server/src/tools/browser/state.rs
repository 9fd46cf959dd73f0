//! The tools for what the browser keeps: cookies and logs.

use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Result, fail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ACTION_LIMIT;
use crate::browser::logs::{Message, Request};
use crate::browser::navigate::permitted;
use crate::browser::text::text_of;
use crate::browser::turn::Turn;
use crate::hub::{Call, Hub};
use crate::lock;
use crate::tools::{Effect, OwnTool, PAGE_BYTES};

/// The first entries that fit in `room`, and whether there are more.
fn fitting<T: Serialize>(entries: impl Iterator<Item = T>, mut room: usize) -> (Vec<T>, bool) {
    let mut kept = Vec::new();
    for entry in entries {
        match room.checked_sub(json!(entry).to_string().len() + 1) {
            None if !kept.is_empty() => return (kept, true),
            left => room = left.unwrap_or(0),
        }
        kept.push(entry);
    }
    (kept, false)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cookies {
    /// Default: set with `cookies`, and otherwise list.
    action: Option<CookieAction>,
    /// To set. Without a domain, each is for `url` or the current page.
    #[serde(default)]
    cookies: Vec<Cookie>,
    /// Only those that are sent to this address.
    url: Option<String>,
    /// Only those of this name.
    name: Option<String>,
    /// With `name`, sets one cookie.
    value: Option<String>,
    /// The last result's next_cursor.
    cursor: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum CookieAction {
    #[serde(alias = "get")]
    List,
    #[serde(alias = "add")]
    Set,
    #[serde(alias = "delete")]
    Clear,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Cookie {
    name: String,
    value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// In seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<f64>,
    #[serde(default, alias = "http_only", skip_serializing_if = "std::ops::Not::not")]
    http_only: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    secure: bool,
    /// Strict, Lax or None.
    #[serde(alias = "same_site", skip_serializing_if = "Option::is_none")]
    same_site: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Jar {
    /// As they are afterwards.
    cookies: Vec<Cookie>,
    /// There are more: pass this as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<usize>,
}

impl OwnTool for Cookies {
    const NAME: &str = "browser_cookies";
    const TITLE: &str = "Manage cookies";
    const DESCRIPTION: &str = "List, set or clear the browser's cookies.";
    const EFFECT: Effect = Effect::Replaces;
    type Output = Jar;

    fn check(&self) -> Result<(), String> {
        match (self.action, !self.cookies.is_empty() || self.value.is_some()) {
            _ if self.value.is_some() && self.name.is_none() => Err("`value` needs `name`".into()),
            (Some(CookieAction::Set), false) => Err("set needs `cookies`".into()),
            (Some(CookieAction::List | CookieAction::Clear), true) => {
                Err("`cookies` and `value` are only for set".into())
            }
            _ => Ok(()),
        }
    }

    async fn run(mut self, hub: &'static Hub, call: &Arc<Call>) -> Result<Jar> {
        self.url = self.url.map(|url| permitted(hub, &call.ids, &url)).transpose()?;
        let turn = Turn::begin(hub, call, ACTION_LIMIT).await?;
        let work = async {
            self.set(&turn).await?;
            if self.action == Some(CookieAction::Clear) {
                for cookie in self.matching(&turn).await? {
                    turn.send("Network.deleteCookies", cookie).await?;
                }
            }
            self.matching(&turn).await
        };
        // The browser's own process answers, whatever the page does.
        let all = turn.unguarded(work).await?;
        let from = self.cursor.unwrap_or(0);
        let cookies = all.into_iter().skip(from).filter_map(|cookie| serde_json::from_value(cookie).ok());
        let tidy = |cookie: Cookie| Cookie { expires: cookie.expires.filter(|time| *time >= 0.0), ..cookie };
        let (cookies, has_more) = fitting(cookies.map(tidy), PAGE_BYTES);
        Ok(Jar { next_cursor: has_more.then_some(from + cookies.len()), cookies })
    }
}

impl Cookies {
    async fn set(&mut self, turn: &Turn<'_>) -> Result<()> {
        let single = self.name.clone().zip(self.value.take());
        self.cookies.extend(single.map(|(name, value)| Cookie { name, value, ..Cookie::default() }));
        for cookie in &mut self.cookies {
            cookie.path.get_or_insert("/".into());
            if cookie.domain.is_none() {
                let url =
                    cookie.url.take().or(self.url.clone()).unwrap_or_else(|| turn.tab.state().url.clone());
                if !cookie.url.insert(aio_rules::complete_url(&url)).starts_with("http") {
                    fail!("the cookie {:.100} needs a domain, or an http or https url", cookie.name);
                }
            }
            if !turn.send("Network.setCookie", json!(cookie)).await.is_ok_and(|set| set["success"] != false) {
                fail!(
                    "the browser refuses the cookie {:.100}; check its value, domain, sameSite and secure",
                    cookie.name
                );
            }
        }
        Ok(())
    }

    async fn matching(&self, turn: &Turn<'_>) -> Result<Vec<Value>> {
        let mut found = match &self.url {
            Some(url) => turn.send("Network.getCookies", json!({"urls": [url]})).await?,
            None => turn.send("Storage.getCookies", json!({})).await?,
        };
        let Value::Array(mut cookies) = found["cookies"].take() else { return Ok(Vec::new()) };
        cookies.retain(|cookie| self.name.as_ref().is_none_or(|name| cookie["name"] == *name));
        cookies.sort_by_cached_key(|cookie| {
            ["domain", "path", "name"].map(|key| text_of(&cookie[key]).to_owned())
        });
        Ok(cookies)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    /// Default: both.
    #[serde(alias = "type")]
    kind: Option<LogKind>,
    /// Only entries that have this text, such as error or 404.
    filter: Option<String>,
    /// The last result's next_cursor, for older entries of one kind.
    cursor: Option<usize>,
    /// Forget the entries afterwards.
    #[serde(default)]
    clear: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogKind {
    Console,
    Network,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Entries {
    #[serde(skip_serializing_if = "Option::is_none")]
    console: Option<Vec<Message>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<Vec<Request>>,
    /// There are older ones: pass this as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<usize>,
}

impl OwnTool for Logs {
    const NAME: &str = "browser_logs";
    const TITLE: &str = "Read the page's logs";
    const DESCRIPTION: &str =
        "Read the current tab's latest console messages, uncaught errors and network requests.";
    const EFFECT: Effect = Effect::Reads;
    type Output = Entries;

    fn check(&self) -> Result<(), String> {
        if self.cursor.is_some() && self.kind.is_none() {
            Err("`cursor` needs `kind`".into())
        } else {
            Ok(())
        }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Entries> {
        let turn = Turn::begin(hub, call, ACTION_LIMIT).await?;
        // The logs of a page that hangs are the most wanted.
        if self.kind != Some(LogKind::Network) {
            let limit =
                if turn.open_dialog().is_some() { Duration::from_millis(200) } else { turn.patience() };
            if tokio::time::timeout(limit, turn.tabs.catch_up_console(&turn.tab)).await.is_err() {
                call.note("The page is busy, so its latest messages may be missing.");
            }
        }
        turn.explain_denials().await;
        let (mut logs, mut entries) = (lock(&turn.tab.logs), Entries::default());
        if self.kind != Some(LogKind::Network) {
            entries.console = Some(self.latest(&mut logs.console, &mut entries.next_cursor, call));
            if std::mem::take(&mut logs.was_flooded) {
                call.note("The page has flooded the console, so some of its messages are left out.");
            }
        }
        if self.kind != Some(LogKind::Console) {
            entries.network = Some(self.latest(&mut logs.network, &mut entries.next_cursor, call));
        }
        Ok(entries)
    }
}

impl Logs {
    /// Oldest first.
    fn latest<T: Serialize + Clone>(
        &self,
        log: &mut std::collections::VecDeque<T>,
        next_cursor: &mut Option<usize>,
        call: &Call,
    ) -> Vec<T> {
        let (filter, from) = (self.filter.as_deref().map(str::to_lowercase), self.cursor.unwrap_or(0));
        let is_wanted = |entry: &&T| {
            filter.as_ref().is_none_or(|text| json!(entry).to_string().to_lowercase().contains(text))
        };
        let room = if self.kind.is_some() { PAGE_BYTES } else { PAGE_BYTES / 2 };
        let (mut entries, has_more) = fitting(log.iter().rev().filter(is_wanted).skip(from).cloned(), room);
        match (has_more && !self.clear, self.kind) {
            (true, Some(_)) => *next_cursor = Some(from + entries.len()),
            (true, None) => call.note("Older entries are left out. Give `kind` to page through them."),
            (false, _) => {}
        }
        if self.clear {
            log.clear();
        }
        entries.reverse();
        entries
    }
}

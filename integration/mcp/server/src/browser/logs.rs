//! A tab's console messages and requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::cdp::BROWSER;
use super::tab::Tab;
use super::tabs::Tabs;
use super::text::{URL_BYTES, clipped, parsed, text_of};
use crate::events::Kind;
use crate::lock;

/// Of each kind.
const KEPT: usize = 1000;
const TEXT_BYTES: usize = 1000;
/// More in one second is a flood. A page's last thousand come at once when it is listened to again.
const FLOOD_MESSAGES: usize = 1500;
const FLOOD_BYTES: usize = 4 << 20;
const PAUSE: Duration = Duration::from_secs(5);
/// In one second.
const PUBLISHED: usize = 50;

#[derive(Default)]
pub struct Logs {
    pub console: VecDeque<Message>,
    pub network: VecDeque<Request>,
    pub was_flooded: bool,
    /// The console has a session of its own, since ending that stops a flood without the page's help.
    session: Option<String>,
    /// When the latest message was written, and the latest before this session.
    latest: (f64, f64),
    /// The start of this second, with its messages and bytes.
    second: Option<(Instant, usize, usize)>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Message {
    pub level: String,
    pub text: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Request {
    pub method: String,
    pub url: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Absent until it is answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    id: String,
    #[serde(skip)]
    is_main: bool,
    /// A result has said why it failed.
    #[serde(skip)]
    pub is_explained: bool,
}

fn keep<T>(entries: &mut VecDeque<T>, entry: T) {
    if entries.len() == KEPT {
        entries.pop_front();
    }
    entries.push_back(entry);
}

/// A value as the console shows it.
pub fn shown(object: &Value) -> String {
    let (preview, is_array) = (&object["preview"], object["subtype"] == "array");
    let member = |member: &Value| match (text_of(&member["value"]), member["type"] == "string") {
        (value, true) if is_array => format!("{value:?}"),
        (value, true) => format!("{}: {value:?}", text_of(&member["name"])),
        (value, _) if is_array => value.into(),
        (value, _) => format!("{}: {value}", text_of(&member["name"])),
    };
    match (&object["value"], preview["properties"].as_array()) {
        (Value::String(text), _) => clipped(text, TEXT_BYTES),
        (_, Some(members)) if is_array || object["subtype"].is_null() => {
            let more = (preview["overflow"] == true).then(|| "…".into());
            let members = Vec::from_iter(members.iter().map(member).chain(more)).join(", ");
            if is_array { format!("[{members}]") } else { format!("{{{members}}}") }
        }
        _ if object["type"] == "undefined" => "undefined".into(),
        (value, _) => {
            object["description"].as_str().map_or_else(|| value.to_string(), |text| clipped(text, TEXT_BYTES))
        }
    }
}

fn message_of(method: &str, params: &Value) -> Option<Message> {
    let (level, text, place) = match method {
        "Runtime.consoleAPICalled" => {
            let words = Vec::from_iter(params["args"].as_array()?.iter().take(32).map(shown));
            (text_of(&params["type"]), words.join(" "), &params["stackTrace"]["callFrames"][0])
        }
        "Runtime.exceptionThrown" => {
            let details = &params["exceptionDetails"];
            let thrown = details.get("exception").map(shown).unwrap_or_default();
            ("error", format!("{} {thrown}", text_of(&details["text"])), details)
        }
        "Log.entryAdded" => {
            let entry = &params["entry"];
            (text_of(&entry["level"]), text_of(&entry["text"]).into(), entry)
        }
        _ => return None,
    };
    let source = match (clipped(text_of(&place["url"]), 200), place["lineNumber"].as_u64()) {
        (url, Some(line)) if !url.is_empty() => format!("{url}:{}", line.saturating_add(1)),
        (url, _) => url,
    };
    Some(Message { level: clipped(level, 20), text: clipped(&text, TEXT_BYTES), source })
}

impl Tabs {
    /// The page sends what it has written so far, too.
    pub async fn start_console(self: Arc<Self>, tab: Arc<Tab>) {
        let order = json!({"targetId": tab.target, "flatten": true});
        let Ok(attached) = self.cdp.send(BROWSER, "Target.attachToTarget", order).await else { return };
        let (session, mut logs) = (text_of(&attached["sessionId"]), lock(&tab.logs));
        if logs.session.is_some() || self.find(|open| open.target == tab.target).is_none() {
            return self.cdp.tell(BROWSER, "Target.detachFromTarget", json!({"sessionId": session}));
        }
        (logs.session, logs.second, logs.latest.1) = (Some(session.into()), None, logs.latest.0);
        let (tabs, own) = (self.clone(), tab.clone());
        self.cdp.listen(session, move |method, params| tabs.on_message(&own, method, params));
        self.cdp.tell(session, "Runtime.enable", json!({}));
        self.cdp.tell(session, "Log.enable", json!({}));
    }

    pub fn stop_console(&self, tab: &Tab) {
        if let Some(session) = lock(&tab.logs).session.take() {
            self.cdp.abandon(&session);
            self.cdp.tell(BROWSER, "Target.detachFromTarget", json!({"sessionId": session}));
        }
    }

    /// Returns once all that the page has written until now has arrived.
    pub async fn catch_up_console(self: &Arc<Self>, tab: &Arc<Tab>) {
        if lock(&tab.logs).session.is_none() {
            self.clone().start_console(tab.clone()).await;
        }
        let Some(session) = lock(&tab.logs).session.clone() else { return };
        let _ = self.cdp.send(&session, "Runtime.getIsolateId", json!({})).await;
    }

    fn on_message(self: &Arc<Self>, tab: &Arc<Tab>, method: &str, params: &RawValue) {
        let (length, params, mut logs) = (params.get().len(), parsed(params), lock(&tab.logs));
        let time = params["timestamp"].as_f64().or(params["entry"]["timestamp"].as_f64()).unwrap_or_default();
        let Some(message) = message_of(method, &params).filter(|_| time > logs.latest.1) else { return };
        logs.latest.0 = logs.latest.0.max(time);
        logs.second.take_if(|(start, ..)| start.elapsed() >= Duration::from_secs(1));
        let (_, messages, bytes) = logs.second.get_or_insert((Instant::now(), 0, 0));
        (*messages, *bytes) = (*messages + 1, *bytes + length);
        let is_flood = *messages > FLOOD_MESSAGES || *bytes > FLOOD_BYTES;
        if *messages <= PUBLISHED {
            let data = json!({"tab": tab.number, "level": message.level, "text": message.text});
            let ids = tab.state().ids.clone();
            self.hub.publish(Kind::PageConsole, ids.as_ref(), data);
        }
        keep(&mut logs.console, message);
        if is_flood {
            logs.was_flooded = true;
            drop(logs);
            self.stop_console(tab);
            let (tabs, tab) = (self.clone(), tab.clone());
            tokio::spawn(async move {
                tokio::time::sleep(PAUSE).await;
                tabs.start_console(tab).await;
            });
        }
    }
}

impl Tab {
    /// Follows an event of the `Network` domain.
    pub fn follow_request(&self, event: &str, params: &RawValue) {
        if !["requestWillBeSent", "responseReceived", "responseReceivedExtraInfo", "loadingFailed"]
            .contains(&event)
        {
            return;
        }
        let (params, mut logs) = (parsed(params), lock(&self.logs));
        let id = text_of(&params["requestId"]);
        // Only this one comes before the page has taken the answer.
        if event == "responseReceivedExtraInfo" {
            let is_final = params["statusCode"].as_u64().is_some_and(|status| status / 100 != 3);
            self.state().awaited.take_if(|awaited| awaited == id && is_final);
            return;
        }
        if let Some(known) = logs.network.iter_mut().rfind(|known| known.id == id) {
            let status =
                params["response"]["status"].as_u64().or(params["redirectResponse"]["status"].as_u64());
            known.status = status.or(known.status);
            let error = params["errorText"].as_str().map(|error| clipped(error, 100));
            // So ends a request that has become a download, or whose answer is not read.
            known.error = error.filter(|error| error != "net::ERR_ABORTED" || known.status.is_none());
            if known.is_main {
                let mut state = self.state();
                state.response = known.status.map(|status| (id.into(), status));
                state.failure = known.error.clone().map(|error| (known.url.clone(), error));
            }
        }
        let url = text_of(&params["request"]["url"]);
        if event == "requestWillBeSent" && !url.starts_with("data:") {
            let is_main = params["type"] == "Document" && params["frameId"] == self.target;
            if is_main {
                self.state().awaited = url.starts_with("http").then(|| clipped(id, 100));
            }
            let request = Request {
                method: clipped(text_of(&params["request"]["method"]), 20),
                url: clipped(url, URL_BYTES / 4),
                kind: clipped(text_of(&params["type"]), 20).to_lowercase(),
                status: None,
                error: None,
                id: clipped(id, 100),
                is_main,
                is_explained: false,
            };
            keep(&mut logs.network, request);
        }
    }
}

//! One client's share of the browser's pipe. A session on the browser as a whole stands in for a connection of its
//! own, so that Chromium undoes what the client has set up when that session is detached.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use aio_sys::{Result, fail};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};

use super::guard::{Guard, Ruling};
use super::outbox::Outbox;
use crate::browser::cdp::{BROWSER, Cdp};
use crate::browser::downloads;
use crate::lock;

const MAX_SESSIONS: usize = 4096;
const MAX_UNANSWERED_BYTES: usize = 256 << 20;
/// What a command counts as besides its text.
const COMMAND_BYTES: usize = 4 << 10;

// The codes of JSON-RPC, and Chromium's own for a session.
const SERVER_ERROR: i32 = -32000;
const NO_SESSION: i32 = -32001;
const INVALID_REQUEST: i32 = -32600;

pub struct Relay {
    cdp: Arc<Cdp>,
    /// The session that the client addresses by naming none.
    root: String,
    state: Mutex<State>,
    unanswered: Arc<Semaphore>,
    pub outbox: Outbox,
    /// A page waits for the client.
    pub held: Notify,
}

#[derive(Default)]
struct State {
    /// Each with its parent.
    sessions: HashMap<String, String>,
    /// The sessions that have asked for the events of downloads.
    download_watchers: HashSet<String>,
    contexts: HashSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Command<'a> {
    id: i64,
    #[serde(default)]
    session_id: String,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outgoing<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a str>,
}

/// The parameters of an attachment, or of its end.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    session_id: String,
    #[serde(default)]
    waiting_for_debugger: bool,
}

impl Relay {
    pub async fn attach(cdp: &Arc<Cdp>, outbox: Outbox) -> Result<Arc<Self>> {
        let attached = super::ask(cdp, "Target.attachToBrowserTarget").await?;
        let Some(root) = attached["sessionId"].as_str() else { fail!("the browser has opened no session") };
        let relay = Arc::new(Self {
            cdp: cdp.clone(),
            root: root.into(),
            state: Mutex::default(),
            unanswered: Semaphore::new(MAX_UNANSWERED_BYTES).into(),
            outbox,
            held: Notify::new(),
        });
        relay.adopt(root, BROWSER);
        let own = relay.clone();
        cdp.overhear(root, move |method, params| {
            if matches!(method, "Browser.downloadWillBegin" | "Browser.downloadProgress") {
                let watchers = &lock(&own.state).download_watchers;
                watchers.iter().for_each(|session| own.pass_on(session, method, params));
            }
        });
        Ok(relay)
    }

    /// Chromium then resumes the client's pages and requests, and disposes of its contexts.
    pub fn detach(&self) {
        self.disown(&self.root);
        self.cdp.tell(BROWSER, "Target.detachFromTarget", json!({"sessionId": self.root}));
    }

    fn adopt(self: &Arc<Self>, session: &str, parent: &str) {
        let sessions = &mut lock(&self.state).sessions;
        if sessions.len() >= MAX_SESSIONS {
            return self.outbox.fail(format!("the client has more than {MAX_SESSIONS} sessions"));
        }
        sessions.insert(session.into(), parent.into());
        let (own, name) = (self.clone(), session.to_owned());
        self.cdp.listen(session, move |method, params| own.on_event(&name, method, params));
    }

    /// With those below it, whose ends Chromium does not always announce.
    fn disown(&self, session: &str) {
        let (mut state, mut ended) = (lock(&self.state), vec![session.to_owned()]);
        if state.sessions.remove(session).is_none() {
            return;
        }
        while let Some(session) = ended.pop() {
            ended.extend(state.sessions.extract_if(|_, parent| *parent == session).map(|(child, _)| child));
            state.download_watchers.remove(&session);
            self.cdp.abandon(&session);
        }
    }

    fn on_event(self: &Arc<Self>, session: &str, method: &str, params: &RawValue) {
        let attachment = || serde_json::from_str::<Attachment>(params.get()).ok();
        let holds_a_page = match method {
            "Target.attachedToTarget" => attachment()
                .inspect(|child| self.adopt(&child.session_id, session))
                .is_some_and(|child| child.waiting_for_debugger),
            "Target.detachedFromTarget" => {
                attachment().inspect(|child| self.disown(&child.session_id));
                false
            }
            "Fetch.requestPaused"
            | "Fetch.authRequired"
            | "Network.requestIntercepted"
            | "Debugger.paused" => true,
            _ => false,
        };
        self.pass_on(session, method, params);
        if holds_a_page {
            self.held.notify_one();
        }
    }

    fn addressed<'a>(&self, session: &'a str) -> Outgoing<'a> {
        Outgoing { session_id: Some(session).filter(|session| *session != self.root), ..Outgoing::default() }
    }

    fn pass_on(&self, session: &str, method: &str, params: &RawValue) {
        self.outbox.send(&Outgoing { method: Some(method), params: Some(params), ..self.addressed(session) });
    }

    /// Answers in the browser's place.
    fn answer(&self, command: &Command<'_>, outcome: Result<(), (i32, String)>) {
        let mut reply = match outcome {
            Ok(()) => json!({"id": command.id, "result": {}}),
            Err((code, message)) => json!({"id": command.id, "error": {"code": code, "message": message}}),
        };
        if !command.session_id.is_empty() {
            reply["sessionId"] = command.session_id.as_str().into();
        }
        self.outbox.send(&reply);
    }

    /// Takes one message of the client's. Breaks if it has asked to go.
    pub async fn take(self: &Arc<Self>, guard: &Guard, text: &[u8]) -> ControlFlow<()> {
        #[derive(Deserialize)]
        struct Numbered {
            id: i64,
        }
        match serde_json::from_slice::<Command<'_>>(text) {
            Ok(command) => self.carry_out(guard, &command, text.len()).await.unwrap_or_else(|error| {
                self.answer(&command, Err(error));
                ControlFlow::Continue(())
            }),
            Err(error) => {
                let message = format!("this is no command: {:.200}", error.to_string());
                let id = serde_json::from_slice::<Numbered>(text).ok().map(|numbered| numbered.id);
                self.outbox.send(&json!({"id": id, "error": {"code": INVALID_REQUEST, "message": message}}));
                ControlFlow::Continue(())
            }
        }
    }

    async fn carry_out(
        self: &Arc<Self>,
        guard: &Guard,
        command: &Command<'_>,
        size: usize,
    ) -> Result<ControlFlow<()>, (i32, String)> {
        let session = if command.session_id.is_empty() { &self.root } else { &command.session_id };
        if !lock(&self.state).sessions.contains_key(session) {
            // Clients know a closed tab by these words.
            return Err((NO_SESSION, "Session with given id not found.".into()));
        }
        let weight = u32::try_from(size + COMMAND_BYTES).unwrap_or(u32::MAX);
        let room = self.unanswered.clone().try_acquire_many_owned(weight).map_err(|_| {
            (
                SERVER_ERROR,
                format!("{} MiB of commands are unanswered, which is the limit", MAX_UNANSWERED_BYTES >> 20),
            )
        })?;
        let (method, params) = (command.method.as_str(), command.params.unwrap_or(RawValue::NULL));
        let ruling =
            guard.rule_on(method, params).await.map_err(|error| (SERVER_ERROR, error.to_string()))?;
        let makes_context = matches!(ruling, Ruling::NewContext(_));
        let (own, id, name) = (self.clone(), command.id, session.clone());
        let on_reply = Box::new(move |reply: Result<&RawValue, &RawValue>| {
            drop(room);
            if let Some(result) = reply.ok().filter(|_| makes_context) {
                own.furnish_context(result);
            }
            own.outbox.send(&Outgoing {
                id: Some(id),
                result: reply.ok(),
                error: reply.err(),
                ..own.addressed(&name)
            });
        });
        match ruling {
            Ruling::Pass if command.params.is_none() => {
                _ = self.cdp.request(session, method, &json!({}), on_reply)
            }
            Ruling::Pass => _ = self.cdp.request(session, method, &params, on_reply),
            Ruling::PassAs(params) => _ = self.cdp.request(session, method, &params, on_reply),
            Ruling::NewContext(mut params) => {
                params["disposeOnDetach"] = true.into();
                self.cdp.request(session, method, &params, on_reply);
            }
            Ruling::Downloads(params) => {
                self.set_downloads(session, method, &params);
                self.answer(command, Ok(()));
            }
            Ruling::Disconnect => {
                self.answer(command, Ok(()));
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn furnish_context(&self, result: &RawValue) {
        let result = serde_json::from_str::<Value>(result.get()).unwrap_or_default();
        if let Some(context) = result["browserContextId"].as_str() {
            lock(&self.state).contexts.insert(context.into());
            self.direct_downloads(context, false);
        }
    }

    /// The browser never hears the client's wish: it would take the downloads from the tools, and deny all of them
    /// once the client has gone. Only in a context of its own can a client turn them off.
    fn set_downloads(&self, session: &str, method: &str, params: &Value) {
        let mut state = lock(&self.state);
        if method == "Browser.setDownloadBehavior" {
            match params["eventsEnabled"] == true {
                true => state.download_watchers.insert(session.into()),
                false => state.download_watchers.remove(session),
            };
        }
        if let Some(context) = params["browserContextId"].as_str().filter(|id| state.contexts.contains(*id)) {
            self.direct_downloads(context, params["behavior"] == "deny");
        }
    }

    fn direct_downloads(&self, context: &str, are_denied: bool) {
        let mut params =
            json!({"behavior": "allowAndName", "downloadPath": downloads::FOLDER, "eventsEnabled": true});
        params["browserContextId"] = context.into();
        if are_denied {
            params["behavior"] = "deny".into();
        }
        self.cdp.tell(BROWSER, "Browser.setDownloadBehavior", params);
    }
}

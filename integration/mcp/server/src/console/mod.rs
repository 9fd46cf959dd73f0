//! The web console, in which a person watches the sandbox, works in it, and applies its changes.
//!
//! Its page and its routes are on the server's own origin, behind a credential that no agent has. What the sandbox
//! serves is on other origins.

mod assets;
mod browser;
mod changes;
mod live;
mod origins;
mod patch;
mod review;
mod screen;
mod survey;
mod terminal;

use std::net::{Ipv4Addr, SocketAddr};

use aio_sys::{Error, Result};
use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, SEC_WEBSOCKET_PROTOCOL, WWW_AUTHENTICATE};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use origins::Origins;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::hub::Hub;
use crate::ids::{self, Ids};

/// A page can give a WebSocket no header but its list of protocols, so the credential follows this one there.
const PROTOCOL: &str = "aio-console";
const MAX_MESSAGE_BYTES: usize = 2 << 20;

/// What the console has before the server runs.
pub struct Door {
    /// Its hash, so that the time of a comparison tells nothing.
    credential: [u8; 32],
    origins: Origins,
}

pub struct Console {
    hub: &'static Hub,
    credential: [u8; 32],
    origins: Origins,
    terminal: terminal::Terminal,
    /// Each review pauses the sandbox, so they take turns.
    reviewing: tokio::sync::Mutex<()>,
}

impl Door {
    /// Also returns the link, which has the credential and leads to `address`.
    pub fn open(bound: SocketAddr, mut address: SocketAddr) -> Result<(Self, String)> {
        let (credential, origins) = (ids::token()?, Origins::new(bound)?);
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let link = format!("http://{address}/#key={credential}");
        Ok((Self { credential: Sha256::digest(credential).into(), origins }, link))
    }

    pub fn into_console(self, hub: &'static Hub) -> &'static Console {
        let Self { credential, origins } = self;
        let (terminal, reviewing) = Default::default();
        Box::leak(Box::new(Console { hub, credential, origins, terminal, reviewing }))
    }
}

impl Console {
    /// They are served behind the check of Host and Origin.
    pub fn routes(&'static self) -> Router<&'static Hub> {
        Router::new()
            .route("/console/api/state", get(live::state))
            .route("/console/api/live", get(live::follow))
            .route("/console/api/record/{seq}", get(live::record))
            .route("/console/api/terminal", get(terminal::attach))
            .route("/console/api/browser", get(browser::attach))
            .route("/console/api/origin/{name}", get(origins::hand_out))
            .route("/console/api/changes", post(changes::show))
            .route("/console/api/apply", post(changes::apply))
            .route("/console/api/discard", post(changes::discard))
            .route_layer(from_fn_with_state(self, check_credential))
            .route("/", get(assets::page))
            .route("/console/{name}", get(assets::file))
            .route_layer(from_fn(assets::protect))
            .with_state(self)
    }

    /// Puts the sandbox's origins around all of the server's `routes`, so that no path of theirs is the server's, and
    /// serves the whole on the other loopback address too.
    pub fn surround(&'static self, routes: Router) -> Router {
        let whole = Router::new().fallback_service(routes).layer(from_fn_with_state(self, origins::divert));
        self.origins.serve_twin(whole.clone());
        whole
    }

    /// For one thing that the person does.
    fn ids(&self) -> Ids {
        Ids::new("console".into(), None)
    }

    fn record(&self, ids: &Ids, kind: &str, data: Value) {
        self.hub.record_object("console", Some(ids), &json!({"kind": kind, "data": data}));
    }
}

/// `aio-mcp console-part PART`.
pub fn run(part: &str) -> Result<()> {
    match part {
        review::PART => review::run(),
        screen::PART => screen::run(),
        _ => Err(crate::files::worker::outdated()),
    }
}

async fn check_credential(State(console): State<&'static Console>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let after = |name, prefix: &str| headers.get(name)?.to_str().ok()?.strip_prefix(prefix);
    let given = after(AUTHORIZATION, "Bearer ")
        .or_else(|| after(SEC_WEBSOCKET_PROTOCOL, PROTOCOL)?.strip_prefix(','));
    if given.is_some_and(|given| Sha256::digest(given.trim())[..] == console.credential) {
        return next.run(request).await;
    }
    let why = "this takes the console's own credential: open the link that aio-mcp has printed\n";
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], why).into_response()
}

/// JSON, or an error's text.
fn answer(outcome: Result<Value>) -> Response {
    match outcome {
        Ok(value) => ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response(),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n")).into_response(),
    }
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| Error::new(format!("the message cannot be read: {error}")))
}

fn accept<F>(upgrade: WebSocketUpgrade, talk: impl FnOnce(WebSocket) -> F + Send + 'static) -> Response
where
    F: Future<Output: Send> + Send + 'static,
{
    let upgrade = upgrade.protocols([PROTOCOL]).max_message_size(MAX_MESSAGE_BYTES);
    upgrade.max_frame_size(MAX_MESSAGE_BYTES).on_upgrade(async |socket| drop(talk(socket).await))
}

/// `None` once the page has left.
async fn tell(socket: &mut WebSocket, message: Value) -> Option<()> {
    socket.send(Message::text(message.to_string())).await.ok()
}

/// The page's next message, or `None` once it has left.
async fn hear<T: DeserializeOwned>(socket: &mut WebSocket) -> Option<Result<T>> {
    loop {
        if let Message::Text(text) = socket.recv().await?.ok()? {
            return Some(parse(text.as_bytes()));
        }
    }
}

//! The endpoint at which Playwright and Puppeteer drive the agent's browser.

mod guard;
mod outbox;
mod relay;
mod socket;

use std::time::Duration;

use aio_sys::{Error, Result};
use axum::Router;
use axum::extract::{State, WebSocketUpgrade};
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use guard::Guard;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::browser::Browser;
use crate::browser::cdp::{BROWSER, Cdp};
use crate::hub::Hub;

const MAX_CLIENTS: usize = 16;
/// Chromium closes its pipe at 100 MiB.
const MAX_COMMAND_BYTES: usize = 80 << 20;
/// For what the browser answers without asking a page.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

static SEATS: Semaphore = Semaphore::const_new(MAX_CLIENTS);

type Refusal = (StatusCode, String);

/// They are served behind the token and the check of Host and Origin.
pub fn routes() -> Router<&'static Hub> {
    Router::new()
        .route("/json/version", get(version))
        .route("/json/version/", get(version))
        .route("/json", get(list))
        .route("/json/list", get(list))
        .route("/json/list/", get(list))
        .route("/cdp", get(connect))
}

fn refusal(status: StatusCode, why: impl std::fmt::Display) -> Refusal {
    (status, format!("{why}\n"))
}

async fn ask(cdp: &Cdp, method: &str) -> Result<Value> {
    let answer = tokio::time::timeout(ANSWER_LIMIT, cdp.send(BROWSER, method, json!({}))).await;
    answer.map_err(|_| Error::new(format!("the browser did not answer in {} s", ANSWER_LIMIT.as_secs())))?
}

async fn look_up(hub: &'static Hub, headers: &HeaderMap, path: &str, method: &str) -> Result<Value, Refusal> {
    let mut guard = Guard::admit(hub, headers, path).await?;
    let answer = async { ask(&Browser::of(hub).await?.cdp, method).await }.await;
    guard.end(answer.as_ref().map(|_| "answered").map_err(ToString::to_string));
    answer.map_err(|error| refusal(StatusCode::SERVICE_UNAVAILABLE, error))
}

fn json_response(body: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{body:#}\n")).into_response()
}

async fn version(State(hub): State<&'static Hub>, headers: HeaderMap) -> Result<Response, Refusal> {
    let version = look_up(hub, &headers, "/json/version", "Browser.getVersion").await?;
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let scheme = if header("x-forwarded-proto") == "https" { "wss" } else { "ws" };
    Ok(json_response(&json!({
        "Browser": version["product"],
        "Protocol-Version": version["protocolVersion"],
        "User-Agent": version["userAgent"],
        "V8-Version": version["jsVersion"],
        "webSocketDebuggerUrl": format!("{scheme}://{}/cdp", header(HOST.as_str())),
    })))
}

async fn list(State(hub): State<&'static Hub>, headers: HeaderMap) -> Result<Response, Refusal> {
    let targets = look_up(hub, &headers, "/json/list", "Target.getTargets").await?;
    let entry = |info: &Value| json!({"id": info["targetId"], "type": info["type"], "title": info["title"], "url": info["url"]});
    Ok(json_response(&targets["targetInfos"].as_array().into_iter().flatten().map(entry).collect()))
}

async fn connect(
    State(hub): State<&'static Hub>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Refusal> {
    let mut guard = Guard::admit(hub, &headers, "/cdp").await?;
    let ready = async {
        let full = |_| Error::new(format!("{MAX_CLIENTS} clients are connected, which is the limit"));
        Ok::<_, Error>((SEATS.try_acquire().map_err(full)?, Browser::of(hub).await?))
    };
    let (seat, browser) = ready.await.map_err(|error| {
        guard.end(Err(error.to_string()));
        refusal(StatusCode::SERVICE_UNAVAILABLE, error)
    })?;
    let upgrade = upgrade.max_message_size(MAX_COMMAND_BYTES).max_frame_size(MAX_COMMAND_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        socket::serve(socket, &browser, guard).await;
        drop(seat);
    }))
}

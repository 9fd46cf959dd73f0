//! A live view of the agent's browser, in which the person can click and type.

use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Error, Result, fail};
use axum::extract::State;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Console, accept, hear, tell};
use crate::browser::cdp::{BROWSER, Cdp};
use crate::browser::text::{clipped, text_of};
use crate::browser::{Browser, Go};
use crate::component::Instance;

/// How often the tabs are listed, and a browser that does not run is looked for.
const TICK: Duration = Duration::from_millis(300);
/// For an answer of the browser's.
const PATIENCE: Duration = Duration::from_secs(40);
const MAX_EVENT_BYTES: usize = 8 << 20;
/// Of what the person has done and a page that hangs has not taken. More keys and clicks are dropped, which leaves
/// as much room again for getting away from that page.
const MAX_UNANSWERED: usize = 256;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Start,
    /// The page has drawn the last picture.
    Next,
    Mouse(Mouse),
    Key(Key),
    Text(String),
    /// Asks for the selected text.
    Copy,
    Go(String),
    Back,
    Forward,
    Reload,
    Open,
    Select(u32),
    Close(u32),
    /// Whether the page's dialog is accepted, and the text for a prompt.
    Answer(bool, String),
}

/// The parameters of `Input.dispatchMouseEvent`.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Mouse {
    r#type: String,
    x: f64,
    y: f64,
    modifiers: u8,
    button: String,
    buttons: u8,
    click_count: u8,
    delta_x: f64,
    delta_y: f64,
}

/// The parameters of `Input.dispatchKeyEvent`.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    r#type: String,
    key: String,
    code: String,
    text: String,
    modifiers: u8,
    windows_virtual_key_code: u16,
}

/// A session of the console's own with one tab.
struct Cast {
    cdp: Arc<Cdp>,
    session: String,
    /// Only the newest is kept, so a slow page skips some.
    pictures: watch::Receiver<Value>,
}

impl Cast {
    async fn of(cdp: &Arc<Cdp>, tab: &str) -> Result<Self> {
        let attached = cdp.send(BROWSER, "Target.attachToTarget", json!({"targetId": tab, "flatten": true}));
        let attached = in_time(attached).await?;
        let Some(session) = attached["sessionId"].as_str() else {
            fail!("the browser does not show its tab")
        };
        let (newest, pictures) = watch::channel(Value::Null);
        let (link, own) = (Arc::downgrade(cdp), session.to_owned());
        cdp.listen(session, move |method, params| {
            if method == "Page.screencastFrame" {
                let text = Some(params.get()).filter(|text| text.len() <= MAX_EVENT_BYTES);
                let frame =
                    text.and_then(|text| serde_json::from_str::<Value>(text).ok()).unwrap_or_default();
                let taken = json!({"sessionId": frame["sessionId"].as_i64()});
                link.upgrade().inspect(|cdp| cdp.tell(&own, "Page.screencastFrameAck", taken));
                let size = ["deviceWidth", "deviceHeight"].map(|side| frame["metadata"][side].as_f64());
                newest.send_replace(json!({"picture": text_of(&frame["data"]), "size": size}));
            }
        });
        cdp.tell(session, "Page.enable", json!({}));
        Ok(Self { cdp: cdp.clone(), session: session.into(), pictures })
    }

    /// A tab that is between two pages refuses, so this is repeated until a picture has come.
    fn ask_for_pictures(&self) {
        if self.pictures.borrow().is_null() {
            let format = json!({"format": "jpeg", "quality": 80, "maxWidth": 2560, "maxHeight": 2560});
            self.cdp.tell(&self.session, "Page.startScreencast", format);
        }
    }
}

impl Drop for Cast {
    fn drop(&mut self) {
        self.cdp.forget(&self.session);
        self.cdp.tell(BROWSER, "Target.detachFromTarget", json!({"sessionId": self.session}));
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let done = tokio::time::timeout(PATIENCE, work).await;
    done.unwrap_or_else(|_| {
        Err(Error::new(format!("the browser has not answered for {} s", PATIENCE.as_secs())))
    })
}

pub async fn attach(State(console): State<&'static Console>, upgrade: WebSocketUpgrade) -> Response {
    accept(upgrade, async move |mut socket| -> Option<()> {
        // What is under way may itself change the current tab.
        let (hub, mut deeds) = (console.hub, JoinSet::new());
        loop {
            if hub.browser.peek().is_none() {
                tell(&mut socket, json!({"stopped": true})).await?;
                while hub.browser.peek().is_none() {
                    if let Ok(input) = tokio::time::timeout(TICK, hear(&mut socket)).await
                        && matches!(input?, Ok(Input::Start))
                    {
                        break;
                    }
                }
            }
            // While somebody watches, it is not idle.
            let watched = match async { hub.open().await.and(Browser::of(hub).await) }.await {
                Ok(browser) => show(console, &browser, &mut socket, &mut deeds).await?,
                Err(error) => Err(error),
            };
            if let Err(error) = watched {
                tell(&mut socket, json!({"error": error.to_string()})).await?;
                tokio::time::sleep(TICK).await;
            }
        }
    })
}

/// Shows the current tab until another is, or the browser ends. `None` once the page has left.
async fn show(
    console: &'static Console,
    browser: &Arc<Browser>,
    socket: &mut WebSocket,
    deeds: &mut JoinSet<Result<Value>>,
) -> Option<Result<()>> {
    let mut current = browser.current.subscribe();
    let tab = current.borrow_and_update().clone();
    if tab.is_empty() {
        // The last one was closed, and the person needs one to type an address for.
        return Some(in_time(browser.open_tab()).await);
    }
    let mut cast = match Cast::of(&browser.cdp, &tab).await {
        Ok(cast) => cast,
        // It was closed meanwhile.
        Err(_) if current.has_changed().unwrap_or(true) => return Some(Ok(())),
        Err(error) => return Some(Err(error)),
    };
    tell(socket, json!({"dialog": null})).await?;
    let (mut ticks, mut listings) = (tokio::time::interval(TICK), JoinSet::new());
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut is_awaited, mut listed) = (true, Value::Null);
    let mut asked = Value::Null;
    loop {
        tokio::select! {
            _ = current.changed() => return Some(Ok(())),
            _ = browser.process().ended() => return Some(Ok(())),
            Ok(()) = cast.pictures.changed(), if is_awaited => {
                let picture = cast.pictures.borrow_and_update().clone();
                is_awaited = false;
                tell(socket, picture).await?;
            }
            _ = ticks.tick(), if listings.is_empty() => {
                cast.ask_for_pictures();
                let dialog = browser.open_dialog().map(|(_, open)| json!({"kind": open.kind, "message": open.message, "text": open.default_text}));
                if dialog.as_ref().unwrap_or(&Value::Null) != &asked {
                    asked = dialog.unwrap_or_default();
                    tell(socket, json!({"dialog": asked})).await?;
                }
                listings.spawn(list(browser.clone(), cast.session.clone()));
            }
            Some(listing) = listings.join_next() => {
                if let Ok(listing) = listing && listing != listed {
                    listed = listing.clone();
                    tell(socket, listing).await?;
                }
            }
            Some(Ok(done)) = deeds.join_next() => match done {
                Ok(Value::Null) => {}
                Ok(message) => tell(socket, message).await?,
                Err::<_, Error>(error) => tell(socket, json!({"error": error.to_string()})).await?,
            },
            input = hear(socket) => match input? {
                Ok(Input::Answer(accept, text)) => {
                    browser.open_dialog().inspect(|(holder, _)| holder.answer(&browser.cdp, accept, &text));
                }
                Ok(Input::Next) => is_awaited = true,
                Ok(Input::Mouse(_) | Input::Key(_) | Input::Text(_) | Input::Copy) if deeds.len() >= MAX_UNANSWERED => {}
                Ok(_) if deeds.len() >= 2 * MAX_UNANSWERED => {}
                // Tasks start in their order, and each sends its first command at once.
                Ok(input) => drop(deeds.spawn(act(console, browser.clone(), cast.session.clone(), input))),
                Err(error) => return Some(Err(error)),
            },
        }
    }
}

async fn list(browser: Arc<Browser>, session: String) -> Value {
    let history = browser.cdp.send(&session, "Page.getNavigationHistory", json!({}));
    let (tabs, history) = tokio::join!(browser.fresh_tabs(), tokio::time::timeout(TICK * 3, history));
    let history = history.ok().and_then(Result::ok).unwrap_or_default();
    let entry = |step| {
        history["entries"]
            .get(usize::try_from(history["currentIndex"].as_u64()?.checked_add_signed(step)?).ok()?)
    };
    // The list of tabs has only the start of each address.
    let url = entry(0).map(|entry| clipped(text_of(&entry["url"]), 8000));
    json!({"tabs": tabs, "url": url, "back": entry(-1).is_some(), "forward": entry(1).is_some()})
}

/// Returns a message for the page, or null.
async fn act(
    console: &'static Console,
    browser: Arc<Browser>,
    session: String,
    input: Input,
) -> Result<Value> {
    let send = |method, params| in_time(browser.cdp.send(&session, method, params));
    let visit = async |go, data| {
        let ids = console.ids();
        console.record(&ids, "browser.navigate", data);
        Browser::navigate(console.hub, &ids, go).await.map(drop)
    };
    match input {
        Input::Start | Input::Next | Input::Answer(..) => {}
        // A page that shows a dialog, or goes elsewhere meanwhile, fails these, which is no news.
        Input::Mouse(mouse) => drop(send("Input.dispatchMouseEvent", json!(mouse)).await),
        Input::Key(key) => drop(send("Input.dispatchKeyEvent", json!(key)).await),
        Input::Text(text) => drop(send("Input.insertText", json!({"text": text})).await?),
        Input::Copy => {
            let expression = "String(getSelection()).slice(0, 1 << 20)";
            let selection =
                send("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await?;
            return Ok(json!({"copied": clipped(text_of(&selection["result"]["value"]), 1 << 20)}));
        }
        Input::Go(url) => visit(Go::To(url.clone()), json!({"url": url})).await?,
        Input::Back => visit(Go::Back, json!({"history": "back"})).await?,
        Input::Forward => visit(Go::Forward, json!({"history": "forward"})).await?,
        Input::Reload => visit(Go::Reload, json!({"history": "reload"})).await?,
        Input::Open => in_time(browser.open_tab()).await?,
        Input::Select(tab) => browser.select_tab(tab)?,
        Input::Close(tab) => in_time(browser.close_tab(tab)).await?,
    }
    Ok(Value::Null)
}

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
use crate::browser::Browser;
use crate::browser::cdp::{BROWSER, Cdp};
use crate::component::Instance;
use crate::hub::Call;
use crate::look::Look;

/// How often the tabs are listed, and a browser that does not run is looked for.
const TICK: Duration = Duration::from_millis(300);
/// For an answer of the browser's.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_PICTURE_BYTES: usize = 8 << 20;
const MAX_TABS: usize = 100;
/// Of what the person has done and a page that hangs has not taken. More is dropped.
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
    /// Back for -1, and forward for 1.
    Step(i8),
    Reload,
    Open,
    Select(String),
    Close(String),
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
            if method == "Page.screencastFrame"
                && params.get().len() <= MAX_PICTURE_BYTES
                && let (Ok(mut frame), Some(cdp)) =
                    (serde_json::from_str::<Value>(params.get()), link.upgrade())
                && frame.is_object()
            {
                cdp.tell(&own, "Page.screencastFrameAck", json!({"sessionId": frame["sessionId"].as_i64()}));
                let size = ["deviceWidth", "deviceHeight"].map(|side| frame["metadata"][side].as_f64());
                newest.send_replace(json!({"picture": frame["data"].take(), "size": size}));
            }
        });
        let format = json!({"format": "jpeg", "quality": 80, "maxWidth": 2560, "maxHeight": 2560});
        cdp.tell(session, "Page.startScreencast", format);
        Ok(Self { cdp: cdp.clone(), session: session.into(), pictures })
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
        let hub = console.hub;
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
                Ok(browser) => show(console, &browser, &mut socket).await?,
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
) -> Option<Result<()>> {
    let mut current = browser.current.subscribe();
    let tab = current.borrow_and_update().clone();
    let mut cast = match Cast::of(&browser.cdp, &tab).await {
        Ok(cast) => cast,
        Err(error) => return Some(Err(error)),
    };
    let (mut ticks, mut deeds, mut listings) = (tokio::time::interval(TICK), JoinSet::new(), JoinSet::new());
    let (mut is_awaited, mut listed) = (true, Value::Null);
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
                listings.spawn(list(browser.clone(), tab.clone(), cast.session.clone()));
            }
            Some(listing) = listings.join_next() => {
                if let Ok(Ok(listing)) = listing && listing != listed {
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
                Ok(Input::Next) => is_awaited = true,
                // Tasks start in their order, and each sends its first command at once.
                Ok(input) if deeds.len() < MAX_UNANSWERED => {
                    deeds.spawn(in_time(act(console, browser.clone(), cast.session.clone(), input)));
                }
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            },
        }
    }
}

async fn list(browser: Arc<Browser>, current: String, session: String) -> Result<Value> {
    let targets = in_time(browser.cdp.send(BROWSER, "Target.getTargets", json!({}))).await?;
    let text = |value: &Value, most: usize| format!("{:.most$}", value.as_str().unwrap_or_default());
    let tabs =
        targets["targetInfos"].as_array().into_iter().flatten().filter(|target| target["type"] == "page");
    let tabs = tabs.take(MAX_TABS).map(|tab| {
        json!({"id": text(&tab["targetId"], 100), "title": text(&tab["title"], 200), "url": text(&tab["url"], 8000)})
    });
    let history =
        in_time(browser.cdp.send(&session, "Page.getNavigationHistory", json!({}))).await.unwrap_or_default();
    let [back, forward] = [-1, 1].map(|by| entry_of(&history, by).is_some());
    Ok(json!({"tabs": Vec::from_iter(tabs), "current": current, "back": back, "forward": forward}))
}

fn entry_of(history: &Value, by: i8) -> Option<&Value> {
    history["entries"].get(usize::try_from(history["currentIndex"].as_i64()?.checked_add(by.into())?).ok()?)
}

/// Returns a message for the page, or null.
async fn act(
    console: &'static Console,
    browser: Arc<Browser>,
    session: String,
    input: Input,
) -> Result<Value> {
    let (hub, cdp) = (console.hub, &browser.cdp);
    let visit = async |url: &str, method, params| {
        let call = Call::new(console.ids(), None);
        hub.permit(&call.ids, "browser_navigate", json!({"url": url}))?;
        console.record(&call.ids, "browser.navigate", json!({"url": url}));
        let _look = Look::take(hub, &call).await?;
        cdp.send(&session, method, params).await
    };
    let neighbour = async |by| {
        let history = cdp.send(&session, "Page.getNavigationHistory", json!({})).await?;
        let entry = entry_of(&history, by).ok_or_else(|| Error::new("the tab's history ends here"))?;
        Ok::<_, Error>((entry["id"].as_i64(), entry["url"].as_str().unwrap_or_default().to_owned()))
    };
    match input {
        Input::Start | Input::Next => {}
        // A page that goes elsewhere meanwhile fails these, which is no news.
        Input::Mouse(mouse) => drop(cdp.send(&session, "Input.dispatchMouseEvent", json!(mouse)).await),
        Input::Key(key) => drop(cdp.send(&session, "Input.dispatchKeyEvent", json!(key)).await),
        Input::Text(text) => drop(cdp.send(&session, "Input.insertText", json!({"text": text})).await?),
        Input::Copy => {
            let selection =
                json!({"expression": "String(getSelection()).slice(0, 1 << 20)", "returnByValue": true});
            let selection = cdp.send(&session, "Runtime.evaluate", selection).await?;
            return Ok(json!({"copied": selection["result"]["value"].as_str().unwrap_or_default()}));
        }
        Input::Go(url) => {
            if let Some(why) = visit(&url, "Page.navigate", json!({"url": url})).await?["errorText"].as_str()
            {
                fail!("cannot load {url:.200}: {why:.200}");
            }
        }
        Input::Step(by) => {
            let (id, url) = neighbour(by).await?;
            visit(&url, "Page.navigateToHistoryEntry", json!({"entryId": id})).await?;
        }
        Input::Reload => drop(visit(&neighbour(0).await?.1, "Page.reload", json!({})).await?),
        Input::Open => {
            let tab = cdp.send(BROWSER, "Target.createTarget", json!({"url": "about:blank"})).await?;
            browser.current.send_replace(tab["targetId"].as_str().unwrap_or_default().into());
        }
        Input::Select(tab) => drop(browser.current.send_replace(tab)),
        Input::Close(tab) => drop(cdp.send(BROWSER, "Target.closeTarget", json!({"targetId": tab})).await?),
    }
    Ok(Value::Null)
}

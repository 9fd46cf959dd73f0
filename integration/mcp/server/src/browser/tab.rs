//! One tab, as its events describe it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::logs::Logs;
use super::read::Format;
use super::text::{URL_BYTES, clipped, text_of};
use crate::ids::Ids;
use crate::lock;

const LOADERS_KEPT: usize = 32;

pub struct Tab {
    pub number: u32,
    /// Also the id of its main frame.
    pub target: String,
    pub session: String,
    /// The number of the first of the tabs that have opened each other. They share a thread.
    pub family: u32,
    /// It only fetches a file, and is not listed.
    pub is_hidden: bool,
    /// Held by the call that acts on it.
    pub turn: std::sync::Arc<tokio::sync::Mutex<()>>,
    pub state: Mutex<State>,
    pub logs: Mutex<Logs>,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    pub title: String,
    pub status: Option<u64>,
    /// Its process has answered the last of the commands that set it up.
    pub is_set_up: bool,
    pub frames: HashMap<String, Frame>,
    /// How many navigations have ended without a document, as those that turn into downloads do.
    pub dropped: u64,
    /// The latest documents of the main frame.
    pub loaders: VecDeque<String>,
    /// How often the main frame has got another address or document.
    pub moves: u64,
    /// The last answer to a request for the main frame: its loader and status.
    pub response: Option<(String, u64)>,
    /// Why the main frame's last navigation has failed: its address and Chromium's error.
    pub failure: Option<(String, String)>,
    /// The main frame's request, while its server has not answered.
    pub awaited: Option<String>,
    pub dialog: Option<Dialog>,
    /// The input that a file chooser is open for, and whether it takes several.
    pub chooser: Option<(u64, bool)>,
    pub end: Option<End>,
    /// Those of the call that acts on it, or that has caused the load that goes on.
    pub ids: Option<Ids>,
    /// Those of the call that has led to this document. The next call may begin before it has loaded.
    pub load_ids: Option<Ids>,
    /// Its load has not been published yet.
    pub has_news: bool,
    /// The windows that it has asked for, and whether the last had an address.
    pub windows: (u64, bool),
    pub refused_popups: u32,
    /// The text that is being paged through.
    pub pages: Option<(Format, Option<String>, std::sync::Arc<str>)>,
}

#[derive(Default)]
pub struct Frame {
    pub parent: Option<String>,
    pub loader: String,
    pub stage: Stage,
    pub motion: Motion,
    /// The isolated world's context.
    pub context: Option<i64>,
    /// The function that the script has left there.
    pub entry: Option<String>,
    /// Its parent's script knows which element holds it.
    pub is_owned: bool,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Commit,
    DomContentLoaded,
    Load,
    #[serde(alias = "networkidle0", alias = "networkidle2")]
    NetworkIdle,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Motion {
    #[default]
    Still,
    /// The page has asked for a navigation, which may never start.
    Asked,
    Started,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Crashed,
    Closed,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Dialog {
    /// alert, confirm, prompt or beforeunload.
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    #[serde(skip)]
    pub default_text: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct TabInfo {
    pub tab: u32,
    pub url: String,
    pub title: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub current: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub crashed: bool,
}

impl Dialog {
    pub fn is_question(&self) -> bool {
        matches!(&*self.kind, "confirm" | "prompt")
    }
}

impl Tab {
    pub fn answer(&self, cdp: &super::Cdp, accept: bool, text: &str) {
        self.state().dialog = None;
        cdp.tell(
            &self.session,
            "Page.handleJavaScriptDialog",
            serde_json::json!({"accept": accept, "promptText": text}),
        );
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Reads a frame, if it is still there.
    pub fn frame<T>(&self, id: &str, read: impl FnOnce(&mut Frame) -> T) -> Option<T> {
        self.state().frames.get_mut(id).map(read)
    }

    pub fn info(&self, current: &str) -> TabInfo {
        let state = self.state();
        TabInfo {
            tab: self.number,
            url: clipped(&state.url, 200),
            title: clipped(&state.title, 100),
            current: self.target == current,
            crashed: state.end == Some(End::Crashed),
        }
    }
}

impl State {
    /// The frames that were there before the tab was watched.
    pub fn take_tree(&mut self, tree: &Value) {
        let (frame, parent) = (&tree["frame"], tree["frame"]["parentId"].as_str());
        let known = self.frames.entry(text_of(&frame["id"]).into()).or_default();
        if known.loader.is_empty() {
            (known.parent, known.loader) = (parent.map(Into::into), text_of(&frame["loaderId"]).into());
        }
        tree["childFrames"].as_array().into_iter().flatten().for_each(|child| self.take_tree(child));
    }

    /// Follows an event of the `Page` domain. `main` is the main frame.
    pub fn follow(&mut self, main: &str, event: &str, params: &Value) {
        let id = text_of(&params["frameId"]);
        match (event, self.frames.get_mut(id)) {
            ("frameAttached", None) => {
                let parent = Some(text_of(&params["parentFrameId"]).into());
                self.frames.insert(id.into(), Frame { parent, ..Frame::default() });
            }
            ("frameDetached", _) if id != main => drop(self.frames.remove(id)),
            ("frameRequestedNavigation", Some(frame))
                if params["disposition"] == "currentTab" && frame.motion == Motion::Still =>
            {
                frame.motion = Motion::Asked;
            }
            ("frameRequestedNavigation", _) if params["disposition"] == "newTab" => {
                self.expect_window(params)
            }
            ("frameStartedNavigating" | "frameStartedLoading", Some(frame)) => frame.motion = Motion::Started,
            ("frameStoppedLoading", Some(frame)) if frame.motion != Motion::Asked => {
                self.dropped += u64::from(frame.motion == Motion::Started);
                frame.motion = Motion::Still;
                // A load that was stopped has no event.
                if frame.stage < Stage::Load {
                    frame.stage = Stage::Load;
                }
            }
            ("downloadWillBegin", Some(frame)) => frame.motion = Motion::Still,
            ("frameNavigated", _) => self.commit(main, &params["frame"]),
            ("navigatedWithinDocument", Some(frame)) => {
                frame.motion = Motion::Still;
                if id == main {
                    (self.url, self.moves) = (clipped(text_of(&params["url"]), URL_BYTES), self.moves + 1);
                }
            }
            ("lifecycleEvent", Some(frame)) if params["loaderId"] == frame.loader => {
                let stage = match text_of(&params["name"]) {
                    "DOMContentLoaded" => Stage::DomContentLoaded,
                    "load" => Stage::Load,
                    "networkIdle" => Stage::NetworkIdle,
                    _ => return,
                };
                self.has_news |= id == main && stage == Stage::Load && self.url != "about:blank";
                if stage > frame.stage {
                    frame.stage = stage;
                }
            }
            ("javascriptDialogOpening", _) => {
                self.dialog = Some(Dialog {
                    kind: clipped(text_of(&params["type"]), 20),
                    message: clipped(text_of(&params["message"]), 300),
                    default_text: clipped(text_of(&params["defaultPrompt"]), URL_BYTES),
                });
            }
            ("javascriptDialogClosed", _) => self.dialog = None,
            ("fileChooserOpened", _) => {
                self.chooser = params["backendNodeId"].as_u64().zip(Some(params["mode"] == "selectMultiple"));
            }
            ("windowOpen", _) => self.expect_window(params),
            _ => {}
        }
    }

    fn expect_window(&mut self, params: &Value) {
        self.windows = (self.windows.0 + 1, text_of(&params["url"]).starts_with("http"));
    }

    fn commit(&mut self, main: &str, frame: &Value) {
        let (id, loader) = (text_of(&frame["id"]), text_of(&frame["loaderId"]).to_owned());
        if id == main {
            let shown = [text_of(&frame["url"]), text_of(&frame["urlFragment"])].concat();
            self.url = clipped(frame["unreachableUrl"].as_str().unwrap_or(&shown), URL_BYTES);
            self.status = self.response.take().filter(|(of, _)| *of == loader).map(|(_, status)| status);
            self.status.take_if(|_| !self.url.starts_with("http"));
            self.failure.take_if(|_| frame["unreachableUrl"].is_null());
            self.loaders.truncate(LOADERS_KEPT);
            self.loaders.push_front(loader.clone());
            self.frames.clear();
            self.load_ids = self.ids.clone();
            (self.moves, self.pages, self.refused_popups) = (self.moves + 1, None, 0);
            (self.title, self.has_news, self.dialog) = (String::new(), false, None);
        }
        let parent = frame["parentId"].as_str().map(Into::into);
        self.frames.insert(id.into(), Frame { parent, loader, ..Frame::default() });
    }
}

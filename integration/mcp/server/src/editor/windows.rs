//! The editor's windows as they come and go, and which of them the tools act on.
//!
//! An extension host outlives its page. So whenever a WebSocket of a person's closes, each of their windows is in
//! doubt until it has answered a ping through its page.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_sys::{Error, Result};
use serde_json::json;
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::headless::Headless;
use super::launch::CodeServer;
use super::window::{self, Message, Window};
use crate::events::Kind;
use crate::hub::Hub;
use crate::lock;

const MAX_WINDOWS: usize = 16;
const MAX_NOTES: usize = 10;
/// For the server's own window to load.
const LOAD_LIMIT: Duration = Duration::from_secs(120);
/// For a person's page to load, before the server opens its own.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(20);
/// For a window to answer, before it is passed over.
const PING_LIMIT: Duration = Duration::from_secs(15);
/// Between two saves of one window, so that none can flood the audit log.
const SAVE_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Windows {
    state: watch::Sender<State>,
    /// Held while a call acts on a window, or a new one takes over.
    pub stage: Arc<tokio::sync::Mutex<()>>,
    headless: Mutex<Option<Arc<Headless>>>,
    /// Since the last call.
    notes: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Those that have taken over the open files. The one that was focused last is the last.
    ready: Vec<Entry>,
    /// The WebSockets of people's pages.
    sockets: usize,
    /// Until then, a person's window is worth waiting for.
    expected: Option<Instant>,
}

struct Entry {
    window: Arc<Window>,
    /// How often it has come into doubt, and how many of these times it has answered.
    doubts: u64,
    answers: u64,
}

/// One WebSocket of a person's page.
pub struct Attachment(Arc<Windows>);

impl State {
    fn answering(&self) -> impl DoubleEndedIterator<Item = &Arc<Window>> {
        let is_there = |entry: &&Entry| entry.answers == entry.doubts && !entry.window.closed.initialized();
        let windows = self.ready.iter().filter(is_there).map(|entry| &entry.window);
        windows.filter(|window| self.sockets > 0 || !window.is_persons())
    }

    fn current(&self) -> Option<Arc<Window>> {
        self.answering().max_by_key(|window| window.is_persons()).cloned()
    }

    fn entry(&mut self, window: &Window) -> Option<&mut Entry> {
        self.ready.iter_mut().find(|entry| entry.window.id == window.id)
    }

    fn expect_person(&mut self) {
        self.expected = Some(Instant::now() + ARRIVAL_LIMIT);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| {
            state.sockets -= 1;
            state
                .ready
                .iter_mut()
                .filter(|entry| entry.window.is_persons())
                .for_each(|entry| entry.doubts += 1);
            if state.sockets > 0 { state.expect_person() } else { state.expected = None }
        });
    }
}

impl Windows {
    pub fn has_person(&self) -> bool {
        self.state.borrow().current().is_some_and(|window| window.is_persons())
    }

    pub fn expect_person(&self) {
        self.state.send_modify(State::expect_person);
    }

    pub fn attach(self: &Arc<Self>) -> Attachment {
        self.state.send_modify(|state| {
            state.sockets += 1;
            state.expect_person();
        });
        Attachment(self.clone())
    }

    pub fn headless(&self) -> Option<Arc<Headless>> {
        lock(&self.headless).clone()
    }

    pub fn is_current(&self, window: &Window) -> bool {
        self.state.borrow().current().is_some_and(|current| current.id == window.id)
    }

    /// Returns once the window is known to have no page.
    pub async fn lost(&self, window: &Window) {
        let mut state = self.state.subscribe();
        tokio::select! {
            _ = state.wait_for(|state| window.is_persons() && state.sockets == 0) => {}
            _ = window.closed.wait() => {}
        }
    }

    /// A window that has just answered: a person's if there is one, and otherwise the server's own.
    pub async fn find(&self, hub: &'static Hub, server: &CodeServer) -> Result<Arc<Window>> {
        self.notes.store(0, Ordering::Relaxed);
        let (mut changes, mut loading) = (self.state.subscribe(), None::<Arc<Headless>>);
        let deadline = Instant::now() + LOAD_LIMIT;
        while Instant::now() < deadline {
            let (current, expected) = {
                let state = changes.borrow_and_update();
                (state.current(), state.expected.filter(|until| *until > Instant::now()))
            };
            match (current, expected) {
                (Some(window), _) if self.answers(&window).await => return Ok(window),
                (Some(_), _) => {}
                (None, Some(until)) => drop(tokio::time::timeout_at(until, changes.changed()).await),
                (None, None) => {
                    let headless = match loading
                        .take()
                        .or_else(|| self.headless().filter(|own| !own.process.has_ended()))
                    {
                        Some(headless) => headless,
                        None => {
                            let started = Arc::new(Headless::start(hub, server).await?);
                            lock(&self.headless).insert(started).clone()
                        }
                    };
                    tokio::select! {
                        biased;
                        _ = changes.changed() => loading = self.headless(),
                        why = headless.process.ended() => {
                            return Err(Error::new(format!("the editor's window did not load, as {why}")));
                        }
                        () = sleep_until(deadline) => {}
                    }
                }
            }
        }
        self.close_headless();
        Err(Error::new(format!("the editor's window did not load within {} s", LOAD_LIMIT.as_secs())))
    }

    async fn answers(&self, window: &Window) -> bool {
        let mut changes = self.state.subscribe();
        let answer = tokio::select! {
            answer = timeout(PING_LIMIT, window.tell("ping", ())) => answer,
            _ = changes.wait_for(|state| state.answering().all(|other| other.id != window.id)) => return false,
        };
        if matches!(answer, Ok(Ok(()))) {
            return true;
        }
        if window.is_persons() {
            self.state
                .send_modify(|state| state.entry(window).into_iter().for_each(|entry| entry.doubts += 1));
        } else {
            window.close();
        }
        false
    }

    fn close_headless(&self) {
        if let Some(headless) = lock(&self.headless).take() {
            headless.process.kill("it was closed");
        }
    }

    /// Serves the windows' extensions until code-server has ended.
    pub async fn accept(self: Arc<Self>, hub: &'static Hub, server: Arc<CodeServer>, listener: UnixListener) {
        let room = Arc::new(Semaphore::new(MAX_WINDOWS));
        let accept = async {
            while let Ok(place) = room.clone().acquire_owned().await {
                let Ok((socket, _)) = listener.accept().await else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (own, server) = (self.clone(), server.clone());
                tokio::spawn(async move { (own.serve(hub, &server, socket).await, drop(place)) });
            }
        };
        tokio::select! { () = accept => {}, _ = server.process.ended() => {} }
    }

    async fn serve(&self, hub: &'static Hub, server: &CodeServer, socket: UnixStream) {
        let (input, output) = socket.into_split();
        let mut input = BufReader::with_capacity(64 << 10, input);
        let greeting = async {
            loop {
                if let Message::Hello(authority) = window::receive(&mut input).await? {
                    return Some(authority);
                }
            }
        };
        let Ok(Some(authority)) = timeout(LOAD_LIMIT, greeting).await else { return };
        let window = Window::new(authority, output);
        let own_page = self.headless().filter(|headless| headless.authority == window.authority);
        let page_ended = async {
            match &own_page {
                Some(headless) => drop(headless.process.ended().await),
                None if window.is_persons() => std::future::pending().await,
                None => {}
            }
        };
        let listen = async {
            while let Some(message) = window::receive(&mut input).await {
                self.take(hub, &window, message).await;
            }
        };
        tokio::select! {
            () = listen => {}
            () = self.keep_up(hub, &window) => {}
            () = self.settle_doubts(&window) => {}
            () = page_ended => {}
            _ = server.process.ended() => {}
            _ = window.closed.wait() => {}
        }
        window.close();
        if own_page.is_some_and(|own| {
            lock(&self.headless).take_if(|known| Arc::ptr_eq(known, &own)).is_some_and(|own| {
                own.process.kill("it was closed");
                true
            })
        }) && !server.process.has_ended()
        {
            hub.sandbox.note("The editor's window had crashed or was closed. Unsaved changes are kept, but cannot be undone.");
        }
        for path in lock(&hub.editor_work).lost_with(window.id) {
            self.note(
                hub,
                &format!("The unsaved changes to {path} were too large to keep, and went with their window."),
            );
        }
        self.state.send_modify(|state| {
            state.ready.retain(|entry| entry.window.id != window.id);
            // VS Code replaces an extension host that has crashed.
            if window.is_persons() && state.sockets > 0 {
                state.expect_person();
            }
        });
    }

    /// Hands the work over to a new window, and from then on the other windows' unsaved text.
    async fn keep_up(&self, hub: &Hub, window: &Arc<Window>) {
        let mut changes = self.state.subscribe();
        let take_over = async {
            window.catch_up(hub).await;
            let view = lock(&hub.editor_work).view.clone();
            drop(window.tell("restore", view).await);
        };
        let stage = self.stage.lock().await;
        // A page that has gone meanwhile must not keep the stage.
        let has_answered = tokio::select! {
            done = timeout(PING_LIMIT * 2, take_over) => done.is_ok(),
            () = self.lost(window) => false,
        };
        let entry = Entry { window: window.clone(), doubts: window.is_persons().into(), answers: 0 };
        self.state.send_modify(|state| state.ready.push(entry));
        if has_answered && window.is_persons() {
            let _ =
                timeout(PING_LIMIT, changes.wait_for(|state| state.answering().any(|it| it.id == window.id)))
                    .await;
        }
        drop(stage);
        loop {
            changes.mark_unchanged();
            if window.is_persons() && self.is_current(window) && self.headless().is_some() {
                let _stage = self.stage.lock().await;
                self.close_headless();
            }
            window.catch_up(hub).await;
            let _ = changes.changed().await;
        }
    }

    async fn settle_doubts(&self, window: &Window) {
        let mut changes = self.state.subscribe();
        let open_doubts = |state: &State| {
            let entry = state.ready.iter().find(|entry| entry.window.id == window.id)?;
            (entry.answers < entry.doubts).then_some(entry.doubts)
        };
        loop {
            let doubts = changes
                .wait_for(|state| open_doubts(state).is_some())
                .await
                .ok()
                .and_then(|state| open_doubts(&state));
            let (Some(doubts), Ok(())) = (doubts, window.tell("ping", ()).await) else { return };
            self.state.send_modify(|state| {
                state.entry(window).into_iter().for_each(|entry| entry.answers = doubts)
            });
        }
    }

    async fn take(&self, hub: &Hub, window: &Window, message: Message) {
        match message {
            Message::Reply(reply) => window.hand_out(reply),
            Message::View(view) => {
                let had_focus = std::mem::replace(&mut *lock(&window.view), view.clone()).focused;
                if view.focused && !had_focus {
                    self.state
                        .send_modify(|state| state.ready.sort_by_key(|entry| entry.window.id == window.id));
                }
                if self.is_current(window) {
                    lock(&hub.editor_work).view = view;
                }
            }
            Message::Draft { path, draft } => {
                if !lock(&hub.editor_work).record(window.id, &mut lock(&window.known), path, draft) {
                    self.note(
                        hub,
                        "Too many files have unsaved changes: the latest will be lost with their window.",
                    );
                }
                self.state.send_modify(|_| ());
            }
            Message::Saved(path) => {
                let saver = lock(&window.saver).clone();
                let ids = saver.filter(|(_, only)| only.iter().all(|only| *only == path)).map(|(ids, _)| ids);
                let by = if ids.is_none() && window.is_persons() { "person" } else { "agent" };
                hub.publish(Kind::EditorSave, ids.as_ref(), json!({"path": path, "by": by}));
                sleep(SAVE_PAUSE).await;
            }
            Message::Note(text) => self.note(hub, &text),
            Message::Hello(_) => {}
        }
    }

    fn note(&self, hub: &Hub, text: &str) {
        if self.notes.fetch_add(1, Ordering::Relaxed) < MAX_NOTES {
            hub.sandbox.note(format!("{text:.500}"));
        }
    }
}

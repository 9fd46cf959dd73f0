//! Attends to each window from its greeting to its end: what it reports, and what it must be told.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::{Entry, LOAD_LIMIT, PING_LIMIT, State, Windows};
use crate::editor::headless::Headless;
use crate::editor::launch::CodeServer;
use crate::editor::window::{self, Message, Window};
use crate::events::Kind;
use crate::hub::{Call, Hub};
use crate::ids::Ids;
use crate::lock;
use crate::look::Look;

const MAX_WINDOWS: usize = 16;
/// Between two of the agent's calls.
const MAX_NOTES: usize = 10;
/// Between two saves of one window, so that none can flood the audit log.
const SAVE_PAUSE: Duration = Duration::from_millis(10);

impl Windows {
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
        let is_own = |known: &mut Arc<Headless>| known.authority == window.authority;
        if let Some(headless) = lock(&self.headless).take_if(is_own) {
            headless.process.kill("it was closed");
            if !server.process.has_ended() {
                self.note(hub, "The editor's window had crashed or was closed. Unsaved changes are kept, but cannot be undone.");
            }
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
    async fn keep_up(&self, hub: &'static Hub, window: &Arc<Window>) {
        let mut changes = self.state.subscribe();
        let take_over = async {
            self.catch_up(hub, window).await;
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
            if window.is_persons() && self.is_current(window) {
                lock(&hub.editor_work).view = lock(&window.view).clone();
                self.welcome(hub, window).await;
            }
            self.catch_up(hub, window).await;
            let _ = changes.changed().await;
        }
    }

    /// Gives a window the unsaved text of the others, past and present.
    pub async fn catch_up(&self, hub: &Hub, window: &Window) {
        let _turn = window.adopting.lock().await;
        let next = || lock(&hub.editor_work).next_for(&mut lock(&window.known));
        while let Some((path, draft)) = next() {
            match window.tell("adopt", json!({"path": path, "draft": draft.as_deref()})).await {
                Err(_) if window.closed.initialized() => return,
                Err(error) => {
                    self.note(hub, &format!("The editor cannot show the unsaved text of a file: {error}"))
                }
                Ok(()) => {}
            }
        }
    }

    /// Frees the memory of the server's own window, and shows a person who has come back what the host has edited.
    async fn welcome(&self, hub: &'static Hub, window: &Window) {
        if self.headless().is_some() {
            let _stage = self.stage.lock().await;
            if self.is_current(window) {
                self.close_headless();
            }
        }
        if window.has_regained_focus.swap(false, Ordering::Relaxed) {
            let _stage = self.stage.lock().await;
            if let Ok(_look) = Look::take(hub, &Call::new(Ids::new(hub.id.clone(), None), None)).await {
                tokio::select! { _ = timeout(PING_LIMIT, window.tell("refresh", ())) => {}, () = self.lost(window) => {} }
            }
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
                    window.has_regained_focus.store(true, Ordering::Relaxed);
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
                let is_attached = window.is_persons() && self.state.borrow().sockets > 0;
                let by = if ids.is_none() && is_attached { "person" } else { "agent" };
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

//! Which of the editor's windows the tools act on.
//!
//! An extension host outlives its page. So whenever a WebSocket of a person's closes, each of their windows is in
//! doubt until it has answered a ping through its page.

mod attend;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_sys::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::headless::Headless;
use super::launch::CodeServer;
use super::window::Window;
use crate::hub::Hub;
use crate::lock;

/// For the server's own window to load.
const LOAD_LIMIT: Duration = Duration::from_secs(120);
/// For a person's page to load, before the server opens its own.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(20);
/// For a window to answer, before it is passed over.
const PING_LIMIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Windows {
    state: watch::Sender<State>,
    /// Held while a call acts on a window, or a new one takes over.
    pub stage: Arc<tokio::sync::Mutex<()>>,
    headless: Mutex<Option<Arc<Headless>>>,
    /// Since the agent's last call.
    pub notes: AtomicUsize,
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
}

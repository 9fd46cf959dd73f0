//! The connection to one window's extension. It runs in the sandbox, so all that it says is hostile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use aio_sys::{Error, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{SetOnce, mpsc, oneshot};

use super::work::{Draft, Known, MAX_PATH_BYTES, View};
use crate::ids::Ids;
use crate::lock;

const MAX_DRAFT_LINE_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: usize = 8 << 20;
const QUEUED_REQUESTS: usize = 4;

pub struct Window {
    pub id: u64,
    /// The host and port of its page.
    pub authority: String,
    pub view: Mutex<View>,
    pub has_regained_focus: AtomicBool,
    pub known: Mutex<Known>,
    /// Held while it is given unsaved text.
    pub adopting: tokio::sync::Mutex<()>,
    /// The call that may save, and the one file that it may, if that is known.
    pub saver: Mutex<Option<(Ids, Option<String>)>>,
    pub closed: SetOnce<()>,
    outgoing: mpsc::Sender<Vec<u8>>,
    last_id: AtomicU64,
    pending: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    Hello(String),
    Reply(Reply),
    View(View),
    Draft { path: String, draft: Option<Draft> },
    Saved(String),
    Note(String),
}

#[derive(Deserialize)]
pub struct Reply {
    id: u64,
    result: Option<Box<RawValue>>,
    error: Option<String>,
}

/// Forgets a request that nobody waits for any more.
struct Awaited<'a>(&'a Window, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        lock(&self.0.pending).remove(&self.1);
    }
}

/// Nothing at the end, or for a message that is malformed or over a bound.
pub async fn receive(input: &mut BufReader<OwnedReadHalf>) -> Option<Message> {
    let mut line = Vec::new();
    input.take(MAX_DRAFT_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    tokio::task::coop::consume_budget().await;
    if line.len() > MAX_LINE_BYTES && !line.starts_with(br#"{"draft":"#) {
        return None;
    }
    serde_json::from_slice(&line).ok().filter(|message| match message {
        Message::Hello(text) | Message::Saved(text) => text.len() <= MAX_PATH_BYTES,
        Message::View(view) => view.is_bounded(),
        Message::Draft { path, draft } => path.len() <= MAX_PATH_BYTES && draft.iter().all(Draft::is_bounded),
        Message::Reply(_) | Message::Note(_) => true,
    })
}

impl Window {
    pub fn new(authority: String, mut output: OwnedWriteHalf) -> Arc<Self> {
        static LAST_WINDOW: AtomicU64 = AtomicU64::new(0);
        let (outgoing, mut queue) = mpsc::channel::<Vec<u8>>(QUEUED_REQUESTS);
        let window = Arc::new(Self {
            id: LAST_WINDOW.fetch_add(1, Ordering::Relaxed),
            authority,
            view: Mutex::default(),
            has_regained_focus: false.into(),
            known: Mutex::default(),
            saver: Mutex::default(),
            closed: SetOnce::new(),
            outgoing,
            last_id: 0.into(),
            pending: Mutex::default(),
            adopting: Default::default(),
        });
        // A call that is cancelled must not leave half a line.
        let own = window.clone();
        tokio::spawn(async move {
            let write = async {
                while let Some(line) = queue.recv().await
                    && output.write_all(&line).await.is_ok()
                {}
            };
            tokio::select! { () = write => own.close(), _ = own.closed.wait() => {} }
        });
        window
    }

    pub fn is_persons(&self) -> bool {
        !self.authority.starts_with(super::headless::PREFIX)
    }

    /// Its extension host ends when it finds the connection closed.
    pub fn close(&self) {
        let _ = self.closed.set(());
    }

    pub fn hand_out(&self, reply: Reply) {
        lock(&self.pending).remove(&reply.id).map(|answer| answer.send(reply));
    }

    /// A window whose page has gone never answers. A result of more than `most_bytes` is an error.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
        most_bytes: usize,
    ) -> Result<T> {
        let (id, (answer, answered)) = (self.last_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let mut params = json!(params);
        // So that the extension's defaults apply.
        params.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let line = format!("{{\"id\":{id},\"method\":\"{method}\",\"params\":{params}}}\n");
        lock(&self.pending).insert(id, answer);
        let _awaited = Awaited(self, id);
        let exchange = async {
            self.outgoing.send(line.into()).await.ok()?;
            answered.await.ok()
        };
        let reply = tokio::select! { biased; reply = exchange => reply, _ = self.closed.wait() => None };
        match reply {
            None => Err(Self::gone()),
            Some(Reply { error: Some(error), .. }) => Err(Error::new(format!("{error:.1000}"))),
            Some(Reply { result, .. }) => result
                .filter(|result| result.get().len() <= most_bytes)
                .and_then(|result| serde_json::from_str(result.get()).ok())
                .ok_or_else(|| Error::new("the editor's answer is malformed or too large")),
        }
    }

    pub fn gone() -> Error {
        Error::new("the editor's window was closed, was reloaded or crashed during the call")
            .with_remedy("unsaved changes are kept, so check with vscode_get_content how far the call got")
    }

    pub async fn tell(&self, method: &str, params: impl Serialize) -> Result<()> {
        self.ask::<IgnoredAny>(method, params, 2).await.map(drop)
    }
}

//! The Chrome DevTools Protocol over a browser's pipe. The browser is the sandbox's, so all that it says is hostile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use aio_sys::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc, oneshot};

use crate::lock;

/// A longer message ends the connection.
const MAX_MESSAGE_BYTES: u64 = 256 << 20;
/// Of commands that the browser has not taken. More end the connection. It is more than one CDP client can have sent.
const MAX_UNSENT_BYTES: usize = 320 << 20;
/// The session of the browser as a whole.
pub const BROWSER: &str = "";

/// Gets the `result` or the `error`. It is dropped if the browser ends first.
type OnReply = Box<dyn FnOnce(Result<&RawValue, &RawValue>) + Send>;
/// Gets an event's method and parameters.
type OnEvent = Arc<dyn Fn(&str, &RawValue) + Send + Sync>;
/// A command, with its room in the queue.
type Unsent = (Vec<u8>, OwnedSemaphorePermit);

pub struct Cdp {
    outgoing: mpsc::UnboundedSender<Unsent>,
    room: Arc<Semaphore>,
    overflow: SetOnce<()>,
    last_id: AtomicU64,
    /// Each with its session. `None` once the browser has ended.
    pending: Mutex<Option<HashMap<u64, (String, OnReply)>>>,
    listeners: Mutex<HashMap<String, OnEvent>>,
    /// By the session that each belongs to.
    overhearers: Mutex<HashMap<String, OnEvent>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming<'a> {
    id: Option<u64>,
    #[serde(default)]
    session_id: &'a str,
    method: Option<&'a str>,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// Forgets a request that nobody waits for any more.
struct Awaited<'a>(&'a Cdp, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        lock(&self.0.pending).as_mut().map(|pending| pending.remove(&self.1));
    }
}

impl Cdp {
    pub fn over(socket: UnixStream) -> Arc<Self> {
        let ((input, output), (outgoing, queue)) = (socket.into_split(), mpsc::unbounded_channel());
        let pending = Some(HashMap::new()).into();
        let (listeners, overhearers) = Default::default();
        let (room, overflow) = (Semaphore::new(MAX_UNSENT_BYTES).into(), SetOnce::new());
        let cdp =
            Arc::new(Self { outgoing, room, overflow, last_id: 0.into(), pending, listeners, overhearers });
        let (own, writer) = (cdp.clone(), tokio::spawn(write(output, queue)));
        tokio::spawn(async move {
            tokio::select! {
                () = own.read(input) => {}
                () = own.overflowed() => {}
            }
            writer.abort();
            let _pending = lock(&own.pending).take();
            let _listeners = [&own.listeners, &own.overhearers].map(|all| std::mem::take(&mut *lock(all)));
        });
        cdp
    }

    /// Sends a command. `on_reply` runs in its turn among the events, and must not wait.
    pub fn request(&self, session: &str, method: &str, params: &impl Serialize, on_reply: OnReply) -> u64 {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Outgoing<'a, T> {
            id: u64,
            #[serde(skip_serializing_if = "str::is_empty")]
            session_id: &'a str,
            method: &'a str,
            params: T,
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        if let Ok(mut message) = serde_json::to_vec(&Outgoing { id, session_id: session, method, params }) {
            message.push(0);
            lock(&self.pending).as_mut().map(|pending| pending.insert(id, (session.into(), on_reply)));
            match self.room.clone().try_acquire_many_owned(message.len().try_into().unwrap_or(u32::MAX)) {
                Ok(room) => drop(self.outgoing.send((message, room))),
                Err(_) => {
                    // No later command may overtake the one that is left out.
                    self.room.close();
                    let _ = self.overflow.set(());
                }
            }
        }
        id
    }

    /// Sends a command whose answer does not matter.
    pub fn tell(&self, session: &str, method: &str, params: Value) {
        drop(Awaited(self, self.request(session, method, &params, Box::new(|_| ()))));
    }

    /// Sends a command at once, so that several can be under way. A page that hangs never answers.
    pub fn send<'a>(
        &'a self,
        session: &str,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Value>> + use<'a> {
        let (answer, answered) = oneshot::channel();
        let on_reply = |reply: Result<&RawValue, &RawValue>| {
            let parsed = serde_json::from_str::<Value>(reply.unwrap_or_else(|error| error).get());
            let _ = answer.send(match (reply, parsed) {
                (Ok(_), Ok(result)) => Ok(result),
                (Err(_), Ok(error)) => Err(format!("{:.300}", error["message"].as_str().unwrap_or_default())),
                (_, Err(error)) => Err(format!("the browser's answer cannot be read: {error}")),
            });
        };
        let awaited = Awaited(self, self.request(session, method, &params, Box::new(on_reply)));
        async move {
            let _awaited = awaited;
            answered.await.unwrap_or_else(|_| Err("the browser has ended".into())).map_err(Error::new)
        }
    }

    /// `on_event` gets all of a session's events in their order, and must not wait. A session has one listener.
    pub fn listen(&self, session: &str, on_event: impl Fn(&str, &RawValue) + Send + Sync + 'static) {
        if !self.has_ended() {
            lock(&self.listeners).insert(session.into(), Arc::new(on_event));
        }
    }

    /// `on_event` gets the events of [`BROWSER`] after its listener, until `session` is forgotten.
    pub fn overhear(&self, session: &str, on_event: impl Fn(&str, &RawValue) + Send + Sync + 'static) {
        if !self.has_ended() {
            lock(&self.overhearers).insert(session.into(), Arc::new(on_event));
        }
    }

    pub fn forget(&self, session: &str) {
        let _dropped = [&self.listeners, &self.overhearers].map(|all| lock(all).remove(session));
    }

    /// Forgets a session that has ended, and its requests too, which the browser may never answer.
    pub fn abandon(&self, session: &str) {
        self.forget(session);
        let _dropped = lock(&self.pending)
            .as_mut()
            .map(|pending| Vec::from_iter(pending.extract_if(|_, (own, _)| own == session)));
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.pending).is_none()
    }

    /// Returns once the connection was given up for commands that the browser did not read. Its process may live on.
    pub async fn overflowed(&self) {
        self.overflow.wait().await;
    }

    async fn read(&self, input: OwnedReadHalf) {
        let mut input = BufReader::with_capacity(64 << 10, input);
        loop {
            let mut text = Vec::new();
            let _ = (&mut input).take(MAX_MESSAGE_BYTES).read_until(0, &mut text).await;
            if text.pop() != Some(0) {
                break;
            }
            if let Ok(message) = serde_json::from_slice(&text) {
                self.hand_out(&message);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn hand_out(&self, message: &Incoming<'_>) {
        if let Some(id) = message.id {
            let on_reply = lock(&self.pending).as_mut().and_then(|pending| pending.remove(&id));
            let reply = message.result.ok_or(message.error.unwrap_or(RawValue::NULL));
            on_reply.into_iter().for_each(|(_, on_reply)| on_reply(reply));
        } else if let Some(method) = message.method {
            let listener = lock(&self.listeners).get(message.session_id).cloned();
            let overhearers = match message.session_id {
                BROWSER => Vec::from_iter(lock(&self.overhearers).values().cloned()),
                _ => Vec::new(),
            };
            for on_event in listener.iter().chain(&overhearers) {
                on_event(method, message.params.unwrap_or(RawValue::NULL));
            }
        }
    }
}

async fn write(output: OwnedWriteHalf, mut queue: mpsc::UnboundedReceiver<Unsent>) -> std::io::Result<()> {
    let mut output = BufWriter::with_capacity(64 << 10, output);
    while let Some((message, _room)) = queue.recv().await {
        output.write_all(&message).await?;
        if queue.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}

//! What waits to be sent to one client. Adding to it never waits, since the tools share the browser's pipe.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::ws::{Message, WebSocket};
use futures_util::SinkExt;
use futures_util::stream::SplitSink;
use serde::Serialize;
use tokio::sync::{SetOnce, mpsc};

/// A message of any size is taken while less than this waits.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

pub struct Outbox {
    queue: mpsc::UnboundedSender<Message>,
    backlog: AtomicUsize,
    /// Why the client has to go.
    fault: SetOnce<String>,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (queue, queued) = mpsc::unbounded_channel();
        (Self { queue, backlog: 0.into(), fault: SetOnce::new() }, queued)
    }

    /// Once a message has been left out, so are all later ones.
    pub fn send(&self, message: &impl Serialize) {
        if self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES {
            self.fail(format!("the client fell more than {} MiB behind", MAX_BACKLOG_BYTES >> 20));
        }
        if !self.fault.initialized()
            && let Ok(text) = serde_json::to_string(message)
        {
            self.backlog.fetch_add(text.len(), Ordering::Relaxed);
            let _ = self.queue.send(Message::text(text));
        }
    }

    /// A ping, or the close.
    pub fn signal(&self, message: Message) {
        let _ = self.queue.send(message);
    }

    pub fn fail(&self, why: String) {
        let _ = self.fault.set(why);
    }

    pub async fn fault(&self) -> String {
        self.fault.wait().await.clone()
    }

    /// Returns after the close, or once the socket has failed.
    pub async fn deliver(
        &self,
        mut queued: mpsc::UnboundedReceiver<Message>,
        mut socket: SplitSink<WebSocket, Message>,
    ) -> Result<(), axum::Error> {
        while let Some(message) = queued.recv().await {
            match &message {
                Message::Close(_) => return socket.send(message).await,
                Message::Text(text) => _ = self.backlog.fetch_sub(text.len(), Ordering::Relaxed),
                _ => {}
            }
            socket.feed(message).await?;
            if queued.is_empty() {
                socket.flush().await?;
            }
        }
        Ok(())
    }
}

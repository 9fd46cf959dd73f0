//! A message on each line, over standard streams or a socket.
//!
//! The SDK's own transport passes over malformed lines in silence, and takes requests without bound.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::Duration;

use aio_sys::Result;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, GetExtensions, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::MAX_MESSAGE_BYTES;
use super::handler::Handler;
use super::message::{id_of, parse};
use super::notifications::is_event;
use crate::{lock, spawn};

/// Of requests that have not been answered, and answers that have not been taken. Reading waits beyond either.
const MAX_OPEN: usize = 512;
const MAX_OPEN_BYTES: usize = 32 << 20;
/// After this long without an answer, the memory of a burst is given back.
const QUIET: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Load {
    /// How many messages, and their bytes.
    open: Mutex<(usize, usize)>,
    eased: Condvar,
    /// It has been heavy since the heap was last trimmed.
    was_heavy: AtomicBool,
}

/// Counts one message for as long as it lives.
struct Weight(Arc<Load>, usize);

struct Lines {
    incoming: UnboundedReceiver<ClientJsonRpcMessage>,
    outgoing: Outgoing,
}

/// A line, and what is dropped once it has been written.
type Queued = (Vec<u8>, Weight, Option<oneshot::Sender<()>>);

#[derive(Clone)]
struct Outgoing {
    queue: mpsc::Sender<Queued>,
    load: Arc<Load>,
}

/// Returns once the input has ended, and the open requests have been answered or have had `patience`.
pub async fn serve(
    handler: Handler,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
    patience: Duration,
) -> Result<()> {
    let ((queue, lines), (messages, incoming)) = (mpsc::channel(), unbounded_channel());
    let (outgoing, (written, has_written)) = (Outgoing { queue, load: Arc::default() }, oneshot::channel());
    let own = outgoing.clone();
    let (ended, has_ended) = oneshot::channel::<()>();
    spawn(move || {
        let _ = read(input, &messages, &own);
        own.load.wait_while(patience, |count, _| count > 0);
        drop(ended);
    })?;
    let load = outgoing.load.clone();
    spawn(move || drop(written.send(write(output, &lines, &load))))?;
    // A client that leaves before its first request is no failure.
    if let Ok(service) = handler.serve(Lines { incoming, outgoing }).await {
        let _ = has_ended.await;
        let _ = service.cancel().await;
    }
    let _ = tokio::time::timeout(Duration::from_secs(1), has_written).await;
    Ok(())
}

impl Load {
    fn add(self: &Arc<Self>, bytes: usize) -> Weight {
        let mut open = lock(&self.open);
        *open = (open.0 + 1, open.1 + bytes);
        self.was_heavy.fetch_or(is_full(open.0 * 8, open.1 * 32), Ordering::Relaxed);
        Weight(self.clone(), bytes)
    }

    fn wait_while(&self, at_most: Duration, is_heavy: impl Fn(usize, usize) -> bool) {
        let waited =
            self.eased.wait_timeout_while(lock(&self.open), at_most, |open| is_heavy(open.0, open.1));
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}

impl Drop for Weight {
    fn drop(&mut self) {
        let mut open = lock(&self.0.open);
        let was_full = is_full(open.0, open.1);
        *open = (open.0 - 1, open.1 - self.1);
        if was_full || open.0 == 0 {
            self.0.eased.notify_one();
        }
    }
}

fn is_full(count: usize, bytes: usize) -> bool {
    count >= MAX_OPEN || bytes >= MAX_OPEN_BYTES
}

impl Outgoing {
    fn send(&self, message: &ServerJsonRpcMessage, receipt: Option<oneshot::Sender<()>>) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let weight = self.load.add(line.len());
        self.queue.send((line, weight, receipt)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // For a client that does not read, events pile up in its own bounded queue and not here.
        let is_event =
            matches!(&message, ServerJsonRpcMessage::Notification(sent) if is_event(&sent.notification));
        let (receipt, written) = is_event.then(oneshot::channel).unzip();
        let sent = self.outgoing.send(&message, receipt);
        async move {
            if let Some(written) = written {
                let _ = written.await;
            }
            sent
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write(output: impl Write, lines: &mpsc::Receiver<Queued>, load: &Load) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(64 << 10, output);
    loop {
        let first = match lines.recv_timeout(if load.was_heavy.load(Ordering::Relaxed) {
            QUIET
        } else {
            Duration::MAX
        }) {
            Ok(first) => first,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                load.was_heavy.store(false, Ordering::Relaxed);
                aio_sys::release::trim_heap();
                continue;
            }
        };
        [first]
            .into_iter()
            .chain(lines.try_iter())
            .try_for_each(|(line, _weight, _receipt)| output.write_all(&line))?;
        output.flush()?;
    }
}

fn read(
    input: impl Read,
    messages: &UnboundedSender<ClientJsonRpcMessage>,
    outgoing: &Outgoing,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    loop {
        outgoing.load.wait_while(Duration::MAX, is_full);
        let mut line = Vec::new();
        if (&mut input).take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let parsed = match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
            _ if line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") => {
                input.skip_until(b'\n')?;
                let error = format!(
                    "the message is larger than {MAX_MESSAGE_BYTES} bytes; file_transfer takes a file in pieces"
                );
                Err((ErrorData::invalid_request(error, None), id_of(&line)))
            }
            [] => continue,
            text => parse(text),
        };
        match parsed {
            Ok(mut message) => {
                if let ClientJsonRpcMessage::Request(request) = &mut message {
                    request.request.extensions_mut().insert(Arc::new(outgoing.load.add(line.len())));
                }
                messages.send(message).map_err(|_| io::ErrorKind::BrokenPipe)?;
            }
            Err((error, id)) => outgoing.send(&ServerJsonRpcMessage::error(error, id), None)?,
        }
    }
}

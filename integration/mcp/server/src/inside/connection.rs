//! One program's connection: a JSON-RPC message on each line. Whoever writes them is hostile.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::SystemTime;

use rmcp::ErrorData;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::{SemaphorePermit, SetOnce, mpsc};

use super::methods::{Caller, REFUSED};
use super::request::{Request, invalid, parse};
use crate::events::Subscription;
use crate::hub::Hub;
use crate::ids;

const MAX_LINE_BYTES: usize = 1 << 20;
/// Of requests whose answers have not been taken. Reading waits beyond that.
const MAX_OPEN: usize = 16;
/// What a request costs beside its bytes.
pub const REQUEST_BYTES: usize = 2 << 10;
/// The log cuts a result to less than this.
const MAX_LOGGED_BYTES: usize = 64 << 10;

/// A line, and its share of the bytes that may wait for their readers.
type Answer = (String, Option<SemaphorePermit<'static>>);

/// `since` is the start of the sandbox that has the socket.
pub async fn serve(hub: &'static Hub, since: SystemTime, mut socket: UnixStream) {
    // The writer needs the socket's own readiness.
    let twin = socket.as_fd().try_clone_to_owned().and_then(|fd| UnixStream::from_std(fd.into()));
    let Ok(twin) = twin else { return };
    let hangup = async {
        while twin.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
            // So the next wait lasts until something has happened.
            let _ = twin.try_io(Interest::WRITABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
    };
    let (context_id, (answers, queue)) = (ids::short(), mpsc::channel(MAX_OPEN));
    let events = hub.events.subscribe(&context_id, Vec::new());
    let caller = Arc::new(Caller { hub, since, context_id, events, has_gone: SetOnce::new() });
    let ((input, output), mut start) = (socket.split(), hub.inside.start.subscribe());
    // A program that has only ended its input, as `nc` does, still gets its answers.
    let read = async { (read(&caller, input, answers).await, std::future::pending::<()>().await) };
    tokio::select! {
        biased;
        () = hangup => {}
        // Its end of the connection can outlive it, in a message that is on its way here.
        _ = start.wait_for(|start| *start != Some(since)) => {}
        () = write(output, queue, &caller.events) => {}
        _ = read => {}
    }
    let _ = caller.has_gone.set(());
}

/// Returns when there is nothing more to send, or nobody to send it to.
async fn write(mut output: WriteHalf<'_>, mut answers: mpsc::Receiver<Answer>, events: &Subscription) {
    let mut is_asking = true;
    while is_asking || events.wants_any() {
        let answer = tokio::select! {
            biased;
            answer = answers.recv(), if is_asking => answer,
            event = events.next() => Some((format!("{}\n", json!({"jsonrpc": "2.0", "method": "event", "params": *event})), None)),
        };
        match answer {
            Some((line, _share)) if output.write_all(line.as_bytes()).await.is_err() => return,
            Some(_) => {}
            None => is_asking = false,
        }
    }
}

fn line_of(id: &Value, outcome: Result<Value, ErrorData>) -> String {
    match outcome {
        Ok(result) => format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "result": result})),
        Err(error) => format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "error": error})),
    }
}

async fn read(caller: &Arc<Caller>, input: ReadHalf<'_>, answers: mpsc::Sender<Answer>) {
    let (mut lines, inside) = (BufReader::new(input), &caller.hub.inside);
    while let Ok(place) = answers.clone().reserve_owned().await {
        let mut line = Vec::new();
        let Ok(1..) = (&mut lines).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await else {
            return;
        };
        inside.pace.take(REQUEST_BYTES + line.len()).await;
        let request = match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
            _ if line.len() > MAX_LINE_BYTES => {
                Err(invalid(format!("the message is larger than {MAX_LINE_BYTES} bytes")))
            }
            [] => continue,
            text => parse(text),
        };
        match request {
            Ok(request) => drop(tokio::spawn(handle(caller.clone(), request, line.len(), place))),
            Err((id, error)) => drop(place.send((line_of(&id, Err(error)), None))),
        }
        if line.len() > MAX_LINE_BYTES {
            return caller.events.choose(Vec::new());
        }
    }
}

async fn handle(caller: Arc<Caller>, request: Request, bytes: usize, place: mpsc::OwnedPermit<Answer>) {
    let (inside, Request { id, method, params }) = (&caller.hub.inside, request);
    let is_logged = !["ping", "discover", "unsubscribe", "tools/list"].contains(&method.as_str());
    let outcome = match inside.log_share.debt().filter(|_| is_logged) {
        Some(debt) => {
            let why = format!(
                "the sandbox's calls have used up their share of the audit log; try again in {} s",
                debt.as_secs() + 1
            );
            return drop(
                id.map(|id| place.send((line_of(&id, Err(ErrorData::new(REFUSED, why, None))), None))),
            );
        }
        None => caller.answer(&method, params.unwrap_or_default()).await,
    };
    let line = line_of(id.as_ref().unwrap_or(&Value::Null), outcome);
    if is_logged {
        inside.log_share.spend(REQUEST_BYTES / 2 + bytes + line.len().min(MAX_LOGGED_BYTES));
    }
    let Some(id) = id else { return };
    place.send(match inside.unread.try_acquire_many(line.len().try_into().unwrap_or(u32::MAX)) {
        Ok(share) => (line, Some(share)),
        Err(_) => {
            let why =
                "the request was carried out, but too many answers are waiting for programs to read them";
            (line_of(&id, Err(ErrorData::new(REFUSED, why, None))), None)
        }
    });
}

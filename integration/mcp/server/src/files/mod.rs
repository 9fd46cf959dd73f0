//! Carries file calls to the worker inside the sandbox. Those that arrive together share one look at the host.

pub mod worker;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use aio_files::{FileTool, Transfer};
use aio_launch::{Job, RunningJob};
use aio_sandbox::named::{Glance, Line, TOOLS_PROGRAM};
use aio_sys::{Context, Error, Kind, Result};
use rustix::process::Pid;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use worker::{Reply, Request};

use crate::hub::{Fields, Hub};
use crate::sandbox::Sandbox;
use crate::{lock, spawn};

/// The worker is the sandbox's, so its replies are hostile.
const MAX_REPLY_BYTES: u64 = 16 << 20;
/// How long it may take no request, or answer none.
const PATIENCE: Duration = Duration::from_secs(120);
/// After this long without a call, what has been written is noted.
const QUIET: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Files {
    queue: OnceLock<Sender<Waiting>>,
}

struct Waiting {
    tool: &'static str,
    arguments: Box<RawValue>,
    writes: bool,
    /// As a [`Call`](crate::hub::Call) has it.
    inside: Option<SystemTime>,
    answer: Answer,
}

type Answer = oneshot::Sender<Result<Fields>>;

/// With the notes of its look, and when it was sent.
type Sent = (Answer, Arc<[String]>, Instant);

struct Worker {
    line: Line<'static>,
    running: RunningJob,
    keeper: Option<Pid>,
    shared: Arc<Shared>,
    last_id: u64,
}

struct Shared {
    socket: UnixStream,
    /// `None` once the worker has ended.
    pending: Mutex<Option<HashMap<u64, Sent>>>,
}

impl Files {
    pub fn start(&self, hub: &'static Hub) -> Result<()> {
        let (queue, calls) = channel();
        let _ = self.queue.set(queue);
        spawn(move || dispatch(hub, &calls))
    }

    /// A `file_transfer` for the server's own ends, which is neither judged nor logged.
    pub async fn transfer(&self, arguments: Value) -> Result<Fields> {
        let raw = to_raw_value(&arguments).map_err(|error| Error::new(error.to_string()))?;
        self.call(None, Transfer::NAME, raw, arguments["direction"] == "upload").await
    }

    pub async fn call(
        &self,
        inside: Option<SystemTime>,
        tool: &'static str,
        arguments: Box<RawValue>,
        writes: bool,
    ) -> Result<Fields> {
        let (answer, answered) = oneshot::channel();
        self.queue.get().map(|queue| queue.send(Waiting { tool, arguments, writes, inside, answer }));
        answered.await.unwrap_or_else(|_| {
            let error = "the file tools' process in the sandbox was killed or is stuck, so the call may not have been carried out";
            Err(Error::new(error).with_remedy("the next call starts a new one"))
        })
    }
}

fn dispatch(hub: &'static Hub, calls: &Receiver<Waiting>) {
    let (mut worker, mut unsettled): (Option<Worker>, Option<Glance>) = (None, None);
    loop {
        let first = match calls.recv_timeout(if unsettled.is_some() { QUIET } else { Duration::MAX }) {
            Ok(first) => first,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                if let Some(worker) = worker.as_ref().filter(|worker| worker.is_idle()) {
                    unsettled.take().inspect(|glance| hub.sandbox.glance_back(&worker.line, glance));
                }
                unsettled.take_if(|_| worker.is_none());
                continue;
            }
        };
        let mut batch = Vec::from_iter([first].into_iter().chain(calls.try_iter()));
        // `None` is the least, so one call of the agent's is enough to restart the sandbox.
        let since = batch.iter().map(|call| call.inside).min().flatten();
        let mut prepare = || {
            let up = hub.sandbox.up_for(since)?;
            worker.take_if(|worker| !worker.is_alive()).inspect(|worker| worker.retire(&hub.sandbox));
            let started = worker.take().map_or_else(|| Worker::start(&hub.sandbox), Ok)?;
            hub.sandbox.glance(&worker.insert(started).line).map(|looked| (up, looked))
        };
        match (prepare(), &mut worker) {
            (Ok((up, (mut glance, notes))), Some(worker)) => {
                batch.retain(|call| hub.sandbox.check_start(call.inside).is_ok());
                let writes = batch.iter().any(|call| call.writes);
                writes.then(|| glance.settle());
                worker.send(batch, &hub.shell.cwd(&up), &up.description.home, &notes.into());
                unsettled = writes.then_some(glance).or(unsettled);
            }
            (failed, _) => {
                let error = failed.err().unwrap_or_else(|| Error::new("the file tools have no process"));
                batch.into_iter().for_each(|call| drop(call.answer.send(Err(error.clone()))));
            }
        }
    }
}

impl Worker {
    fn start(sandbox: &Sandbox) -> Result<Self> {
        let cannot = || "cannot start the file tools in the sandbox";
        let (socket, theirs) = UnixStream::pair().context(cannot)?;
        socket
            .set_write_timeout(Some(PATIENCE))
            .and_then(|()| socket.set_read_timeout(Some(PATIENCE)))
            .context(cannot)?;
        let argv = vec![TOOLS_PROGRAM.into(), "inside".into()];
        let job = Job {
            argv,
            cwd: "/".into(),
            time_limit_ms: Some(u64::MAX),
            names_keeper: true,
            ..Job::default()
        };
        let line = sandbox.named.line()?;
        let started = line.start(&job, [Some(theirs.as_fd()); 3], None).context(cannot);
        let (running, keeper) = started.map_err(|error| match error.kind {
            Kind::CommandNotFound => {
                error.with_remedy("the user must install aio-mcp beside aio-run, and restart the sandbox")
            }
            _ => error,
        })?;
        let shared = Arc::new(Shared { socket, pending: Some(HashMap::new()).into() });
        let own = shared.clone();
        spawn(move || own.hand_out_replies())?;
        lock(&sandbox.idle).extend(keeper);
        Ok(Self { line, running, keeper, shared, last_id: 0 })
    }

    fn is_alive(&self) -> bool {
        lock(&self.shared.pending).is_some() && !self.running.has_event()
    }

    fn is_idle(&self) -> bool {
        lock(&self.shared.pending).as_ref().is_none_or(HashMap::is_empty)
    }

    fn retire(&self, sandbox: &Sandbox) {
        lock(&sandbox.idle).retain(|keeper| Some(*keeper) != self.keeper);
        let _ = self.shared.socket.shutdown(Shutdown::Both);
    }

    fn send(&mut self, batch: Vec<Waiting>, cwd: &Path, home: &Path, notes: &Arc<[String]>) {
        let (mut lines, now) = (Vec::new(), Instant::now());
        for Waiting { tool, arguments, answer, .. } in batch {
            self.last_id += 1;
            let request = Request {
                id: self.last_id,
                tool: tool.into(),
                arguments,
                cwd: cwd.into(),
                home: home.into(),
            };
            lock(&self.shared.pending)
                .as_mut()
                .map(|pending| pending.insert(request.id, (answer, notes.clone(), now)));
            let _ = serde_json::to_writer(&mut lines, &request);
            lines.push(b'\n');
        }
        if (&self.shared.socket).write_all(&lines).is_err() {
            let _ = self.shared.socket.shutdown(Shutdown::Both);
        }
    }
}

impl Shared {
    fn hand_out_replies(&self) {
        let (mut replies, mut line) = (BufReader::with_capacity(64 << 10, &self.socket), Vec::new());
        loop {
            if (&mut replies)
                .take(MAX_REPLY_BYTES - line.len() as u64)
                .read_until(b'\n', &mut line)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
            {
                let is_overdue = |(.., sent): &(_, _, Instant)| sent.elapsed() >= PATIENCE;
                if lock(&self.pending).iter().flat_map(HashMap::values).any(is_overdue) {
                    break;
                }
                continue;
            }
            let Ok(Reply::<Fields> { id, mut outcome }) = serde_json::from_slice(&std::mem::take(&mut line))
            else {
                break;
            };
            let Some((answer, notes, _)) =
                lock(&self.pending).as_mut().and_then(|pending| pending.remove(&id))
            else {
                break;
            };
            match &mut outcome {
                _ if notes.is_empty() => {}
                Ok(fields) => drop(fields.insert("notes".into(), json!(*notes))),
                Err(error) => *error = Error::new(format!("{error}\n{}", notes.join("\n"))),
            }
            let _ = answer.send(outcome);
        }
        *lock(&self.pending) = None;
    }
}

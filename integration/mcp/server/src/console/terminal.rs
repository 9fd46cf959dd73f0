//! The person's terminal: a shell in the sandbox and its emulator, which outlast the page that shows them.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use aio_launch::{Event, Job, RunningJob};
use aio_sandbox::named::TOOLS_PROGRAM;
use aio_sys::{Context, Error, Kind, Result};
use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, SetOnce, mpsc, watch};

use super::screen::{self, Input};
use super::{Console, accept, hear, tell};
use crate::hub::Call;
use crate::look::Look;
use crate::shell::exit_code_of;
use crate::{blocking, spawn};

/// A full screen with a colour for each cell is less. A longer frame ends the terminal.
const MAX_FRAME_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Terminal {
    /// The page that shows it has the lock.
    session: Mutex<Option<Session>>,
    /// Makes that page give way.
    newcomer: watch::Sender<()>,
}

struct Session {
    shell: Arc<Shell>,
    frames: mpsc::Receiver<String>,
    inputs: mpsc::Sender<Input>,
    _emulator: RunningJob,
}

struct Shell {
    running: RunningJob,
    /// Its status, unless it has ended with the sandbox.
    end: SetOnce<Option<i32>>,
}

/// A page's first message.
#[derive(Deserialize)]
struct Hello {
    size: (u16, u16),
    /// Replace the shell with a new one.
    restart: bool,
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.shell.running.expire();
    }
}

pub async fn attach(State(console): State<&'static Console>, upgrade: WebSocketUpgrade) -> Response {
    accept(upgrade, async move |mut socket| {
        let hello = hear(&mut socket).await?;
        let terminal = &console.terminal;
        terminal.newcomer.send_replace(());
        let mut newcomer = terminal.newcomer.subscribe();
        let served = async {
            let (Hello { size, restart }, mut session) = (hello?, terminal.session.lock().await);
            // One that has ended with the sandbox has no screen left to show.
            let kept = session.take().filter(|session| !restart && !session.frames.is_closed());
            let session = session.insert(match kept {
                Some(kept) => kept,
                None => Session::start(console, size).await?,
            });
            Ok::<_, Error>(session.relay(console, &mut socket, size).await)
        };
        let last = tokio::select! {
            served = served => served.unwrap_or_else(|error| Some(json!({"error": error.to_string()})))?,
            _ = newcomer.changed() => json!({"elsewhere": true}),
        };
        tell(&mut socket, last).await
    })
}

impl Session {
    async fn start(console: &'static Console, (columns, rows): (u16, u16)) -> Result<Self> {
        let (sandbox, cannot) = (&console.hub.sandbox, || "cannot start the terminal");
        console.hub.open().await?;
        let (shell, emulator, socket) = blocking(move || {
            let (up, line) = (sandbox.up()?, sandbox.named.line()?);
            sandbox.glance(&line)?;
            let job = |words: &[&str]| Job {
                argv: words.iter().map(Into::into).collect(),
                env: vec!["TERM=xterm-256color".into(), "COLORTERM=truecolor".into()],
                cwd: up.description.cwd.clone(),
                time_limit_ms: Some(u64::MAX),
                is_tied: true,
                ..Job::default()
            };
            let size = Some(screen::size_of(columns, rows));
            let pty = aio_launch::Terminal { streams: [true; 3], modes: None, size };
            let (mut running, _) = match line.start(&job(&["bash"]), [None; 3], Some(&pty)) {
                Err(error) if error.kind == Kind::CommandNotFound => {
                    line.start(&job(&["sh"]), [None; 3], Some(&pty))
                }
                started => started,
            }?;
            let (master, (ours, theirs)) = (running.terminal.take(), UnixStream::pair().context(cannot)?);
            let streams = [Some(theirs.as_fd()), master.as_ref().map(AsFd::as_fd), None];
            let emulator = Job { cwd: "/".into(), ..job(&[TOOLS_PROGRAM, "console-part", screen::PART]) };
            let (emulator, _) = line.start(&emulator, streams, None)?;
            ours.set_nonblocking(true).context(cannot)?;
            Ok((Arc::new(Shell { running, end: SetOnce::new() }), emulator, ours))
        })
        .await?;
        let (output, input) = tokio::net::UnixStream::from_std(socket).context(cannot)?.into_split();
        let (ids, followed) = (console.ids(), shell.clone());
        console.record(&ids, "terminal.open", json!({}));
        spawn(move || {
            let status = followed.await_end();
            console.record(&ids, "terminal.end", json!({"exit_code": status}));
            let _ = (followed.running.expire(), followed.end.set(status));
        })?;
        // Tasks of their own, so that a page which leaves cuts no line in two.
        let ((drawn, frames), (inputs, typed)) = (mpsc::channel(1), mpsc::channel(16));
        tokio::spawn(read_frames(output, drawn));
        tokio::spawn(write_inputs(input, typed));
        Ok(Self { shell, frames, inputs, _emulator: emulator })
    }

    /// Returns the last message for the page, unless that has left.
    async fn relay(&mut self, console: &Console, socket: &mut WebSocket, size: (u16, u16)) -> Option<Value> {
        for input in [Input::Size(size.0, size.1), Input::All] {
            let _ = self.inputs.send(input).await;
        }
        let mut has_told_end = false;
        loop {
            tokio::select! {
                frame = self.frames.recv() => match frame {
                    // As a string, so that it can never pass for one of the server's messages.
                    Some(frame) => socket.send(Message::text(json!({"frame": frame}).to_string())).await.ok()?,
                    None => {
                        let _ = self.shell.running.expire();
                        return Some(json!({"ended": null}));
                    }
                },
                status = self.shell.end.wait(), if !has_told_end => {
                    has_told_end = true;
                    tell(socket, json!({"ended": status})).await?;
                }
                input = hear(socket) => {
                    let input = match input? {
                        Ok(input) => input,
                        Err(error) => return Some(json!({"error": error.to_string()})),
                    };
                    // What is entered may be a command, which should see the host's edits.
                    if matches!(&input, Input::Keys(text) | Input::Paste(text) if text.contains(['\r', '\n'])) && !has_told_end {
                        let _ = Look::take(console.hub, &Call::new(console.ids(), None)).await;
                    }
                    let _ = self.inputs.send(input).await;
                }
            }
        }
    }
}

impl Shell {
    fn await_end(&self) -> Option<i32> {
        loop {
            match self.running.next_event().ok()?? {
                Event::Stopped(_) => {}
                Event::Ended(outcome) => return Some(exit_code_of(outcome.status)),
            }
        }
    }
}

async fn read_frames(output: OwnedReadHalf, frames: mpsc::Sender<String>) -> Option<()> {
    let mut output = BufReader::new(output);
    loop {
        let mut frame = String::new();
        (&mut output).take(MAX_FRAME_BYTES).read_line(&mut frame).await.ok()?;
        frame.pop().filter(|last| *last == '\n')?;
        frames.send(frame).await.ok()?;
    }
}

async fn write_inputs(mut input: OwnedWriteHalf, mut inputs: mpsc::Receiver<Input>) -> Option<()> {
    loop {
        let line = format!("{}\n", json!(inputs.recv().await?));
        input.write_all(line.as_bytes()).await.ok()?;
    }
}

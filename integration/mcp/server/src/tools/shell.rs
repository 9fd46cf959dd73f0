//! The shell tools.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use aio_sys::Result;
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Effect, OwnTool, PAGE_BYTES, Tool, of, on_thread};
use crate::blocking;
use crate::hub::{Call, Hub};
use crate::shell::{Command, Job, Report, View};

const DEFAULT_LIMIT: Duration = Duration::from_secs(120);
const MAX_SECONDS: f64 = 86_400.0;
const MAX_WAIT_SECONDS: f64 = 600.0;
const MAX_COMMAND_BYTES: usize = 512 << 10;
/// It is one argument of its shell.
const MAX_BACKGROUND_BYTES: usize = 100 << 10;
const OUTPUT_RANGE: std::ops::RangeInclusive<usize> = 100..=1 << 20;
/// Long enough for a mistyped command to fail, or a prompt to follow an answer.
const MOMENT: Duration = Duration::from_millis(100);
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub fn all() -> [Tool; 4] {
    [of::<Execute>(), of::<Output>(), of::<Input>(), of::<Kill>()]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Execute {
    /// Bash syntax; several lines are fine.
    command: String,
    /// Seconds until it is killed with all its children. Default 120, or none in the background.
    #[schemars(range(min = 0.001, max = 86_400))]
    timeout: Option<f64>,
    /// Run in this folder, for this command only.
    cwd: Option<PathBuf>,
    /// Return at once with a job, for servers, watchers and long builds. It reads what shell_input sends.
    background: Option<bool>,
    /// Give it a terminal, for programs that prompt. Implies background.
    terminal: Option<bool>,
    /// Bytes of output to return. Default 10000. Many clients drop a result above 50000.
    #[schemars(range(min = 100, max = 1_048_576))]
    max_output: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stream {
    Stdout,
    Stderr,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Output {
    job: u64,
    /// Only this stream. Default both, or stdout with an offset.
    stream: Option<Stream>,
    /// Read from this byte instead of from where the last call stopped. Negative counts from the end.
    offset: Option<i64>,
    /// Seconds to wait for new output or the job's end. Default 0.
    #[schemars(range(min = 0, max = 600))]
    wait: Option<f64>,
    /// Bytes of output to return. Default 10000. Many clients drop a result above 50000.
    #[schemars(range(min = 100, max = 1_048_576))]
    max_output: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    job: u64,
    /// Sent as it is, so end a line with a newline. In a terminal, \u0003 is Ctrl-C.
    text: String,
    /// End its input afterwards.
    close: Option<bool>,
    /// Seconds to wait for an answer. Default 1.
    #[schemars(range(min = 0, max = 600))]
    wait: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Kill {
    job: u64,
    /// Send this signal, such as INT or TERM, to the job's process group instead.
    signal: Option<String>,
}

fn check_seconds(name: &str, seconds: Option<f64>, least: f64, most: f64) -> Result<(), String> {
    match seconds {
        Some(seconds) if !(least..=most).contains(&seconds) => {
            Err(format!("{name} is in seconds, from {least} to {most}"))
        }
        _ => Ok(()),
    }
}

fn check_output(bytes: Option<usize>) -> Result<(), String> {
    match bytes {
        Some(bytes) if !OUTPUT_RANGE.contains(&bytes) => {
            Err(format!("max_output is from {} to {}", OUTPUT_RANGE.start(), OUTPUT_RANGE.end()))
        }
        _ => Ok(()),
    }
}

/// Waits for new output or the end, and then a moment for the rest of it.
fn await_news(job: &Arc<Job>, stream: Option<usize>, seconds: f64, call: &Call) {
    let wait = Duration::from_secs_f64(seconds);
    let has_ended_before = job.progress().end.is_some();
    call.watch(job);
    if job.wait_until(wait, |now| {
        now.has_unread(stream) || now.is_over || now.end.is_some() != has_ended_before || call.is_cancelled()
    }) {
        job.wait_until(MOMENT.min(wait), |now| now.is_over);
    }
}

fn page(hub: &Hub, job: &Job, stream: Option<usize>, budget: Option<usize>) -> Report {
    hub.shell.note_denials(hub, job);
    Report::of(job, View::Page(stream), budget.unwrap_or(PAGE_BYTES))
}

impl Execute {
    fn is_background(&self) -> bool {
        [self.background, self.terminal].contains(&Some(true))
    }
}

impl OwnTool for Execute {
    const NAME: &str = "shell_execute";
    const TITLE: &str = "Run a command";
    const DESCRIPTION: &str = "Run a bash command in the sandbox. The working directory and exported variables carry over \
        to later calls; functions, aliases and other variables do not. Standard input is empty. Long output is cut to its \
        start and end, and shell_output pages through the rest. Calls may run in parallel. Read `notes` when a command \
        fails: it says what the sandbox denied or killed.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Report;

    fn check(&self) -> Result<(), String> {
        let most = if self.is_background() { MAX_BACKGROUND_BYTES } else { MAX_COMMAND_BYTES };
        if self.command.len() > most {
            return Err(format!(
                "the command is longer than {most} bytes; put it in a file with file_write, and run that"
            ));
        }
        if self.command.contains('\0')
            || self.cwd.as_ref().is_some_and(|cwd| cwd.as_os_str().as_encoded_bytes().contains(&0))
        {
            return Err("a shell cannot take a NUL character".into());
        }
        check_seconds("timeout", self.timeout, 0.001, MAX_SECONDS).and(check_output(self.max_output))
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Report> {
        on_thread(call, move |call| {
            let limit = self
                .timeout
                .map(Duration::from_secs_f64)
                .or((!self.is_background()).then_some(DEFAULT_LIMIT));
            let command = Command { text: &self.command, cwd: self.cwd.as_deref(), limit };
            if !self.is_background() {
                return hub.shell.run(hub, call, &command, self.max_output.unwrap_or(PAGE_BYTES));
            }
            let job = hub.shell.start(hub, call, &command, self.terminal == Some(true))?;
            job.wait_until(MOMENT, |now| now.is_over);
            Ok(page(hub, &job, None, self.max_output))
        })
        .await
    }
}

impl OwnTool for Output {
    const NAME: &str = "shell_output";
    const TITLE: &str = "Read a job's output";
    const DESCRIPTION: &str = "Read the next page of a job's output, and its state. Use it for background jobs and for \
        output that shell_execute has cut. Call it again while `unread_bytes` is present.";
    const EFFECT: Effect = Effect::Reads;
    type Output = Report;

    fn check(&self) -> Result<(), String> {
        check_seconds("wait", self.wait, 0.0, MAX_WAIT_SECONDS).and(check_output(self.max_output))
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Report> {
        on_thread(call, move |call| {
            let job = hub.shell.job(self.job)?;
            let stream = self.stream.or(self.offset.map(|_| Stream::Stdout)).map(|stream| stream as usize);
            if let Some((offset, stream)) = self.offset.zip(stream) {
                let output = &mut job.progress().outputs[stream];
                output.cursor = if offset < 0 {
                    output.total.saturating_add_signed(offset)
                } else {
                    output.total.min(offset as u64)
                };
            }
            await_news(&job, stream, self.wait.unwrap_or(0.0), call);
            Ok(page(hub, &job, stream, self.max_output))
        })
        .await
    }
}

impl OwnTool for Input {
    const NAME: &str = "shell_input";
    const TITLE: &str = "Type into a job";
    const DESCRIPTION: &str =
        "Send text to the input of a background job, and return the output that follows.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Report;

    fn check(&self) -> Result<(), String> {
        check_seconds("wait", self.wait, 0.0, MAX_WAIT_SECONDS)
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Report> {
        on_thread(call, move |call| {
            let job = hub.shell.job(self.job)?;
            hub.shell.type_into(hub, &job, &self.text, self.close == Some(true))?;
            await_news(&job, None, self.wait.unwrap_or(1.0), call);
            Ok(page(hub, &job, None, None))
        })
        .await
    }
}

impl Kill {
    fn signal(&self) -> Result<Option<Signal>, String> {
        let parse = |name: &String| {
            let named =
                Signal::from_str(&format!("SIG{}", name.to_ascii_uppercase().trim_start_matches("SIG"))).ok();
            named
                .or_else(|| name.parse::<i32>().ok()?.try_into().ok())
                .ok_or(format!("{name:.20?} is no signal; try INT or TERM"))
        };
        self.signal.as_ref().map(parse).transpose()
    }
}

impl OwnTool for Kill {
    const NAME: &str = "shell_kill";
    const TITLE: &str = "Kill a job";
    const DESCRIPTION: &str = "Kill a job and every process that it has started, and return its last output.";
    const EFFECT: Effect = Effect::Replaces;
    type Output = Report;

    fn check(&self) -> Result<(), String> {
        self.signal().map(drop)
    }

    async fn run(self, hub: &'static Hub, _: &Arc<Call>) -> Result<Report> {
        blocking(move || {
            let (job, signal) = (hub.shell.job(self.job)?, self.signal().ok().flatten());
            match signal {
                Some(signal) => job.signal(signal as i32)?,
                None => job.kill(),
            }
            job.wait_until(if signal.is_some() { 10 * MOMENT } else { KILL_PATIENCE }, |now| now.is_over);
            Ok(Report::of(&job, View::HeadAndTail, PAGE_BYTES))
        })
        .await
    }
}

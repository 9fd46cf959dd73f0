//! One of a component's programs, as a job of the sandbox.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use aio_launch::streams::let_anyone_reopen;
use aio_launch::{Event, Job, RunningJob, Status};
use aio_sandbox::named::Line;
use aio_sys::{Context, Error, Result};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;
use tokio::sync::SetOnce;

use crate::hub::Hub;
use crate::{blocking, lock, spawn};

/// Of what it writes, which says why it has ended.
const KEPT_BYTES: usize = 2048;
const NOT_FOUND: i32 = 99;

/// Leaves the program in `$program`. Under the sandbox's own memory limit, it goes before the agent's commands.
const FIND: &str = r#"
find_program() { for name in $AIO_NAMES; do program=$(command -v "$name") && return; done; }
find_program || { /sandbox/bin/aio-pkg install $AIO_PACKAGES </dev/null >/dev/null 2>&1; find_program; } || exit 99
unset AIO_NAMES AIO_PACKAGES
echo 1000 2>/dev/null >/proc/self/oom_score_adj
"#;

pub struct Program {
    /// The first that is on the sandbox's `PATH` runs.
    pub names: &'static [&'static str],
    /// Without any, these are installed from the user's repository.
    pub packages: &'static [&'static str],
    /// The host's command that puts them there.
    pub provided_by: &'static str,
}

pub struct Launch {
    pub program: &'static Program,
    /// For `sh`. It ends by executing `"$program"`, and has the arguments in `"$@"`.
    pub script: String,
    pub arguments: Vec<OsString>,
    /// `NAME=VALUE`.
    pub env: Vec<OsString>,
    /// Its standard input.
    pub input: Option<OwnedFd>,
    /// If it holds none of them open, a look at the host can pass it over.
    pub holds_project_files: bool,
}

pub struct Process {
    program: &'static Program,
    running: RunningJob,
    keeper: Option<Pid>,
    output: Mutex<Vec<u8>>,
    /// With its status, unless it was killed from here.
    end: SetOnce<(String, Option<Status>)>,
}

impl Process {
    pub(super) async fn start(hub: &'static Hub, launch: Launch) -> Result<Arc<Self>> {
        /// Nobody takes the process if the call is cancelled meanwhile.
        struct Untaken(Option<Arc<Process>>);
        impl Drop for Untaken {
            fn drop(&mut self) {
                self.0.iter().for_each(|process| process.kill("it was stopped"));
            }
        }
        let mut started = blocking(move || Self::start_now(hub, launch).map(Some).map(Untaken)).await?;
        started.0.take().ok_or_else(|| Error::new("the server is shutting down"))
    }

    fn start_now(hub: &'static Hub, mut launch: Launch) -> Result<Arc<Self>> {
        let (program, cannot) = (launch.program, || format!("cannot start {}", launch.program.names[0]));
        hub.inside.ensure(hub, &*hub.sandbox.up()?);
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).context(cannot)?;
        let_anyone_reopen(reader.as_fd()).context(cannot)?;
        let input = launch.input.take().map_or_else(|| File::open("/dev/null").map(Into::into), Ok);
        let input = input.context(cannot)?;
        let lists = [("AIO_NAMES", program.names), ("AIO_PACKAGES", program.packages)];
        launch.env.extend(lists.map(|(name, words)| format!("{name}={}", words.join(" ")).into()));
        launch.env.push(hub.inside.variable().into());
        let shell = ["sh", "-c", &[FIND, &launch.script].concat(), "sh"].map(OsString::from);
        let job = Job {
            argv: shell.into_iter().chain(launch.arguments).collect(),
            env: launch.env,
            cwd: "/".into(),
            time_limit_ms: Some(u64::MAX),
            names_keeper: true,
            is_tied: true,
            ..Job::default()
        };
        let line = hub.sandbox.named.line()?;
        let streams = [input.as_fd(), writer.as_fd(), writer.as_fd()].map(Some);
        let (running, keeper) = line.start(&job, streams, None).context(cannot)?;
        let process =
            Arc::new(Self { program, running, keeper, output: Mutex::default(), end: SetOnce::new() });
        lock(&hub.sandbox.idle).extend(keeper.filter(|_| !launch.holds_project_files));
        let own = process.clone();
        spawn(move || own.follow(hub, &line, reader.into()))?;
        Ok(process)
    }

    fn follow(&self, hub: &Hub, _line: &Line<'_>, mut output: File) {
        let keep_output = || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                let mut kept = lock(&self.output);
                kept.extend(&chunk[..length]);
                let surplus = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..surplus);
            }
        };
        std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().spawn_scoped(scope, keep_output);
            let status = loop {
                match self.running.next_event() {
                    Ok(Some(Event::Stopped(_))) => {}
                    Ok(Some(Event::Ended(outcome))) => break Some(outcome.status),
                    _ => break None,
                }
            };
            let _ = self.running.expire();
            lock(&hub.sandbox.idle).retain(|keeper| Some(*keeper) != self.keeper);
            // Its last words are on their way, but another process may have taken the pipe.
            for _ in (0..20).take_while(|_| reader.as_ref().is_ok_and(|reader| !reader.is_finished())) {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            let why = match status {
                Some(Status::Exited(status @ ..=128)) => format!("it ended with status {status}"),
                Some(Status::Exited(status)) => format!("it was killed by signal {}", status - 128),
                Some(Status::Killed(signal)) => format!("it was killed by signal {signal}"),
                None => "it ended with the sandbox".into(),
            };
            let _ = self.end.set((why, status));
        });
    }

    pub(super) fn keeper(&self) -> Option<Pid> {
        self.keeper.filter(|_| !self.has_ended())
    }

    /// With all that it has started.
    pub fn kill(&self, why: &str) {
        let _ = self.end.set((why.into(), None));
        let _ = self.running.expire();
    }

    pub fn has_ended(&self) -> bool {
        self.end.initialized()
    }

    /// As in "it was killed by signal 9".
    pub fn end(&self) -> Option<String> {
        self.end.get().map(|(why, _)| why.clone())
    }

    pub async fn ended(&self) -> String {
        self.end.wait().await.0.clone()
    }

    /// Waits for its end, and returns the error for a program that did not come up.
    pub async fn failure(&self) -> Error {
        let (name, (why, status)) = (self.program.names[0], self.end.wait().await);
        if *status == Some(Status::Exited(NOT_FOUND)) {
            return Error::new(format!("the sandbox has no {name}")).with_remedy(format!(
                "the user can provide it, outside the sandbox, with: {}",
                self.program.provided_by
            ));
        }
        let said = String::from_utf8_lossy(&lock(&self.output)).into_owned();
        let lines = Vec::from_iter(said.lines().filter(|line| !line.trim().is_empty()));
        match &lines[lines.len().saturating_sub(3)..] {
            [] => Error::new(format!("{name} did not start, as {why}")),
            last => {
                Error::new(format!("{name} did not start, as {why} after saying: {:.600}", last.join(" | ")))
            }
        }
    }
}

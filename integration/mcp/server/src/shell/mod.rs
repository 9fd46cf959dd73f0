//! The agent's shell. Each command is a job of the sandbox's own, with a shell to itself.

mod job;
mod output;
mod report;
mod spare;
mod state;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_launch::streams::let_anyone_reopen;
use aio_launch::{Status, Terminal};
use aio_sandbox::named::Glance;
use aio_sys::paths::normalize;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Kind, Result, fail};
use job::{End, Order, Pump};
pub use job::{Job, outcome_of};
pub use report::{Report, View, denial_notes};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::termios::Winsize;
use serde_json::json;
use spare::{NO_FOLDER, Pool};
use state::{Dump, State, quoted};

use crate::hub::{Call, Hub};
use crate::ids::Ids;
use crate::inside::MEND_LINK;
use crate::sandbox::Up;
use crate::{events, lock, spawn};

const MAX_RUNNING: usize = 256;
/// Of the jobs that are over and may still be read.
const MAX_KEPT: usize = 32;
const TIMED_OUT: i32 = 124;
const TERMINAL: Winsize = Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };

#[derive(Default)]
pub struct Shell {
    pub spares: Pool,
    state: Mutex<State>,
    jobs: Mutex<BTreeMap<u64, Arc<Job>>>,
    last_id: AtomicU64,
    /// Commands that are on their way to being jobs.
    starting: AtomicU64,
}

struct Starting<'a>(&'a Shell);

impl<'a> Starting<'a> {
    fn new(shell: &'a Shell) -> Self {
        shell.starting.fetch_add(1, Ordering::Relaxed);
        Self(shell)
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        self.0.starting.fetch_sub(1, Ordering::Relaxed);
    }
}

pub struct Command<'a> {
    pub text: &'a str,
    /// For this command only.
    pub cwd: Option<&'a Path>,
    pub limit: Option<Duration>,
}

impl Shell {
    pub fn cwd(&self, up: &Up) -> PathBuf {
        lock(&self.state).cwd.clone().unwrap_or_else(|| up.description.cwd.clone())
    }

    pub fn reset(&self) {
        *lock(&self.state) = State::default();
    }

    pub fn variable_names(&self) -> Vec<String> {
        lock(&self.state)
            .variables
            .iter()
            .filter(|(_, value)| value.is_some())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).values().cloned().collect()
    }

    pub fn job(&self, id: u64) -> Result<Arc<Job>> {
        let unknown =
            || Error::new(format!("there is no job {id}")).with_remedy("sandbox_context lists the jobs");
        lock(&self.jobs).get(&id).cloned().ok_or_else(unknown)
    }

    pub fn running(&self) -> usize {
        self.jobs().iter().filter(|job| job.link().is_some()).count()
    }

    /// Whether no other job has run beside it. The sandbox counts denials and kills for all together.
    fn was_alone(&self, job: &Job) -> bool {
        job.started_alone && self.last_id.load(Ordering::Relaxed) == job.id
    }

    /// The call that has started the only job that runs.
    pub fn only_call(&self) -> Option<Ids> {
        let mut running = self.jobs().into_iter().filter(|job| job.link().is_some());
        running.next().filter(|_| running.next().is_none()).map(|job| job.ids.clone())
    }

    /// The command's order, its folder, and the state that it starts from.
    fn prepare(&self, hub: &Hub, call: &Call, command: &Command<'_>) -> Result<(Order, PathBuf, State)> {
        let up = hub.sandbox.up_for(call.inside)?;
        let running = self.running();
        if running >= MAX_RUNNING {
            return Err(Error::new(format!("{MAX_RUNNING} jobs are running, which is the limit"))
                .with_remedy("end some with shell_kill"));
        }
        let (state, given) = (lock(&self.state).clone(), command.cwd.unwrap_or(Path::new("")));
        let given = given.strip_prefix("~").map_or(given.into(), |rest| up.description.home.join(rest));
        let cwd = normalize(&state.cwd.as_ref().unwrap_or(&up.description.cwd).join(given));
        let limit = command.limit.into_iter().chain(up.description.time_limit).min();
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let started_alone = running == 0 && self.starting.load(Ordering::Relaxed) == 1;
        Ok((
            Order {
                id,
                command: command.text.into(),
                ids: call.ids.clone(),
                limit,
                input: None,
                started_alone,
            },
            cwd,
            state,
        ))
    }

    fn register(&self, job: &Arc<Job>, notes: Vec<String>) {
        job.update(|progress| notes.into_iter().for_each(|note| progress.note(note)));
        let mut jobs = lock(&self.jobs);
        let over = Vec::from_iter(jobs.values().filter(|job| job.link().is_none()).map(|job| job.id));
        over.iter().rev().skip(MAX_KEPT).for_each(|id| drop(jobs.remove(id)));
        jobs.insert(job.id, job.clone());
    }

    /// Runs a command to its end.
    pub fn run(
        &self,
        hub: &'static Hub,
        call: &Call,
        command: &Command<'_>,
        budget: usize,
    ) -> Result<Report> {
        // A waiting shell can be killed, and its keeper tell of that only after it has been taken.
        for _ in 0..=spare::READY + 1 {
            if let Some(report) = self.run_in_spare(hub, call, command, budget)? {
                return Ok(report);
            }
        }
        fail!("the command did not run, as each shell was killed before it could read it")
    }

    /// `None` means that the command has not run.
    fn run_in_spare(
        &self,
        hub: &'static Hub,
        call: &Call,
        command: &Command<'_>,
        budget: usize,
    ) -> Result<Option<Report>> {
        let starting = Starting::new(self);
        let (order, cwd, start) = self.prepare(hub, call, command)?;
        let spare = self.spares.take(hub)?;
        hub.sandbox.known().inspect(|up| hub.inside.ensure(hub, up));
        let looked = hub.sandbox.glance(&spare.started.line);
        spare.claim(&hub.sandbox);
        let (glance, notes) = looked?;
        hub.sandbox.check_start(call.inside)?;
        if call.is_cancelled() {
            fail!("the call was cancelled");
        }
        if !spare.order(&start, &cwd, command.text) {
            return Ok(None);
        }
        let mut pump = Pump::new(order, spare.started, Some(spare.socket.into()))?;
        let job = pump.job.clone();
        self.register(&job, notes);
        drop(starting);
        call.adopt(&job);
        let lingers = conclude(hub, &mut pump, glance);
        self.spares.refill();
        let was_ended = |now: &job::Progress| {
            now.was_killed || now.end.is_some_and(|end| end.timed_out || end.oom_killed)
        };
        if pump.is_unread && !was_ended(&job.progress()) {
            lock(&self.jobs).remove(&job.id);
            return Ok(None);
        }

        let dumps = std::mem::take(&mut pump.dumps);
        if lingers {
            spawn(move || {
                let job = pump.job.clone();
                linger(hub, pump);
                publish_exit(hub, &job);
            })?;
        } else {
            drop(pump);
        }
        let mut report = Report::of(&job, View::HeadAndTail, budget);
        if report.job.is_none() {
            lock(&self.jobs).remove(&job.id);
        }
        let is_read_only = ["Device or resource busy", "Read-only file system"]
            .iter()
            .any(|words| report.stderr.contains(words));
        if is_read_only && hub.sandbox.known().is_some_and(|up| up.description.workspace == "write") {
            report.notes.push("Possible cause: files that make the host run code, such as git's config and hooks, are read-only here.".into());
        }
        let mut dumps = dumps.as_slice();
        let base = Dump::take(&mut dumps);
        if dumps == NO_FOLDER {
            return Err(self.no_folder(&cwd, command));
        }
        if let Some((base, mut end)) = base.zip(Dump::take(&mut dumps)).filter(|_| call.inside.is_none()) {
            command.cwd.inspect(|_| end.cwd.clone_from(&cwd));
            report.cwd = (end.cwd != cwd && end.cwd.is_absolute()).then(|| end.cwd.to_string_lossy().into());
            lock(&self.state).merge(base.variables, (start, &cwd), end);
        }
        Ok(Some(report))
    }

    fn no_folder(&self, cwd: &Path, command: &Command<'_>) -> Error {
        let error = Error::new(format!(
            "the command did not run, as {} is no folder that can be entered",
            escaped(cwd)
        ));
        if command.cwd.is_some() {
            return error;
        }
        lock(&self.state).cwd = None;
        error.with_remedy("the next command starts in the sandbox's first folder again")
    }

    /// Starts a command that takes input, and changes no later command's state.
    pub fn start(
        &self,
        hub: &'static Hub,
        call: &Call,
        command: &Command<'_>,
        has_terminal: bool,
    ) -> Result<Arc<Job>> {
        let _starting = Starting::new(self);
        let (mut order, cwd, state) = self.prepare(hub, call, command)?;
        hub.sandbox.known().inspect(|up| hub.inside.ensure(hub, up));
        let (glance, notes) = hub.sandbox.glance(&hub.sandbox.named.line()?)?;
        let (mut env, mut script) =
            (Vec::from_iter(has_terminal.then(|| OsString::from("TERM=dumb"))), Vec::from(MEND_LINK));
        for (name, value) in state.variables {
            match value {
                // The shell itself is looked for on the sandbox's own.
                Some(value) if name == "PATH" => {
                    script.extend([b"PATH=", &quoted(&value)[..], b"; "].concat())
                }
                Some(value) => env.push(OsString::from_vec([name.as_bytes(), b"=", &value].concat())),
                None => script.extend(format!("unset {name}; ").bytes()),
            }
        }
        script.extend(command.text.bytes());
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).context(|| "cannot make a pipe")?;
        let_anyone_reopen(reader.as_fd()).context(|| "cannot make a pipe")?;
        order.input = Some(writer);
        let terminal =
            has_terminal.then_some(Terminal { streams: [true; 3], modes: None, size: Some(TERMINAL) });
        let job = aio_launch::Job { env, cwd: cwd.clone(), ..Default::default() };
        let started =
            spare::start_shell(hub, job, |_| script.clone(), Some(reader.as_fd()), terminal.as_ref());
        let (started, _) = started.map_err(|error| {
            if error.kind == Kind::NoWorkingDirectory { self.no_folder(&cwd, command) } else { error }
        })?;
        hub.sandbox.check_start(call.inside)?;
        let mut pump = Pump::new(order, started, None)?;
        let job = pump.job.clone();
        self.register(&job, notes);
        drop(glance);
        spawn(move || {
            let outcome =
                pump.follow(pump.job.limit.map(|limit| pump.job.started + limit), &hub.sandbox.folder);
            let lingers = record_end(hub, &pump, outcome);
            let (job, end) = (&pump.job, pump.job.progress().end);
            let duration_ms = job.started.elapsed().as_millis() as u64;
            let result = end.map(|end| json!({"job": job.id, "exit_code": end.exit_code, "timed_out": end.timed_out, "oom_killed": end.oom_killed}));
            hub.record_object(
                "job",
                Some(&job.ids),
                &json!({"tool": "shell_execute", "duration_ms": duration_ms, "result": result}),
            );
            let job = job.clone();
            if lingers {
                linger(hub, pump)
            } else {
                drop(pump)
            }
            publish_exit(hub, &job);
        })?;
        Ok(job)
    }

    /// What is typed may be a command, which should see the host's edits too.
    pub fn type_into(&self, hub: &Hub, job: &Job, text: &str, closes: bool) -> Result<()> {
        if job.link().is_some() {
            let (_, notes) = hub.sandbox.glance(&hub.sandbox.named.line()?)?;
            job.update(|progress| notes.into_iter().for_each(|note| progress.note(note)));
        }
        job.send(text.as_bytes(), closes)
    }

    /// Adds what the sandbox has denied so far to a job that still runs.
    pub fn note_denials(&self, hub: &Hub, job: &Job) {
        let Some(link) = job.link() else { return };
        let notes = denial_notes(
            &link.aftermath(&outcome_of(Status::Exited(0)), ""),
            hub.sandbox.name(),
            self.was_alone(job),
        );
        job.update(|progress| notes.into_iter().for_each(|note| progress.note(note)));
    }
}

/// Follows a command to its end. Returns whether it has left processes behind.
fn conclude(hub: &Hub, pump: &mut Pump, glance: Glance) -> bool {
    let outcome = pump.follow(pump.job.limit.map(|limit| pump.job.started + limit), &hub.sandbox.folder);
    hub.sandbox.glance_back(&lock(&pump.link.line), &glance);
    record_end(hub, pump, outcome)
}

fn record_end(hub: &Hub, pump: &Pump, outcome: Option<aio_launch::Outcome>) -> bool {
    let (job, is_lost) = (&pump.job, outcome.is_none());
    let outcome = outcome.unwrap_or_else(|| outcome_of(Status::Killed(libc::SIGKILL)));
    let aftermath = pump.link.aftermath(&outcome, &job.command);
    hub.connections.copy(hub);
    job.update(|progress| {
        let (timed_out, was_alone) = (outcome.timed_out && !progress.was_killed, hub.shell.was_alone(job));
        // A shell passes the kill of its child on as this status.
        let looks_killed = !outcome.timed_out
            && matches!(outcome.status, Status::Killed(libc::SIGKILL) | Status::Exited(137));
        let oom_killed = aftermath.kills_meanwhile > 0 && (was_alone || looks_killed);
        let exit_code = match outcome.status {
            _ if timed_out => TIMED_OUT,
            Status::Exited(status) => status,
            Status::Killed(signal) => 128 + signal,
        };
        progress.end = Some(End { exit_code, timed_out, oom_killed });
        let lost = (is_lost && !oom_killed)
            .then(|| "The command was killed, as the sandbox or its parent there ended.".into());
        let notes = [
            denial_notes(&aftermath, hub.sandbox.name(), was_alone),
            report::memory_note(&aftermath, oom_killed).into_iter().collect(),
            report::end_notes(job, &aftermath, timed_out),
        ];
        lost.into_iter().chain(notes.concat()).for_each(|note| progress.note(note));
    });
    outcome.findings.processes_left > 0
}

/// Takes the output of what a command has left behind.
fn linger(hub: &Hub, mut pump: Pump) {
    pump.follow(None, &hub.sandbox.folder);
    let aftermath = pump.link.aftermath(&outcome_of(Status::Killed(libc::SIGKILL)), "");
    let was_alone = hub.shell.was_alone(&pump.job);
    let notes = denial_notes(&aftermath, hub.sandbox.name(), was_alone)
        .into_iter()
        .chain(report::memory_note(&aftermath, was_alone));
    pump.job.update(|progress| notes.for_each(|note| progress.note(note)));
}

fn publish_exit(hub: &Hub, job: &Job) {
    let Some(End { exit_code, timed_out, oom_killed }) = job.progress().end else { return };
    let data = json!({
        "job": job.id, "command": format!("{:.200}", job.command),
        "exit_code": exit_code, "timed_out": timed_out, "oom_killed": oom_killed,
    });
    hub.publish(events::Kind::JobExit, Some(&job.ids), data);
}

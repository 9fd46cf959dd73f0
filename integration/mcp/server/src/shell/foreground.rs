//! A command that its call waits for. It runs in a waiting shell, and hands its folder and variables on.

use std::path::Path;

use aio_sys::{Result, fail};

use super::end::{linger, publish_exit, record_end};
use super::job::{Job, Progress, Pump};
use super::spare::{NO_FOLDER, READY};
use super::state::{Dump, State};
use super::{Command, Report, Shell, Starting, View};
use crate::hub::{Call, Hub};
use crate::{lock, spawn};

impl Shell {
    /// Runs a command to its end.
    pub fn run(
        &self,
        hub: &'static Hub,
        call: &Call,
        command: &Command<'_>,
        budget: usize,
    ) -> Result<Report> {
        // A waiting shell can be killed, and its keeper tell of that only after it has been taken.
        for _ in 0..=READY + 1 {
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

        let outcome = pump.follow(job.deadline(), &hub.sandbox.folder);
        hub.sandbox.glance_back(&lock(&pump.link.line), &glance);
        let lingers = record_end(hub, &pump, outcome);
        drop(glance);
        self.spares.refill();
        if pump.is_unread && !was_cut_short(&job.progress()) {
            lock(&self.jobs).remove(&job.id);
            return Ok(None);
        }
        let dumps = std::mem::take(&mut pump.dumps);
        if lingers {
            let job = job.clone();
            spawn(move || {
                linger(hub, pump);
                publish_exit(hub, &job);
            })?;
        } else {
            drop(pump);
        }
        let mut report = self.report(hub, &job, budget);
        report.cwd = self.carry_over(call, command, (start, &cwd), &dumps)?;
        Ok(Some(report))
    }

    /// A job that the report does not name is forgotten.
    fn report(&self, hub: &Hub, job: &Job, budget: usize) -> Report {
        let mut report = Report::of(job, View::HeadAndTail, budget);
        if report.job.is_none() {
            lock(&self.jobs).remove(&job.id);
        }
        let is_read_only = ["Device or resource busy", "Read-only file system"]
            .iter()
            .any(|words| report.stderr.contains(words));
        if is_read_only && hub.sandbox.known().is_some_and(|up| up.description.workspace == "write") {
            report.notes.push("Possible cause: files that make the host run code, such as git's config and hooks, are read-only here.".into());
        }
        report
    }

    /// Takes over what the shell's `dumps` show the agent's command to have changed. Returns the folder, if it is new.
    fn carry_over(
        &self,
        call: &Call,
        command: &Command<'_>,
        (start, cwd): (State, &Path),
        mut dumps: &[u8],
    ) -> Result<Option<String>> {
        let base = Dump::take(&mut dumps);
        if dumps == NO_FOLDER {
            return Err(self.no_folder(cwd, command));
        }
        let Some((base, mut end)) = base.zip(Dump::take(&mut dumps)).filter(|_| call.inside.is_none()) else {
            return Ok(None);
        };
        if command.cwd.is_some() {
            end.cwd = cwd.into();
        }
        let new_folder = (end.cwd != cwd && end.cwd.is_absolute()).then(|| end.cwd.to_string_lossy().into());
        lock(&self.state).merge(base.variables, (start, cwd), end);
        Ok(new_folder)
    }
}

fn was_cut_short(progress: &Progress) -> bool {
    progress.was_killed || progress.end.is_some_and(|end| end.timed_out || end.oom_killed)
}

//! A connection to a running sandbox, for a caller that has threads and handles its jobs' streams itself.
//!
//! Such a caller must not fork, so nothing here pauses the sandbox.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aio_launch::{Job, Keeper, Outcome, RunningJob, Terminal};
use aio_sys::{Result, fail, pidfd};
use rustix::process::Pid;

use super::control::{Aftermath, Answer, Ask, Client};
use super::{Description, Sandbox};
use crate::pending::{ChangeSet, Look, LookTime, Mismatches, Workload};

/// It serves one job at a time.
pub struct Line<'a> {
    sandbox: Sandbox<'a>,
    control: Client,
}

/// A look at the host. Keep it until the work that follows has ended.
pub struct Glance(Look);

struct Watched<'a> {
    sandbox: &'a Sandbox<'a>,
    idle: &'a [Pid],
}

impl Workload for Watched<'_> {
    fn processes(&self) -> Vec<Pid> {
        self.sandbox.processes_but(self.idle)
    }

    fn mounts(&self) -> Result<Vec<OwnedFd>> {
        self.sandbox.connect()?.project_mounts()
    }

    fn pause(&self) -> Result<Option<ChangeSet>> {
        Ok(None)
    }
}

impl<'a> Sandbox<'a> {
    pub fn line(&self) -> Result<Line<'a>> {
        Ok(Line { sandbox: self.clone(), control: self.connect()? })
    }
}

impl Line<'_> {
    /// Returns the job once it runs, and its keeper if it asks for that. It takes no [glance](Self::glance).
    pub fn start(
        &self,
        job: &Job,
        streams: [Option<BorrowedFd<'_>>; 3],
        terminal: Option<&Terminal>,
    ) -> Result<(RunningJob, Option<Pid>)> {
        // A pause would miss a process that is yet to be born.
        let _locked = self.sandbox.lock_with(File::lock_shared)?;
        let keeper = Keeper::order(|channel| self.control.tell(&Ask::Spawn, Some(channel)))?;
        let sent = job.send(keeper, streams, terminal);
        let running = self.control.await_done().and(sent)?;
        let keeper = running.await_start()?.and_then(|keeper| pidfd::pid_of(keeper.as_fd()));
        Ok((running, keeper))
    }

    /// Makes the sandbox see the host's edits. The jobs of the `idle` keepers hold no file of the project.
    pub fn glance(&self, idle: &[Pid]) -> Result<Glance> {
        let sandbox = &self.sandbox;
        let locked = sandbox.lock_with(File::lock_shared)?;
        locked.check_project()?;
        let time = LookTime::now();
        self.control.tell(&Ask::Refresh, None)?;
        let look = sandbox.changes().look(sandbox.caller, &Watched { sandbox, idle }, time);
        self.control.await_done().and(look).map(Glance)
    }

    /// Notes what has been written since. With `true`, another process should [catch up](super::Locked::catch_up).
    pub fn glance_back(&self, glance: &Glance) -> bool {
        self.sandbox.changes().look_back(self.sandbox.caller, &glance.0).unwrap_or(false)
    }

    /// What has happened in the sandbox since the last glance or start.
    pub fn aftermath(&self, outcome: &Outcome, command: &[OsString]) -> Result<Aftermath> {
        self.control.tell_end(outcome, command).and_then(|()| self.control.aftermath(&self.sandbox.name))
    }

    pub fn describe(&self) -> Result<Description> {
        self.control.tell(&Ask::Describe, None)?;
        let Some((Answer::Description(description), _)) = self.control.answer()? else {
            fail!("the sandbox has ended, or another release started it")
        };
        Ok(*description)
    }
}

impl Glance {
    /// `None` until another process has [caught up](super::Locked::catch_up), which then tells.
    pub fn mismatches(&self) -> Option<&Mismatches> {
        Some(&self.0.mismatches).filter(|_| !self.0.is_behind)
    }

    /// Call it before anybody learns of a write that has followed the glance.
    pub fn settle(&mut self) {
        self.0.await_tick();
    }
}

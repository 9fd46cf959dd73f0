//! One command in a running sandbox, from the caller's side.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Instant;

use aio_launch::{Job, Keeper};
use aio_profiles::{EnvVar, Size, Timeout, matches};
use aio_sys::{Kind, Result, descendants};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

use super::control::{Aftermath, Ask};
use super::{Locked, Sandbox};
use crate::network::Denial;
use crate::pending::{ChangeSet, LookTime, Mismatches, Workload};
use crate::run::Finished;
use crate::supervisor::{Streams, Supervisor};

/// How long a command that is slow to start keeps others from the sandbox.
const MAX_LOCKED: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub struct Exec<'a> {
    /// Empty for a shell.
    pub command: &'a [OsString],
    pub env: &'a [EnvVar],
    pub workdir: Option<&'a Path>,
    pub timeout: Option<Timeout>,
    /// Look for what was denied even if the command succeeds.
    pub thorough: bool,
    /// Called before the command starts.
    pub warn: &'a dyn Fn(&Mismatches),
}

pub struct Executed {
    pub finished: Finished,
    /// Of the whole sandbox, while the command ran.
    pub denials: Vec<Denial>,
    /// The limits on time and memory that applied.
    pub limits: (Option<Timeout>, Option<Size>),
}

impl Workload for Locked<'_> {
    fn processes(&self) -> Vec<Pid> {
        self.processes_but(&[])
    }

    fn mounts(&self) -> Result<Vec<OwnedFd>> {
        self.connect()?.project_mounts()
    }

    fn pause(&self) -> Result<Option<ChangeSet>> {
        self.pause().map(Some)
    }
}

impl Locked<'_> {
    /// The part of a [glance](super::Line::glance) that takes a pause.
    pub fn catch_up(&self) -> Result<Mismatches> {
        let look = self.changes().look(self.caller, self, LookTime::now())?;
        if !look.has_caught_up {
            self.pause()?.catch_up(self.caller)?;
        }
        self.connect()?.order(&Ask::Refresh).map(|()| look.mismatches.clone())
    }
}

impl Sandbox<'_> {
    pub fn exec(&self, exec: &Exec<'_>) -> Result<Executed> {
        let started = Instant::now();
        let locked = self.lock()?;
        let control = self.connect()?;
        locked.check_project()?;
        // The supervisor and pid 1 do their part meanwhile.
        let look_time = LookTime::now();
        let keeper = Keeper::order(|channel| control.tell(&Ask::Exec, Some(channel)))?;
        let look = self.changes().look(self.caller, &locked, look_time)?;
        control.await_done()?;
        if look.has_caught_up {
            control.order(&Ask::Refresh)?;
        }
        (exec.warn)(&look.mismatches);
        let mut streams = Streams::lend(self.caller.is_root)?;
        let job = Job {
            argv: exec.command.into(),
            env: environment(exec.env, streams.terminals.contains(&true)),
            cwd: self.place_of_caller().join(exec.workdir.unwrap_or(Path::new(""))),
            time_limit_ms: exec.timeout.map(|limit| limit.0.as_millis() as u64),
            always_survey: exec.thorough,
            ..Job::default()
        };
        let supervisor = Supervisor::begin(&mut streams, |streams, terminal| {
            let job = job.send(keeper, streams, terminal.as_ref())?;
            // A pause would miss a process that is yet to be born.
            let _ = poll(&mut [PollFd::from_borrowed_fd(job.events(), PollFlags::IN)], Some(&MAX_LOCKED));
            drop(locked);
            job.await_start().map(|_| job)
        });
        let supervisor = supervisor.map_err(|error| match error.kind {
            Kind::NoWorkingDirectory if exec.workdir.is_none() => {
                error.with_remedy("--workdir chooses another")
            }
            _ => error,
        })?;
        let (outcome, (), interrupt, outputs) = supervisor.follow(drop)?;
        let duration = started.elapsed();
        for output in outputs.iter().filter(|_| outcome.findings.processes_left > 0) {
            control.tell(&Ask::Drain, Some(output.as_fd()))?;
        }
        control.tell_end(&outcome, exec.command)?;
        // The next command would do it too, only later.
        if let Ok(true) = self.changes().look_back(self.caller, &look) {
            let _ = self.lock().and_then(|locked| locked.pause()?.catch_up(self.caller));
        }
        let aftermath = control.aftermath(&self.name)?;
        let (time, memory) = aftermath.limits();
        let Aftermath { usage, denied, denials, hints, new_protected, .. } = aftermath;
        let (changed_files, set_name, clashes) = Default::default();
        let finished = Finished {
            outcome,
            usage,
            interrupt,
            duration,
            changed_files,
            set_name,
            clashes,
            new_protected,
            denied,
            hints,
        };
        Ok(Executed { finished, denials, limits: (exec.timeout.or(time), memory) })
    }

    /// The workload, without the jobs of these keepers. The keepers themselves hold nothing.
    pub(super) fn processes_but(&self, keepers: &[Pid]) -> Vec<Pid> {
        let init = self.status().and_then(|status| Pid::from_raw(status.init));
        let others = init.into_iter().flat_map(descendants::children_of).filter(|pid| !keepers.contains(pid));
        others.flat_map(descendants::of).collect()
    }

    /// Where the sandbox has the caller's folder, if that is in its project. Otherwise empty.
    pub fn place_of_caller(&self) -> PathBuf {
        let project = self.status().map(|status| status.project).unwrap_or_default();
        let [host, guest] = project.as_slice() else { return PathBuf::new() };
        self.caller.cwd.strip_prefix(host).map(|rest| guest.join(rest)).unwrap_or_default()
    }
}

/// The sandbox's own variables describe the terminal that it was started from.
fn environment(chosen: &[EnvVar], has_terminal: bool) -> Vec<OsString> {
    let passed = |name: &str| EnvVar { name: name.into(), value: None };
    let of_terminal = ["TERM", "COLORTERM"].into_iter().filter(|_| has_terminal).map(passed);
    let mut pairs = Vec::new();
    for EnvVar { name, value } in of_terminal.chain(chosen.iter().cloned()) {
        match value {
            Some(value) => pairs.push((name.into(), value)),
            None => pairs
                .extend(std::env::vars_os().filter(|(known, _)| matches(&name, known.as_encoded_bytes()))),
        }
    }
    pairs.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect()
}

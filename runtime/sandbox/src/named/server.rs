//! The poll loop in which the supervisor of a named sandbox serves its socket and its log.
//!
//! Whatever is slow, such as a review or a snapshot, is done by the command that wants it.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use aio_launch::cgroup::Usage;
use aio_launch::plan::{Source, Upper};
use aio_launch::{Event, Job, Keeper, Outcome, Plan, Running, RunningJob, View};
use aio_profiles::WorkspaceMode;
use aio_sys::descendants::Process;
use aio_sys::release::poll_idly;
use aio_sys::{Context, Errno, Result, fail};
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::net::{SocketFlags, accept_with};

use super::control::{Aftermath, Answer, Ask, ServerEnd};
use super::log::Log;
use super::{Description, GRACE, Mounted, Reach, Status};
use crate::hints;
use crate::network::{Cursor, Network};
use crate::run::{Prepared, Run};

pub struct Server<'a> {
    run: Run<'a>,
    prepared: Prepared<'a>,
    plan: Plan,
    running: Running,
    network: Network,
    listener: OwnedFd,
    signals: SignalFd,
    clients: Vec<Client>,
    /// The sandbox's own command.
    command: Option<(RunningJob, Counts)>,
    log: Log,
    /// When whatever still runs is killed.
    deadline: Option<Instant>,
    /// How many kills for memory somebody has been told of.
    told_kills: u64,
}

struct Client {
    channel: ServerEnd,
    before_job: Counts,
}

/// How much had happened in the sandbox at the start of a job.
#[derive(Clone, Copy, Default)]
struct Counts {
    usage: Usage,
    denials: Cursor,
}

impl<'a> Server<'a> {
    pub fn new(
        run: Run<'a>,
        prepared: Prepared<'a>,
        (running, plan): (Running, Plan),
        network: Network,
        listener: OwnedFd,
        signals: SignalFd,
        log: Log,
    ) -> Self {
        let (clients, command, deadline, told_kills) = Default::default();
        Self {
            run,
            prepared,
            plan,
            running,
            network,
            listener,
            signals,
            clients,
            command,
            log,
            deadline,
            told_kills,
        }
    }

    pub fn status(&self) -> Result<Status> {
        let init = Process::of(self.running.process().pid).context(|| "the sandbox has ended")?;
        let own = Process::of(rustix::process::getpid()).context(|| "cannot read /proc")?;
        let project = self.run.project.filter(|_| self.prepared.starts_in_project(self.run.policy));
        let project = project.map(|project| {
            let depth = self.run.caller.cwd.components().count() - project.root.components().count();
            vec![
                project.root.clone(),
                self.plan.process.cwd.ancestors().nth(depth).unwrap_or(&project.root).into(),
            ]
        });
        Ok(Status {
            supervisor: own.pid.as_raw_pid(),
            supervisor_started: own.started,
            init: init.pid.as_raw_pid(),
            init_started: init.started,
            since: SystemTime::now(),
            ports: self.network.published().iter().map(ToString::to_string).collect(),
            project: project.unwrap_or_default(),
            parts: self.run.project.iter().flat_map(|project| project.parts()).map(Mounted::at).collect(),
        })
    }

    /// Returns once the sandbox has ended, or its time to do so has run out.
    pub fn serve(&mut self) -> Result<()> {
        while self.deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let fixed = [self.running.events(), self.signals.as_fd(), self.listener.as_fd()];
            let watched = fixed
                .into_iter()
                .chain(self.clients.iter().map(|client| client.channel.as_fd()))
                .chain(self.command.iter().map(|(job, _)| job.events()))
                .chain(self.log.sources());
            let mut fds: Vec<_> = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            match poll_idly(
                &mut fds,
                self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
            ) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno).context(|| "cannot wait for the sandbox"),
            }
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let (clients, rest) = ready[3..].split_at(self.clients.len());
            let (command, sources) = rest.split_at(self.command.iter().len());
            if self.log.pump(sources) && self.clients.is_empty() && self.command.is_none() {
                self.note_kills();
            }
            if command == [true] {
                self.follow_command()?;
            }
            for at in (0..clients.len()).rev().filter(|at| clients[*at]) {
                let mut client = self.clients.swap_remove(at);
                if let Ok(true) = self.hear(&mut client) {
                    self.clients.push(client);
                }
            }
            if ready[2]
                && let Ok(socket) = accept_with(&self.listener, SocketFlags::CLOEXEC)
            {
                self.clients.push(Client { channel: socket.into(), before_job: Counts::default() });
            }
            if ready[1]
                && let Ok(Some(signal)) = self.signals.read_signal()
                && matches!(signal.ssi_signo as i32, libc::SIGTERM | libc::SIGINT)
            {
                self.stop(GRACE)?;
            }
            if ready[0] {
                if self.running.next_event()?.is_none() {
                    self.log.note("the sandbox was killed");
                }
                break;
            }
        }
        Ok(())
    }

    fn stop(&mut self, grace: Duration) -> Result<()> {
        let deadline = Instant::now() + grace;
        self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        self.running.ask_to_stop()
    }

    /// Returns false once the client has gone.
    fn hear(&mut self, client: &mut Client) -> Result<bool> {
        let Some((ask, fd)) = client.channel.receive()? else { return Ok(false) };
        let answer = self.act(client, ask, fd).unwrap_or_else(|error| Some(Answer::Failed(error)));
        answer.map_or(Ok(()), |answer| client.channel.send(&answer, None)).map(|()| true)
    }

    fn act(&mut self, client: &mut Client, ask: Ask, fd: Option<OwnedFd>) -> Result<Option<Answer>> {
        if matches!(ask, Ask::Exec) && self.clients.is_empty() {
            self.note_kills();
        }
        if matches!(ask, Ask::Exec | Ask::Spawn | Ask::Refresh) {
            client.before_job = self.counts();
        }
        match (ask, fd) {
            (Ask::Exec, Some(channel)) => self.admit(channel.as_fd())?,
            (Ask::Spawn, Some(channel)) => self.running.serve(channel.as_fd())?,
            (Ask::Refresh, _) => self.refresh()?,
            (Ask::Begin, _) => self.begin()?,
            (Ask::Mounts, _) => {
                self.refresh()?;
                self.project_mounts()
                    .try_for_each(|mount| client.channel.send(&Answer::Mount, Some(mount)))?;
            }
            (Ask::Reach { reach: Reach { rules, host_ports }, added }, _) => {
                self.network.change(&rules, added, &host_ports)?;
            }
            (Ask::Ended { outcome, command }, _) => {
                return Ok(Some(Answer::Aftermath(self.aftermath(&outcome, &command, client.before_job)?)));
            }
            (Ask::Describe, _) => {
                let description = Description::of(&self.run, &self.plan, &self.status()?, &self.network);
                return Ok(Some(Answer::Description(Box::new(description))));
            }
            (Ask::Drain, Some(source)) => {
                self.log.add(source);
                return Ok(None);
            }
            (Ask::Stop(grace), _) => return self.stop(grace).map(|()| None),
            (Ask::Exec | Ask::Spawn | Ask::Drain, None) => fail!("the supervisor has run out of descriptors"),
        }
        Ok(Some(Answer::Done))
    }

    /// For processes that no caller waits for.
    fn note_kills(&mut self) {
        let kills = self.running.usage().oom_kills.unwrap_or(0);
        if kills > std::mem::replace(&mut self.told_kills, kills) {
            self.log.note("a process in the background ran out of memory (--memory)");
        }
    }

    fn counts(&self) -> Counts {
        Counts { usage: self.running.usage(), denials: self.network.denials_since(Cursor::MAX).1 }
    }

    fn refresh(&self) -> Result<()> {
        // An overlay holds on to the names of those that it is made of.
        self.running.views.iter().rev().try_for_each(View::refresh)
    }

    fn admit(&self, job: BorrowedFd<'_>) -> Result<()> {
        self.running.serve(job).and_then(|()| self.refresh())
    }

    /// In the order of the project's parts.
    fn project_mounts(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let slots = self.prepared.slots().filter(|_| self.run.mode() == WorkspaceMode::Review);
        slots.filter_map(|slot| {
            let target = self.plan.mounts().find_map(|mount| match &mount.source {
                Source::Overlay(overlay) => {
                    matches!(&overlay.upper, Upper::Lasting { folder, .. } if folder.path == *slot)
                        .then_some(&mount.target)
                }
                _ => None,
            })?;
            Some(self.running.views.iter().rfind(|view| view.target == *target)?.folder.as_fd())
        })
    }

    fn begin(&mut self) -> Result<()> {
        let job = Job { argv: self.plan.process.argv.clone(), ..Job::default() };
        let (output, before) = (Some(self.log.new_pipe()?), self.counts());
        let output = output.as_ref().map(AsFd::as_fd);
        let job = job.send(Keeper::order(|channel| self.admit(channel))?, [None, output, output], None)?;
        job.await_start()?;
        self.command = Some((job, before));
        Ok(())
    }

    fn follow_command(&mut self) -> Result<()> {
        let Some((job, before)) = self.command.take() else { return Ok(()) };
        match job.next_event().ok().flatten() {
            Some(Event::Stopped(_)) => self.command = Some((job, before)),
            Some(Event::Ended(outcome)) => {
                let aftermath = self.aftermath(&outcome, self.run.command, before)?;
                self.log.note_end(&outcome, &aftermath);
            }
            None => self.log.note("the command was killed"),
        }
        Ok(())
    }

    fn aftermath(&mut self, outcome: &Outcome, command: &[OsString], before: Counts) -> Result<Aftermath> {
        let (now, has_failed) = (self.running.usage(), outcome.status != aio_launch::Status::Exited(0));
        // The counts are the whole sandbox's, so they are put down only to a job that has failed.
        let since = |now: Option<u64>, before: Option<u64>| {
            now.map(|now| if has_failed { now.saturating_sub(before.unwrap_or(0)) } else { 0 })
        };
        let usage = Usage {
            peak_memory_bytes: None,
            oom_kills: since(now.oom_kills, before.usage.oom_kills),
            tasks_refused: since(now.tasks_refused, before.usage.tasks_refused),
        };
        self.told_kills += usage.oom_kills.unwrap_or(0);
        let (policy, denials) = (self.run.policy, self.network.denials_since(before.denials).0);
        Ok(Aftermath {
            usage,
            kills_meanwhile: now.oom_kills.unwrap_or(0).saturating_sub(before.usage.oom_kills.unwrap_or(0)),
            memory_limit: policy.memory.map(|limit| limit.0),
            time_limit: policy.timeout.map(|limit| limit.0),
            denied: hints::denied(policy, outcome, &denials),
            denials,
            hints: hints::after_failure(&Run { command, ..self.run }, &self.plan, outcome, &usage),
            new_protected: self.prepared.new_protected(self.run.caller)?,
        })
    }

    pub fn finish(self) -> Result<()> {
        let Self { run, mut prepared, running, network, listener, mut log, .. } = self;
        drop(listener);
        let ended = running.finish();
        drop(network);
        log.flush();
        let created = prepared.new_protected(run.caller).unwrap_or_default();
        log.note_protected(&created);
        ended.and_then(|_| prepared.remove_copies(run.caller))
    }
}

//! The sandbox's pid 1: it reaps, delivers signals, keeps the time limit, and ends with the command.

mod guards;
mod keeper;
mod listener;
mod operand;
mod rename;
mod resident;
mod survey;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aio_sys::process::{close_standard_streams, reset_signal, send_signal};
use aio_sys::release::{MAX_HELD, close_in_background, poll_idly};
use aio_sys::{Context, Errno, Result, seccomp};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, open, openat2};
use rustix::process::{Pid, WaitOptions, wait};

pub use self::guards::Guards;
use crate::channel::{Event, Findings, Outcome, Report, Request, SandboxEnd, Status};
use crate::command::Command;
use crate::plan::{self, Mount, Namespace, Overlay, Plan, Source, Upper};

/// Pid 1 installs its own filter before it takes anything from the workload, or else after this long. A short
/// command ends first, and is spared the time.
const CONFINE_AFTER: Duration = Duration::from_millis(10);

pub struct Init<'a> {
    plan: &'a Plan,
    settings: &'a plan::Init,
    channel: &'a SandboxEnd,
    children: SignalFd,
    findings: Findings,
    server: listener::Server,
    is_confined: bool,
}

impl<'a> Init<'a> {
    /// Call before the command starts, so that its end cannot be missed.
    pub fn prepare(plan: &'a Plan, settings: &'a plan::Init, channel: &'a SandboxEnd) -> Result<Self> {
        Self::serving(plan, settings, channel, listener::Server::new(plan))
    }

    fn serving(
        plan: &'a Plan,
        settings: &'a plan::Init,
        channel: &'a SandboxEnd,
        server: listener::Server,
    ) -> Result<Self> {
        // Every other signal stays blocked and unread: the workload cannot make pid 1 do anything.
        let children = reset_signal(Signal::SIGCHLD)
            .and_then(|()| SigSet::all().thread_set_mask())
            .and_then(|()| SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC))
            .context(|| "cannot watch for children")?;
        Ok(Self {
            plan,
            settings,
            channel,
            children,
            findings: Findings::default(),
            server,
            is_confined: false,
        })
    }

    pub fn supervise(mut self, mut command: Command, terminal: Option<OwnedFd>) -> Result<()> {
        // The other end of a pipe should see it close when the command closes it.
        close_standard_streams().context(|| "cannot close the standard streams")?;
        let mounts = hold_private_mounts(self.plan);
        let limit = self.settings.time_limit_ms.map(Duration::from_millis);
        let Some((status, timed_out)) = self.follow(&mut command, terminal.as_ref(), limit)? else {
            return Ok(());
        };
        self.findings.processes_left = end_all_others();
        if status != Status::Exited(0) || self.settings.always_survey {
            survey::complete(&mut self.findings, self.plan, command.pid, 0);
        }
        let outcome = Outcome { status, timed_out, findings: self.findings };
        close_in_background(mounts);
        self.channel.send(&Report::Event(Event::Ended(outcome)), None)
    }

    /// Serves the command until it ends, or with `true` runs out of time. `None` if the caller has gone.
    fn follow(
        &mut self,
        command: &mut Command,
        terminal: Option<&OwnedFd>,
        limit: Option<Duration>,
    ) -> Result<Option<(Status, bool)>> {
        let started = Instant::now();
        loop {
            let elapsed = started.elapsed();
            if limit.is_some_and(|limit| elapsed >= limit) {
                return Ok(Some((Status::Killed(libc::SIGKILL), true)));
            }
            let next = limit.into_iter().chain((!self.is_confined).then_some(CONFINE_AFTER)).min();
            let watched = [self.children.as_fd(), self.channel.as_fd()]
                .into_iter()
                .chain(command.listener.as_ref().map(AsFd::as_fd));
            let [child_changed, request, call] =
                wait_for(watched, next.map(|next| next.saturating_sub(elapsed)))?;
            if call.contains(PollFlags::IN) || started.elapsed() >= CONFINE_AFTER {
                self.confine(command)?;
            }
            if !child_changed.is_empty()
                && let Some(status) = self.reap(command.pid)?
            {
                return Ok(Some((status, false)));
            }
            if !request.is_empty() {
                match self.channel.receive()? {
                    Some((Request::Signal { number, whole_job }, _)) => {
                        deliver(number, whole_job, command.pid, terminal);
                    }
                    Some((Request::Expire, _)) => return Ok(Some((Status::Killed(libc::SIGKILL), true))),
                    _ => return Ok(None),
                }
            }
            self.answer(command, call, limit.and_then(|limit| started.checked_add(limit)));
        }
    }

    fn confine(&mut self, command: &Command) -> Result<()> {
        if !std::mem::replace(&mut self.is_confined, true) {
            let filter = &self.settings.seccomp;
            seccomp::install(&filter.program, filter.flags)
                .context(|| "cannot install the seccomp filter")?;
            command.listener.iter().for_each(seccomp::Listener::prefer_direct_handover);
        }
        Ok(())
    }

    /// `call` is what a wait has found on the command's listener.
    fn answer(&mut self, command: &mut Command, call: PollFlags, deadline: Option<Instant>) {
        match &command.listener {
            Some(calls) if call.contains(PollFlags::IN) => {
                self.server.serve(calls, deadline, &mut self.findings)
            }
            _ if !call.is_empty() => command.listener = None,
            _ => {}
        }
    }

    /// Collects every child that has ended. Returns the command's status once it is among them.
    fn reap(&self, command: Pid) -> Result<Option<Status>> {
        self.children.read_signal().context(|| "cannot watch for children")?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid != command {
                continue;
            }
            match status.stopping_signal() {
                Some(signal) => self.channel.send(&Report::Event(Event::Stopped(signal)), None)?,
                None => {
                    return Ok(status
                        .exit_status()
                        .map(Status::Exited)
                        .or(status.terminating_signal().map(Status::Killed)));
                }
            }
        }
        Ok(None)
    }
}

/// Waits until one of up to `N` descriptors can be read, and tells of each.
fn wait_for<'a, const N: usize>(
    watched: impl IntoIterator<Item = BorrowedFd<'a>>,
    at_most: Option<Duration>,
) -> Result<[PollFlags; N]> {
    let mut fds: Vec<_> = watched.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    match poll_idly(&mut fds, at_most) {
        Ok(_) | Err(Errno::INTR) => {
            Ok(std::array::from_fn(|at| fds.get(at).map_or(PollFlags::empty(), PollFd::revents)))
        }
        Err(errno) => Err(errno).context(|| "cannot wait for the command"),
    }
}

/// The caller waits for pid 1's exit, which unmounts everything. It need not wait for these, since nothing
/// outside depends on them, and a tmpfs can take long to empty. Only an upper layer on disk must be free at once.
fn hold_private_mounts(plan: &Plan) -> Vec<OwnedFd> {
    let writes_to_disk =
        |mount: &Mount| matches!(&mount.source, Source::Overlay(Overlay { upper: Upper::Disk(_), .. }));
    if !plan.mounts().any(writes_to_disk)
        && plan.makes(Namespace::Mount)
        && let Ok(all) = open("/proc/self/ns/mnt", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    {
        return vec![all];
    }
    let paths = plan.mounts().filter_map(|mount| match &mount.source {
        Source::Tmpfs { .. } | Source::Proc | Source::Devpts => Some(mount.target.clone()),
        Source::Overlay(overlay) if !matches!(overlay.upper, Upper::Disk(_)) => {
            Some(mount.target.join(overlay.only.first().map_or(Path::new(""), PathBuf::as_path)))
        }
        _ => None,
    });
    let hold = |path| {
        openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()
    };
    paths.take(MAX_HELD).filter_map(hold).collect()
}

fn deliver(signal: i32, whole_job: bool, command: Pid, terminal: Option<&OwnedFd>) {
    let foreground = || terminal.and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
    // Group 1 is this process's, and to `kill` -1 means everyone.
    let job = || foreground().filter(|group| !group.is_init()).unwrap_or(command);
    let target = if whole_job { -job().as_raw_pid() } else { command.as_raw_pid() };
    // The target may have ended just now.
    let _ = send_signal(target, signal);
}

/// Kills and reaps every other process in the namespace, and counts them.
fn end_all_others() -> u64 {
    // The kernel signals them all under one lock, so none escapes by forking.
    let _ = send_signal(-1, libc::SIGKILL);
    std::iter::from_fn(|| wait(WaitOptions::empty()).ok()).count() as u64
}

//! A job's keeper: a copy of pid 1 that does for one command what pid 1 does in a single run.
//!
//! It is a subreaper, so whatever the command starts stays below it, and it lives as long as any of that does.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use aio_sys::descendants::Table;
use aio_sys::process::{close_inherited, close_standard_streams, send_signal};
use aio_sys::{Context, Result, Root, fail};
use rustix::event::PollFlags;
use rustix::process::{
    Pid, PidfdFlags, WaitOptions, getpgid, getpid, pidfd_open, set_child_subreaper, setsid, wait,
};

use super::{Init, survey, wait_for};
use crate::channel::{Event, Outcome, Report, Request, SandboxEnd, Status};
use crate::command::{self, Command, Program};
use crate::job::{Job, Order};
use crate::plan::Process;
use crate::setup::FAILED;
use crate::terminal::Terminal;

/// How soon to look again for processes that were born while the others were killed.
pub const RECHECK: Duration = Duration::from_millis(5);

impl Init<'_> {
    /// The whole life of a keeper, in a copy of pid 1. Returns its exit status.
    pub(super) fn keep(&self, root: &Root, channel: &SandboxEnd) -> u8 {
        let kept = close_inherited(3, &[channel.as_fd(), root.as_fd()])
            .context(|| "cannot close inherited descriptors")
            .and_then(|()| Init::serving(self.plan, self.settings, channel, self.server.clone()))
            .and_then(|keeper| keeper.run_job(root));
        kept.map_or_else(
            |error| channel.send(&Report::Failed(error), None).map_or(FAILED, |()| FAILED),
            |()| 0,
        )
    }

    fn run_job(mut self, root: &Root) -> Result<()> {
        set_child_subreaper(Some(getpid())).and_then(|()| setsid()).context(|| "cannot start a session")?;
        let earlier_attempts = survey::network_attempts(self.plan);
        let (job, terminal) = self.take_job(root)?;
        let mut command = self.start(&job, root, terminal.as_ref())?;
        let own = job.names_keeper.then(|| pidfd_open(getpid(), PidfdFlags::empty()).ok()).flatten();
        self.channel.send(&Report::Started, own.as_ref().map(AsFd::as_fd))?;
        drop(own);
        // It must not keep the command's streams open, nor its folder in use.
        close_standard_streams()
            .and_then(|()| rustix::process::fchdir(root))
            .context(|| "cannot step aside")?;

        let limit = job.time_limit_ms.or(self.settings.time_limit_ms).map(Duration::from_millis);
        let Some((status, timed_out)) = self.follow(&mut command, terminal.as_ref(), limit)? else {
            return self.end_job();
        };
        if timed_out {
            self.end_job()?;
        }
        drop(terminal);
        let lingers = has_children();
        self.findings.processes_left = lingers.into();
        if status != Status::Exited(0) || job.always_survey {
            survey::complete(&mut self.findings, self.plan, command.pid, earlier_attempts);
        }
        let outcome = Outcome { status, timed_out, findings: std::mem::take(&mut self.findings) };
        self.channel.send(&Report::Event(Event::Ended(outcome)), None)?;
        if lingers { self.linger(&mut command, job.is_tied) } else { Ok(()) }
    }

    /// Reads the job, and takes on its streams. Returns its terminal.
    fn take_job(&self, root: &Root) -> Result<(Job, Option<OwnedFd>)> {
        let Some((Request::Run, Some(file))) = self.channel.receive()? else { fail!("the caller has gone") };
        let Ok((job, on_terminal)) = serde_json::from_reader::<_, Order>(BufReader::new(File::from(file)))
        else {
            fail!("the sandbox was started by another release of aio-run; stop it and start it again")
        };
        for number in (0..3).filter(|number| !on_terminal.is_some_and(|streams| streams[*number])) {
            let Some((Request::Stream, Some(stream))) = self.channel.receive()? else {
                fail!("the caller has gone")
            };
            command::set_stream(number, stream.as_fd())?;
        }
        let Some(streams) = on_terminal else { return Ok((job, None)) };
        let terminal = Terminal { streams, modes: None, size: None };
        let pair = terminal.open(root)?;
        terminal.attach(&pair)?;
        self.channel.ask(&Report::Terminal, Some(pair.master.as_fd()))?;
        Ok((job, Some(pair.slave)))
    }

    fn start(&self, job: &Job, root: &Root, terminal: Option<&OwnedFd>) -> Result<Command> {
        let planned = &self.plan.process;
        let cwd = planned.cwd.join(&job.cwd).components().collect::<std::path::PathBuf>();
        command::enter(root, &cwd)?;
        let mut env = planned.env.clone();
        for variable in [OsString::from_iter([OsStr::new("PWD="), cwd.as_os_str()])].iter().chain(&job.env) {
            env.retain(|earlier| name_of(earlier) != name_of(variable));
            env.push(variable.clone());
        }
        let shell = || env.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"SHELL="));
        let argv = match job.argv.as_slice() {
            [] => vec![OsStr::from_bytes(shell().unwrap_or(b"/bin/sh")).into()],
            argv => argv.into(),
        };
        let process = Process { argv, env, max_tasks: planned.max_tasks, ..Process::default() };
        let mut listener = None;
        let pid = Program::find(&process, terminal)?.spawn(|| {
            // The command may kill this keeper before that can say more.
            self.channel.send(&Report::Starting, None)?;
            command::install_filter(&planned.confinement).map(|installed| listener = installed)
        })?;
        Ok(Command { pid, listener })
    }

    /// Kills all that the command has started, and waits until it is gone.
    fn end_job(&self) -> Result<()> {
        while has_children() {
            kill_descendants(|_| true)?;
            self.await_child([], Some(RECHECK))?;
        }
        Ok(())
    }

    /// Serves what the command has left behind.
    fn linger(&mut self, command: &mut Command, is_tied: bool) -> Result<()> {
        self.confine(command)?;
        let mut caller = Some(self.channel);
        while has_children() {
            let listener = command.listener.as_ref().map(AsFd::as_fd);
            let [call, request] = self.await_child([listener, caller.map(AsFd::as_fd)], None)?;
            self.answer(command, call, None);
            match (!request.is_empty()).then(|| self.channel.receive()).transpose()? {
                Some(Some((Request::Expire, _))) => return self.end_job(),
                Some(None) if is_tied => return self.end_job(),
                Some(None) => caller = None,
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns what has come up on `others` meanwhile.
    fn await_child<const N: usize>(
        &self,
        others: [Option<BorrowedFd<'_>>; N],
        at_most: Option<Duration>,
    ) -> Result<[PollFlags; N]> {
        let [child_changed, found @ ..] =
            wait_for::<3>([self.children.as_fd()].into_iter().chain(others.into_iter().flatten()), at_most)?;
        if !child_changed.is_empty() {
            self.children.read_signal().context(|| "cannot watch for children")?;
        }
        let mut found = found.into_iter();
        Ok(others.map(|other| other.and_then(|_| found.next()).unwrap_or(PollFlags::empty())))
    }
}

fn name_of(variable: &OsStr) -> Option<&[u8]> {
    variable.as_bytes().split(|byte| *byte == b'=').next()
}

/// Collects those that have ended.
fn has_children() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            left => return left.is_ok(),
        }
    }
}

/// Kills the children that `chosen` accepts, and all below them. Returns how many it found.
pub fn kill_descendants(chosen: impl Fn(Pid) -> bool) -> Result<usize> {
    let (own, table) = (getpid(), Table::scan().context(|| "cannot find the processes to end")?);
    let children = table.children(own).filter(|child| chosen(child.pid));
    let doomed = children.flat_map(|child| [child].into_iter().chain(table.descendants(child.pid)));
    let doomed: Vec<_> = doomed.map(|process| process.pid).collect();
    for pid in &doomed {
        // A group dies at once, so none of it escapes by forking. It never spans two jobs, as each has sessions
        // of its own.
        if let Some(group) = getpgid(Some(*pid)).ok().filter(|group| *group != own && !group.is_init()) {
            let _ = send_signal(-group.as_raw_pid(), libc::SIGKILL);
        }
        let _ = send_signal(pid.as_raw_pid(), libc::SIGKILL);
    }
    Ok(doomed.len())
}

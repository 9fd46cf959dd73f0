//! Pid 1 of the other program's container: it gives the command the plan's ids, limits and filter.
//!
//! Runtimes differ in all of these, none takes bytes that are no UTF-8, and none tells its own failure from
//! the command's. The container starts [`command`] as root with `CAP_SETFCAP`, and has the [`MOUNTS`].

use std::fs::{self, File};
use std::io::PipeReader;
use std::os::fd::AsFd;
use std::path::Path;

use aio_launch::plan::{Confinement, Process};
use aio_launch::{Program, Status, drop_privileges};
use aio_sandbox::engine::take_signals;
use aio_sys::process::{close_inherited, send_signal};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Kind, Result, seccomp};
use nix::sched::CloneFlags;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::process::{DumpableBehavior, Pid, WaitOptions, getpid, set_dumpable_behavior, umask, wait};

use super::post::{self, FILES, Job, Report};
use super::terminal::Relay;
use super::tracer::{self, Tracer};
use super::{OWN_PROGRAM, ROLE_FLAG, become_user, pipes};
use crate::message::{INIT, Invocation, receive, send};

pub const ROLE: &str = "init";
const POST_INSIDE: &str = "/dev/.aio-post";
/// What to bind from the stage's root, and where in the container, after every other mount.
pub const MOUNTS: [(&str, &str); 2] = [(OWN_PROGRAM, INIT), (post::FOLDER, POST_INSIDE)];

/// The signals that a terminal or a shell sends to a whole job.
const FOR_JOBS: [i32; 4] = [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGCONT];
/// Before the command has started and after it has ended, these end the run, and others are dropped.
pub const ENDING: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];
/// How long the output of a command that one of those ended waits for its reader.
const LAST_OUTPUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const ANY_THREAD: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);
/// Of children and tracees, before signals and the terminal get their turn.
const MAX_EVENTS: usize = 256;

pub fn command() -> [&'static str; 3] {
    [INIT, ROLE_FLAG, ROLE]
}

pub fn main() -> u8 {
    let take = |name| {
        let path = Path::new(POST_INSIDE).join(name);
        let file = File::options().read(true).write(true).open(&path)?;
        fs::remove_file(path).map(|()| file)
    };
    // A runtime may have leaked some. gVisor refuses so wide a range, and has none of the host's to leak.
    let (Ok(()) | Err(Errno::INVAL), [Ok(job), Ok(report), Ok(size)]) =
        (close_inherited(3, &[]), FILES.map(take))
    else {
        eprintln!("aio-run: the container's init cannot read {POST_INSIDE}");
        return 1;
    };
    let result = receive(&job).and_then(|job| supervise(job, &report, size));
    send(&report, &Report::Ended(result)).is_err().into()
}

fn supervise(job: Job, report: &File, size: File) -> Result<Status> {
    let signals = take_signals()?;
    send(report, &Report::Started)?;
    confine(&job)?;
    let mut relay = job.terminal.map(|streams| Relay::open(streams, size)).transpose()?;
    let Job { invocation: Invocation { argv, env, filter, init_filter, .. }, max_tasks, pipes, .. } = job;
    let cannot_copy = || "cannot pass on the command's output";
    let copied = pipes::interpose(&pipes, &init_filter.program).context(cannot_copy)?;
    let max_tasks = max_tasks.map(|tasks| tasks.saturating_add(pipes.len() as u64));
    let process = Process { argv, env, max_tasks, ..Process::default() };
    let is_traced = tracer::is_needed();
    let (cannot_filter, cannot_trace) =
        (|| "cannot install the seccomp filter", || "cannot trace the command");
    let command = Program::find(&process, relay.as_ref().map(Relay::slave))?.spawn(|| {
        is_traced.then(tracer::submit).transpose().context(cannot_trace)?;
        seccomp::install(&filter.program, filter.flags).context(cannot_filter)
    })?;
    seccomp::install(&init_filter.program, 0).context(cannot_filter)?;
    pipes::let_go(&copied).context(cannot_copy)?;
    let tracer = is_traced.then(|| Tracer::adopt(command)).transpose().context(cannot_trace)?;
    let status = follow(command, &signals, relay.as_mut(), tracer);
    let _ = send_signal(-1, libc::SIGKILL);
    while wait(ANY_THREAD).is_ok() {}
    relay.iter_mut().for_each(Relay::drain);
    await_output(&copied, &signals, status?)
}

fn await_output(copied: &PipeReader, signals: &SignalFd, status: Status) -> Result<Status> {
    let limit = matches!(status, Status::Killed(signal) if ENDING.contains(&signal)).then_some(&LAST_OUTPUT);
    loop {
        let mut fds = [copied.as_fd(), signals.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let ready =
            retry_on_intr(|| poll(&mut fds, limit)).context(|| "cannot wait for the command's output")?;
        if ready == 0 || !fds[0].revents().is_empty() {
            return Ok(status);
        }
        if let Some(signal) = signals.read_signal().context(|| "cannot read a signal")?
            && signal.ssi_pid == 0
            && ENDING.contains(&(signal.ssi_signo as i32))
        {
            return Ok(Status::Killed(signal.ssi_signo as i32));
        }
    }
}

fn confine(job: &Job) -> Result<()> {
    become_user(job.ids.0, job.ids.1, CloneFlags::empty())?;
    drop_privileges(&Confinement::default())?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context(|| "cannot protect the container's init")?;
    umask(Mode::from_raw_mode(job.umask));
    // Most runtimes have made one already.
    let _ = rustix::process::setsid();
    rustix::process::chdir(&job.invocation.cwd)
        .context(|| format!("cannot enter {}", escaped(&job.invocation.cwd)))
        .map_err(|error| error.with_kind(Kind::NoWorkingDirectory))
}

fn follow(
    command: Pid,
    signals: &SignalFd,
    mut relay: Option<&mut Relay>,
    mut tracer: Option<Tracer>,
) -> Result<Status> {
    loop {
        let mut fds = vec![PollFd::from_borrowed_fd(signals.as_fd(), PollFlags::IN)];
        fds.extend(relay.iter().flat_map(|relay| relay.watched()));
        match poll(&mut fds, None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno).context(|| "cannot wait for the command"),
        }
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        relay.iter_mut().for_each(|relay| relay.pump(ready.get(2) == Some(&true)));
        let read = ready[0].then(|| signals.read_signal()).transpose().context(|| "cannot read a signal")?;
        let Some(signal) = read.flatten() else { continue };
        match (signal.ssi_signo as i32, &relay) {
            (libc::SIGCHLD, _) => {
                if let Some(status) = reap(command, &mut tracer) {
                    return Ok(status);
                }
            }
            // The sender has a pid here, so it is the workload.
            _ if signal.ssi_pid != 0 => {}
            (libc::SIGWINCH, Some(relay)) => relay.resize(command),
            (number, _) if FOR_JOBS.contains(&number) => {
                let job = relay.as_ref().and_then(|relay| relay.foreground()).unwrap_or(command);
                let _ = send_signal(-job.as_raw_pid(), number);
            }
            (number, _) => drop(send_signal(command.as_raw_pid(), number)),
        }
    }
}

/// Collects every child that has ended. Returns the command's status once it is among them.
fn reap(command: Pid, tracer: &mut Option<Tracer>) -> Option<Status> {
    for _ in 0..MAX_EVENTS {
        let (pid, status) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | ANY_THREAD).ok()??;
        let is_news = tracer.as_mut().is_none_or(|tracer| tracer.attend(pid, status));
        match status.stopping_signal() {
            _ if pid != command || !is_news => {}
            Some(libc::SIGSTOP) => {}
            // The caller's shell does not learn of the stop, so nothing would end it.
            Some(_) => drop(send_signal(-command.as_raw_pid(), libc::SIGCONT)),
            None => {
                return status
                    .exit_status()
                    .map(Status::Exited)
                    .or(status.terminating_signal().map(Status::Killed));
            }
        }
    }
    let _ = send_signal(getpid().as_raw_pid(), libc::SIGCHLD);
    None
}

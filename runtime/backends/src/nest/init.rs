//! Pid 1 of the other program's container: it gives the command the plan's ids, limits and filter.
//!
//! Runtimes differ in all of these, none takes bytes that are no UTF-8, and none tells its own failure from
//! the command's. The container starts [`command`] as root with `CAP_SETFCAP`, and has the [`MOUNTS`].

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::PipeReader;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use aio_launch::plan::{Confinement, Process};
use aio_launch::{Plan, Program, Status, drop_privileges};
use aio_sandbox::run::Run;
use aio_sys::process::{close_inherited, reset_signal, send_signal};
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Errno, Error, Kind, Result, fail, seccomp};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::process::{DumpableBehavior, Pid, WaitOptions, getpid, set_dumpable_behavior, umask, wait};
use serde::{Deserialize, Serialize};

use super::terminal::{self, Relay};
use super::tracer::{self, Tracer};
use super::{OWN_PROGRAM, ROLE_FLAG, allow_all, become_user, instruction, pipes, receive, send};

pub const ROLE: &str = "init";
/// In the stage's root. The init empties it before the command starts.
pub(super) const POST: &str = "/aio/post";
const PROGRAM_INSIDE: &str = "/dev/.aio-init";
const POST_INSIDE: &str = "/dev/.aio-post";
/// What to bind from the stage's root, and where in the container, after every other mount.
pub const MOUNTS: [(&str, &str); 2] = [(OWN_PROGRAM, PROGRAM_INSIDE), (POST, POST_INSIDE)];
const FILES: [&str; 3] = ["job", "report", "size"];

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
    [PROGRAM_INSIDE, ROLE_FLAG, ROLE]
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    #[serde(with = "exact::list")]
    argv: Vec<OsString>,
    #[serde(with = "exact::list")]
    env: Vec<OsString>,
    #[serde(with = "exact")]
    cwd: PathBuf,
    ids: (u32, u32),
    umask: u32,
    max_tasks: Option<u64>,
    filter: (Vec<u8>, u32),
    own_filter: Vec<u8>,
    /// The standard streams that become a terminal of the container's own.
    terminal: Option<[bool; 3]>,
    /// See [`pipes`].
    pub needs_own_pipes: bool,
    pipes: Vec<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// It reads signals from here on.
    Started,
    Ended(Result<Status>),
}

impl Job {
    pub fn new(run: &Run<'_>, plan: &Plan) -> Result<Self> {
        let Process { argv, env, cwd, uid, gid, groups, max_tasks, confinement, .. } = &plan.process;
        let (Some(filter), Some(init)) = (&confinement.seccomp, &plan.init) else {
            fail!("the plan has no filter")
        };
        if groups.iter().any(|group| group != gid) {
            let backend = &run.policy.backend;
            let error = format!("the back end {backend} cannot give the image's user its additional groups");
            return Err(Error::new(error).with_remedy(format!("use --user {uid}:{gid}")));
        }
        let mask = umask(Mode::empty());
        umask(mask);
        Ok(Self {
            argv: argv.clone(),
            env: env.clone(),
            cwd: cwd.clone(),
            ids: (*uid, *gid),
            umask: mask.bits(),
            max_tasks: *max_tasks,
            filter: (filter.program.clone(), filter.flags),
            own_filter: init.seccomp.program.clone(),
            terminal: None,
            needs_own_pipes: false,
            pipes: Vec::new(),
        })
    }

    /// Lets the command make this system call whatever its filter says.
    pub fn allow(&mut self, call: libc::c_long) {
        let load_number = instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
        let unless_equal = instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32);
        self.filter.0.splice(..0, [load_number, unless_equal, allow_all()].concat());
    }
}

/// The stage's end of the files that it shares with the init.
pub struct Post {
    report: File,
    size: File,
}

impl Post {
    pub fn new(mut job: Job) -> Result<Self> {
        let create =
            |name| File::create_new(Path::new(POST).join(name)).context(|| "cannot write to the init");
        let [job_file, report, size] = FILES.map(create);
        let post = Self { report: report?, size: size? };
        job.terminal = terminal::hand_over()?;
        if job.needs_own_pipes {
            job.pipes = pipes::breakable();
        }
        post.note_size();
        send(&job_file?, &job).map(|()| post)
    }

    /// Call it before passing on `SIGWINCH`.
    pub fn note_size(&self) {
        terminal::note_size(&self.size);
    }

    /// Before this, a signal to the container would be lost.
    pub fn has_started(&self) -> bool {
        self.report.metadata().is_ok_and(|found| found.len() > 0)
    }

    /// `None` if the init did not run to its end.
    pub fn result(&self) -> Option<Result<Status>> {
        match receive(&self.report) {
            Ok(Report::Ended(result)) => Some(result),
            _ => None,
        }
    }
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
    let signals = reset_signal(Signal::SIGCHLD)
        .and_then(|()| SigSet::all().thread_set_mask())
        .and_then(|()| SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC))
        .context(|| "cannot watch for signals")?;
    send(report, &Report::Started)?;
    confine(&job)?;
    let mut relay = job.terminal.map(|streams| Relay::open(streams, size)).transpose()?;
    let Job { argv, env, max_tasks, filter: (filter, flags), own_filter, pipes, .. } = job;
    let cannot_copy = || "cannot pass on the command's output";
    let copied = pipes::interpose(&pipes, &own_filter).context(cannot_copy)?;
    let max_tasks = max_tasks.map(|tasks| tasks.saturating_add(pipes.len() as u64));
    let process = Process { argv, env, max_tasks, ..Process::default() };
    let is_traced = tracer::is_needed();
    let (cannot_filter, cannot_trace) =
        (|| "cannot install the seccomp filter", || "cannot trace the command");
    let command = Program::find(&process, relay.as_ref().map(Relay::slave))?.spawn(|| {
        is_traced.then(tracer::submit).transpose().context(cannot_trace)?;
        seccomp::install(&filter, flags).context(cannot_filter)
    })?;
    seccomp::install(&own_filter, 0).context(cannot_filter)?;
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
    rustix::process::chdir(&job.cwd)
        .context(|| format!("cannot enter {}", escaped(&job.cwd)))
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

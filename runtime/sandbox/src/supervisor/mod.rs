//! The process that stays outside: it relays the terminal, files and signals in one poll loop.

mod terminal;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use aio_launch::cgroup::Usage;
pub use aio_launch::streams::Streams;
use aio_launch::{Event, Findings, Handles, Outcome, Plan, Running, RunningJob, Status, Terminal, launch};
use aio_sys::process::{reset_signal, send_signal};
use aio_sys::release::poll_idly;
use aio_sys::{Context, Errno, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::event::{PollFd, PollFlags};
use terminal::{Key, Relay};

use crate::network::Network;

/// How often to look whether a terminal that another program holds has come free. No event tells.
const TERMINAL_RECHECK: Duration = Duration::from_millis(30);

/// A started sandbox. From its start on, every signal to this process is the command's.
pub struct Supervisor<C = Running> {
    running: C,
    signals: SignalFd,
    streams: Streams,
    terminal: Option<Relay>,
    /// The caller's terminal has sent this process SIGINT.
    was_interrupted: bool,
    /// This process has passed on a SIGTSTP that the command has yet to obey.
    asked_to_stop: bool,
}

/// The way to a command: through the sandbox's pid 1, or through a job's keeper.
pub trait Command {
    fn events(&self) -> BorrowedFd<'_>;
    fn next_event(&mut self) -> Result<Option<Event>>;
    fn signal(&self, number: i32, whole_job: bool) -> Result<()>;
    fn take_terminal(&mut self) -> Option<OwnedFd>;
}

macro_rules! commands {
    ($($kind:ty),*) => {$(
        impl Command for $kind {
            fn events(&self) -> BorrowedFd<'_> {
                self.events()
            }
            fn next_event(&mut self) -> Result<Option<Event>> {
                Self::next_event(self)
            }
            fn signal(&self, number: i32, whole_job: bool) -> Result<()> {
                self.signal(number, whole_job)
            }
            fn take_terminal(&mut self) -> Option<OwnedFd> {
                self.terminal.take()
            }
        }
    )*};
}

commands!(Running, RunningJob);

pub struct Ended {
    pub outcome: Outcome,
    pub usage: Usage,
    pub interrupt: Option<Interrupt>,
}

/// The user ended the command with Ctrl-C.
#[derive(Clone, Copy)]
pub struct Interrupt {
    /// The terminal was raw, so the rest of the caller's job has not had the signal.
    unseen_by_job: bool,
}

impl Interrupt {
    /// Ends this process as the key would have. A shell abandons a script or a loop only if it got the
    /// signal itself and its command died of it. Returns where there is no such shell.
    pub fn pass_on(self) {
        let own = rustix::process::getpid();
        if rustix::process::getsid(None) != Ok(own) {
            let _ = send_signal(if self.unseen_by_job { 0 } else { own.as_raw_pid() }, libc::SIGINT);
        }
    }
}

impl Supervisor {
    /// `held` is for the sandbox's pid 1 to hold until it dies, and `passed` for the command to inherit.
    pub fn start(
        plan: &Plan,
        streams: &mut Streams,
        [held, passed]: [Option<BorrowedFd<'_>>; 2],
        cgroup_records: &Path,
        network: &Network,
    ) -> Result<Self> {
        Self::begin(streams, |streams, terminal| {
            let cgroup_records = Some(cgroup_records);
            let connector = network.connector();
            let connect = connector.as_ref().map(|connect| connect as _);
            let handles =
                Handles { streams, terminal, held, passed, cgroup_records, connect, ..Handles::default() };
            launch(plan, &handles).inspect_err(|_| network.disconnect())
        })
    }

    /// Runs until nothing of the sandbox is left.
    pub fn wait(self) -> Result<Ended> {
        let (outcome, usage, interrupt, _) = self.follow(Running::finish)?;
        Ok(Ended { outcome, usage: usage?, interrupt })
    }
}

impl<C: Command> Supervisor<C> {
    /// `start` takes the command's streams and its terminal.
    pub fn begin(
        streams: &mut Streams,
        start: impl FnOnce([Option<BorrowedFd<'_>>; 3], Option<Terminal>) -> Result<C>,
    ) -> Result<Self> {
        let signals = take_signals()?;
        let outer = terminal::Outer::detect(streams.terminals)?;
        let terminal = outer.as_ref().map(terminal::Outer::inner);
        let mut running = start(streams.for_sandbox(), terminal).inspect_err(|_| unblock_signals())?;
        streams.started();
        let terminal = outer
            .zip(running.take_terminal())
            .map(|(outer, master)| Relay::new(outer, master))
            .transpose()?;
        Ok(Self {
            running,
            signals,
            streams: std::mem::take(streams),
            terminal,
            was_interrupted: false,
            asked_to_stop: false,
        })
    }

    /// Relays until the command ends, and then has `finish` clean up. Last come this process's ends of its output.
    pub fn follow<T>(
        mut self,
        finish: impl FnOnce(C) -> T,
    ) -> Result<(Outcome, T, Option<Interrupt>, Vec<OwnedFd>)> {
        let outcome = self.relay_until_end();
        let unseen_by_job = self.terminal.as_mut().is_some_and(|terminal| terminal.took(Key::Interrupt));
        let died_of_it = outcome.as_ref().is_ok_and(|outcome| outcome.status == Status::Killed(libc::SIGINT));
        let interrupt =
            (died_of_it && (unseen_by_job || self.was_interrupted)).then_some(Interrupt { unseen_by_job });
        let finished = finish(self.running);
        let master = self.terminal.and_then(Relay::finish);
        // The last output may have to wait for its reader.
        unblock_signals();
        let was_killed = outcome.as_ref().map_or(true, |outcome| matches!(outcome.status, Status::Killed(_)));
        let outputs = self.streams.finish(!was_killed)?.into_iter().chain(master).collect();
        Ok((outcome?, finished, interrupt, outputs))
    }

    fn relay_until_end(&mut self) -> Result<Outcome> {
        loop {
            let mut fds = vec![self.running.events(), self.signals.as_fd()]
                .into_iter()
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            self.streams.watch(&mut fds);
            let terminal_at = fds.len();
            let recheck = self.terminal.as_ref().is_some_and(|terminal| terminal.watch(&mut fds));
            match poll_idly(&mut fds, recheck.then_some(TERMINAL_RECHECK)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno).context(|| "cannot wait for the sandbox"),
            }
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            self.streams.pump(&ready[2..terminal_at]);
            if self.terminal.as_mut().is_some_and(|terminal| !terminal.pump(&ready[terminal_at..])) {
                self.terminal = None;
                self.running.signal(libc::SIGHUP, true)?;
            }
            if ready[1]
                && let Some(signal) = self.signals.read_signal().context(|| "cannot read a signal")?
            {
                self.forward(&signal)?;
            }
            match ready[0].then(|| self.running.next_event()).transpose()? {
                None => {}
                Some(Some(Event::Stopped(signal))) => self.stop_with_command(signal)?,
                Some(Some(Event::Ended(outcome))) => return Ok(outcome),
                Some(None) => {
                    return Ok(Outcome {
                        status: Status::Killed(libc::SIGKILL),
                        timed_out: false,
                        findings: Findings::default(),
                    });
                }
            }
        }
    }

    fn forward(&mut self, signal: &siginfo) -> Result<()> {
        let number = signal.ssi_signo as i32;
        match (number, &mut self.terminal) {
            // These two are about this process's own children and writes.
            (libc::SIGCHLD, _) => return Ok(()),
            (libc::SIGPIPE | libc::SIGXFSZ, _) if signal.ssi_pid == std::process::id() => return Ok(()),
            (libc::SIGWINCH, Some(terminal)) => {
                terminal.resize();
                return Ok(());
            }
            (libc::SIGCONT, Some(terminal)) => terminal.resume(),
            _ => {}
        }
        // What a terminal sends, it sends to the whole job.
        let whole_job = signal.ssi_code == libc::SI_KERNEL || matches!(number, libc::SIGCONT | libc::SIGTSTP);
        self.asked_to_stop |= number == libc::SIGTSTP;
        self.was_interrupted |= whole_job && number == libc::SIGINT;
        self.running.signal(number, whole_job)
    }

    /// Stops this process too, so that the caller's shell takes over, and continues the command with it.
    fn stop_with_command(&mut self, signal: i32) -> Result<()> {
        // In raw mode the rest of the caller's job, a script perhaps, has not seen the key.
        let saw_key_alone = self.terminal.as_mut().is_some_and(|terminal| terminal.took(Key::Suspend));
        let is_shells_job =
            self.terminal.is_some() && rustix::process::getpgrp() == rustix::process::getpid();
        if !std::mem::take(&mut self.asked_to_stop) && !saw_key_alone && !is_shells_job {
            // A command must not be able to hang a script that runs it. After SIGSTOP, whoever sent that decides.
            return if signal == libc::SIGSTOP { Ok(()) } else { self.running.signal(libc::SIGCONT, true) };
        }
        self.terminal.iter_mut().for_each(Relay::suspend);
        let stop = SigSet::from(Signal::SIGTSTP);
        let _ = send_signal(if saw_key_alone { 0 } else { std::process::id() as i32 }, libc::SIGTSTP);
        // The kernel drops the signal where no shell could continue this process.
        stop.thread_unblock().and_then(|()| stop.thread_block()).context(|| "cannot stop")?;
        if let Some(terminal) = &mut self.terminal {
            terminal.resume();
        }
        self.running.signal(libc::SIGCONT, true)
    }
}

/// From here on, signals to this process are only read from the result.
pub fn take_signals() -> Result<SignalFd> {
    reset_signal(Signal::SIGCHLD)
        .and_then(|()| SigSet::all().thread_set_mask())
        .and_then(|()| SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC))
        .context(|| "cannot watch for signals")
}

/// Lets Ctrl-C end this process again, without acting on a signal that was meant for the command.
fn unblock_signals() {
    if let Ok(pending) = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
    {
        pending.for_each(drop);
    }
    let _ = SigSet::empty().thread_set_mask();
}

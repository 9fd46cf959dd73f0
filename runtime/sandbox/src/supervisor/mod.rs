//! The process that stays outside: it relays the terminal, files and signals in one poll loop.

mod terminal;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use aio_launch::cgroup::Usage;
pub use aio_launch::streams::Streams;
use aio_launch::{Event, Findings, Handles, Outcome, Plan, Running, Status, launch};
use aio_sys::process::{reset_signal, send_signal};
use aio_sys::release::poll_idly;
use aio_sys::{Context, Errno, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::event::{PollFd, PollFlags};
use terminal::{Key, Relay};

/// How often to look whether a terminal that another program holds has come free. No event tells.
const TERMINAL_RECHECK: Duration = Duration::from_millis(30);

/// A started sandbox. From its start on, every signal to this process is the command's.
pub struct Supervisor {
    running: Running,
    signals: SignalFd,
    streams: Streams,
    terminal: Option<Relay>,
    /// The caller's terminal has sent this process SIGINT.
    was_interrupted: bool,
    /// This process has passed on a SIGTSTP that the command has yet to obey.
    asked_to_stop: bool,
}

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
    /// `held` is for the sandbox's pid 1 to hold until it dies.
    pub fn start(
        plan: &Plan,
        streams: &mut Streams,
        held: Option<BorrowedFd<'_>>,
        cgroup_records: &Path,
    ) -> Result<Self> {
        let signals = reset_signal(Signal::SIGCHLD)
            .and_then(|()| SigSet::all().thread_set_mask())
            .and_then(|()| SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC))
            .context(|| "cannot watch for signals")?;
        let outer = terminal::Outer::detect(streams.terminals)?;
        let terminal = outer.as_ref().map(terminal::Outer::inner);
        let launched = launch(
            plan,
            &Handles {
                streams: streams.for_sandbox(),
                terminal,
                held,
                cgroup_records: Some(cgroup_records),
                ..Handles::default()
            },
        );
        let mut running = launched.inspect_err(|_| unblock_signals())?;
        streams.started();
        let terminal = outer
            .zip(running.terminal.take())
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

    /// Runs until nothing of the sandbox is left.
    pub fn wait(mut self) -> Result<Ended> {
        let outcome = self.relay_until_end();
        let unseen_by_job = self.terminal.as_mut().is_some_and(|terminal| terminal.took(Key::Interrupt));
        let died_of_it = outcome.as_ref().is_ok_and(|outcome| outcome.status == Status::Killed(libc::SIGINT));
        let interrupt =
            (died_of_it && (unseen_by_job || self.was_interrupted)).then_some(Interrupt { unseen_by_job });
        let usage = self.running.finish();
        if let Some(terminal) = self.terminal {
            terminal.finish();
        }
        // The last output may have to wait for its reader.
        unblock_signals();
        let was_killed = outcome.as_ref().map_or(true, |outcome| matches!(outcome.status, Status::Killed(_)));
        let flushed = self.streams.finish(!was_killed);
        flushed.and(outcome).and_then(|outcome| Ok(Ended { outcome, usage: usage?, interrupt }))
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

/// Lets Ctrl-C end this process again, without acting on a signal that was meant for the command.
fn unblock_signals() {
    if let Ok(pending) = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
    {
        pending.for_each(drop);
    }
    let _ = SigSet::empty().thread_set_mask();
}

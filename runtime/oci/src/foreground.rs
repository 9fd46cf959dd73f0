//! Stays with a process that is not detached: relays its streams and signals, and returns its status.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aio_launch::streams::{Streams, let_anyone_reopen};
use aio_sys::process::send_signal;
use aio_sys::release::poll_idly;
use aio_sys::{Context, Errno, Result};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PIPE_BUF, PipeFlags, pipe_with};
use rustix::process::{Pid, WaitOptions, getpid, wait};
use rustix::stdio;
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

use crate::notify::Relay;

/// What is shown of the output that is waiting when the process has ended. Its orphans could go on for ever.
const LAST_READS: usize = 256;
/// To another program the key may mean something else, which makes it print again.
const MOST_REPEATED_ENDS: usize = 64;

pub struct Foreground {
    signals: SignalFd,
    streams: Streams,
    /// The process's ends of the pipes that stand in for the caller's terminal.
    theirs: [Option<OwnedFd>; 3],
    pumps: Vec<Pump>,
    master: Option<OwnedFd>,
    repeated_ends: usize,
    /// The modes to give back to the caller's terminal.
    saved: Option<Termios>,
}

/// Moves bytes between one of this process's streams and the process's end of it.
struct Pump {
    stream: BorrowedFd<'static>,
    /// Non-blocking.
    end: OwnedFd,
    is_input: bool,
    pending: Vec<u8>,
}

fn own_streams() -> [BorrowedFd<'static>; 3] {
    [stdio::stdin(), stdio::stdout(), stdio::stderr()]
}

impl Foreground {
    /// From here on, every signal to this process is the container's.
    pub fn new(has_terminal: bool, is_other_user: bool) -> Result<Self> {
        let signals = SigSet::all()
            .thread_set_mask()
            .and_then(|()| SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC))
            .context(|| "cannot watch for signals")?;
        let streams = if has_terminal { Streams::default() } else { Streams::inherit(is_other_user)? };
        let mut foreground = Self {
            signals,
            streams,
            theirs: Default::default(),
            pumps: Vec::new(),
            master: None,
            repeated_ends: 0,
            saved: None,
        };
        // The process must not hold the caller's terminal, which it could read or type into later.
        for number in 0..3 {
            if foreground.streams.terminals[number] {
                foreground.add_pipe(number).context(|| "cannot make a pipe")?;
            }
        }
        Ok(foreground)
    }

    fn add_pipe(&mut self, number: usize) -> rustix::io::Result<()> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let (ours, theirs) = if number == 0 { (writer, reader) } else { (reader, writer) };
        let_anyone_reopen(theirs.as_fd())?;
        self.theirs[number] = Some(theirs);
        self.add_pump(number, ours)
    }

    fn add_pump(&mut self, number: usize, end: OwnedFd) -> rustix::io::Result<()> {
        fcntl_setfl(&end, OFlags::NONBLOCK)?;
        self.pumps.push(Pump {
            stream: own_streams()[number],
            end,
            is_input: number == 0,
            pending: Vec::new(),
        });
        Ok(())
    }

    /// The process's standard streams, where they are not this process's own.
    pub fn streams(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let relayed = self.streams.for_sandbox();
        [0, 1, 2].map(|number| self.theirs[number].as_ref().map(AsFd::as_fd).or(relayed[number]))
    }

    /// Call it once the process has its streams. `master` is its terminal's.
    pub fn connect(&mut self, master: Option<OwnedFd>) -> Result<()> {
        self.streams.started();
        self.theirs = Default::default();
        let Some(master) = master else { return Ok(()) };
        let connect = || -> std::io::Result<()> {
            // The caller's terminal adds the carriage returns, so that a file or a pipe gets none.
            let mut modes = termios::tcgetattr(&master)?;
            modes.output_modes -= OutputModes::ONLCR;
            termios::tcsetattr(&master, OptionalActions::Now, &modes)?;
            if let Ok(saved) = termios::tcgetattr(stdio::stdin()) {
                let mut raw = saved.clone();
                raw.make_raw();
                raw.output_modes = saved.output_modes;
                termios::tcsetattr(stdio::stdin(), OptionalActions::Now, &raw)?;
                self.saved = Some(saved);
            }
            self.add_pump(0, master.try_clone()?)?;
            self.add_pump(1, master.try_clone()?)?;
            self.master = Some(master);
            self.resize();
            Ok(())
        };
        connect().context(|| "cannot connect the terminal")
    }

    fn resize(&self) {
        let size = own_streams().into_iter().find_map(|stream| termios::tcgetwinsize(stream).ok());
        if let Some((master, size)) = self.master.as_ref().zip(size.filter(|size| size.ws_col > 0)) {
            let _ = termios::tcsetwinsize(master, size);
        }
    }

    /// Returns the exit status of the child `pid`, or 128 plus the signal that ended it.
    pub fn wait(&mut self, pid: Pid, notify: Option<&Relay>) -> Result<u8> {
        loop {
            let mut fds = vec![PollFd::new(&self.signals, PollFlags::IN)];
            fds.extend(self.pumps.iter().map(Pump::awaited));
            fds.extend(notify.map(|relay| PollFd::new(&relay.socket, PollFlags::IN)));
            let streams_at = fds.len();
            self.streams.watch(&mut fds);
            match poll_idly(&mut fds, None) {
                Err(Errno::INTR) => continue,
                polled => polled.context(|| "cannot wait for the process")?,
            };
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            self.streams.pump(&ready[streams_at..]);
            let mut is_ready = ready[1..].iter().copied();
            self.pumps.retain_mut(|pump| is_ready.next() != Some(true) || pump.advance().is_some());
            self.repeat_end_of_input();
            if let Some(relay) = notify.filter(|_| is_ready.next() == Some(true)) {
                relay
                    .pass_on(getpid())
                    .map(drop)
                    .unwrap_or_else(|error| crate::log::warn(&error.to_string()));
            }
            if ready[0]
                && let Some(status) = self.take_signal(pid)?
            {
                return Ok(status);
            }
        }
    }

    /// A line editor loses the key that ended the input when it takes the terminal over, and then prints its prompt.
    fn repeat_end_of_input(&mut self) {
        let has_ended =
            self.repeated_ends < MOST_REPEATED_ENDS && !self.pumps.iter().any(|pump| pump.is_input);
        let Some(master) = self.master.as_ref().filter(|_| has_ended) else { return };
        if let Some(modes) =
            termios::tcgetattr(master).ok().filter(|modes| !modes.local_modes.contains(LocalModes::ICANON))
        {
            let _ = rustix::io::write(master, &[modes.special_codes[SpecialCodeIndex::VEOF]]);
            self.repeated_ends += 1;
        }
    }

    fn take_signal(&self, pid: Pid) -> Result<Option<u8>> {
        let Some(signal) = self.signals.read_signal().context(|| "cannot read a signal")? else {
            return Ok(None);
        };
        match signal.ssi_signo as i32 {
            libc::SIGCHLD => {
                let mut ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
                let status = ended.find(|(child, _)| *child == pid).map(|(_, status)| status);
                return Ok(status.map(|status| {
                    status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal))
                        .unwrap_or(0) as u8
                }));
            }
            libc::SIGWINCH if self.master.is_some() => self.resize(),
            // These are about this process's own writes.
            libc::SIGPIPE | libc::SIGXFSZ if signal.ssi_pid == std::process::id() => {}
            // Its pid cannot be reused before this process has reaped it.
            number => drop(send_signal(pid.as_raw_pid(), number)),
        }
        Ok(None)
    }

    /// Writes the last output.
    pub fn finish(mut self) -> Result<()> {
        for pump in self.pumps.iter_mut().filter(|pump| !pump.is_input) {
            (0..LAST_READS).map_while(|_| pump.advance().filter(|moved| *moved > 0)).for_each(drop);
        }
        std::mem::take(&mut self.streams).finish(true).map(drop)
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            let _ = termios::tcsetattr(stdio::stdin(), OptionalActions::Now, saved);
        }
    }
}

impl Pump {
    fn awaited(&self) -> PollFd<'_> {
        match (self.is_input, self.pending.is_empty()) {
            (true, true) => PollFd::from_borrowed_fd(self.stream, PollFlags::IN),
            (true, false) => PollFd::new(&self.end, PollFlags::OUT),
            (false, _) => PollFd::new(&self.end, PollFlags::IN),
        }
    }

    /// Returns how much it read, or `None` once either side has closed.
    fn advance(&mut self) -> Option<usize> {
        let (from, to) =
            if self.is_input { (self.stream, self.end.as_fd()) } else { (self.end.as_fd(), self.stream) };
        let (mut buffer, mut length) = ([0; PIPE_BUF], 0);
        if self.pending.is_empty() {
            match rustix::io::read(from, &mut buffer) {
                Err(Errno::AGAIN) => {}
                Ok(0) | Err(_) => {
                    // A terminal has no end but this key.
                    let modes = termios::tcgetattr(to).ok().filter(|_| self.is_input)?;
                    let _ = rustix::io::write(to, &[modes.special_codes[SpecialCodeIndex::VEOF]]);
                    return None;
                }
                Ok(read) => length = read,
            }
            self.pending.extend(&buffer[..length]);
        }
        while !self.pending.is_empty() {
            match rustix::io::write(to, &self.pending) {
                Ok(written) => drop(self.pending.drain(..written)),
                Err(Errno::AGAIN) if self.is_input => break,
                // Another program has left the stream non-blocking.
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::from_borrowed_fd(to, PollFlags::OUT)], None)),
                Err(_) => return None,
            }
        }
        Some(length)
    }
}

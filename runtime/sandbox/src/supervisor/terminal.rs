//! Relays between the caller's terminal and the sandbox's own.
//!
//! When the command has the terminal to itself, the caller's is raw and the sandbox's does all the work.
//! In a pipeline the caller's keeps editing lines, echoing and sending signals for everyone, and takes on
//! whatever modes the command sets, as it would without a sandbox.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use aio_launch::Terminal;
use aio_sys::{Context, Errno, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{read, write};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::stdio;
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, Winsize, tcgetattr, tcgetpgrp,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};

const LINE_MODES: LocalModes = LocalModes::ICANON.union(LocalModes::ECHO).union(LocalModes::ISIG);

/// How long a command may take to act on a key.
const KEY_GRACE: Duration = Duration::from_secs(10);

/// More than a terminal holds of output that has not been read.
const MAX_BUFFERED: usize = 128 << 10;

/// Followed by `h` to enter it, or `l` to leave.
const ALTERNATE_SCREEN: &[u8] = b"\x1b[?1049";

pub enum Key {
    Interrupt,
    Suspend,
}

/// The caller's terminal.
pub struct Outer {
    streams: [bool; 3],
    input: BorrowedFd<'static>,
    output: BorrowedFd<'static>,
    /// Its modes when this process last took it.
    saved: Termios,
}

impl Outer {
    pub fn detect(streams: [bool; 3]) -> Result<Option<Self>> {
        let fds = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let first =
            |order: [usize; 3]| order.into_iter().find(|number| streams[*number]).map(|number| fds[number]);
        let (Some(input), Some(output)) = (first([0, 1, 2]), first([1, 2, 0])) else { return Ok(None) };
        Ok(Some(Self {
            streams,
            input,
            output,
            saved: tcgetattr(input).context(|| "cannot read the terminal's modes")?,
        }))
    }

    fn is_exclusive(&self) -> bool {
        self.streams[0] && self.streams[1]
    }

    fn size(&self) -> Winsize {
        tcgetwinsize(self.output).unwrap_or(Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
    }

    /// A terminal that is not this process's controlling one has no background.
    fn is_foreground(&self) -> bool {
        tcgetpgrp(self.input).ok().is_none_or(|group| group == rustix::process::getpgrp())
    }

    pub fn inner(&self) -> Terminal {
        let mut modes = self.saved.clone();
        if !self.is_exclusive() || !self.is_foreground() {
            // The present modes may be those of a pager, or of the shell's line editor.
            modes.local_modes |= LINE_MODES;
            modes.input_modes |= rustix::termios::InputModes::ICRNL;
        }
        if !self.is_exclusive() {
            modes.local_modes |= LocalModes::EXTPROC;
            modes.output_modes -= OutputModes::OPOST;
        }
        Terminal { streams: self.streams, modes: Some(modes), size: Some(self.size()) }
    }
}

pub struct Relay {
    outer: Outer,
    master: OwnedFd,
    /// The modes that this process has put on the caller's terminal.
    applied: Option<Termios>,
    /// Keys that the sandbox's terminal has had no room for.
    typed: Vec<u8>,
    /// The caller's terminal is another program's for now, or the command is not ready for a line.
    waiting: bool,
    /// When the interrupt key and the suspend key were last passed on.
    pressed_at: [Option<Instant>; 2],
    /// The command has switched to the alternate screen, and not back.
    is_full_screen: bool,
}

fn same_modes(one: &Termios, other: &Termios) -> bool {
    let summary = |modes: &Termios| {
        let timing = [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME].map(|code| modes.special_codes[code]);
        (modes.input_modes, modes.output_modes, modes.local_modes, timing)
    };
    summary(one) == summary(other)
}

impl Relay {
    pub fn new(outer: Outer, master: OwnedFd) -> Result<Self> {
        fcntl_setfl(&master, OFlags::NONBLOCK)
            .and_then(|()| aio_sys::terminal::set_packet_mode(master.as_fd(), true))
            .context(|| "cannot set up the terminal")?;
        let mut relay = Self {
            outer,
            master,
            applied: None,
            typed: Vec::new(),
            waiting: false,
            pressed_at: [None; 2],
            is_full_screen: false,
        };
        relay.update_modes();
        Ok(relay)
    }

    /// The modes that the command needs on the caller's terminal, if not the usual ones.
    fn wanted_modes(&self) -> Option<Termios> {
        let mut wanted = self.outer.saved.clone();
        if self.outer.is_exclusive() {
            wanted.make_raw();
            return Some(wanted);
        }
        let inner = tcgetattr(&self.master).ok().filter(|inner| !inner.local_modes.contains(LINE_MODES))?;
        wanted.local_modes = inner.local_modes - LocalModes::EXTPROC;
        wanted.input_modes = inner.input_modes;
        wanted.special_codes = inner.special_codes;
        Some(wanted)
    }

    fn update_modes(&mut self) {
        self.waiting = !self.outer.is_foreground();
        if self.waiting {
            return;
        }
        if let (None, Ok(present)) = (&self.applied, tcgetattr(self.outer.input)) {
            self.outer.saved = present;
        }
        match self.wanted_modes() {
            Some(wanted) => {
                let _ = tcsetattr(self.outer.input, OptionalActions::Now, &wanted);
                self.applied = Some(wanted);
            }
            None => {
                self.restore_modes();
                // A pager further down the pipeline is reading keys.
                self.waiting =
                    !self.outer.saved.local_modes.contains(LocalModes::ICANON) || self.has_unread_line();
            }
        }
    }

    /// In a pipeline the sandbox's terminal does not keep lines apart, and knows the end-of-file key only
    /// when it comes alone. So each line waits until the one before it has been read.
    fn has_unread_line(&self) -> bool {
        let slave =
            ioctl_tiocgptpeer(&self.master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
        slave.is_ok_and(|slave| {
            poll(&mut [PollFd::new(&slave, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        })
    }

    fn restore_modes(&mut self) {
        // Where nothing was changed, another sandbox may own the terminal's modes, and will restore them.
        if self.applied.take().is_some_and(|applied| !same_modes(&applied, &self.outer.saved))
            && self.outer.is_foreground()
        {
            let _ = tcsetattr(self.outer.input, OptionalActions::Now, &self.outer.saved);
        }
    }

    /// Returns whether it must be pumped again after a while even without an event.
    pub fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) -> bool {
        let room = if self.typed.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        fds.push(PollFd::new(&self.master, PollFlags::IN | room));
        if (self.outer.streams[0] || self.applied.is_some()) && self.typed.is_empty() && !self.waiting {
            fds.push(PollFd::from_borrowed_fd(self.outer.input, PollFlags::IN));
        }
        self.waiting
    }

    /// Returns false once the caller's terminal has hung up.
    pub fn pump(&mut self, ready: &[bool]) -> bool {
        let has_keys = ready.get(1) == Some(&true);
        if self.waiting || has_keys && self.applied.is_none() {
            self.update_modes();
        }
        if ready[0] && self.show_output().is_err() || has_keys && !self.waiting && !self.read_keys() {
            return false;
        }
        if !self.typed.is_empty() {
            self.typed.drain(..write(&self.master, &self.typed).unwrap_or(0));
        }
        true
    }

    fn read_keys(&mut self) -> bool {
        let mut keys = [0; 4096];
        match read(self.outer.input, &mut keys) {
            // The end-of-file key, unless the terminal is gone.
            Ok(0) => match tcgetattr(self.outer.input) {
                Ok(modes) if modes.local_modes.contains(LocalModes::ICANON) => {
                    self.typed.push(modes.special_codes[SpecialCodeIndex::VEOF])
                }
                modes => return modes.is_ok(),
            },
            Ok(length) => {
                self.typed.extend(&keys[..length]);
                for (key, time) in
                    [SpecialCodeIndex::VINTR, SpecialCodeIndex::VSUSP].into_iter().zip(&mut self.pressed_at)
                {
                    *time = self
                        .typed
                        .contains(&self.outer.saved.special_codes[key])
                        .then(Instant::now)
                        .or(*time);
                }
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            // This process is in the background now, or the descriptor is not for reading.
            Err(_) => self.waiting = true,
        }
        true
    }

    /// Returns how much it has read.
    fn show_output(&mut self) -> rustix::io::Result<usize> {
        let mut packet = [0; 4097];
        let Ok(length @ 1..) = read(&self.master, &mut packet) else { return Ok(0) };
        if packet[0] != 0 && !self.outer.is_exclusive() {
            self.update_modes();
        }
        let mut rest = &packet[1..length];
        let switch =
            rest.windows(ALTERNATE_SCREEN.len() + 1).rfind(|bytes| bytes.starts_with(ALTERNATE_SCREEN));
        self.is_full_screen = switch.map_or(self.is_full_screen, |bytes| bytes.ends_with(b"h"));
        while !rest.is_empty() {
            match write(self.outer.output, rest) {
                Ok(written) => rest = &rest[written..],
                // Another program has left the terminal non-blocking.
                Err(Errno::AGAIN) => {
                    poll(&mut [PollFd::from_borrowed_fd(self.outer.output, PollFlags::OUT)], None)?;
                }
                Err(Errno::BADF) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(length)
    }

    /// Whether `key` has just gone to the sandbox alone, and not to the rest of the caller's job. One press
    /// counts once.
    pub fn took(&mut self, key: Key) -> bool {
        self.pressed_at[key as usize].take().is_some_and(|time| time.elapsed() < KEY_GRACE)
    }

    pub fn resize(&self) {
        let _ = tcsetwinsize(&self.master, self.outer.size());
    }

    /// Hands the terminal back before this process stops.
    pub fn suspend(&mut self) {
        let _ = self.show_output();
        self.restore_modes();
    }

    pub fn resume(&mut self) {
        self.update_modes();
        self.resize();
    }

    /// Shows the last output. Returns the master, to which the command's children may go on writing.
    pub fn finish(mut self) -> Option<OwnedFd> {
        let mut shown = 0;
        while shown < MAX_BUFFERED
            && let Ok(length @ 1..) = self.show_output()
        {
            shown += length;
        }
        if self.is_full_screen {
            // It was killed before it could bring back the shell's screen, the cursor and plain text.
            let _ = write(self.outer.output, &[ALTERNATE_SCREEN, b"l\x1b[?25h\x1b[m"].concat());
        }
        aio_sys::terminal::set_packet_mode(self.master.as_fd(), false).ok().and(self.master.try_clone().ok())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.restore_modes();
    }
}

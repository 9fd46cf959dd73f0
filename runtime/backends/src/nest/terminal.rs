//! A terminal inside the container, relayed to the engine's. Only one of its own kernel gives it job control.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;

use aio_sys::process::send_signal;
use aio_sys::{Context, Errno, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{fcntl_dupfd_cloexec, read, write};
use rustix::process::Pid;
use rustix::pty::{ptsname, unlockpt};
use rustix::stdio;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Winsize, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr, tcsetwinsize,
};

use crate::message::{receive, send};

const SIGNAL_KEYS: [(SpecialCodeIndex, i32); 3] = [
    (SpecialCodeIndex::VINTR, libc::SIGINT),
    (SpecialCodeIndex::VQUIT, libc::SIGQUIT),
    (SpecialCodeIndex::VSUSP, libc::SIGTSTP),
];

/// In the stage: if the command has the engine's terminal to itself, makes that raw and names its streams.
pub fn hand_over() -> Result<Option<[bool; 3]>> {
    let streams = [io::stdin().is_terminal(), io::stdout().is_terminal(), io::stderr().is_terminal()];
    if !(streams[0] && streams[1]) {
        return Ok(None);
    }
    let make_raw = |mut modes: rustix::termios::Termios| {
        modes.make_raw();
        tcsetattr(stdio::stdin(), OptionalActions::Now, &modes)
    };
    tcgetattr(stdio::stdin()).and_then(make_raw).context(|| "cannot set the terminal's modes")?;
    Ok(Some(streams))
}

/// In the stage. Under gVisor, the init cannot ask the engine's terminal.
pub fn note_size(file: &File) {
    if let Ok(size) = tcgetwinsize(stdio::stdin()) {
        let _ = send(file, &[size.ws_row, size.ws_col, size.ws_xpixel, size.ws_ypixel]);
    }
}

fn set_size(master: &OwnedFd, noted: &File) {
    if let Ok([ws_row, ws_col, ws_xpixel, ws_ypixel]) = receive::<[u16; 4]>(noted) {
        let _ = tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel });
    }
}

pub struct Relay {
    /// The engine's terminal. There is no input once it has hung up.
    input: Option<OwnedFd>,
    output: OwnedFd,
    master: OwnedFd,
    slave: OwnedFd,
    size: File,
    /// Keys that the container's terminal has had no room for.
    typed: Vec<u8>,
}

impl Relay {
    /// Makes a terminal this session's, and the given standard streams.
    pub fn open(streams: [bool; 3], size: File) -> Result<Self> {
        let make = || -> io::Result<_> {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            let master = open("/dev/ptmx", flags | OFlags::NONBLOCK, Mode::empty())?;
            unlockpt(&master)?;
            let slave = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
            // Later, it would send a signal of a change that never was.
            set_size(&master, &size);
            rustix::process::ioctl_tiocsctty(&slave)?;
            let mut modes = tcgetattr(&slave)?;
            modes.input_modes |= InputModes::IUTF8;
            tcsetattr(&slave, OptionalActions::Now, &modes)?;
            let input = Some(fcntl_dupfd_cloexec(stdio::stdin(), 3)?);
            let output = fcntl_dupfd_cloexec(stdio::stdout(), 3)?;
            stdio::dup2_stdin(&slave)?;
            stdio::dup2_stdout(&slave)?;
            streams[2].then(|| stdio::dup2_stderr(&slave)).transpose()?;
            Ok(Self { input, output, master, slave, size, typed: Vec::new() })
        };
        make().context(|| "cannot make a terminal in the container")
    }

    pub fn slave(&self) -> &OwnedFd {
        &self.slave
    }

    pub fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.slave).ok().filter(|group| !group.is_init())
    }

    pub fn resize(&self, command: Pid) {
        set_size(&self.master, &self.size);
        // gVisor does not send it.
        let _ = send_signal(-self.foreground().unwrap_or(command).as_raw_pid(), libc::SIGWINCH);
    }

    /// The master, and then the input if there is room for more.
    pub fn watched(&self) -> impl Iterator<Item = PollFd<'_>> {
        let has_room = self.typed.is_empty();
        let master =
            PollFd::new(&self.master, if has_room { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT });
        let input = self.input.as_ref().filter(|_| has_room).map(|input| PollFd::new(input, PollFlags::IN));
        [master].into_iter().chain(input)
    }

    pub fn pump(&mut self, has_input: bool) {
        let mut keys = [0; 1024];
        match self.input.as_ref().filter(|_| has_input).map(|input| read(input, &mut keys)) {
            Some(Ok(length @ 1..)) => self.take(&keys[..length]),
            None | Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            Some(_) => self.input = None,
        }
        if !self.typed.is_empty() {
            self.typed.drain(..write(&self.master, &self.typed).unwrap_or(0));
        }
        self.show();
    }

    /// gVisor's terminal turns no key into a signal, so this does it for every kernel.
    fn take(&mut self, keys: &[u8]) {
        let modes = tcgetattr(&self.slave).ok().filter(|modes| modes.local_modes.contains(LocalModes::ISIG));
        for &key in keys {
            let is_key =
                |code| key != 0 && modes.as_ref().is_some_and(|modes| modes.special_codes[code] == key);
            match SIGNAL_KEYS
                .into_iter()
                .find(|(code, _)| is_key(*code))
                .map(|found| (found.1, self.foreground()))
            {
                Some((signal, Some(job))) => drop(send_signal(-job.as_raw_pid(), signal)),
                _ => self.typed.push(key),
            }
        }
    }

    /// Shows the last output.
    pub fn drain(&mut self) {
        while self.show() {}
    }

    fn show(&mut self) -> bool {
        let mut text = [0; 16 << 10];
        let length = read(&self.master, &mut text).unwrap_or(0);
        let _ = Waiting(&self.output).write_all(&text[..length]);
        length > 0
    }
}

/// Writes to a descriptor that may be non-blocking.
pub struct Waiting<'a>(pub &'a OwnedFd);

impl Write for Waiting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match write(self.0, bytes) {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(self.0, PollFlags::OUT)], None).map(drop)?,
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

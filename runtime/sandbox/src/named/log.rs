//! A sandbox's log: the output of its own command, and of whatever an `exec` has left running.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aio_launch::streams::let_anyone_reopen;
use aio_launch::{Outcome, Status};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};

use super::Sandbox;
use super::control::Aftermath;
use crate::paths::if_exists;

pub const OUTPUT: &str = "log";
pub const NETWORK: &str = "network-log";
/// A log that reaches this size replaces the one before it.
const MAX_BYTES: u64 = 8 << 20;
const CHUNK: usize = 64 << 10;

pub(super) struct Log {
    path: PathBuf,
    file: File,
    sources: Vec<OwnedFd>,
}

fn previous(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// The gateway bounds what it writes between two starts.
pub(super) fn for_network(sandbox: &Sandbox<'_>) -> Result<File> {
    let path = sandbox.folder.join(NETWORK);
    let is_full = path.metadata().is_ok_and(|found| found.len() >= MAX_BYTES);
    (if is_full { fs::rename(&path, previous(&path)) } else { Ok(()) })
        .and_then(|()| append_to(&path))
        .context(|| sandbox.cannot("open the log of"))
}

impl Log {
    pub fn open(sandbox: &Sandbox<'_>) -> Result<Self> {
        let path = sandbox.folder.join(OUTPUT);
        Ok(Self {
            file: append_to(&path).context(|| sandbox.cannot("open the log of"))?,
            path,
            sources: Vec::new(),
        })
    }

    pub fn add(&mut self, source: OwnedFd) {
        let _ = fcntl_setfl(&source, OFlags::NONBLOCK);
        self.sources.push(source);
    }

    /// Returns the end to write to.
    pub fn new_pipe(&mut self) -> Result<OwnedFd> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).context(|| "cannot make a pipe")?;
        let_anyone_reopen(reader.as_fd()).context(|| "cannot make a pipe")?;
        self.add(reader);
        Ok(writer)
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sources.iter().map(AsFd::as_fd)
    }

    /// `ready` has an answer for each of the sources. Returns whether one has ended.
    pub fn pump(&mut self, ready: &[bool]) -> bool {
        for at in (0..ready.len()).rev().filter(|at| ready[*at]) {
            let mut chunk = Vec::with_capacity(CHUNK);
            match rustix::io::read(&self.sources[at], rustix::buffer::spare_capacity(&mut chunk)) {
                Err(Errno::AGAIN) => {}
                Ok(0) | Err(_) => drop(self.sources.remove(at)),
                Ok(_) => self.write(&chunk),
            }
        }
        self.sources.len() < ready.len()
    }

    /// Takes in what has been written so far.
    pub fn flush(&mut self) {
        self.pump(&vec![true; self.sources.len()]);
    }

    /// A full disk loses output, and must not stall the sandbox.
    fn write(&mut self, bytes: &[u8]) {
        if self.file.metadata().is_ok_and(|found| found.len() >= MAX_BYTES)
            && let Ok(next) =
                fs::rename(&self.path, previous(&self.path)).and_then(|()| append_to(&self.path))
        {
            self.file = next;
        }
        let _ = self.file.write_all(bytes);
    }

    pub fn note(&mut self, message: impl Display) {
        self.flush();
        self.write(format!("aio-run: {message}\n").as_bytes());
    }

    pub fn note_end(&mut self, outcome: &Outcome, aftermath: &Aftermath) {
        match outcome.status {
            Status::Exited(0) => {}
            _ if outcome.timed_out => self.note("the command timed out (--timeout)"),
            _ if aftermath.usage.oom_kills > Some(0) => self.note("the command ran out of memory (--memory)"),
            Status::Exited(status) => self.note(format_args!("the command ended with status {status}")),
            Status::Killed(signal) => self.note(format_args!("the command was ended by signal {signal}")),
        }
        aftermath.denials.iter().for_each(|denial| self.note(format_args!("denied {denial}")));
        aftermath.hints.iter().for_each(|hint| self.note(format_args!("hint: {hint}")));
        self.note_protected(&aftermath.new_protected);
    }

    pub fn note_protected(&mut self, paths: &[PathBuf]) {
        for path in paths {
            self.note(format_args!(
                "warning: {} has appeared, which can make the host run code",
                escaped(path)
            ));
        }
    }
}

impl Sandbox<'_> {
    /// Gives `show` the log called `name`, piece by piece. With `follows`, also what is added until the sandbox ends.
    pub fn read_log(
        &self,
        name: &str,
        follows: bool,
        show: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.folder.join(name);
        let mut copy = |file: &mut File| {
            let mut chunk = vec![0; CHUNK];
            while let length @ 1.. = file.read(&mut chunk)? {
                show(&chunk[..length])?;
            }
            io::Result::Ok(())
        };
        // The connection closes when the sandbox has ended.
        let mut control = follows.then(|| self.connect().ok()).flatten();
        let changes = control.as_ref().map(|_| inotify::init(CreateFlags::CLOEXEC)).transpose()?;
        let flags = WatchFlags::MODIFY | WatchFlags::CREATE;
        changes.as_ref().map(|changes| inotify::add_watch(changes, &self.folder, flags)).transpose()?;
        let mut file = if_exists(File::open(previous(&path)))?;
        loop {
            let present = if_exists(File::open(&path))?;
            file.as_mut().map_or(Ok(()), &mut copy)?;
            let inode =
                |file: &Option<File>| file.as_ref().and_then(|file| Some(file.metadata().ok()?.ino()));
            if present.is_some() && inode(&present) != inode(&file) {
                file = present;
                continue;
            }
            let Some((connection, changes)) = control.as_ref().zip(changes.as_ref()) else { return Ok(()) };
            let mut fds = [PollFd::new(connection, PollFlags::IN), PollFd::new(changes, PollFlags::IN)];
            poll(&mut fds, None)?;
            if fds[0].revents().is_empty() {
                rustix::io::read(changes, &mut [MaybeUninit::uninit(); 4096])?;
            } else {
                control = None;
            }
        }
    }
}

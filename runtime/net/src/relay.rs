//! Carries one connection's bytes both ways. A side is read only once the other has taken what came before.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, SendFlags, Shutdown, connect_unspec, recv, send, shutdown};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use crate::dial::wait;

const BUFFER_BYTES: usize = 64 << 10;
/// A read of this much marks a bulk transfer, which is worth a pipe.
const BULK_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 1 << 20;
/// Pipes count against a budget of the user's, by default 64 MiB. Past it, all of the user's new pipes are tiny.
const MAX_PIPES: usize = 8;
/// A flow gives its pipe back after this long a silence.
const PIPE_IDLE: Duration = Duration::from_secs(1);
/// Once the gateway closes, how long the sandbox's last bytes may take.
pub const LAST_WORDS: Duration = Duration::from_secs(30);
/// How long the far side may then take none of them, and the sandbox's side bring none.
const LAST_STALL: Duration = Duration::from_secs(10);
const LAST_PAUSE: Duration = Duration::from_millis(50);

static PIPES: AtomicUsize = AtomicUsize::new(0);

/// Stands in one direction of a connection.
pub trait Filter {
    /// Takes the next bytes, and appends to `output` what may go on.
    fn pass(&mut self, input: &[u8], output: &mut Vec<u8>) -> Passage;

    /// The input has ended. Appends what it still holds, unless it refuses that.
    fn end(&mut self, _output: &mut Vec<u8>) -> Passage {
        Passage::Free
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Passage {
    Watching,
    /// All that follows may go on unseen.
    Free,
    Refused,
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    held: usize,
}

impl Pipe {
    fn open() -> Option<Self> {
        PIPES
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |open| (open < MAX_PIPES).then_some(open + 1))
            .ok()?;
        let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK);
        let (reader, writer) = ends.inspect_err(|_| _ = PIPES.fetch_sub(1, Ordering::Relaxed)).ok()?;
        let pipe = Self { reader, writer, held: 0 };
        fcntl_setpipe_size(&pipe.writer, PIPE_BYTES).ok().map(|_| pipe)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One direction.
pub struct Flow<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    filter: Option<&'a mut dyn Filter>,
    buffer: Vec<u8>,
    sent: usize,
    pipe: Option<Pipe>,
    is_over: bool,
    /// A write has taken the error that a read of `to` would have reported.
    found_reset: bool,
}

impl<'a> Flow<'a> {
    pub fn new(from: BorrowedFd<'a>, to: BorrowedFd<'a>, filter: Option<&'a mut dyn Filter>) -> Self {
        Self { from, to, filter, buffer: Vec::new(), sent: 0, pipe: None, is_over: false, found_reset: false }
    }

    fn is_loaded(&self) -> bool {
        self.sent < self.buffer.len() || self.pipe.as_ref().is_some_and(|pipe| pipe.held > 0)
    }

    fn awaited(&self) -> PollFd<'a> {
        match (self.is_over, self.is_loaded()) {
            // An error or a hang-up is reported all the same.
            (true, _) => PollFd::from_borrowed_fd(self.from, PollFlags::empty()),
            (_, true) => PollFd::from_borrowed_fd(self.to, PollFlags::OUT),
            _ => PollFd::from_borrowed_fd(self.from, PollFlags::IN),
        }
    }

    /// An error is the source's, or the filter's.
    fn advance(&mut self, source_was_reset: bool) -> Result<()> {
        if !self.is_loaded() {
            match self.load() {
                Ok(0) if source_was_reset => return Err(Errno::CONNRESET),
                Ok(0) => {
                    self.end();
                    let _ = shutdown(self.to, Shutdown::Write);
                }
                Ok(_) | Err(Errno::AGAIN) => {}
                Err(errno) => return Err(errno),
            }
        }
        // What a side sent before it stopped reading, such as an early error page, must still arrive.
        if self.is_loaded()
            && let Err(errno) = self.unload()
            && errno != Errno::AGAIN
        {
            self.found_reset = errno == Errno::CONNRESET;
            self.end();
        }
        Ok(())
    }

    fn end(&mut self) {
        (self.is_over, self.pipe, self.buffer) = (true, None, Vec::new());
    }

    fn load(&mut self) -> Result<usize> {
        if let Some(pipe) = &mut self.pipe {
            match splice(self.from, None, &pipe.writer, None, PIPE_BYTES, SpliceFlags::NONBLOCK) {
                // It stops short at urgent data, which `recv` steps over.
                Ok(0) | Err(Errno::AGAIN) => {}
                moved => return moved.inspect(|moved| pipe.held = *moved),
            }
        }
        self.buffer.clear();
        self.buffer.reserve(BUFFER_BYTES);
        self.sent = 0;
        let (length, _) = recv(self.from, spare_capacity(&mut self.buffer), RecvFlags::empty())?;
        if let Some(filter) = &mut self.filter {
            let input = std::mem::take(&mut self.buffer);
            match if length > 0 {
                filter.pass(&input, &mut self.buffer)
            } else {
                filter.end(&mut self.buffer)
            } {
                Passage::Watching => {}
                Passage::Free => self.filter = None,
                Passage::Refused => return Err(Errno::PERM),
            }
        } else if length >= BULK_BYTES && self.pipe.is_none() {
            self.pipe = Pipe::open();
        }
        Ok(length.max(self.buffer.len()))
    }

    fn unload(&mut self) -> Result<()> {
        match &mut self.pipe {
            Some(pipe) if pipe.held > 0 => {
                pipe.held -= splice(&pipe.reader, None, self.to, None, pipe.held, SpliceFlags::NONBLOCK)?;
            }
            _ => self.sent += send(self.to, &self.buffer[self.sent..], SendFlags::NOSIGNAL)?,
        }
        Ok(())
    }

    fn has_spare_pipe(&self) -> bool {
        self.pipe.as_ref().is_some_and(|pipe| pipe.held == 0)
    }

    /// Delivers what the sandbox wrote just before its end.
    fn finish(&mut self) -> Result<()> {
        let deadline = Instant::now() + LAST_WORDS;
        while !self.is_over {
            let left = deadline.checked_duration_since(Instant::now()).ok_or(Errno::TIMEDOUT)?;
            if wait(
                &mut [self.awaited()],
                Some(if self.is_loaded() { left.min(LAST_STALL) } else { LAST_PAUSE }),
            )? == 0
            {
                return Err(Errno::TIMEDOUT);
            }
            self.advance(false)?;
        }
        Ok(())
    }
}

/// Resets the connection, so that its peer cannot take a cut for the end of the data.
pub fn reset(socket: BorrowedFd<'_>) {
    let _ = connect_unspec(socket);
}

/// Runs until both directions are over, or `closing` is readable.
///
/// Returns whether the sandbox's last bytes had to be given up.
pub fn run<'a>(mut outward: Flow<'a>, mut inward: Flow<'a>, closing: BorrowedFd<'a>) -> bool {
    let mut gave_up = false;
    let mut relay = || loop {
        let mut fds = [outward.awaited(), inward.awaited(), PollFd::from_borrowed_fd(closing, PollFlags::IN)];
        let limit = (outward.has_spare_pipe() || inward.has_spare_pipe()).then_some(PIPE_IDLE);
        let is_idle = wait(&mut fds, limit)? == 0;
        if !fds[2].revents().is_empty() {
            return outward.finish().inspect_err(|_| gave_up = outward.is_loaded());
        }
        let mut flows = [&mut outward, &mut inward];
        for (at, fd) in fds[..2].iter().enumerate() {
            let (source_was_reset, flow) = (flows[1 - at].found_reset, &mut flows[at]);
            match (fd.revents().is_empty(), flow.is_over) {
                (true, _) if is_idle && flow.has_spare_pipe() => flow.pipe = None,
                (true, _) => {}
                // Its source has sent all that it had, and takes no more.
                (false, true) => return Ok(()),
                (false, false) => flow.advance(source_was_reset)?,
            }
        }
        if outward.is_over && inward.is_over {
            return Ok::<_, Errno>(());
        }
    };
    if relay().is_err() {
        [outward.from, outward.to].into_iter().for_each(reset);
    }
    gave_up
}

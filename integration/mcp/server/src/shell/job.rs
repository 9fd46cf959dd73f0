//! One command: its output as it comes, its input, and how it ended.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aio_launch::{Event, Findings, Outcome, RunningJob, Status};
use aio_sandbox::named::{Aftermath, Line};
use aio_sys::{Context, Errno, Result, fail};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};

use super::output::Output;
use super::spare::Started;
use crate::ids::Ids;
use crate::lock;

const CHUNK: usize = 64 << 10;
/// How many reads empty a pipe of the largest size.
const LAST_READS: usize = 16;
const MAX_DUMP_BYTES: usize = 4 << 20;
const INPUT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Job {
    pub id: u64,
    pub command: String,
    pub ids: Ids,
    pub is_background: bool,
    pub is_terminal: bool,
    pub limit: Option<Duration>,
    pub started: Instant,
    pub started_alone: bool,
    progress: Mutex<Progress>,
    changed: Condvar,
    /// Until nothing of it runs.
    link: Mutex<Option<Arc<Link>>>,
    input: Mutex<Option<OwnedFd>>,
}

pub struct Link {
    pub line: Mutex<Line<'static>>,
    running: RunningJob,
}

#[derive(Default)]
pub struct Progress {
    pub outputs: [Output; 2],
    pub end: Option<End>,
    /// What the command has left behind has ended too.
    pub is_over: bool,
    pub was_killed: bool,
    /// Each with whether it has been told.
    pub notes: Vec<(String, bool)>,
}

#[derive(Clone, Copy)]
pub struct End {
    pub exit_code: i32,
    pub timed_out: bool,
    pub oom_killed: bool,
}

pub struct Order {
    pub id: u64,
    pub command: String,
    pub ids: Ids,
    pub limit: Option<Duration>,
    pub input: Option<OwnedFd>,
    pub started_alone: bool,
}

/// Reads a job's streams, on whichever thread follows it.
pub struct Pump {
    pub job: Arc<Job>,
    pub link: Arc<Link>,
    /// Standard output, standard error, and the shell's dumps.
    sources: [Option<OwnedFd>; 3],
    pub dumps: Vec<u8>,
    /// The shell has ended without having read its command.
    pub is_unread: bool,
}

impl Pump {
    pub fn new(
        order: Order,
        Started { line, mut running, outputs, .. }: Started,
        dumps: Option<OwnedFd>,
    ) -> Result<Self> {
        let Order { id, command, ids, limit, input, started_alone } = order;
        let terminal = running.terminal.take();
        let keys =
            terminal.as_ref().map(OwnedFd::try_clone).transpose().context(|| "cannot take the terminal")?;
        let (is_terminal, input) = (terminal.is_some(), keys.or(input));
        let mut outputs = terminal.into_iter().chain(outputs);
        let sources = [outputs.next(), outputs.next(), dumps];
        let unblock = |fd| fcntl_setfl(fd, OFlags::NONBLOCK).context(|| "cannot set up the job's streams");
        sources.iter().flatten().chain(&input).try_for_each(unblock)?;
        let link = Arc::new(Link { line: line.into(), running });
        let job = Arc::new(Job {
            id,
            command,
            ids,
            is_background: input.is_some(),
            is_terminal,
            limit,
            started: Instant::now(),
            started_alone,
            progress: Mutex::default(),
            changed: Condvar::new(),
            link: Some(link.clone()).into(),
            input: input.into(),
        });
        Ok(Self { job, link, sources, dumps: Vec::new(), is_unread: false })
    }

    /// Returns the command's outcome, and on the next call `None` once all that it left behind has ended. A first
    /// `None` means that its keeper was killed. `spool` takes long output.
    pub fn follow(&mut self, mut deadline: Option<Instant>, spool: &Path) -> Option<Outcome> {
        let mut chunk = Vec::with_capacity(CHUNK);
        loop {
            if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                let _ = self.link.running.expire();
            }
            let watched = [self.link.running.events()]
                .into_iter()
                .chain(self.sources.iter().flatten().map(AsFd::as_fd));
            let mut fds: Vec<_> = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let left =
                deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
            let _ = poll(&mut fds, left.as_ref());
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let end = match ready[0].then(|| self.link.running.next_event()) {
                None | Some(Ok(Some(Event::Stopped(_)))) => None,
                Some(Ok(Some(Event::Ended(outcome)))) => Some(Some(outcome)),
                Some(_) => Some(None),
            };
            let open = Vec::from_iter((0..3).filter(|at| self.sources[*at].is_some()));
            for (at, is_ready) in open.into_iter().zip(&ready[1..]) {
                let reads = if end.is_some() { LAST_READS } else { usize::from(*is_ready) };
                (0..reads).take_while(|_| self.read(at, &mut chunk, spool)).count();
            }
            if let Some(outcome) = end {
                return outcome;
            }
        }
    }

    /// Returns whether there may be more.
    fn read(&mut self, at: usize, chunk: &mut Vec<u8>, spool: &Path) -> bool {
        chunk.clear();
        match self.sources[at].as_ref().map(|source| rustix::io::read(source, spare_capacity(chunk))) {
            Some(Err(Errno::AGAIN)) => {}
            Some(Ok(1..)) if at == 2 => {
                self.dumps.extend(&chunk[..chunk.len().min(MAX_DUMP_BYTES - self.dumps.len())])
            }
            Some(Ok(1..)) => self.job.update(|progress| progress.outputs[at].append(chunk, spool)),
            // A socket that is closed with input in it resets its peer.
            end => {
                (self.sources[at], self.is_unread) =
                    (None, self.is_unread || end == Some(Err(Errno::CONNRESET)))
            }
        }
        !chunk.is_empty()
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        (*lock(&self.job.link), *lock(&self.job.input)) = (None, None);
        self.job.update(|progress| progress.is_over = true);
    }
}

impl Link {
    /// What has happened in the sandbox since the job began, as it would be told of one that ended so.
    pub fn aftermath(&self, outcome: &Outcome, command: &str) -> Aftermath {
        let words = ["sh", "-c", &command[..command.floor_char_boundary(8 << 10)]].map(OsString::from);
        lock(&self.line).aftermath(outcome, &words).unwrap_or_default()
    }
}

pub fn outcome_of(status: Status) -> Outcome {
    Outcome { status, timed_out: false, findings: Findings::default() }
}

/// As a shell gives it.
pub fn exit_code_of(status: Status) -> i32 {
    match status {
        Status::Exited(status) => status,
        Status::Killed(signal) => 128 + signal,
    }
}

impl Progress {
    pub fn note(&mut self, text: String) {
        if self.notes.iter().all(|(known, _)| *known != text) && self.notes.len() < 64 {
            self.notes.push((text, false));
        }
    }

    /// In one stream, or in either.
    pub fn has_unread(&self, stream: Option<usize>) -> bool {
        stream
            .map_or(&self.outputs[..], |at| &self.outputs[at..=at])
            .iter()
            .any(|output| output.cursor < output.total)
    }
}

impl Job {
    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress());
        self.changed.notify_all();
    }

    pub fn add_notes(&self, notes: impl IntoIterator<Item = String>) {
        self.update(|progress| notes.into_iter().for_each(|note| progress.note(note)));
    }

    /// When its time runs out.
    pub fn deadline(&self) -> Option<Instant> {
        self.limit.map(|limit| self.started + limit)
    }

    pub fn wait_until(&self, at_most: Duration, mut holds: impl FnMut(&Progress) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.progress(), at_most, |progress| !holds(progress));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn last_line(&self) -> String {
        let tails = self.progress().outputs.each_ref().map(|output| output.tail(200).0);
        tails
            .iter()
            .find_map(|tail| tail.trim_end().rsplit(['\n', '\r']).next().filter(|line| !line.is_empty()))
            .unwrap_or_default()
            .into()
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        lock(&self.link).clone()
    }

    /// Kills every process that it has started.
    pub fn kill(&self) {
        self.update(|progress| progress.was_killed |= progress.end.is_none());
        self.link().map(|link| link.running.expire());
    }

    pub fn signal(&self, number: i32) -> Result<()> {
        match self.link().filter(|_| self.progress().end.is_none()) {
            Some(link) => link.running.signal(number, true),
            None => fail!(
                "job {} has ended; without a signal, shell_kill ends whatever it has left behind",
                self.id
            ),
        }
    }

    pub fn send(&self, mut text: &[u8], closes: bool) -> Result<()> {
        let (mut input, deadline, total) = (lock(&self.input), Instant::now() + INPUT_PATIENCE, text.len());
        let Some(fd) = input.as_ref() else {
            fail!(
                "job {} takes no input: it has ended, its input is closed, or it was not started in the background",
                self.id
            )
        };
        while !text.is_empty() {
            let left =
                Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
            if poll(&mut [PollFd::new(fd, PollFlags::OUT)], Some(&left)) == Ok(0) {
                fail!(
                    "job {} is not reading its input, and took only {} of {total} bytes",
                    self.id,
                    total - text.len()
                );
            }
            match rustix::io::write(fd, text) {
                Err(Errno::AGAIN) => {}
                written => text = &text[written.context(|| format!("job {} takes no input", self.id))?..],
            }
        }
        match closes {
            // Ctrl-D.
            true if self.is_terminal => drop(rustix::io::write(fd, b"\x04")),
            true => *input = None,
            false => {}
        }
        Ok(())
    }
}

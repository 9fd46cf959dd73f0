//! One command in a resident sandbox, as its caller starts and follows it.
//!
//! The caller talks to the command's keeper as a launch does to pid 1. If the caller goes, the job is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use aio_sys::text::exact;
use aio_sys::{Context, Result, fail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::stdio;
use serde::{Deserialize, Serialize};

use crate::channel::{self, CallerEnd, Event, Report, Request, out_of_turn};
use crate::terminal::Terminal;

#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    /// Empty for the shell that the environment names.
    #[serde(with = "exact::list")]
    pub argv: Vec<OsString>,
    /// `NAME=VALUE`, over the plan's.
    #[serde(with = "exact::list")]
    pub env: Vec<OsString>,
    /// A relative one starts from the plan's.
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    /// In place of the plan's.
    pub time_limit_ms: Option<u64>,
    pub always_survey: bool,
    /// Have [`RunningJob::await_start`] return the keeper's pidfd.
    pub names_keeper: bool,
    /// What the command leaves behind ends when the caller lets go of the job.
    pub is_tied: bool,
}

/// What the keeper reads: the job, and which of the standard streams are its terminal.
pub type Order = (Job, Option<[bool; 3]>);

pub struct RunningJob {
    channel: CallerEnd,
    /// The master of the job's terminal.
    pub terminal: Option<OwnedFd>,
}

/// A keeper that is on its way. Dropping this ends it.
pub struct Keeper(CallerEnd);

impl Keeper {
    /// `deliver` takes the channel that must reach [`Running::serve`](crate::Running::serve).
    pub fn order(deliver: impl FnOnce(BorrowedFd<'_>) -> Result<()>) -> Result<Self> {
        let (channel, theirs) = channel::pair()?;
        deliver(theirs.as_fd()).map(|()| Self(channel))
    }
}

impl Job {
    /// Sends the job off. A stream that is neither given nor the terminal is this process's own.
    pub fn send(
        &self,
        Keeper(channel): Keeper,
        streams: [Option<BorrowedFd<'_>>; 3],
        terminal: Option<&Terminal>,
    ) -> Result<RunningJob> {
        // A command line can be longer than a message.
        let write = || {
            let mut file = File::from(memfd_create("job", MemfdFlags::CLOEXEC)?);
            file.write_all(&serde_json::to_vec(&(self, terminal.map(|terminal| terminal.streams)))?)?;
            file.rewind().map(|()| file)
        };
        let order = write().context(|| "cannot write down the command")?;
        let own = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let mut given = (0..3).filter(|number| !terminal.is_some_and(|terminal| terminal.streams[*number]));
        channel.send(&Request::Run, Some(order.as_fd()))?;
        given.try_for_each(|number| {
            channel.send(&Request::Stream, Some(streams[number].unwrap_or(own[number])))
        })?;
        let mut running = RunningJob { channel, terminal: None };
        if let Some(terminal) = terminal {
            let (Report::Terminal, Some(master)) = running.expect()? else { return Err(out_of_turn()) };
            terminal.adjust(master.as_fd()).context(|| "cannot set up the terminal")?;
            running.channel.send(&Request::Done, None)?;
            running.terminal = Some(master);
        }
        Ok(running)
    }
}

impl RunningJob {
    /// The command of a [`serve_here`](crate::serve_here), once it has been executed.
    pub fn adopt(socket: OwnedFd) -> Result<Self> {
        let running = Self { channel: socket.into(), terminal: None };
        let (Report::Started, terminal) = running.expect()? else { return Err(out_of_turn()) };
        Ok(Self { terminal, ..running })
    }

    fn expect(&self) -> Result<(Report, Option<OwnedFd>)> {
        match self.channel.receive()? {
            Some((Report::Failed(error), _)) => Err(error),
            Some(report) => Ok(report),
            None => fail!("the sandbox ended, or was out of memory, before the command started"),
        }
    }

    /// Returns once the command has been executed.
    pub fn await_start(&self) -> Result<Option<OwnedFd>> {
        let (Report::Starting, _) = self.expect()? else { return Err(out_of_turn()) };
        match self.channel.receive()? {
            Some((Report::Started, keeper)) => Ok(keeper),
            None => Ok(None),
            Some((Report::Failed(error), _)) => Err(error),
            Some(_) => Err(out_of_turn()),
        }
    }

    /// Readable when the next report has come.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    /// `None` means that the keeper was killed, and the job with it.
    pub fn next_event(&self) -> Result<Option<Event>> {
        self.channel.next_event()
    }

    /// Whether it has ended or been stopped.
    pub fn has_event(&self) -> bool {
        let mut events = [PollFd::from_borrowed_fd(self.events(), PollFlags::IN)];
        poll(&mut events, Some(&Timespec::default())) != Ok(0)
    }

    /// Kills the command and all that it has started, also after its own end.
    pub fn expire(&self) -> Result<()> {
        self.channel.send(&Request::Expire, None)
    }

    /// Sends a signal to the command, or to every process of the job in the foreground.
    pub fn signal(&self, number: i32, whole_job: bool) -> Result<()> {
        self.channel.send(&Request::Signal { number, whole_job }, None)
    }
}

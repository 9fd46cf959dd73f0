//! The supervisor's socket, and every message on it. Only its user can reach the folder that it is in.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use aio_launch::cgroup::Usage;
use aio_launch::{Channel, Outcome};
use aio_profiles::{Size, Timeout};
use aio_sys::text::exact;
use aio_sys::{Context, Errno, Error, Result, Root, fail};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use super::{Description, Reach, Sandbox};
use crate::network::Denial;

const SOCKET: &str = "control";
const BACKLOG: i32 = 128;
/// How much of a command line goes into the search for hints.
const HINT_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Start a keeper on the channel that this carries, and look at the host anew. The answer is `Done`.
    Exec,
    /// The same without the look, for a caller that asks for a `Refresh` of its own.
    Spawn,
    /// The job has ended. The answer is its [`Aftermath`].
    Ended {
        outcome: Outcome,
        /// Its first words.
        #[serde(with = "exact::list")]
        command: Vec<OsString>,
    },
    /// Look at the host anew, and count the next `Aftermath` from now. The answer is `Done`.
    Refresh,
    /// The answer is a [`Description`].
    Describe,
    /// Log what comes out of the descriptor that this carries.
    Drain,
    /// Start the sandbox's own command. The answer is `Done`.
    Begin,
    /// The answers are a `Mount` for each part of the project, and `Done`.
    Mounts,
    /// Replace what the network allows. The answer is `Done`.
    Reach {
        reach: Reach,
        /// What the new ones of its rules stand for.
        added: aio_net::AllowList,
    },
    Stop(Duration),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Failed(Error),
    Mount,
    Aftermath(Aftermath),
    Description(Box<Description>),
}

/// What happened in the sandbox while a job ran.
#[derive(Default, Serialize, Deserialize)]
pub struct Aftermath {
    pub usage: Usage,
    /// Processes that were killed for memory, also where `usage` does not put that down to the job.
    pub kills_meanwhile: u64,
    pub memory_limit: Option<u64>,
    pub time_limit: Option<Duration>,
    pub denied: Vec<String>,
    /// Those of them that are the gateway's.
    pub denials: Vec<Denial>,
    pub hints: Vec<String>,
    #[serde(with = "exact::list")]
    pub new_protected: Vec<PathBuf>,
}

impl Aftermath {
    pub fn limits(&self) -> (Option<Timeout>, Option<Size>) {
        (self.time_limit.map(Timeout), self.memory_limit.map(Size))
    }
}

pub type ServerEnd = Channel<Answer, Ask>;
pub struct Client(Channel<Ask, Answer>);

impl Sandbox<'_> {
    /// Calls `act` with a new socket and the address, which is too short for most paths.
    fn with_address(
        &self,
        act: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
    ) -> rustix::io::Result<OwnedFd> {
        let folder = Root::open(&self.folder)?;
        let socket =
            net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_fd().as_raw_fd());
        act(&socket, &SocketAddrUnix::new(path)?).map(|()| socket)
    }

    pub(super) fn listen(&self) -> Result<OwnedFd> {
        let _ = rustix::fs::unlink(self.folder.join(SOCKET));
        let listening = self.with_address(|socket, address| {
            net::bind(socket, address).and_then(|()| net::listen(socket, BACKLOG))
        });
        listening.context(|| self.cannot("make the socket of"))
    }

    pub(super) fn connect(&self) -> Result<Client> {
        match self.with_address(|socket, address| net::connect(socket, address)) {
            Err(Errno::NOENT | Errno::CONNREFUSED) => Err(self.not_running()),
            connected => Ok(Client(connected.context(|| self.cannot("reach"))?.into())),
        }
    }

    pub(super) fn not_running(&self) -> Error {
        let name = &self.name;
        Error::new(format!("the sandbox {name} is not running"))
            .with_remedy(format!("run \"aio-run start {name}\""))
    }
}

impl Client {
    pub fn tell(&self, ask: &Ask, fd: Option<BorrowedFd<'_>>) -> Result<()> {
        self.0.send(ask, fd)
    }

    /// `None` if the sandbox has ended.
    pub fn answer(&self) -> Result<Option<(Answer, Option<OwnedFd>)>> {
        match self.0.receive()? {
            Some((Answer::Failed(error), _)) => Err(error),
            answer => Ok(answer),
        }
    }

    /// Returns once it is done.
    pub fn order(&self, ask: &Ask) -> Result<()> {
        self.tell(ask, None).and_then(|()| self.await_done())
    }

    pub fn await_done(&self) -> Result<()> {
        if self.answer()?.is_some() { Ok(()) } else { fail!("the sandbox has ended") }
    }

    /// [`aftermath`](Self::aftermath) takes the answer.
    pub fn tell_end(&self, outcome: &Outcome, command: &[OsString]) -> Result<()> {
        let mut room = HINT_BYTES;
        let fits = |word: &&OsString| room.checked_sub(word.len() + 8).inspect(|left| room = *left).is_some();
        let command = command.iter().take_while(fits).cloned().collect();
        self.tell(&Ask::Ended { outcome: outcome.clone(), command }, None)
    }

    pub fn aftermath(&self, name: &str) -> Result<Aftermath> {
        Ok(match self.answer()? {
            Some((Answer::Aftermath(aftermath), _)) => aftermath,
            _ => Aftermath { hints: vec![format!("the sandbox {name} has ended")], ..Aftermath::default() },
        })
    }

    pub fn project_mounts(&self) -> Result<Vec<OwnedFd>> {
        self.tell(&Ask::Mounts, None)?;
        let mut mounts = Vec::new();
        loop {
            match self.answer()? {
                Some((Answer::Mount, Some(mount))) => mounts.push(mount),
                Some((Answer::Done, _)) => return Ok(mounts),
                _ => fail!("the sandbox has ended"),
            }
        }
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! The socket pair between the caller and the sandbox's first process, and every message on it.

use std::io::IoSliceMut;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use aio_sys::text::exact;
use aio_sys::{Context, Errno, Error, Result, fail};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketFlags, SocketType, recv,
    recvmsg, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// From the caller.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The process has been put in its cgroup. Sent only where it cannot go there itself.
    Admitted,
    /// The ids are mapped and the id-mapped mounts are ready. Sent only when the caller maps the ids.
    Mapped,
    /// Deliver a signal to the command, or to the whole foreground job.
    Signal {
        number: i32,
        whole_job: bool,
    },
    /// What the last report asked for is done. It carries the descriptor, if that was for one.
    Done,
    /// Execute the command.
    Start,
    /// The caller is leaving. It carries a listening socket, whose first connection takes the caller's place.
    Park,
    /// To a resident pid 1. It carries a channel, on which a job will be given.
    Serve,
    /// To a resident pid 1: ask every process to end, and end after them.
    Stop,
    /// It carries a file that holds the job. One `Stream` follows for each that is not the terminal.
    Run,
    Stream,
    /// To a keeper: end the job as its time limit would, or whatever it has left behind.
    Expire,
}

/// From the sandbox.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Failed(Error),
    /// The command has been executed. It carries the terminal's master, if there is one, or a keeper's pidfd.
    Started,
    /// From the process that enters the joined namespaces: the first process's pid. It carries its pidfd.
    Spawned(i32),
    /// The source of this filesystem step, or with `None` the root, takes the caller's privileges.
    NeedsSource(Option<usize>),
    Mounted,
    /// It carries the new network namespace. The set-up goes on, and needs the answer only for the command.
    MadeNetwork,
    /// It carries the filter's listener.
    Listening,
    /// The first process waits to become the command. It carries the terminal's master, if there is one.
    Ready,
    /// It has taken this connection as the word to start. The socket closes when the command is executed.
    /// From a job: its process exists.
    Starting,
    Event(Event),
    /// An overlay of a resident sandbox. It carries the overlay's settings, and `Folder` follows.
    View {
        #[serde(with = "exact")]
        target: PathBuf,
        read_only: bool,
    },
    /// It carries the top of the last `View`.
    Folder,
    /// It carries the master of a job's terminal, whose modes the caller sets.
    Terminal,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The command was stopped by this signal.
    Stopped(i32),
    /// The command has ended. Unless it was a job, so has every other process but pid 1.
    Ended(Outcome),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub timed_out: bool,
    pub findings: Findings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Killed(i32),
}

/// The traces that the sandbox's restrictions left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The numbers of the system calls that the listener refused.
    pub refused_calls: Vec<u32>,
    /// Something tried an address, or a name server, beyond the network namespace.
    pub tried_network: bool,
    /// The memory-backed mounts that have no room left.
    #[serde(with = "exact::list")]
    pub full: Vec<PathBuf>,
    pub tasks_started: u64,
    /// The processes that outlived the command and were killed. Of a job's, which stay, only whether there are any.
    pub processes_left: u64,
}

/// One end of the pair, which sends `S` and receives `R`.
pub struct Channel<S, R> {
    socket: OwnedFd,
    messages: PhantomData<(S, R)>,
}

pub type CallerEnd = Channel<Request, Report>;
pub type SandboxEnd = Channel<Report, Request>;

pub fn pair() -> Result<(CallerEnd, SandboxEnd)> {
    let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .context(|| "cannot make a socket pair")?;
    Ok((ours.into(), theirs.into()))
}

impl<S, R> From<OwnedFd> for Channel<S, R> {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, messages: PhantomData }
    }
}

impl<S, R> From<Channel<S, R>> for OwnedFd {
    fn from(channel: Channel<S, R>) -> Self {
        channel.socket
    }
}

pub fn out_of_turn() -> Error {
    Error::new("the sandbox sent a report out of turn")
}

impl CallerEnd {
    /// The next report on a command that runs. `None` means that the sandbox's end has gone.
    pub fn next_event(&self) -> Result<Option<Event>> {
        match self.receive()? {
            Some((Report::Event(event), _)) => Ok(Some(event)),
            Some((Report::Failed(error), _)) => Err(error),
            Some(_) => Err(out_of_turn()),
            None => Ok(None),
        }
    }
}

impl SandboxEnd {
    pub fn duplicate(&self) -> Result<Self> {
        self.socket.try_clone().map(Self::from).context(|| "cannot duplicate the channel")
    }

    /// Waits for the caller to act on `report`.
    pub fn ask(&self, report: &Report, fd: Option<BorrowedFd<'_>>) -> Result<Option<OwnedFd>> {
        self.send(report, fd).and_then(|()| self.await_done())
    }

    pub fn await_done(&self) -> Result<Option<OwnedFd>> {
        match self.receive()? {
            Some((Request::Done, answer)) => Ok(answer),
            _ => fail!("the caller has gone"),
        }
    }
}

impl<S: Serialize, R: DeserializeOwned> Channel<S, R> {
    /// A peer that has gone is not an error here: the next [`receive`](Self::receive) tells why it went.
    pub fn send(&self, message: &S, fd: Option<BorrowedFd<'_>>) -> Result<()> {
        let bytes = serde_json::to_vec(message).map_err(|error| Error::new(error.to_string()))?;
        match aio_sys::net::send_with(self.socket.as_fd(), &bytes, fd) {
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(errno) => Err(errno).context(|| "cannot talk to the sandbox"),
        }
    }

    /// Waits for the next message. `None` means that the peer has gone.
    pub fn receive(&self) -> Result<Option<(R, Option<OwnedFd>)>> {
        let length = loop {
            match recv(&self.socket, &mut [0; 0], RecvFlags::PEEK | RecvFlags::TRUNC) {
                // A peer that left messages unread resets the connection, once, ahead of its own.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                peeked => break peeked.context(|| "cannot hear from the sandbox")?.1,
            }
        };
        if length == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        loop {
            match recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            ) {
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => break received.map(drop).context(|| "cannot hear from the sandbox")?,
            }
        }
        let fd = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        match serde_json::from_slice(&bytes) {
            Ok(message) => Ok(Some((message, fd))),
            Err(error) => fail!("the sandbox sent a malformed message: {error}"),
        }
    }
}

impl<S, R> AsFd for Channel<S, R> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

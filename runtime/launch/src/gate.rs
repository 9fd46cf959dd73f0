//! Where a first process that is fully set up waits to become the command, and how it is told to.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use aio_sys::release::poll_idly;
use aio_sys::seccomp::Listener;
use aio_sys::{Context, Errno, Result, fail};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::channel::{CallerEnd, Report, Request, SandboxEnd};
use crate::command::{self, Program};
use crate::parent::Moment;
use crate::setup::{FAILED, Setup};

/// A namespace's pid 1 would ignore these, having no handler.
const ENDING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
const COURIER_STACK_BYTES: usize = 256 << 10;

fn socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

pub(crate) fn listen(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let listening =
        |socket: OwnedFd| net::bind(&socket, address).and_then(|()| net::listen(&socket, 1)).map(|()| socket);
    socket().and_then(listening).context(|| "cannot make the socket that starts the process")
}

/// Starts the process that was [parked](crate::Running::park) at `address`, and returns once it has executed the
/// command. Of several callers, all but one get `false`.
pub fn open(address: &SocketAddrUnix) -> Result<bool> {
    let socket = socket().context(|| "cannot make a socket")?;
    match rustix::io::retry_on_intr(|| net::connect(&socket, address)) {
        Err(Errno::NOENT | Errno::CONNREFUSED) => return Ok(false),
        connected => connected.context(|| "cannot reach the waiting process")?,
    }
    let channel = CallerEnd::from(socket);
    match channel.receive()? {
        Some((Report::Starting, _)) => await_command(&channel).map(|()| true),
        _ => Ok(false),
    }
}

pub(crate) fn await_command(channel: &CallerEnd) -> Result<()> {
    match channel.receive()? {
        Some((Report::Failed(error), _)) => Err(error),
        _ => Ok(()),
    }
}

/// The first process's side.
pub(crate) struct Gate<'a> {
    setup: &'a Setup<'a>,
}

enum Word {
    /// With the connection of whoever took the caller's place.
    Start(Option<SandboxEnd>),
    End(u8),
}

impl<'a> Gate<'a> {
    pub fn new(setup: &'a Setup<'a>) -> Self {
        Self { setup }
    }

    /// Returns only if the command was not executed, with an exit status.
    pub fn pass(&self, program: Option<Program>, terminal: Option<OwnedFd>) -> Result<u8> {
        // A listener must reach the attendant while that is still there. Otherwise the filter comes last.
        let listens = self.setup.plan.process.confinement.seccomp_with_listener.is_some();
        if listens {
            self.confine_and_hand_over()?;
        }
        self.setup.channel.send(&Report::Ready, terminal.as_ref().map(AsFd::as_fd))?;
        drop(terminal);
        let successor = match self.wait()? {
            Word::Start(successor) => successor,
            Word::End(status) => return Ok(status),
        };
        let start = || {
            let Some(program) = program else { fail!("there is no command to run") };
            program.execute(|| {
                if !listens {
                    self.confine()?;
                }
                self.setup.handles.attend(Moment::BeforeCommand)
            })
        };
        let Err(error) = start();
        successor.as_ref().unwrap_or(self.setup.channel).send(&Report::Failed(error), None)?;
        Ok(FAILED)
    }

    fn confine(&self) -> Result<Option<Listener>> {
        let process = &self.setup.plan.process;
        process.attributes.as_ref().map_or(Ok(()), |attributes| attributes.set_rlimits())?;
        command::install_filter(&process.confinement)
    }

    /// Once the filter is in, any call of this thread may wait for the listener. So another thread sends that,
    /// and until it has, this one neither wakes it nor takes a lock.
    fn confine_and_hand_over(&self) -> Result<()> {
        let cannot = || "cannot start the thread that hands over the seccomp listener";
        let channel = SandboxEnd::from(self.setup.channel.as_fd().try_clone_to_owned().context(cannot)?);
        let shared = Arc::new((AtomicBool::new(false), OnceLock::<Option<Listener>>::new()));
        let theirs = shared.clone();
        let courier = move || {
            let (has_begun, slot) = &*theirs;
            has_begun.store(true, Ordering::Release);
            while slot.get().is_none() {
                thread::yield_now();
            }
            if let Some(Some(listener)) = slot.get() {
                let _ = channel.send(&Report::Listening, Some(listener.as_fd()));
            }
        };
        thread::Builder::new().stack_size(COURIER_STACK_BYTES).spawn(courier).context(cannot)?;
        let (has_begun, slot) = &*shared;
        while !has_begun.load(Ordering::Acquire) {
            thread::yield_now();
        }
        let confined = self.confine().map(|listener| drop(slot.set(listener)));
        if slot.get_or_init(|| None).is_none() {
            return confined;
        }
        match self.setup.channel.receive()? {
            Some((Request::Done, _)) => Ok(()),
            _ => fail!("the caller has gone"),
        }
    }

    fn wait(&self) -> Result<Word> {
        let socket = match self.setup.channel.receive()? {
            Some((Request::Start, _)) => return Ok(Word::Start(None)),
            Some((Request::Park, Some(socket))) => socket,
            _ => return Ok(Word::End(FAILED)),
        };
        let ending = SigSet::from_iter(ENDING);
        let signals = ending
            .thread_block()
            .and_then(|()| SignalFd::with_flags(&ending, SfdFlags::SFD_CLOEXEC))
            .context(|| "cannot watch for signals")?;
        loop {
            let mut fds = [PollFd::new(&signals, PollFlags::IN), PollFd::new(&socket, PollFlags::IN)];
            match poll_idly(&mut fds, None) {
                Err(Errno::INTR) => continue,
                polled => polled.context(|| "cannot wait to be started")?,
            };
            if !fds[0].revents().is_empty() {
                let signal = signals.read_signal().ok().flatten();
                return Ok(Word::End(signal.map_or(FAILED, |signal| 128 + signal.ssi_signo as u8)));
            }
            let accepted = net::accept_with(&socket, SocketFlags::CLOEXEC);
            let successor = SandboxEnd::from(accepted.context(|| "cannot wait to be started")?);
            successor.send(&Report::Starting, None)?;
            return Ok(Word::Start(Some(successor)));
        }
    }
}

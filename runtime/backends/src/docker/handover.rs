//! The hand-over of a command, with its streams, to the [first process](super::inside) of a container.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use aio_launch::plan::{Base, Capabilities, Confinement, Entry, EntryKind, Filter, Init, Process};
use aio_launch::{Channel, Plan, Terminal};
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Result, fail};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::pty::{OpenptFlags, openpt};
use rustix::termios::{OptionalActions, tcsetattr, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::message::{self, Invocation};

/// Each carries one descriptor.
#[derive(Serialize, Deserialize)]
pub enum Parcel {
    /// From pid 1, first of all.
    Cgroups,
    /// From pid 1, next.
    MountNamespace,
    Stream(usize),
    /// The streams that become a terminal like this one.
    Terminal([bool; 3]),
    Held,
    /// The last: a file that holds the [`Order`], which can be longer than a message.
    Order,
}

pub type Line = Channel<Parcel, Parcel>;

#[derive(Serialize, Deserialize)]
pub struct Order {
    invocation: Invocation,
    pub entries: Vec<Made>,
    oom_score_adj: Option<i16>,
    time_limit_ms: Option<u64>,
    /// It has the flags of the filter without one.
    filter_with_listener: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub enum Made {
    Folder(#[serde(with = "exact")] PathBuf, u32),
    Link(#[serde(with = "exact")] PathBuf, #[serde(with = "exact")] PathBuf),
}

pub fn new_socket() -> rustix::io::Result<OwnedFd> {
    socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// The caller's end, before the command starts.
pub struct Handover(Line);

impl Handover {
    /// Also returns the container's cgroups and its mount namespace.
    pub fn begin(socket: OwnedFd) -> Result<(Self, OwnedFd, OwnedFd)> {
        let line = Line::from(socket);
        let (Some((Parcel::Cgroups, Some(cgroups))), Some((Parcel::MountNamespace, Some(namespace)))) =
            (line.receive()?, line.receive()?)
        else {
            fail!("its first process has ended")
        };
        Ok((Self(line), cgroups, namespace))
    }

    pub fn send(
        self,
        (plan, entries): (&Plan, &[Entry]),
        streams: [Option<BorrowedFd<'_>>; 3],
        terminal: Option<Terminal>,
        held: Option<BorrowedFd<'_>>,
    ) -> Result<OwnedFd> {
        let own = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        for number in
            (0..3).filter(|number| !terminal.as_ref().is_some_and(|terminal| terminal.streams[*number]))
        {
            self.0.send(&Parcel::Stream(number), Some(streams[number].unwrap_or(own[number])))?;
        }
        if let Some(terminal) = terminal {
            let model = model_of(&terminal).context(|| "cannot make a terminal")?;
            self.0.send(&Parcel::Terminal(terminal.streams), Some(model.as_fd()))?;
        }
        held.map_or(Ok(()), |held| self.0.send(&Parcel::Held, Some(held)))?;
        let file = message::in_memory(&Order::of(plan, entries)?)?;
        self.0.send(&Parcel::Order, Some(file.as_fd())).map(|()| self.0.into())
    }
}

/// It carries the modes and the size, so that the caller's own terminal never enters the container.
fn model_of(terminal: &Terminal) -> rustix::io::Result<OwnedFd> {
    let model = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    terminal.modes.iter().try_for_each(|modes| tcsetattr(&model, OptionalActions::Now, modes))?;
    terminal.size.iter().try_for_each(|size| tcsetwinsize(&model, *size)).map(|()| model)
}

impl Order {
    fn of(plan: &Plan, entries: &[Entry]) -> Result<Self> {
        let with_listener = plan.process.confinement.seccomp_with_listener.as_ref();
        let made = |Entry { path, kind }: &Entry| match kind {
            EntryKind::Dir(mode) => Ok(Made::Folder(path.clone(), mode.0)),
            EntryKind::Link(target) => Ok(Made::Link(path.clone(), target.clone())),
            _ => fail!("the back end docker cannot create {}", escaped(path)),
        };
        Ok(Self {
            invocation: Invocation::of(plan)?,
            entries: entries.iter().map(made).collect::<Result<_>>()?,
            oom_score_adj: plan.process.oom_score_adj,
            time_limit_ms: plan.init.as_ref().and_then(|init| init.time_limit_ms),
            filter_with_listener: with_listener.map(|filter| filter.program.clone()),
        })
    }

    pub fn into_plan(self) -> Plan {
        let Self { oom_score_adj, time_limit_ms, .. } = self;
        let Invocation { argv, env, cwd, filter, init_filter: seccomp } = self.invocation;
        let confinement = Confinement {
            // The engine has emptied the bounding set, and asking for that again takes a capability.
            capabilities: Capabilities { bounding: u64::MAX, ..Capabilities::default() },
            may_gain_privileges: false,
            seccomp_with_listener: self
                .filter_with_listener
                .map(|program| Filter { program, flags: filter.flags }),
            seccomp: Some(filter),
        };
        Plan {
            base: Base::Joined,
            init: Some(Init { time_limit_ms, always_survey: false, seccomp, is_resident: false }),
            process: Process { argv, env, cwd, oom_score_adj, confinement, ..Process::default() },
            ..Plan::default()
        }
    }
}

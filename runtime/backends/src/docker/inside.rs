//! This program in a container, and the hand-over of a command to it.
//!
//! It becomes the same pid 1 as under the default back end. So the command has the caller's own streams and the
//! built-in filter, the engine never sees its arguments or variables, and it ends when the socket closes.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use aio_launch::plan::{Base, Capabilities, Confinement, Entry, EntryKind, Filter, Init, Process};
use aio_launch::{Channel, Handles, Plan, Terminal};
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result, fail, tree};
use rustix::fs::{AtFlags, CWD, Gid, MemfdFlags, Uid, chownat, fstat, memfd_create, statat};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::pty::{OpenptFlags, openpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use serde::{Deserialize, Serialize};

// No link of an image leads anywhere in /dev, which is a new tmpfs.
pub const PROGRAM: &str = "/dev/.aio-init";
pub const SOCKET: &str = "/dev/.aio-socket";
pub const PLACE: &str = "/dev/.aio-place";
pub const SERVE: &str = "--serve-in-docker";
pub const GIVE_BACK: &str = "--give-back-in-docker";
/// Anything deeper was made by the command, and is the caller's already.
const MAX_DEPTH: usize = 256;

/// Each carries one descriptor.
#[derive(Serialize, Deserialize)]
enum Parcel {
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

type Line = Channel<Parcel, Parcel>;
type Compiled = (Vec<u8>, u32);

#[derive(Serialize, Deserialize)]
struct Order {
    #[serde(with = "exact::list")]
    argv: Vec<OsString>,
    #[serde(with = "exact::list")]
    env: Vec<OsString>,
    #[serde(with = "exact")]
    cwd: PathBuf,
    entries: Vec<Made>,
    oom_score_adj: Option<i16>,
    time_limit_ms: Option<u64>,
    init_filter: Compiled,
    filter: Option<Compiled>,
    filter_with_listener: Option<Compiled>,
}

#[derive(Serialize, Deserialize)]
enum Made {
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
        let order = Order::of(plan, entries)?;
        let write = || {
            let mut file = File::from(memfd_create(c"order", MemfdFlags::CLOEXEC)?);
            file.write_all(&serde_json::to_vec(&order)?).and_then(|()| file.rewind()).map(|()| file)
        };
        let file = write().context(|| "cannot write down the command")?;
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
        let (Some(init), process) = (&plan.init, &plan.process) else { fail!("the plan has no pid 1") };
        let compiled = |filter: &Filter| (filter.program.clone(), filter.flags);
        let made = |Entry { path, kind }: &Entry| match kind {
            EntryKind::Dir(mode) => Ok(Made::Folder(path.clone(), mode.0)),
            EntryKind::Link(target) => Ok(Made::Link(path.clone(), target.clone())),
            _ => fail!("the back end docker cannot create {}", escaped(path)),
        };
        Ok(Self {
            argv: process.argv.clone(),
            env: process.env.clone(),
            cwd: process.cwd.clone(),
            entries: entries.iter().map(made).collect::<Result<_>>()?,
            oom_score_adj: process.oom_score_adj,
            time_limit_ms: init.time_limit_ms,
            init_filter: compiled(&init.seccomp),
            filter: process.confinement.seccomp.as_ref().map(compiled),
            filter_with_listener: process.confinement.seccomp_with_listener.as_ref().map(compiled),
        })
    }

    fn into_plan(self) -> Plan {
        let Self { argv, env, cwd, oom_score_adj, time_limit_ms, .. } = self;
        let filter = |(program, flags)| Filter { program, flags };
        let confinement = Confinement {
            // The engine has emptied the bounding set, and asking for that again takes a capability.
            capabilities: Capabilities { bounding: u64::MAX, ..Capabilities::default() },
            may_gain_privileges: false,
            seccomp: self.filter.map(filter),
            seccomp_with_listener: self.filter_with_listener.map(filter),
        };
        let seccomp = filter(self.init_filter);
        Plan {
            base: Base::Joined,
            init: Some(Init { time_limit_ms, always_survey: false, seccomp, is_resident: false }),
            process: Process { argv, env, cwd, oom_score_adj, confinement, ..Process::default() },
            ..Plan::default()
        }
    }
}

/// `None` unless this process is a container's first.
pub fn main() -> Option<u8> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == PROGRAM && rustix::process::getpid().is_init())?;
    let done = match arguments.next()?.to_str()? {
        SERVE => serve().map(drop),
        GIVE_BACK => give_back().context(|| "cannot change the files' owner"),
        _ => return None,
    };
    Some(done.inspect_err(|error| eprintln!("{error}")).map_or(125, |()| 0))
}

fn serve() -> Result<Infallible> {
    let dial =
        || new_socket().and_then(|socket| connect(&socket, &SocketAddrUnix::new(SOCKET)?).map(|()| socket));
    let line = Line::from(dial().context(|| "cannot reach aio-run")?);
    let cgroups = tree::open_dir(CWD, "/sys/fs/cgroup").context(|| "cannot open /sys/fs/cgroup")?;
    line.send(&Parcel::Cgroups, Some(cgroups.as_fd()))?;
    let namespace = File::open("/proc/self/ns/mnt").context(|| "cannot open the mount namespace")?;
    line.send(&Parcel::MountNamespace, Some(namespace.as_fd()))?;
    let (mut streams, mut terminal, mut held) = ([None, None, None], None, None);
    let order = loop {
        match line.receive()? {
            Some((Parcel::Stream(number @ 0..3), fd)) => streams[number] = fd,
            Some((Parcel::Terminal(streams), Some(model))) => {
                terminal = Some(Terminal {
                    streams,
                    modes: tcgetattr(&model).ok(),
                    size: tcgetwinsize(&model).ok(),
                });
            }
            Some((Parcel::Held, fd)) => held = fd,
            Some((Parcel::Order, Some(file))) => break io::BufReader::new(File::from(file)),
            _ => fail!("aio-run has gone"),
        }
    };
    let order: Order = serde_json::from_reader(order).map_err(|error| Error::new(error.to_string()))?;
    for made in &order.entries {
        match made {
            // One in a home that the image has given to another user cannot be made.
            Made::Folder(path, mode) => drop(DirBuilder::new().recursive(true).mode(*mode).create(path)),
            Made::Link(path, target) => fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| symlink(target, path))
                .context(|| format!("cannot create {}", escaped(path)))?,
        }
    }
    let streams = streams.each_ref().map(|fd| fd.as_ref().map(AsFd::as_fd));
    let handles = Handles { streams, terminal, held: held.as_ref().map(AsFd::as_fd), ..Handles::default() };
    aio_launch::serve_here(&order.into_plan(), &handles, line.into())
}

/// Gives what the engine's overlays made as root to the owner of the run's folder.
///
/// That covers the whiteouts in a layer for review too, which are links to one in the work folder.
fn give_back() -> io::Result<()> {
    let place = tree::open_dir(CWD, Path::new(PLACE))?;
    let stat = fstat(&place)?;
    give(&place, (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid)), MAX_DEPTH)
}

fn give(folder: &OwnedFd, owner @ (uid, gid): (Uid, Gid), depth: usize) -> io::Result<()> {
    for name in tree::list(folder, "")? {
        if statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)?.st_uid != uid.as_raw() {
            chownat(folder, &name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if let (Ok(inner), 1..) = (tree::open_dir(folder, &name), depth) {
            give(&inner, owner, depth - 1)?;
        }
    }
    Ok(())
}

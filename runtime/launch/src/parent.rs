//! The caller's half of a launch, and its handle on the result.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use aio_sys::process::Child;
use aio_sys::{Context, Result, fail};
use rustix::net::SocketAddrUnix;
use rustix::process::Pid;

use crate::cgroup::{Cgroup, Entrance, Usage};
use crate::channel::{self, CallerEnd, Event, Report, Request, out_of_turn};
use crate::mounts::{self, Sources};
use crate::namespaces::Others;
use crate::plan::{MapWriter, Plan};
use crate::procfs::Procfs;
use crate::setup::Setup;
use crate::terminal::Terminal;
use crate::view::View;
use crate::{attributes, gate, spawn};

/// What a launch takes besides the plan.
#[derive(Default)]
pub struct Handles<'a> {
    /// Replacements for the standard streams, which are otherwise inherited.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub terminal: Option<Terminal>,
    /// How many descriptors after the standard streams the command inherits.
    pub preserved: u32,
    /// A descriptor for pid 1 to hold, such as a lock. The command never gets it.
    pub held: Option<BorrowedFd<'a>>,
    /// A descriptor that the command of a pid 1 inherits under its own number.
    pub passed: Option<BorrowedFd<'a>>,
    /// A private folder in which the cgroup of the plan's limits is recorded, for clean-up after a crash.
    pub cgroup_records: Option<&'a Path>,
    /// The plan's new network namespace, from an [`EarlyNetwork`](crate::EarlyNetwork).
    pub network: Option<BorrowedFd<'a>>,
    /// Takes the network namespace that a staged plan makes, while the root is built. The command waits for
    /// it. No fork of the caller follows, so it may start threads.
    pub connect: Option<&'a dyn Fn(OwnedFd) -> Result<()>>,
    /// Cgroups of the caller's making.
    pub entrance: Option<&'a Entrance>,
    /// The caller's own work at each [`Moment`]. An error ends the launch.
    pub attendant: Option<Attendant<'a>>,
}

pub type Attendant<'a> = &'a dyn Fn(Moment<'_>) -> Result<()>;

pub enum Moment<'a> {
    /// The first process exists. It waits only if the entrance needs it adopted.
    Spawned(&'a Child),
    /// It waits at [`Step::Attend`](crate::plan::Step::Attend).
    Mounted(Pid),
    /// The same step, in that process.
    MountedInside,
    /// It has installed a filter with this listener.
    Listening(Pid, BorrowedFd<'a>),
    /// In that process, which is as confined as the command will be.
    BeforeCommand,
}

impl Handles<'_> {
    pub(crate) fn attend(&self, moment: Moment<'_>) -> Result<()> {
        self.attendant.map_or(Ok(()), |attendant| attendant(moment))
    }
}

/// A sandbox that is set up. Dropping it kills its first process.
pub struct Running {
    init: Child,
    reaped: bool,
    channel: CallerEnd,
    cgroup: Option<Cgroup>,
    /// The master of the sandbox's terminal.
    pub terminal: Option<OwnedFd>,
    /// A resident sandbox's overlays of the host's folders, each after those that it is made of.
    pub views: Vec<View>,
}

/// Starts the sandbox that `plan` describes. The calling process must have one thread.
pub fn launch(plan: &Plan, handles: &Handles<'_>) -> Result<Running> {
    let cgroup = match handles.cgroup_records {
        _ if plan.limits.is_empty() => None,
        Some(records) => Some(Cgroup::create(&plan.limits, records)?),
        None => fail!("the limits need a folder for their cgroup's record"),
    };
    let mut sources = Sources::detach(plan)?;
    let (ours, theirs) = channel::pair()?;
    let mut ours = Some(ours);
    let init = {
        let (others, procfs) = (&Others::open(plan)?, &Procfs::open()?);
        let by_root = plan.init.is_none() && rustix::process::geteuid().is_root();
        let setup =
            Setup { plan, handles, cgroup: cgroup.as_ref(), others, procfs, channel: &theirs, by_root };
        attributes::bequeath(plan, || {
            spawn::first_process(&setup, |born_in_cgroup| {
                ours = None;
                setup.run(std::mem::take(&mut sources), born_in_cgroup)
            })
        })?
    };
    drop(theirs);
    let channel = ours.expect("only the child closes its copy");
    let mut running = Running { init, reaped: false, channel, cgroup, terminal: None, views: Vec::new() };

    handles.attend(Moment::Spawned(&running.init))?;
    if handles.entrance.is_some_and(Entrance::needs_adoption) {
        running.channel.send(&Request::Admitted, None)?;
    }
    if let Some(ids) = plan.ids.as_ref().filter(|ids| ids.written_by != MapWriter::Itself) {
        ids.write_for(running.init.pid)?;
        sources.id_map(running.init.pid)?;
        running.channel.send(&Request::Mapped, None)?;
    }
    drop(sources);
    running.serve_setup(plan, handles).map(|()| running)
}

impl Running {
    fn serve_setup(&mut self, plan: &Plan, handles: &Handles<'_>) -> Result<()> {
        let pid = self.init.pid;
        loop {
            let answer = match self.channel.receive()? {
                Some((Report::Started | Report::Ready, terminal)) => {
                    self.terminal = terminal;
                    return Ok(());
                }
                Some((Report::Failed(error), _)) => return Err(error),
                Some((Report::NeedsSource(step), _)) => Some(mounts::open_for(plan, step, pid)?),
                Some((Report::View { target, read_only }, Some(settings))) => {
                    self.views.push(View::receive(&self.channel, target, read_only, settings)?);
                    continue;
                }
                Some((Report::Mounted, _)) => handles.attend(Moment::Mounted(pid)).map(|()| None)?,
                Some((Report::MadeNetwork, Some(namespace))) => {
                    handles.connect.map_or(Ok(()), |connect| connect(namespace)).map(|()| None)?
                }
                Some((Report::Listening, Some(listener))) => {
                    handles.attend(Moment::Listening(pid, listener.as_fd())).map(|()| None)?
                }
                Some(_) => return Err(out_of_turn()),
                // It was killed, perhaps for memory. The caller learns that as it would later on.
                None if plan.init.is_some() => return Ok(()),
                None => return Err(self.explain_early_end()),
            };
            self.channel.send(&Request::Done, answer.as_ref().map(AsFd::as_fd))?;
        }
    }

    fn explain_early_end(&mut self) -> aio_sys::Error {
        self.reaped = true;
        let status = self.init.wait().unwrap_or_default();
        let error = aio_sys::Error::new(format!("the process ended during its set-up, with status {status}"));
        match status - 128 {
            libc::SIGKILL => error.with_remedy("the memory limit may be too low"),
            libc::SIGSYS => error.with_remedy("the seccomp filter forbids a call that the set-up needs"),
            _ => error,
        }
    }

    /// The first process.
    pub fn process(&self) -> &Child {
        &self.init
    }

    /// For a plan without a pid 1: returns once the command has been executed, and leaves it running.
    pub fn start(self) -> Result<()> {
        self.channel.send(&Request::Start, None)?;
        gate::await_command(&self.channel)?;
        self.release();
        Ok(())
    }

    /// For a plan without a pid 1: leaves the process waiting for [`gate::open`] at `address`.
    pub fn park(self, address: &SocketAddrUnix) -> Result<()> {
        self.channel.send(&Request::Park, Some(gate::listen(address)?.as_fd()))?;
        self.release();
        Ok(())
    }

    fn release(mut self) {
        self.reaped = true;
    }

    /// The pidfd of the sandbox's pid 1.
    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.init.pidfd.as_fd()
    }

    /// Readable when [`next_event`](Self::next_event) will not block.
    pub fn events(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }

    /// `None` means that pid 1 was killed, and the whole sandbox with it.
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        if let Some(event) = self.channel.next_event()? {
            return Ok(Some(event));
        }
        self.reaped = true;
        match self.init.wait().context(|| "cannot wait for the sandbox")? {
            status if status == 128 + libc::SIGKILL => Ok(None),
            status => fail!("the sandbox's first process ended unexpectedly, with status {status}"),
        }
    }

    /// Sends a signal to the command, or to every process of the job in the foreground.
    pub fn signal(&self, number: i32, whole_job: bool) -> Result<()> {
        self.channel.send(&Request::Signal { number, whole_job }, None)
    }

    /// Has a resident sandbox take a job from the other end of `channel`.
    pub fn serve(&self, channel: BorrowedFd<'_>) -> Result<()> {
        self.channel.send(&Request::Serve, Some(channel))
    }

    /// Sends SIGTERM to every process of a resident sandbox, which ends once they have.
    pub fn ask_to_stop(&self) -> Result<()> {
        self.channel.send(&Request::Stop, None)
    }

    /// So far.
    pub fn usage(&self) -> Usage {
        self.cgroup.as_ref().map(Cgroup::usage).unwrap_or_default()
    }

    /// Kills whatever still runs, waits until no layer on disk is mounted, and removes its cgroup.
    pub fn finish(mut self) -> Result<Usage> {
        self.reap()?;
        self.views.clear();
        let Some(cgroup) = self.cgroup.take() else { return Ok(Usage::default()) };
        let usage = cgroup.usage();
        cgroup.remove().map(|()| usage)
    }

    fn reap(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.reaped, true) {
            let _ = self.init.kill();
            self.init.wait().context(|| "cannot wait for the sandbox")?;
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.reap();
    }
}

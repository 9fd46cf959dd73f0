//! The caller's half of a launch, and its handle on the result.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use aio_sys::process::{Child, fork_into};
use aio_sys::{Context, Result, fail};
use nix::sched::CloneFlags;

use crate::cgroup::{Cgroup, Usage};
use crate::channel::{self, CallerEnd, Event, Report, Request};
use crate::ids::refused;
use crate::mounts::Sources;
use crate::plan::{MapWriter, Plan};
use crate::setup::Setup;
use crate::terminal::Terminal;

/// What a launch takes besides the plan.
pub struct Handles<'a> {
    /// Replacements for the standard streams, which are otherwise inherited.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub terminal: Option<Terminal>,
    /// A descriptor for pid 1 to hold until it dies, such as a lock. The command never gets it.
    pub held: Option<BorrowedFd<'a>>,
    /// A private folder in which cgroups are recorded, for clean-up after a crash.
    pub cgroup_records: &'a Path,
}

/// A sandbox whose command has been executed. Dropping it kills everything inside.
pub struct Running {
    init: Child,
    reaped: bool,
    channel: CallerEnd,
    cgroup: Option<Cgroup>,
    /// The master of the sandbox's terminal.
    pub terminal: Option<OwnedFd>,
}

/// Starts the sandbox that `plan` describes. The calling process must have one thread.
pub fn launch(plan: &Plan, handles: &Handles<'_>) -> Result<Running> {
    let cgroup = (!plan.limits.is_empty())
        .then(|| Cgroup::create(&plan.limits, handles.cgroup_records))
        .transpose()?;
    let mut sources = Sources::detach(plan)?;
    let (ours, theirs) = channel::pair()?;
    let mut ours = Some(ours);
    // The child makes the other namespaces itself, which leaves this process free to work meanwhile.
    let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS;
    let init = fork_into(namespaces, || {
        ours = None;
        Setup { plan, handles, cgroup: cgroup.as_ref(), channel: &theirs }.run(std::mem::take(&mut sources))
    })
    .map_err(|errno| refused(errno, "cannot make the sandbox's namespaces"))?;
    drop(theirs);
    let channel = ours.expect("only the child closes its copy");
    let mut running = Running { init, reaped: false, channel, cgroup, terminal: None };

    if plan.ids.written_by != MapWriter::Itself {
        plan.ids.write_for(running.init.pid)?;
        sources.id_map(running.init.pid)?;
        running.channel.send(&Request::Mapped, None)?;
    }
    drop(sources);
    match running.channel.receive()? {
        Some((Report::Started, terminal)) => running.terminal = terminal,
        Some((Report::Failed(error), _)) => return Err(error),
        Some((Report::Event(event), _)) => fail!("the sandbox reported {event:?} before it started"),
        // It was killed, perhaps for memory. The caller learns that as it would later on.
        None => {}
    }
    Ok(running)
}

impl Running {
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
        match self.channel.receive()? {
            Some((Report::Event(event), _)) => Ok(Some(event)),
            Some((Report::Failed(error), _)) => Err(error),
            Some((Report::Started, _)) => fail!("the sandbox reported a second start"),
            None => {
                self.reaped = true;
                match self.init.wait().context(|| "cannot wait for the sandbox")? {
                    status if status == 128 + libc::SIGKILL => Ok(None),
                    status => fail!("the sandbox's first process ended unexpectedly, with status {status}"),
                }
            }
        }
    }

    /// Sends a signal to the command, or to every process of the job in the foreground.
    pub fn signal(&self, number: i32, whole_job: bool) -> Result<()> {
        self.channel.send(&Request::Signal { number, whole_job }, None)
    }

    /// Kills whatever still runs, waits until the sandbox's mounts are gone, and removes its cgroup.
    pub fn finish(mut self) -> Result<Usage> {
        self.reap()?;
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

//! The last step of a run, from a plan to its end, which another back end can take over.

use std::os::fd::BorrowedFd;
use std::path::Path;

use aio_launch::cgroup::Usage;
use aio_launch::{Plan, RunningJob, Terminal};
use aio_sys::Result;

use crate::network::Network;
use crate::pending::Session;
use crate::run::Run;
pub use crate::supervisor::{Ended, take_signals};
use crate::supervisor::{Streams, Supervisor};

pub trait Runner {
    /// Runs the command as `plan` describes, and returns when nothing of it is left.
    ///
    /// It is called again with another plan if the error is that a mount cannot be id-mapped.
    fn run(&self, run: &Run<'_>, plan: &Plan, engine: Engine<'_>) -> Result<Ended>;

    /// Whether the plan is to leave out all that only native programs need: the host's software and `/etc`, the
    /// home, packages, `/proc`, `/sys` and `/dev`.
    fn is_bare(&self) -> bool {
        false
    }
}

/// The launch engine, with all that belongs to one run.
pub struct Engine<'a> {
    pub streams: &'a mut Streams,
    pub(crate) network: &'a Network,
    pub(crate) session: Option<&'a Session>,
    /// The folder for the cgroup's record.
    pub(crate) records: &'a Path,
}

impl Engine<'_> {
    /// Launches `plan`, whose command inherits `passed` under its own number.
    ///
    /// This process may start threads only afterwards.
    pub fn start(&mut self, plan: &Plan, passed: Option<BorrowedFd<'_>>) -> Result<Supervisor> {
        let held = self.session.and_then(Session::held);
        let supervisor = Supervisor::start(plan, self.streams, [held, passed], self.records, self.network)?;
        self.session.into_iter().for_each(Session::mounted);
        Ok(supervisor)
    }

    /// Supervises a command whose pid 1 another engine has made.
    ///
    /// `start` takes the streams, the terminal, and a descriptor for pid 1 to hold. `finish` ends the sandbox.
    pub fn adopt(
        self,
        start: impl FnOnce(
            [Option<BorrowedFd<'_>>; 3],
            Option<Terminal>,
            Option<BorrowedFd<'_>>,
        ) -> Result<RunningJob>,
        finish: impl FnOnce(RunningJob) -> Usage,
    ) -> Result<Ended> {
        let held = self.session.and_then(Session::held);
        let supervisor = Supervisor::begin(self.streams, |streams, terminal| start(streams, terminal, held))?;
        let (outcome, usage, interrupt, _) = supervisor.follow(finish)?;
        Ok(Ended { outcome, usage, interrupt })
    }
}

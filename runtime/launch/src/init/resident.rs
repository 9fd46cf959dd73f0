//! The pid 1 of a sandbox that runs many commands. It gives each a keeper, and takes nothing from the workload.
//!
//! Its children are keepers and nothing else, since a keeper adopts the orphans of its own job. Any other child
//! is from a job whose keeper was killed, and is killed too: no job gets rid of its time limit that way.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};

use aio_sys::process::{fork_into, send_signal};
use aio_sys::{Cause, Context, Result, Root};
use nix::sched::CloneFlags;
use rustix::process::{Pid, WaitOptions, wait};

use super::keeper::{RECHECK, kill_descendants};
use super::{Guards, Init, wait_for};
use crate::channel::{Event, Findings, Outcome, Report, Request, SandboxEnd, Status};

/// A job can lower this process's limits until it is blind. The sandbox then ends, and the job with it.
const MAX_FAILURES: u32 = 100;

impl Init<'_> {
    pub fn reside(self, root: &Root, guards: &Guards) -> Result<()> {
        let (mut keepers, mut has_strays, mut is_stopping) = (HashSet::new(), false, false);
        let mut failures = 0;
        while !is_stopping || !keepers.is_empty() {
            let [child_changed, request] =
                wait_for([self.children.as_fd(), self.channel.as_fd()], has_strays.then_some(RECHECK))?;
            if !child_changed.is_empty() {
                has_strays |= self.reap_keepers(&mut keepers)?;
            }
            match has_strays.then(|| kill_descendants(|child| !keepers.contains(&child))) {
                Some(Err(error)) if failures == MAX_FAILURES => return Err(error),
                Some(Err(_)) => failures += 1,
                Some(Ok(found)) => (has_strays, failures) = (found > 0, 0),
                None => {}
            }
            match (!request.is_empty()).then(|| self.channel.receive()).transpose()? {
                None => {}
                Some(Some((Request::Serve, Some(job)))) if !is_stopping => {
                    keepers.extend(guards.as_job(|| self.start_keeper(root, job)))
                }
                Some(Some((Request::Stop, _))) => {
                    is_stopping = true;
                    let _ = (send_signal(-1, libc::SIGTERM), send_signal(-1, libc::SIGCONT));
                }
                Some(Some(_)) => {}
                Some(None) => return Ok(()),
            }
        }
        let outcome = Outcome { status: Status::Exited(0), timed_out: false, findings: Findings::default() };
        self.channel.send(&Report::Event(Event::Ended(outcome)), None)
    }

    fn start_keeper(&self, root: &Root, job: OwnedFd) -> Option<Pid> {
        let job = SandboxEnd::from(job);
        match fork_into(CloneFlags::empty(), || self.keep(root, &job)) {
            Ok(keeper) => Some(keeper.pid),
            Err(errno) => {
                let error = errno.explain("cannot start a process in the sandbox".into());
                let error = error.with_remedy("it may have reached its limit of processes or memory");
                job.send(&Report::Failed(error), None).ok().and(None)
            }
        }
    }

    /// Returns whether a keeper has ended before its time.
    fn reap_keepers(&self, keepers: &mut HashSet<Pid>) -> Result<bool> {
        self.children.read_signal().context(|| "cannot watch for children")?;
        let mut has_failed = false;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if status.stopped() {
                // A keeper that stands still keeps no time.
                let _ = send_signal(pid.as_raw_pid(), libc::SIGKILL);
            } else if keepers.remove(&pid) {
                has_failed |= status.exit_status() != Some(0);
            }
        }
        Ok(has_failed)
    }
}

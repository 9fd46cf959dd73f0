//! Listing, freezing and signalling the processes in a container's groups.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use aio_sys::{Context, Errno, Error, Result, fail};

use super::claim::Holder;
use super::{Groups, Member, no_cgroup};
use crate::cgroup::group::{Group, PIN_BATCH};

/// How long processes get to freeze, or to stop multiplying once they are being killed.
const PATIENCE: Duration = Duration::from_secs(10);
/// The v1 freezer has no event. Most groups freeze within this many looks, with no pause between.
const EAGER_LOOKS: u32 = 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(1);
/// A v1 freeze can be stuck on a process that waits for a frozen one, until both are let go.
const LOOKS_PER_THAW: u32 = 50;

impl Groups {
    /// Returns once every process has stopped, or may run again.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        let anchor = self.anchor()?;
        if !anchor.is_v2() && !anchor.has("freezer") {
            fail!("the container has no freezer cgroup");
        }
        if !frozen {
            return anchor.ask_frozen(&anchor.group, false);
        }
        if anchor.freeze(Instant::now() + PATIENCE)? {
            return Ok(());
        }
        anchor.ask_frozen(&anchor.group, false)?;
        fail!("the processes in {} did not freeze within {} s", anchor.group, PATIENCE.as_secs())
    }

    pub fn is_frozen(&self) -> bool {
        self.members.first().is_some_and(Member::is_frozen) && self.holder() == Holder::This
    }

    /// In ascending order, with those of sub-groups.
    pub fn processes(&self) -> Result<Vec<i32>> {
        let Some(anchor) = self.anchor_if_held()? else { return Ok(Vec::new()) };
        let all: BTreeSet<_> = anchor.group.all_processes()?.into_iter().collect();
        Ok(all.into_iter().filter(|&pid| pid != 0).collect())
    }

    /// SIGKILL also reaches processes that are forked meanwhile, and thaws the container so that they die.
    pub fn signal_all(&self, signal: i32) -> Result<()> {
        match self.anchor_if_held()? {
            Some(anchor) if signal == libc::SIGKILL => anchor.kill(),
            Some(anchor) => anchor.signal(signal, &mut BTreeSet::new()).map(drop),
            None => Ok(()),
        }
    }

    /// A stopped container's group may have gone, or passed to another.
    fn anchor_if_held(&self) -> Result<Option<&Member>> {
        let anchor = self.members.first().ok_or_else(no_cgroup)?;
        Ok((self.holder() == Holder::This).then_some(anchor))
    }
}

impl Member {
    pub(super) fn check_thawed(&self) -> Result<()> {
        if !self.is_frozen() {
            return Ok(());
        }
        Err(Error::new(format!("the container's cgroup {} is frozen", self.group))
            .with_remedy("thaw it and the groups above it, or choose another linux.cgroupsPath"))
    }

    pub(super) fn kill(&self) -> Result<()> {
        if !self.is_v2() || self.group.write("cgroup.kill", 1).is_err() {
            let (mut signalled, deadline) = (BTreeSet::new(), Instant::now() + PATIENCE);
            // A process with SIGKILL pending cannot fork, so this ends.
            while self.signal(libc::SIGKILL, &mut signalled)? && Instant::now() < deadline {}
        }
        // A group may have gone with its last process, or have no freezer.
        self.group.walk(|group| self.ask_frozen(group, false).or(Ok(())))
    }

    /// Signals each process that is not yet in `signalled`, and returns whether there was one.
    fn signal(&self, signal: i32, signalled: &mut BTreeSet<i32>) -> Result<bool> {
        let before = signalled.len();
        self.group.walk(|group| {
            let mut pids = group.processes();
            pids.retain(|&pid| signalled.insert(pid));
            for pidfd in pids.chunks(PIN_BATCH).flat_map(|batch| group.pin(batch)) {
                match aio_sys::pidfd::send_signal(pidfd.as_fd(), signal) {
                    Err(Errno::SRCH) => {}
                    outcome => outcome.context(|| format!("cannot signal a process in {group}"))?,
                }
            }
            Ok(())
        })?;
        Ok(signalled.len() > before)
    }

    /// Also true of a group that is frozen because one above it is.
    fn is_frozen(&self) -> bool {
        if self.is_v2() {
            self.group.keyed_number("cgroup.events", "frozen") == Some(1)
        } else {
            self.group.read("freezer.state").is_some_and(|state| state.trim() != "THAWED")
        }
    }

    fn ask_frozen(&self, group: &Group, frozen: bool) -> Result<()> {
        if self.is_v2() {
            group.write("cgroup.freeze", u8::from(frozen))
        } else {
            group.write("freezer.state", if frozen { "FROZEN" } else { "THAWED" })
        }
    }

    /// Returns whether the group froze in time.
    fn freeze(&self, deadline: Instant) -> Result<bool> {
        if self.is_v2() {
            self.ask_frozen(&self.group, true)?;
            return Ok(self.group.await_event("frozen 1", deadline));
        }
        for look in (1..).take_while(|_| Instant::now() < deadline) {
            self.ask_frozen(&self.group, true)?;
            if self.group.read("freezer.state").is_some_and(|state| state.trim() == "FROZEN") {
                return Ok(true);
            }
            if look % LOOKS_PER_THAW == 0 {
                self.ask_frozen(&self.group, false)?;
            }
            if look < EAGER_LOOKS {
                std::thread::yield_now();
            } else {
                std::thread::sleep(LOOK_INTERVAL);
            }
        }
        Ok(false)
    }
}

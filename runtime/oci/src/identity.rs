//! A process, as told apart from any later one with its pid.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use aio_sys::pidfd::send_signal;
use aio_sys::process::Child;
use aio_sys::stat::Stat;
use aio_sys::{Context, Errno, Error, Result, fail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

/// How long a killed process gets to end.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// The kernel's `PF_FORKNOEXEC`.
const HAS_NOT_EXECUTED: u64 = 0x40;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pid: i32,
    /// In clock ticks since boot.
    started: u64,
    /// Of its pidfds. From Linux 6.9, no other process ever has the same.
    inode: u64,
}

/// A process that had not ended when it was found.
pub struct Process {
    pub pid: Pid,
    pub pidfd: OwnedFd,
    pub has_executed: bool,
}

impl Identity {
    pub fn of(child: &Child) -> Result<Self> {
        examine(child.pid, &child.pidfd)
            .map(|(identity, _)| identity)
            .context(|| "cannot examine the new process")
    }

    /// For a process that has been started. One that died on the way may have had no means to say why.
    pub fn check_executed(self) -> Result<()> {
        let examined = Pid::from_raw(self.pid.max(0))
            .and_then(|pid| examine(pid, &pidfd_open(pid, PidfdFlags::empty()).ok()?).ok());
        if examined != Some((self, false)) {
            return Ok(());
        }
        Err(Error::new("the process ended before it could execute its program")
            .with_remedy("the seccomp profile may forbid execve, or the memory limit may be too low"))
    }

    pub fn find(self) -> Result<Option<Process>> {
        let Some(pid) = Pid::from_raw(self.pid.max(0)) else { return Ok(None) };
        let found = pidfd_open(pid, PidfdFlags::empty())
            .map_err(Into::into)
            .and_then(|pidfd| Ok((examine(pid, &pidfd)?, pidfd)));
        match found {
            // If it is still alive now, then what was read under its pid was its own.
            Ok(((identity, has_executed), pidfd)) => Ok(Some(Process { pid, pidfd, has_executed })
                .filter(|process| identity == self && !process.has_ended())),
            // The last is for a pid that is a thread's now.
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::SRCH | Errno::NOENT | Errno::INVAL)
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).context(|| format!("cannot examine process {pid}")),
        }
    }
}

/// Also returns whether it has executed a program.
fn examine(pid: Pid, pidfd: &OwnedFd) -> std::io::Result<(Identity, bool)> {
    let stat = Stat::of(pid)?;
    let identity =
        Identity { pid: pid.as_raw_pid(), started: stat.field(22)?, inode: rustix::fs::fstat(pidfd)?.st_ino };
    Ok((identity, stat.field(9)? & HAS_NOT_EXECUTED == 0))
}

/// Whether the process behind `pidfd` ends within `time`.
pub fn ends_within(pidfd: &OwnedFd, time: Duration) -> bool {
    let time = Timespec::try_from(time).ok();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(pidfd, PollFlags::IN)], time.as_ref())) == Ok(1)
}

impl Process {
    pub fn has_ended(&self) -> bool {
        ends_within(&self.pidfd, Duration::ZERO)
    }

    /// Returns false if it has gone.
    pub fn signal(&self, signal: i32) -> Result<bool> {
        match send_signal(self.pidfd.as_fd(), signal) {
            Err(Errno::SRCH) => Ok(false),
            sent => sent.map(|()| true).context(|| format!("cannot signal process {}", self.pid)),
        }
    }

    pub fn await_end(&self) -> Result<()> {
        if !ends_within(&self.pidfd, EXIT_PATIENCE) {
            fail!("process {} is still there {} s after it was killed", self.pid, EXIT_PATIENCE.as_secs());
        }
        Ok(())
    }
}

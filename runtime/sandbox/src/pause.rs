//! Holding a sandbox's workload still, from the host.
//!
//! A helper process traces every thread. That needs no cgroup and is invisible to job control. The kernel
//! lets all go when the helper exits, also those that were too deep in a call to be stopped and detached.

mod family;
mod tracer;

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use aio_sys::process::{Child, fork_into};
use aio_sys::{Context, Error, Result};
use family::Family;
use nix::sched::CloneFlags;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use tracer::{Outcome, Report};

/// How long a thread may take to leave the call that it is in.
const PATIENCE: Duration = Duration::from_secs(3);
/// Between two looks. Nothing announces that a process has gone to sleep.
const INTERVAL: Duration = Duration::from_micros(200);

/// The workload goes on when this is dropped, or when this process ends.
pub struct Pause {
    outcome: Outcome,
    _helper: Option<Helper>,
}

struct Helper {
    process: Child,
    socket: UnixStream,
}

impl Pause {
    /// `init` is the host's pid of the sandbox's pid 1. This process must be able to fork.
    pub fn of(init: Pid) -> Result<Self> {
        let cannot = || "cannot pause the sandbox";
        let deadline = Instant::now() + PATIENCE;
        loop {
            let family = Family::of(init, |_| Ok(())).context(cannot)?;
            if !family.workload.is_empty() {
                break;
            }
            if family.keepers_sleep || Instant::now() > deadline {
                let outcome = Outcome { is_still: family.keepers_sleep, ..Outcome::default() };
                return Ok(Self { outcome, _helper: None });
            }
            std::thread::sleep(INTERVAL);
        }
        let helper = Helper::start(init).context(cannot)?;
        Ok(Self { outcome: helper.outcome().context(cannot)?, _helper: Some(helper) })
    }

    /// Whether nothing in the sandbox can act until the pause ends. A process that cannot be traced is only
    /// stopped by a signal, which another could undo.
    pub fn is_firm(&self) -> bool {
        self.outcome.is_still && !self.outcome.has_untraced
    }

    /// False if a call, such as a write, may still be under way.
    pub fn is_still(&self) -> bool {
        self.outcome.is_still
    }

    /// The last components of the files that are mapped shared and writable. They can change while their
    /// times do not.
    pub fn mapped_names(&self) -> &HashSet<OsString> {
        &self.outcome.mapped_names
    }
}

impl Helper {
    fn start(init: Pid) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair().context(|| "cannot make a socket")?;
        socket.set_read_timeout(Some(PATIENCE * 2)).context(|| "cannot set a time-out")?;
        let parent = pidfd_open(getpid(), PidfdFlags::empty()).context(|| "cannot open a pidfd")?;
        let process = fork_into(CloneFlags::empty(), || tracer::run(init, &theirs, &parent));
        Ok(Self { process: process.context(|| "cannot start a helper process")?, socket })
    }

    /// The helper hangs for as long as a process does in `execve`, such as on a dead network filesystem.
    fn outcome(&self) -> Result<Outcome> {
        let mut stopped = Vec::new();
        let lines = BufReader::new(&self.socket).lines().map_while(Result::ok);
        for report in lines.map_while(|line| serde_json::from_str(&line).ok()) {
            match report {
                Report::Stopping(pid) => stopped.extend(Pid::from_raw(pid)),
                Report::Done(outcome) => return outcome,
            }
        }
        let _ = self.process.kill();
        tracer::wake(&stopped);
        Err(Error::new("one of its processes is stuck").with_remedy("try again, or stop it first"))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Closing would not do, since a later fork may have the socket too.
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}

//! The helper process that holds the workload for as long as it lives.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use aio_sys::process::close_inherited;
use aio_sys::trace::{self, Tracee};
use aio_sys::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process, setsid};
use serde::{Deserialize, Serialize};

use super::family::{Family, Thread, state_of};
use super::{INTERVAL, PATIENCE};

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// This process is about to get SIGSTOP.
    Stopping(i32),
    Done(Result<Outcome>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub is_still: bool,
    pub has_untraced: bool,
    pub mapped_names: HashSet<OsString>,
}

struct Tracer<'a> {
    socket: &'a UnixStream,
    /// The processes that got SIGSTOP, parents first.
    stopped: Vec<Pid>,
    outcome: Outcome,
}

/// Holds the workload until `socket` is shut down or `parent`, a pidfd, ends.
pub fn run(init: Pid, socket: &UnixStream, parent: &OwnedFd) -> u8 {
    // Ctrl-C must not end it before it has woken what it stopped.
    let _ = setsid();
    let _ = nix::sys::signal::SigSet::from(nix::sys::signal::SIGPIPE).thread_block();
    let _ = close_inherited(3, &[socket.as_fd(), parent.as_fd()]);
    let mut tracer = Tracer { socket, stopped: Vec::new(), outcome: Outcome::default() };
    let outcome = tracer.hold_all(init).context(|| "cannot hold its processes");
    let outcome = outcome.map(|()| std::mem::take(&mut tracer.outcome));
    if tracer.send(&Report::Done(outcome)).is_ok() {
        let mut ends = [PollFd::new(socket, PollFlags::IN), PollFd::new(parent, PollFlags::IN)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut ends, None));
    }
    wake(&tracer.stopped);
    0
}

/// Children first, so that a shell never finds its job stopped.
pub fn wake(stopped: &[Pid]) {
    stopped.iter().rev().for_each(|process| _ = kill_process(*process, Signal::CONT));
}

impl Tracer<'_> {
    fn send(&mut self, report: &Report) -> io::Result<()> {
        self.socket.write_all((serde_json::to_string(report)? + "\n").as_bytes())
    }

    fn hold_all(&mut self, init: Pid) -> io::Result<()> {
        let (deadline, mut at_rest) = (Instant::now() + PATIENCE, None);
        let family = loop {
            let family = Family::of(init, |thread| {
                if trace::look_at(thread)? == Tracee::Foreign {
                    // A refusal shows below, unless the thread has ended.
                    let _ = trace::hold(thread);
                }
                Ok(())
            })?;
            // A list of children is only complete if its owner was at rest before it was read.
            self.outcome.is_still = family.keepers_sleep && at_rest.as_ref() == Some(&family.workload);
            if self.outcome.is_still || Instant::now() > deadline {
                break family;
            }
            let mut all_rest = family.keepers_sleep;
            for thread in &family.workload {
                all_rest &= self.bring_to_rest(thread)?;
            }
            at_rest = all_rest.then_some(family.workload);
            if !all_rest {
                std::thread::sleep(INTERVAL);
            }
        };
        let mut read = HashSet::new();
        for thread in &family.workload {
            // A first thread that has ended shows nothing.
            if !read.contains(&thread.process) && self.read_maps(thread.id) {
                read.insert(thread.process);
            }
        }
        Ok(())
    }

    /// Returns whether it is there already.
    fn bring_to_rest(&mut self, thread: &Thread) -> io::Result<bool> {
        let tracee = trace::look_at(thread.id)?;
        if tracee == Tracee::Held {
            return Ok(true);
        }
        let state = state_of(thread.id);
        if tracee == Tracee::Ended || matches!(state, 'Z' | 'X') {
            return Ok(true);
        }
        // It waits in `vfork` for a child that is held.
        let awaits_child =
            state == 'D' && thread.children.iter().any(|child| trace::share_memory(thread.id, *child));
        if tracee == Tracee::Moving {
            return Ok(awaits_child);
        }
        match trace::hold(thread.id) {
            Ok(()) => return Ok(false),
            Err(_) if matches!(state_of(thread.id), 'Z' | 'X') => return Ok(false),
            Err(_) => self.outcome.has_untraced = true,
        }
        if matches!(state, 'T' | 't') {
            return Ok(true);
        }
        if !self.stopped.contains(&thread.process) {
            self.send(&Report::Stopping(thread.process.as_raw_pid()))?;
            self.stopped.push(thread.process);
        }
        // Under a debugger, the signal stops only the thread that takes it.
        Ok(trace::stop(thread.process, thread.id).is_ok() && awaits_child)
    }

    /// Returns whether the thread has any memory.
    fn read_maps(&mut self, thread: Pid) -> bool {
        let maps = fs::read(format!("/proc/{thread}/maps")).unwrap_or_default();
        self.outcome.mapped_names.extend(maps.split(|byte| *byte == b'\n').flat_map(written_names));
        !maps.is_empty()
    }
}

/// What the file of one line of `/proc/PID/maps` may be called, if writes to the memory reach it.
fn written_names(line: &[u8]) -> Vec<OsString> {
    let mode = line.split(|byte| *byte == b' ').nth(1);
    let Some([_, b'w', _, b's']) = mode else { return Vec::new() };
    let shown = line.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    // The kernel escapes a line feed, but not a backslash.
    let (mut plain, mut rest) = (Vec::new(), shown);
    while let Some((first, others)) = rest.split_first() {
        let after_escape = rest.strip_prefix(br"\012");
        plain.push(if after_escape.is_some() { b'\n' } else { *first });
        rest = after_escape.unwrap_or(others);
    }
    [shown.to_vec(), plain].map(OsString::from_vec).into()
}

//! The helper process that holds the workload for as long as it lives.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use aio_sys::process::close_inherited;
use aio_sys::trace::{self, Tracee};
use aio_sys::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process, setsid};
use serde::{Deserialize, Serialize};

use super::family::{Family, Thread, state_of};
use super::{INTERVAL, PATIENCE};

/// With no new thread for this long, the tracer may be stuck.
const STALL: Duration = Duration::from_millis(5);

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
    let outcome = thread::scope(|scope| {
        let (sender, traced) = channel();
        thread::Builder::new().spawn_scoped(scope, move || collect_ended(&traced))?;
        tracer.hold_all(init, &|thread| sender.send(thread).is_ok() && trace::hold(thread).is_ok())
    });
    let outcome = outcome.context(|| "cannot hold its processes");
    let outcome = outcome.map(|()| std::mem::take(&mut tracer.outcome));
    if tracer.send(&Report::Done(outcome)).is_ok() {
        let mut ends = [PollFd::new(socket, PollFlags::IN), PollFd::new(parent, PollFlags::IN)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut ends, None));
    }
    wake(&tracer.stopped);
    0
}

/// Tracing a thread waits for any `execve` in its process, and that waits until the tracer has collected the
/// threads that it ended.
fn collect_ended(traced: &Receiver<Pid>) {
    let mut threads = Vec::new();
    loop {
        match traced.recv_timeout(STALL) {
            Ok(thread) => threads.push(thread),
            Err(RecvTimeoutError::Timeout) => threads.iter().for_each(|thread| _ = trace::look_at(*thread)),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Children first, so that a shell never finds its job stopped.
pub fn wake(stopped: &[Pid]) {
    stopped.iter().rev().for_each(|process| _ = kill_process(*process, Signal::CONT));
}

impl Tracer<'_> {
    fn send(&mut self, report: &Report) -> io::Result<()> {
        self.socket.write_all((serde_json::to_string(report)? + "\n").as_bytes())
    }

    /// `hold` starts to trace a thread, and returns whether it could.
    fn hold_all(&mut self, init: Pid, hold: &dyn Fn(Pid) -> bool) -> io::Result<()> {
        let (deadline, mut at_rest) = (Instant::now() + PATIENCE, None);
        let family = loop {
            let family = Family::of(init, |thread| {
                if trace::look_at(thread)? == Tracee::Foreign {
                    // A refusal shows below, unless the thread has ended.
                    hold(thread);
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
                all_rest &= self.bring_to_rest(thread, hold)?;
            }
            at_rest = all_rest.then_some(family.workload);
            if !all_rest {
                thread::sleep(INTERVAL);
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
    fn bring_to_rest(&mut self, thread: &Thread, hold: &dyn Fn(Pid) -> bool) -> io::Result<bool> {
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
        // Its id may have passed to a traced thread that has executed a program.
        let is_moot =
            || matches!(state_of(thread.id), 'Z' | 'X') || trace::look_at(thread.id) != Ok(Tracee::Foreign);
        if hold(thread.id) || is_moot() || hold(thread.id) {
            return Ok(false);
        }
        self.outcome.has_untraced = true;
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

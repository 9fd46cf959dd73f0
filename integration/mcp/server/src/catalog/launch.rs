//! One run of a definition: `aio-run` as a child that cannot outlive its starter, and what it reports.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::{Duration, Instant};

use aio_catalog::Definition;
use aio_profiles::matches;
use aio_sys::process::{StringArray, execute, vfork};
use aio_sys::{Context, Errno, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use rustix::stdio;
use serde::Deserialize;

use super::output::Output;
use crate::sandbox::{TOKEN_VARIABLE, aio_run_path};

/// For a command that was asked to end, so that a back end can clean up.
const GRACE: Duration = Duration::from_secs(1);
pub const FAILED: u8 = 125;

pub struct Launch<'a> {
    pub definition: &'a Definition,
    /// The digest of the stored image.
    pub image: String,
    pub words: &'a [OsString],
    /// For aio-run, over the definition.
    pub flags: &'a [&'a str],
    pub cwd: Option<&'a Path>,
    /// It shares this process's input and process group, and the start of its output is shown as it comes.
    pub is_by_hand: bool,
}

pub enum Order {
    Nothing,
    Signal(i32),
    End,
}

/// Of aio-run's report.
#[derive(Default, Deserialize)]
pub struct Ended {
    pub exit_code: u8,
    pub timed_out: bool,
    pub oom_killed: Option<bool>,
    /// Why the command never ran.
    pub error: Option<String>,
}

/// Killed and reaped when it is dropped.
struct Child {
    pid: Pid,
    is_reaped: bool,
}

impl Child {
    fn signal(&self, signal: i32) {
        let _ = aio_sys::process::send_signal(self.pid.as_raw_pid(), signal);
    }

    /// As a shell gives the status.
    fn wait(&mut self) -> io::Result<u8> {
        self.is_reaped = true;
        let ended = rustix::io::retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()))?;
        let status = ended
            .and_then(|(_, status)| status.exit_status().or(status.terminating_signal().map(|n| 128 + n)));
        Ok(status.map_or(FAILED, |status| status as u8))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.signal(libc::SIGKILL);
            let _ = self.wait();
        }
    }
}

/// No path on disk is involved, so what aio-run reads is what was verified.
fn in_memory(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"catalog", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes()).map(|()| file)
}

fn strings(all: impl Iterator<Item = OsString>) -> io::Result<StringArray> {
    Ok(StringArray::new(all.map(|text| CString::new(text.into_vec())).collect::<Result<_, _>>()?))
}

impl Launch<'_> {
    /// Whenever `wake` can be read, `ask` reads it and says what to do.
    pub fn run(&self, wake: BorrowedFd<'_>, ask: impl FnMut() -> Order) -> Result<(Ended, Output)> {
        let program = aio_run_path()?;
        let run = || {
            let mut files =
                vec![("--report", in_memory("")?), ("--profile", in_memory(&self.definition.profile())?)];
            files.extend(
                self.definition
                    .seccomp
                    .as_deref()
                    .map(in_memory)
                    .transpose()?
                    .map(|file| ("--seccomp", file)),
            );
            let [(stdout, its_stdout), (stderr, its_stderr)] =
                [pipe_with(PipeFlags::CLOEXEC)?, pipe_with(PipeFlags::CLOEXEC)?];
            let mut child = self.start(&program, &files, [its_stdout, its_stderr])?;
            let output = self.follow(&child, [stdout, stderr], wake, ask)?;
            let (exit_code, mut report) = (child.wait()?, &files[0].1);
            report.rewind()?;
            let ended = serde_json::from_reader(io::BufReader::new(report));
            let ended = ended.unwrap_or_else(|_| {
                let said =
                    output.texts().0[1].lines().next_back().map(|line| line.replacen("aio-run: ", "", 1));
                Ended { error: said.filter(|_| exit_code == FAILED), ..Ended::default() }
            });
            io::Result::Ok((Ended { exit_code, ..ended }, output))
        };
        run().context(|| "cannot run aio-run")
    }

    /// The caller's own, without what the default profile would pass on unasked.
    fn environment(&self) -> impl Iterator<Item = OsString> {
        let (policy, chosen) = (&self.definition.policy, self.definition.variables());
        let defaults = &policy.env[..policy.default_env_count];
        std::env::vars_os().filter_map(move |(name, value)| {
            let is_in = |list: &[aio_profiles::EnvVar]| {
                list.iter().any(|known| matches(&known.name, name.as_bytes()))
            };
            (name != TOKEN_VARIABLE && (is_in(chosen) || !is_in(defaults)))
                .then(|| [name, value].join("=".as_ref()))
        })
    }

    /// A fork would copy the server's page tables, and `posix_spawn` cannot tie the child to this thread.
    fn start(
        &self,
        program: &Path,
        files: &[(&str, File)],
        [stdout, stderr]: [OwnedFd; 2],
    ) -> io::Result<Child> {
        let mut arguments: Vec<OsString> =
            vec![program.into(), "--defined".into(), format!("--image={}", self.image).into()];
        arguments.extend(
            files.iter().map(|(flag, file)| format!("{flag}=/proc/self/fd/{}", file.as_raw_fd()).into()),
        );
        // Without words, the image's own command runs.
        let rest =
            (!self.words.is_empty()).then_some("--entrypoint=").into_iter().chain(self.flags.iter().copied());
        arguments.extend(rest.chain(["--"]).map(Into::into).chain(self.words.iter().cloned()));
        let (arguments, environment) = (strings(arguments.into_iter())?, strings(self.environment())?);
        let path = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (program, cwd) = (path(program)?, self.cwd.map(path).transpose()?);
        let null = (!self.is_by_hand).then(|| File::open("/dev/null")).transpose()?;
        let (starter, mut failure) = (process::getpid(), None);
        let of_nix = |error| Errno::from_raw_os_error(error as i32);
        let set_up = || {
            unshare(CloneFlags::CLONE_FILES).map_err(of_nix)?;
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(starter) {
                return Err(Errno::SRCH);
            }
            if let Some(null) = &null {
                // It must not reach a terminal that the server has.
                process::setsid().and_then(|_| stdio::dup2_stdin(null))?;
            }
            stdio::dup2_stdout(&stdout).and_then(|()| stdio::dup2_stderr(&stderr))?;
            files.iter().try_for_each(|(_, file)| fcntl_setfd(file, FdFlags::empty()))?;
            cwd.as_deref().map_or(Ok(()), process::chdir)?;
            SigSet::empty().thread_set_mask().map_err(of_nix)
        };
        let pid = vfork(|| {
            failure = Some(set_up().err().unwrap_or_else(|| execute(&program, &arguments, &environment)));
            FAILED
        })?;
        let child = Child { pid, is_reaped: false };
        failure.map_or(Ok(child), |errno| Err(errno.into()))
    }

    /// Returns once the child has ended and its output is read.
    fn follow(
        &self,
        child: &Child,
        pipes: [OwnedFd; 2],
        wake: BorrowedFd<'_>,
        mut ask: impl FnMut() -> Order,
    ) -> io::Result<Output> {
        let end = process::pidfd_open(child.pid, PidfdFlags::empty())?;
        let (mut pipes, mut output, mut buffer) =
            (pipes.map(Some), Output::default(), Vec::with_capacity(64 << 10));
        let (sinks, mut deadline) = ([stdio::stdout(), stdio::stderr()], None::<Instant>);
        loop {
            let sink = |at: usize| pipes[at].as_ref().filter(|_| self.is_by_hand).map(|_| sinks[at]);
            let source = |at: usize| pipes[at].as_ref().map(AsFd::as_fd);
            let watched = [source(0), source(1), sink(0), sink(1), Some(wake), Some(end.as_fd())];
            let ready =
                wait_for(watched, deadline.map(|time| time.saturating_duration_since(Instant::now())))?;
            for at in [0, 1] {
                buffer.clear();
                if let Some(pipe) = pipes[at].as_ref().filter(|_| ready[at]) {
                    rustix::io::retry_on_intr(|| {
                        rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut buffer))
                    })?;
                }
                let start = output.add(at, &buffer);
                let is_shown = !self.is_by_hand || show(at, start).is_ok();
                // When its reader has gone, as in `| head`, the command must learn of it.
                if ready[at] && buffer.is_empty() || ready[2 + at] || !is_shown {
                    pipes[at] = None;
                }
            }
            if ready[5] && !ready[0] && !ready[1] {
                return Ok(output);
            }
            match if ready[4] { ask() } else { Order::Nothing } {
                Order::Signal(signal) => child.signal(signal),
                Order::End if deadline.is_none() => {
                    child.signal(libc::SIGTERM);
                    deadline = Some(Instant::now() + GRACE);
                }
                _ if deadline.take_if(|time| *time <= Instant::now()).is_some() => {
                    child.signal(libc::SIGKILL)
                }
                _ => {}
            }
        }
    }
}

/// Writes to this process's own stream of that number, from 0 for the output.
pub fn show(stream: usize, bytes: &[u8]) -> io::Result<()> {
    match stream {
        _ if bytes.is_empty() => Ok(()),
        0 => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        _ => io::stderr().write_all(bytes),
    }
}

/// The third and the fourth are watched only for the loss of their readers.
fn wait_for(watched: [Option<BorrowedFd<'_>>; 6], limit: Option<Duration>) -> io::Result<[bool; 6]> {
    let present = || watched.iter().enumerate().filter_map(|(at, fd)| Some((at, (*fd)?)));
    let events = |at| if matches!(at, 2 | 3) { PollFlags::empty() } else { PollFlags::IN };
    let mut fds = Vec::from_iter(present().map(|(at, fd)| PollFd::from_borrowed_fd(fd, events(at))));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    rustix::io::retry_on_intr(|| poll(&mut fds, limit.as_ref()))?;
    let mut ready = [false; 6];
    present().zip(&fds).for_each(|((at, _), fd)| ready[at] = !fd.revents().is_empty());
    Ok(ready)
}

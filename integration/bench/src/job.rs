//! One command: spawned with no shell, timed until it exits, and an error unless it succeeds.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// A command that stays silent for this long is taken to hang.
const PATIENCE: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns Ctrl-C and its kin into an error from the next command, so that the scratch folder is removed.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

fn stop_if_interrupted() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

#[derive(Clone)]
pub struct Job {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(&'static str, OsString)>,
    directory: PathBuf,
}

impl Job {
    /// Starts from an empty environment. `program` is absolute, so that no search is timed.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self { program: program.as_ref().into(), args: Vec::new(), env: Vec::new(), directory: "/".into() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    pub fn directory(mut self, directory: &Path) -> Self {
        self.directory = directory.into();
        self
    }

    /// Returns the time from spawn to exit.
    pub fn run(&self) -> Result<Duration> {
        let mut command = self.command()?;
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let began = Instant::now();
        let mut running = self.spawn(command)?;
        let (status, stderr) = running.wait()?;
        let elapsed = began.elapsed();
        self.judge(status, &stderr)?;
        Ok(elapsed)
    }

    /// Returns the standard output.
    pub fn output(&self) -> Result<String> {
        let output = self.command()?.output().with_context(|| format!("cannot run {self}"))?;
        self.judge(output.status, &output.stderr)?;
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    /// Starts a command that runs until its standard input closes.
    pub fn start(&self) -> Result<Running<'_>> {
        let mut command = self.command()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        self.spawn(command)
    }

    fn command(&self) -> Result<Command> {
        stop_if_interrupted()?;
        // In a static build `Command::current_dir` can turn `posix_spawn` into a slower fork, which
        // would be added to every contender and pull the ratios towards 1.
        std::env::set_current_dir(&self.directory)
            .with_context(|| format!("cannot enter {}", self.directory.display()))?;
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(self.env.iter().cloned()).stderr(Stdio::piped());
        Ok(command)
    }

    fn spawn(&self, mut command: Command) -> Result<Running<'_>> {
        let child = command.spawn().with_context(|| format!("cannot run {self}"))?;
        Ok(Running { job: self, child })
    }

    fn await_any(&self, watched: &mut [PollFd]) -> Result<()> {
        let ready = poll(watched, Some(&PATIENCE));
        stop_if_interrupted()?;
        ensure!(ready? > 0, "{self} hangs");
        Ok(())
    }

    fn judge(&self, status: ExitStatus, stderr: &[u8]) -> Result<()> {
        stop_if_interrupted()?;
        ensure!(status.success(), "{self} failed ({status})\n{}", String::from_utf8_lossy(stderr).trim_end());
        Ok(())
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "`{}", self.program.display())?;
        self.args.iter().try_for_each(|arg| write!(out, " {}", arg.display()))?;
        write!(out, "`")
    }
}

/// A started command, which is killed if it is dropped unfinished.
pub struct Running<'a> {
    job: &'a Job,
    pub child: Child,
}

impl Running<'_> {
    /// Waits for the first byte on standard output, by which the command shows that it is under way.
    pub fn await_output(&mut self) -> Result<()> {
        let stdout = self.child.stdout.as_mut().context("standard output is not a pipe")?;
        self.job.await_any(&mut [PollFd::new(stdout, PollFlags::IN)])?;
        if stdout.read(&mut [0])? == 0 {
            self.finish()?;
            bail!("{} ended with no output", self.job);
        }
        Ok(())
    }

    /// Does not reap the process, so [`Self::finish`] can still judge it.
    pub fn is_alive(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(None))
    }

    /// Closes standard input and expects a successful exit.
    pub fn finish(&mut self) -> Result<()> {
        drop(self.child.stdin.take());
        let (status, stderr) = self.wait()?;
        self.job.judge(status, &stderr)
    }

    /// Collects standard error until the process exits. Waiting for the pipe to close instead would
    /// charge a sandbox for helpers that outlive it, which its caller does not wait for.
    fn wait(&mut self) -> Result<(ExitStatus, Vec<u8>)> {
        let process = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
        let mut stderr = self.child.stderr.take().context("standard error is not a pipe")?;
        rustix::io::ioctl_fionbio(&stderr, true)?;
        let (mut text, mut pipe_open, mut exited) = (Vec::new(), true, false);
        while !exited {
            let mut watched = [PollFd::new(&process, PollFlags::IN), PollFd::new(&stderr, PollFlags::IN)];
            self.job.await_any(&mut watched[..1 + usize::from(pipe_open)])?;
            exited = !watched[0].revents().is_empty();
            match stderr.read_to_end(&mut text) {
                Ok(_) => pipe_open = false,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok((self.child.wait()?, text))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // Both calls do nothing once the child has been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Job {
        Job::new("/bin/sh").args(["-c", script])
    }

    #[test]
    fn a_failure_carries_the_status_and_standard_error() {
        let error = shell("echo $((6 * 7)) >&2; exit 3").run().unwrap_err().to_string();
        assert!(error.ends_with("(exit status: 3)\n42"), "{error}");
    }

    #[test]
    fn more_standard_error_than_a_pipe_holds_does_not_block() {
        shell("printf %1000000s x >&2").run().unwrap();
    }
}

//! Calls of the `docker` client, each with a time limit, to one engine on this machine.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use aio_sys::process::{die_with_caller, reset_signal};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::Deserialize;

/// For a question.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// For making or removing a container.
const ACT_WITHIN: Duration = Duration::from_secs(120);
/// Meanwhile, how often the engine is asked whether it is still there.
const ASK_EVERY: Duration = Duration::from_secs(2);
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const MAX_QUOTED_CHARS: usize = 1000;
/// It cannot exist, so the client has no settings: those would add proxies, credentials and hooks to a run.
const NO_SETTINGS: &str = "/proc/self/no-settings";
const REMEDY: &str = "start the engine, or name its socket in DOCKER_HOST";

pub struct Client {
    program: PathBuf,
    pub host: String,
    /// It has left a question unanswered, so this run does not wait for it again.
    is_frozen: Cell<bool>,
}

/// What `docker info` tells.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Info {
    pub server_version: String,
    pub memory_limit: bool,
    pub swap_limit: bool,
    pub cpu_cfs_quota: bool,
    pub pids_limit: bool,
    kernel_version: String,
    security_options: Option<Vec<String>>,
    server_errors: Option<Vec<String>>,
}

impl Info {
    pub fn has(&self, security_option: &str) -> bool {
        let name = format!("name={security_option}");
        self.security_options.iter().flatten().any(|option| option.split(',').next() == Some(&name))
    }
}

impl Client {
    pub fn connect(program: &Path) -> Result<(Self, Info)> {
        let client = Self { program: program.into(), host: chosen_host(program)?, is_frozen: false.into() };
        let host = &client.host;
        if !host.starts_with("unix://") {
            return Err(Error::new(format!("the Docker engine at {host} is not local"))
                .with_remedy("name a unix:// socket in DOCKER_HOST, or choose a context that has one"));
        }
        let ask = || {
            let answer = client.ask(["info", "--format", "{{json .}}"])?;
            let info: Info = serde_json::from_str(&answer).map_err(|error| Error::new(error.to_string()))?;
            // Older clients succeed without an engine.
            info.server_errors.iter().flatten().try_for_each(|error| Err(Error::new(error)))?;
            Result::<Info>::Ok(info)
        };
        let info = ask()
            .context(|| format!("cannot reach the Docker engine at {host}"))
            .map_err(|error| error.with_remedy(REMEDY))?;
        if info.kernel_version != rustix::system::uname().release().to_string_lossy() {
            let kernel = &info.kernel_version;
            return Err(Error::new(format!(
                "the Docker engine at {host} is not local: it runs on Linux {kernel}"
            ))
            .with_remedy("use an engine that runs on this machine's kernel, and not in a virtual machine"));
        }
        Ok((client, info))
    }

    pub fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--config", NO_SETTINGS, "--host", &self.host]).args(arguments).stdin(Stdio::null());
        let is_setting = |name: &str| name.starts_with("DOCKER_") && name != "DOCKER_API_VERSION";
        for name in
            aio_sys::process::variable_names().iter().filter(|name| name.to_str().is_some_and(is_setting))
        {
            command.env_remove(name);
        }
        command
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen.get()
    }

    fn check_not_frozen(&self) -> Result<()> {
        if self.is_frozen() {
            fail!("the Docker engine gave no answer within {} s", ANSWER_WITHIN.as_secs());
        }
        Ok(())
    }

    /// For what the engine can answer at once.
    pub fn ask(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        self.check_not_frozen()?;
        let mut call = Call::start(self.command(arguments))?;
        self.is_frozen.set(call.wait_or(None, ANSWER_WITHIN)?.is_none());
        self.check_not_frozen().and_then(|()| call.finish(Duration::ZERO))
    }

    /// Waits for a call that makes or removes a container, for as long as the engine answers questions.
    pub fn wait_for(&self, call: &Call, other: Option<BorrowedFd<'_>>) -> Result<Woken> {
        let deadline = Instant::now() + ACT_WITHIN;
        while Instant::now() < deadline {
            if let Some(woken) = call.wait_or(other, ASK_EVERY)? {
                return Ok(woken);
            }
            // If the engine has ended instead, so does the call.
            self.ask(["version"]).map(drop).or_else(|_| self.check_not_frozen())?;
        }
        fail!("the Docker engine did not finish within {} s", ACT_WITHIN.as_secs())
    }

    /// The same up to the call's end. Returns its output.
    pub fn finish(&self, call: &mut Call) -> Result<String> {
        self.wait_for(call, None).and_then(|_| call.finish(Duration::ZERO))
    }
}

fn chosen_host(program: &Path) -> Result<String> {
    let given = |name| env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(host) = given("DOCKER_HOST") {
        return Ok(host);
    }
    let mut command = Command::new(program);
    command.args(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}", "--"]).stdin(Stdio::null());
    // To an older client, even an empty DOCKER_HOST overrides the context.
    command.args(given("DOCKER_CONTEXT")).env_remove("DOCKER_HOST");
    let host = Call::start(command)?.finish(ANSWER_WITHIN).context(|| "cannot read Docker's context")?;
    Ok(host.trim().into())
}

#[derive(PartialEq)]
pub enum Woken {
    ByEnd,
    ByOther,
}

/// A program that is killed if it is dropped unfinished.
pub struct Call {
    child: Child,
    pidfd: OwnedFd,
    output: File,
    errors: File,
}

impl Call {
    pub fn start(command: Command) -> Result<Self> {
        Self::writing_to(command, None)
    }

    pub fn writing_to(mut command: Command, pipe: Option<io::PipeWriter>) -> Result<Self> {
        let mut start = || {
            // Ignored, it would take the exit status away.
            reset_signal(Signal::SIGCHLD)?;
            let file = || memfd_create(c"docker", MemfdFlags::CLOEXEC).map(File::from);
            let (output, errors) = (file()?, file()?);
            command.stdout(output.try_clone()?).stderr(errors.try_clone()?);
            pipe.as_ref().map(io::PipeWriter::try_clone).transpose()?.map(|pipe| command.stdout(pipe));
            // The terminal's signals are for the command.
            let child = die_with_caller(command.process_group(0)).spawn()?;
            let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
            io::Result::Ok(Self { child, pidfd, output, errors })
        };
        start().context(|| format!("cannot run {}", escaped(command.get_program())))
    }

    /// Waits for its end, or for `other` to be readable. `None` once the time is up.
    fn wait_or(&self, other: Option<BorrowedFd<'_>>, limit: Duration) -> Result<Option<Woken>> {
        let watched = [self.pidfd.as_fd()].into_iter().chain(other);
        let mut watched: Vec<_> = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let seconds = Timespec { tv_sec: limit.as_secs().cast_signed(), tv_nsec: 0 };
        let ready =
            rustix::io::retry_on_intr(|| poll(&mut watched, Some(&seconds))).context(|| "cannot wait")?;
        Ok((ready > 0).then(|| if watched[0].revents().is_empty() { Woken::ByOther } else { Woken::ByEnd }))
    }

    /// Returns its output. The error has its own words.
    pub fn finish(&mut self, limit: Duration) -> Result<String> {
        if self.wait_or(None, limit)?.is_none() {
            fail!("no answer within {} s", limit.as_secs());
        }
        match self.child.wait().context(|| "cannot wait")? {
            status if status.success() => Ok(text_of(&self.output)),
            status => Err(Error::new(self.complaint().unwrap_or_else(|| status.to_string()))),
        }
    }

    /// What it has written to standard error so far, as one line.
    pub fn complaint(&self) -> Option<String> {
        let text = text_of(&self.errors);
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.contains(" --help'"));
        let line = lines.collect::<Vec<_>>().join(" ");
        (!line.is_empty()).then(|| line.chars().take(MAX_QUOTED_CHARS).collect())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &File) -> String {
    let mut bytes = vec![0; MAX_OUTPUT_BYTES];
    let length = file.read_at(&mut bytes, 0).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into()
}

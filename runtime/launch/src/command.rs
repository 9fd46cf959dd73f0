//! Finding and executing the command, under its filter.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::process::{StringArray, execute, reset_signal, vfork};
use aio_sys::seccomp::{self, Listener};
use aio_sys::text::escaped;
use aio_sys::{Cause, Context, Errno, Error, Kind, Result, Root, fail};
use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, accessat, open, stat};
use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, setpgid, setrlimit};

use crate::account::Account;
use crate::plan::{Confinement, Process};

pub struct Command {
    pub pid: Pid,
    pub listener: Option<Listener>,
}

/// Makes `fd` standard stream `number`.
pub fn set_stream(number: usize, fd: BorrowedFd<'_>) -> Result<()> {
    match number {
        0 => rustix::stdio::dup2_stdin(fd),
        1 => rustix::stdio::dup2_stdout(fd),
        _ => rustix::stdio::dup2_stderr(fd),
    }
    .context(|| "cannot connect a standard stream")
}

/// Makes `cwd` the working directory. It follows no link of `/proc`, since one to a descriptor could lead out
/// of the root.
pub fn enter(root: &Root, cwd: &Path) -> Result<()> {
    root.resolve(cwd, OFlags::PATH | OFlags::DIRECTORY)
        .and_then(rustix::process::fchdir)
        .context(|| format!("cannot enter {}", escaped(cwd)))
        .map_err(|error| error.with_kind(Kind::NoWorkingDirectory))
}

/// A command that has been found, with all that starting it takes.
pub struct Program {
    name: OsString,
    path: PathBuf,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    max_tasks: Option<u64>,
    terminal: Option<OwnedFd>,
}

impl Program {
    /// It will be a job of its own, in the foreground of `terminal`.
    pub fn find(process: &Process, terminal: Option<&OwnedFd>) -> Result<Self> {
        let Some(name) = process.argv.first() else { fail!("there is no command to run") };
        let c_strings =
            |strings: &[OsString]| strings.iter().map(|text| c_string(text)).collect::<Result<_>>();
        Ok(Self {
            name: name.clone(),
            path: find(name, &process.env)?,
            arguments: c_strings(&process.argv)?,
            environment: c_strings(&process.env)?,
            max_tasks: process.max_tasks,
            terminal: terminal
                .map(OwnedFd::try_clone)
                .transpose()
                .context(|| "cannot pass on the terminal")?,
        })
    }

    pub fn with_home(mut self, home: Option<OsString>) -> Result<Self> {
        let variable = |home: OsString| c_string(&OsString::from_iter([OsStr::new("HOME="), &home]));
        self.environment.extend(home.map(variable).transpose()?);
        Ok(self)
    }

    /// Turns this process into the command. From `last_step` on, it makes no call but `execve`.
    pub fn execute(mut self, last_step: impl FnOnce() -> Result<()>) -> Result<Infallible> {
        let (program, arguments, environment) = self.take_strings()?;
        reset_signals()?;
        last_step()?;
        Err(failed_to_execute(&self.name, &self.path, execute(&program, &arguments, &environment)))
    }

    fn take_strings(&mut self) -> Result<(CString, StringArray, StringArray)> {
        let [arguments, environment] = [&mut self.arguments, &mut self.environment]
            .map(|strings| StringArray::new(std::mem::take(strings)));
        Ok((c_string(self.path.as_os_str())?, arguments, environment))
    }

    /// `last_step` runs in the new process, which until it executes shares this one's memory and descriptors.
    pub fn spawn(mut self, mut last_step: impl FnMut() -> Result<()>) -> Result<Pid> {
        let (program, arguments, environment) = self.take_strings()?;
        let (mut prepared, mut execute_errno) = (Ok(()), None);
        let pid = vfork(|| {
            prepared = self.prepare().and_then(|()| last_step());
            if prepared.is_ok() {
                execute_errno = Some(execute(&program, &arguments, &environment));
            }
            1
        })
        .context(|| "cannot start the command's process")?;
        prepared?;
        execute_errno.map_or(Ok(pid), |errno| Err(failed_to_execute(&self.name, &self.path, errno)))
    }

    fn prepare(&self) -> Result<()> {
        setpgid(None, None).context(|| "cannot make a process group")?;
        if let Some(terminal) = &self.terminal {
            // A background group may do this only with SIGTTOU blocked.
            SigSet::all().thread_set_mask().context(|| "cannot block signals")?;
            rustix::termios::tcsetpgrp(terminal, getpid())
                .context(|| "cannot take the terminal's foreground")?;
        }
        reset_signals()?;
        let Some(wanted) = self.max_tasks else { return Ok(()) };
        let limit = Some(getrlimit(Resource::Nproc).maximum.map_or(wanted, |present| present.min(wanted)));
        setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })
            .context(|| "cannot limit processes")
    }
}

/// The caller ignores SIGPIPE, and may block others.
fn reset_signals() -> Result<()> {
    reset_signal(Signal::SIGPIPE)
        .and_then(|()| SigSet::empty().thread_set_mask())
        .context(|| "cannot reset signals")
}

/// The user's home in the root's `/etc/passwd`, if the environment names none.
pub fn missing_home(process: &Process, root: &Root) -> Option<OsString> {
    if process.env.iter().any(|variable| variable.as_bytes().starts_with(b"HOME=")) {
        return None;
    }
    Some(
        Account::find(root, process.uid)
            .map(|account| account.home)
            .filter(|home| !home.is_empty())
            .unwrap_or("/".into()),
    )
}

/// Installs the command's filter on the calling thread.
pub fn install_filter(
    Confinement { seccomp: plain, seccomp_with_listener, .. }: &Confinement,
) -> Result<Option<Listener>> {
    let listening = seccomp_with_listener
        .as_ref()
        .map(|filter| seccomp::install_with_listener(&filter.program, filter.flags));
    match (listening, plain) {
        (None, None) => Ok(None),
        (None | Some(Err(Errno::BUSY)), Some(plain)) => {
            seccomp::install(&plain.program, plain.flags).map(|()| None)
        }
        (Some(installed), _) => installed.map(Some),
    }
    .context(|| "cannot install the seccomp filter")
}

fn c_string(text: &OsStr) -> Result<CString> {
    CString::new(text.as_bytes()).map_err(|_| Error::new(format!("{} holds a NUL byte", escaped(text))))
}

/// Searches the command's `PATH` as a shell does, passing over what cannot be executed.
fn find(name: &OsStr, env: &[OsString]) -> Result<PathBuf> {
    let candidates = if name.as_bytes().contains(&b'/') || name.is_empty() {
        vec![PathBuf::from(name)]
    } else {
        let path = env.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"PATH="));
        std::env::split_paths(OsStr::from_bytes(path.unwrap_or(b"/usr/bin:/bin")))
            .map(|dir| dir.join(name))
            .collect()
    };
    let mut refusal = None;
    for candidate in candidates {
        let named_exactly = candidate == Path::new(name);
        match stat(&candidate).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
            Ok(FileType::Directory) if named_exactly => refusal = Some(Errno::ISDIR),
            Ok(FileType::Directory) | Err(Errno::NOENT | Errno::NOTDIR) => {}
            Ok(_) => match accessat(CWD, &candidate, Access::EXEC_OK, AtFlags::EACCESS) {
                Ok(()) => return Ok(candidate),
                Err(errno) => refusal = refusal.or(Some(errno)),
            },
            Err(errno) => refusal = refusal.or(named_exactly.then_some(errno)),
        }
    }
    let missing =
        || Error::new(format!("{}: command not found", escaped(name))).with_kind(Kind::CommandNotFound);
    Err(refusal.map_or_else(missing, |errno| not_executable(name, errno)))
}

fn not_executable(name: &OsStr, errno: Errno) -> Error {
    errno.explain(format!("cannot execute {}", escaped(name))).with_kind(Kind::CommandNotExecutable)
}

/// The file at `path` exists and may be executed, so the kernel's reason needs explaining.
fn failed_to_execute(name: &OsStr, path: &Path, errno: Errno) -> Error {
    let mut start = [0; 256];
    let _ = open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut start));
    let line = start.split(|byte| *byte == b'\n').next().and_then(|line| line.strip_prefix(b"#!"));
    let reason = match (errno, line) {
        (Errno::NOENT, Some(line)) if line.ends_with(b"\r") => {
            "it has CRLF line endings, so its #! line names no interpreter".into()
        }
        (Errno::NOENT, Some(line)) => format!(
            "its interpreter, {}, is not in the sandbox",
            escaped(OsStr::from_bytes(line.trim_ascii()))
        ),
        (Errno::NOENT, None) => "the loader that it names is not in the sandbox".into(),
        (Errno::NOEXEC, _) => "it is not a program for this machine, and has no #! line".into(),
        _ => return not_executable(name, errno),
    };
    Error::new(format!("cannot execute {}: {reason}", escaped(name))).with_kind(Kind::CommandNotExecutable)
}

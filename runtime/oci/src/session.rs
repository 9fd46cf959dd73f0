//! Launches a process and connects it to the caller, for `create`, `run` and `exec` alike.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use aio_launch::plan::Namespace;
use aio_launch::streams::Streams;
use aio_launch::{Handles, Plan, Running, Terminal, launch};
use aio_sys::text::escaped;
use aio_sys::{Cause, Context, Errno, Error, Kind, Result, fail};
use rustix::process::Pid;
use rustix::termios::Winsize;
use serde_json::json;

use crate::args::Connections;
use crate::config::{self, Config};
use crate::foreground::Foreground;
use crate::hooks::State;
use crate::sockets::deliver;

pub struct Session<'a> {
    connections: &'a Connections,
    pid_file: Option<PathBuf>,
    is_detached: bool,
    /// The size, if the process has a terminal.
    terminal: Option<Option<Winsize>>,
    /// What the pidfd socket is told of the process.
    kind: &'static str,
    pub foreground: Option<Foreground>,
}

impl<'a> Session<'a> {
    /// The path of the pid file is relative to the present working directory.
    pub fn new(connections: &'a Connections, is_detached: bool, kind: &'static str) -> Result<Self> {
        // Were it ignored, children would leave no status.
        aio_sys::process::reset_signal(nix::sys::signal::Signal::SIGCHLD)
            .context(|| "cannot watch for children")?;
        let pid_file = connections
            .pid_file
            .as_ref()
            .map(std::path::absolute)
            .transpose()
            .context(|| "cannot use --pid-file")?;
        Ok(Self { connections, pid_file, is_detached, terminal: None, kind, foreground: None })
    }

    /// Checks that the flags suit `process`, before anything is made for it.
    pub fn prepare(&mut self, process: Option<&config::Process>, plan: &Plan) -> Result<()> {
        let size = |size: &config::ConsoleSize| Winsize {
            ws_row: size.height,
            ws_col: size.width,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let process = process.filter(|process| process.terminal == Some(true));
        self.terminal = process.map(|process| process.console_size.as_ref().map(size));
        match (self.terminal.is_some() && self.is_detached, self.connections.console_socket.is_some()) {
            (true, false) => fail!("a detached process with a terminal needs --console-socket"),
            (false, true) => fail!("--console-socket is only for a detached process with a terminal"),
            _ => {}
        }
        let is_other_user = plan.process.uid != 0 || plan.has(Namespace::User);
        if !self.is_detached {
            self.foreground = Some(Foreground::new(self.terminal.is_some(), is_other_user)?);
        } else if is_other_user && self.terminal.is_none() {
            Streams::open_pipes_to_other_users();
        }
        Ok(())
    }

    /// Returns once the process waits to be started, and the caller has all that it asked for.
    pub fn launch(&mut self, plan: &Plan, handles: Handles<'_>) -> Result<Running> {
        let streams = self.foreground.as_ref().map(Foreground::streams).unwrap_or_default();
        let terminal = self.terminal.map(|size| Terminal { streams: [true; 3], modes: None, size });
        let mut running = launch(plan, &Handles { streams, terminal, ..handles })
            .map_err(|error| for_engines(error, plan))?;
        if let Some(path) = &self.connections.pidfd_socket {
            deliver("pidfd socket", path, self.kind.as_bytes(), running.pidfd())?;
        }
        let master = running.terminal.take();
        if let Some((path, master)) = self.connections.console_socket.as_ref().zip(master.as_ref()) {
            deliver("console socket", path, b"/dev/pts/ptmx", master.as_fd())?;
        }
        self.foreground.as_mut().map_or(Ok(()), |foreground| foreground.connect(master))?;
        self.pid_file.as_ref().map_or(Ok(()), |path| write_pid_file(path, running.process().pid))?;
        Ok(running)
    }
}

/// Engines choose between the statuses 126 and 127 by the words of the error.
fn for_engines(error: Error, plan: &Plan) -> Error {
    let name = plan.process.argv.first().map_or(OsStr::new(""), |name| name);
    match error.kind {
        Kind::CommandNotFound if name.as_encoded_bytes().contains(&b'/') => {
            Errno::NOENT.explain(format!("cannot execute {}", escaped(name)))
        }
        Kind::CommandNotFound => {
            Error::new(format!("cannot execute {}: executable file not found in $PATH", escaped(name)))
        }
        Kind::CommandNotExecutable if error.errno() == Some(Errno::ISDIR) => {
            Errno::ACCESS.explain(error.to_string())
        }
        _ => error,
    }
}

/// A reader never sees it half-written.
fn write_pid_file(path: &Path, pid: Pid) -> Result<()> {
    let staged = path.with_file_name(format!(".{pid}.pid"));
    let written = fs::File::create_new(&staged).and_then(|mut file| {
        let written = file.write_all(pid.to_string().as_bytes()).and_then(|()| fs::rename(&staged, path));
        written.inspect_err(|_| drop(fs::remove_file(&staged)))
    });
    written.context(|| format!("cannot write the pid file {}", escaped(path)))
}

/// Gives a seccomp agent the listener of process `pid`.
pub fn send_listener(config: &Config, state: &State<'_>, pid: Pid, listener: BorrowedFd<'_>) -> Result<()> {
    let Some((path, metadata)) = config.linux.seccomp.as_ref().and_then(|profile| profile.listener()) else {
        fail!("the seccomp profile names no listenerPath");
    };
    let mut message = json!({"ociVersion": crate::SPEC_VERSION, "fds": ["seccompFd"], "pid": pid.as_raw_pid(), "state": state});
    if let Some(metadata) = metadata {
        message["metadata"] = metadata.into();
    }
    deliver("seccomp agent at", path, message.to_string().as_bytes(), listener)
}

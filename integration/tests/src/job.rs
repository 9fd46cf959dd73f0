//! A running command, on pipes or on a terminal, with a deadline on every wait.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::Outcome;

/// Far above what any step takes, so that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The command leads a session of its own. Dropping the job kills that process group, and nothing else.
pub struct Job {
    description: String,
    child: Child,
    pidfd: OwnedFd,
    input: Option<File>,
    /// Standard output and standard error. A terminal is the first.
    outputs: [Output; 2],
    /// How much of standard output has been awaited.
    cursor: usize,
    reaped: bool,
}

#[derive(Default)]
struct Output {
    open: Option<File>,
    bytes: Vec<u8>,
}

impl Job {
    pub(crate) fn on_pipes(command: Command, uid: u32, description: String) -> Self {
        let (stdin, input) = pipe_of(uid);
        let mut job = Self::on_input(command, uid, description, stdin);
        job.input = Some(input.into());
        job
    }

    pub(crate) fn on_input(mut command: Command, uid: u32, description: String, stdin: OwnedFd) -> Self {
        let [(output, stdout), (errors, stderr)] = [uid; 2].map(pipe_of);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        Self::start(command, description, None, [Some(output), Some(errors)])
    }

    pub(crate) fn on_terminal(mut command: Command, uid: u32, description: String) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, size(24, 200)).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        fchown(&slave, Some(uid), None).unwrap();
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        Self::start(command, description, Some(master.try_clone().unwrap()), [Some(master), None])
    }

    fn start(
        mut command: Command,
        description: String,
        input: Option<OwnedFd>,
        outputs: [Option<OwnedFd>; 2],
    ) -> Self {
        let child = command.spawn().expect("the command starts");
        Self {
            description,
            pidfd: pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap(),
            child,
            input: input.map(Into::into),
            outputs: outputs.map(|fd| Output { open: fd.map(Into::into), bytes: Vec::new() }),
            cursor: 0,
            reaped: false,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        pidfd_send_signal(&self.pidfd, signal).unwrap();
        self
    }

    pub fn send(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.input().write_all(text.as_ref()).unwrap();
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        tcsetwinsize(self.input(), size(rows, columns)).unwrap();
        self
    }

    /// Whether the terminal passes on every key, Ctrl-C included.
    pub fn is_raw(&self) -> bool {
        !tcgetattr(self.input()).unwrap().local_modes.intersects(LocalModes::ICANON | LocalModes::ISIG)
    }

    fn input(&self) -> &File {
        self.input.as_ref().expect("the input is open")
    }

    /// Reads standard output until `text` appears, after whatever was awaited before.
    #[track_caller]
    pub fn awaits(&mut self, text: &str) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let unseen = &self.outputs[0].bytes[self.cursor..];
            if let Some(at) = unseen.windows(text.len()).position(|window| window == text.as_bytes()) {
                self.cursor += at + text.len();
                return self;
            }
            assert!(self.read(deadline), "expected {text:?} on stdout\n{}", self.outcome(-1));
        }
    }

    /// The next line of standard output, after whatever was awaited before.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let start = self.cursor;
        self.awaits("\n");
        String::from_utf8_lossy(&self.outputs[0].bytes[start..self.cursor - 1]).into()
    }

    /// The standard output that has been read so far.
    pub fn output(&self) -> String {
        self.outcome(-1).stdout
    }

    /// Closes the input, and waits until the command has ended and no process holds its output.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        self.input = None;
        let deadline = Instant::now() + PATIENCE;
        while self.read(deadline) {}
        let ended = self.outputs.iter().all(|output| output.open.is_none())
            && ready(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], deadline);
        assert!(ended, "expected an end within {PATIENCE:?}\n{}", self.outcome(-1));
        let status = self.child.wait().unwrap();
        self.reaped = true;
        self.outcome(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap())
    }

    /// Closes the terminal, as closing its window would.
    #[track_caller]
    pub fn hang_up(&mut self) -> Outcome {
        self.outputs[0].open = None;
        self.finish()
    }

    /// Returns false at the end of all output, and at the deadline.
    fn read(&mut self, deadline: Instant) -> bool {
        let open = self.outputs.iter().flat_map(|output| &output.open);
        let mut fds: Vec<_> = open.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        if fds.is_empty() || !ready(&mut fds, deadline) {
            return false;
        }
        let first = fds.iter().position(|fd| !fd.revents().is_empty()).unwrap();
        let output = self.outputs.iter_mut().filter(|output| output.open.is_some()).nth(first).unwrap();
        let mut buffer = [0; 16 << 10];
        match output.open.as_ref().unwrap().read(&mut buffer) {
            Ok(length @ 1..) => output.bytes.extend(&buffer[..length]),
            // A terminal ends with EIO.
            _ => output.open = None,
        }
        true
    }

    fn outcome(&self, code: i32) -> Outcome {
        let [stdout, stderr] =
            self.outputs.each_ref().map(|output| String::from_utf8_lossy(&output.bytes).into());
        Outcome { command: self.description.clone(), code, stdout, stderr }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Once it is reaped, its id may be another process's.
        if !self.reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// The pipe belongs to `uid`, as one that its own shell makes would.
fn pipe_of(uid: u32) -> (OwnedFd, OwnedFd) {
    let (reader, writer) = io::pipe().unwrap();
    fchown(&reader, Some(uid), None).unwrap();
    (reader.into(), writer.into())
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}

pub(crate) fn ready(fds: &mut [PollFd<'_>], deadline: Instant) -> bool {
    deadline.checked_duration_since(Instant::now()).is_some_and(|left| {
        let left = Timespec::try_from(left).unwrap();
        rustix::io::retry_on_intr(|| poll(fds, Some(&left))).unwrap() > 0
    })
}

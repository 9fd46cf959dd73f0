//! The host's side of the door. All that arrives is hostile, and only a parsed requirement gets further.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use aio_packages::Requirement;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, fail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::{socket_acceptconn, socket_peercred};
use rustix::process::{
    Pid, PidfdFlags, Signal, getpgrp, getpid, getppid, kill_current_process_group, kill_process_group,
    pidfd_open,
};

use super::PATIENCE;

const MAX_REQUEST_BYTES: usize = 1024;
/// For the life of the sandbox.
const MAX_REQUESTS: usize = 64;
const MAX_CLIENTS: usize = 16;
/// For a client to send its whole request, and to take each line of the answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
/// Of a line of the build's output.
const MAX_LINE_BYTES: u64 = 8 << 10;
/// Tells the build's error from its progress.
const FAILED: &str = "the request failed: ";

static CLIENTS: AtomicUsize = AtomicUsize::new(0);
static REQUESTS: AtomicUsize = AtomicUsize::new(0);
/// A sandbox gets one build at a time.
static BUILDER: Mutex<()> = Mutex::new(());

pub fn serve() -> Result<()> {
    let cannot = || "cannot serve requests";
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().context(cannot)?);
    if socket_acceptconn(&listener) != Ok(true) {
        fail!("{}: the standard input is not a listening socket", cannot());
    }
    let Some(parent) = watch_parent(&listener).context(cannot)? else { return Ok(()) };
    listener.set_nonblocking(true).context(cannot)?;
    loop {
        let mut watched = [PollFd::new(&parent, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None)).context(cannot)?;
        if !watched[0].revents().is_empty() {
            return Ok(());
        }
        match listener.accept() {
            Ok((stream, _)) => admit(stream),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionAborted) => {}
            Err(error) => return Err(error).context(cannot),
        }
    }
}

/// `None` if the parent has died already, in which case whoever made the socket is gone.
fn watch_parent(listener: &UnixListener) -> Result<Option<OwnedFd>, Errno> {
    let watch = |pid| match pidfd_open(pid, PidfdFlags::empty()) {
        Err(Errno::SRCH) => Ok(None),
        opened => opened.map(Some),
    };
    let parent = watch(getppid().ok_or(Errno::SRCH)?)?;
    Ok(watch(socket_peercred(listener)?.pid)?.and(parent))
}

/// Holds one of the places for clients.
struct Client {
    stream: UnixStream,
    /// It has stopped reading, and is not waited for again.
    is_deaf: bool,
}

impl Client {
    fn send(&mut self, line: &str) {
        self.is_deaf =
            self.is_deaf || self.stream.write_all(format!("{}\n", escaped(line)).as_bytes()).is_err();
    }

    fn read_request(&mut self) -> Result<Requirement> {
        let deadline = Instant::now() + CLIENT_PATIENCE;
        let (mut buffer, mut length) = ([0; MAX_REQUEST_BYTES], 0);
        loop {
            if let Some(end) = buffer[..length].iter().position(|byte| *byte == b'\n') {
                return crate::parse(&String::from_utf8_lossy(&buffer[..end]));
            }
            if length == MAX_REQUEST_BYTES {
                fail!("the request is longer than the limit of {MAX_REQUEST_BYTES} bytes");
            }
            // A time-out of zero is an error, as it should be here.
            let timed =
                self.stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())));
            match timed.and_then(|()| self.stream.read(&mut buffer[length..])) {
                Ok(more @ 1..) => length += more,
                _ => fail!("no whole line came within {} seconds", CLIENT_PATIENCE.as_secs()),
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        CLIENTS.fetch_sub(1, Ordering::Relaxed);
    }
}

fn admit(stream: UnixStream) {
    let is_deaf = stream.set_write_timeout(Some(CLIENT_PATIENCE)).is_err();
    let mut client = Client { stream, is_deaf };
    if CLIENTS.fetch_add(1, Ordering::Relaxed) >= MAX_CLIENTS {
        return client.send(&format!("error more than {MAX_CLIENTS} requests are waiting"));
    }
    // Without a thread, the client is dropped and sees the end of its stream.
    let _ = thread::Builder::new().spawn(move || match answer(&mut client) {
        Ok(()) => client.send("ok"),
        Err(error) => client.send(&format!("error {error}")),
    });
}

fn answer(client: &mut Client) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let requirement = client.read_request()?;
    if REQUESTS.fetch_add(1, Ordering::Relaxed) >= MAX_REQUESTS {
        return Err(Error::new(format!("this sandbox has made its {MAX_REQUESTS} requests"))
            .with_remedy(format!("run \"aio-pkg build {}\" on the host", requirement.for_shell())));
    }
    let _turn = BUILDER.lock();
    build(client, &requirement, deadline)
}

/// Builds in a process group of its own, so that the deadline ends apt or micromamba too.
fn build(client: &mut Client, requirement: &Requirement, deadline: Instant) -> Result<()> {
    let cannot = || "cannot start the build";
    let (output, errors) = io::pipe().context(cannot)?;
    let mut child = Command::new("/proc/self/exe")
        .arg0("aio-pkg")
        .args(["fetch", "--tied", "--", &requirement.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(errors)
        .process_group(0)
        .spawn()
        .context(cannot)?;
    let (group, (ended, end)) = (Pid::from_child(&child), mpsc::channel::<()>());
    let (error, timed_out) = thread::scope(|scope| {
        let timer = scope.spawn(move || {
            let waited = end.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            waited == Err(mpsc::RecvTimeoutError::Timeout) && kill_process_group(group, Signal::KILL).is_ok()
        });
        let error = relay(output, client);
        drop(ended);
        (error, timer.join().unwrap_or(false))
    });
    // Waiting would close the input, and that would kill a build that has only its exit left to do.
    let _input = child.stdin.take();
    match (child.wait().context(cannot)?.success(), error) {
        (true, _) => Ok(()),
        _ if timed_out => fail!("it took longer than the limit of {} minutes", PATIENCE.as_secs() / 60),
        (false, error) => fail!("{}", error.as_deref().unwrap_or("the build was killed")),
    }
}

/// Passes on the build's progress, and returns its error.
fn relay(output: io::PipeReader, client: &mut Client) -> Option<String> {
    let (mut output, mut line, mut error) = (BufReader::new(output), Vec::new(), None);
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
        let text = String::from_utf8_lossy(line.trim_ascii_end());
        let text = text.strip_prefix("aio-pkg: ").unwrap_or(&text);
        match text.strip_prefix(FAILED) {
            Some(cause) => error = Some(cause.to_owned()),
            None => client.send(&format!("say {text}")),
        }
        line.clear();
    }
    error
}

/// apt and micromamba quote their sources' addresses, which can hold a token.
pub fn conceal(_: Error, wanted: &Requirement) -> Error {
    Error::new(format!("cannot fetch {wanted}: apt and conda-forge do not have it, or its build failed"))
        .with_remedy(format!("\"aio-pkg build {}\" on the host says more", wanted.for_shell()))
}

/// Runs a build for the server, which holds the standard input open. When the server ends in any way,
/// so does this process group.
pub fn run_tied(build: impl FnOnce() -> Result<()>) -> Result<()> {
    if getpgrp() != getpid() {
        fail!("--tied needs a process group of its own");
    }
    let watch = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_current_process_group(Signal::KILL);
    };
    thread::Builder::new().spawn(watch).context(|| "cannot watch the server")?;
    build().map_err(|error| Error::new(format!("{FAILED}{error}")))
}

//! Shells that have been started ahead, each for one command. A call then pays for no start.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};

use aio_launch::streams::let_anyone_reopen;
use aio_launch::{RunningJob, Terminal};
use aio_sandbox::named::Line;
use aio_sys::{Context, Kind, Result};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;

use super::state::{State, path_word, quoted};
use crate::hub::Hub;
use crate::inside::MEND_LINK;
use crate::lock;
use crate::sandbox::Sandbox;

pub const READY: usize = 2;
/// What a shell says in place of its last dump when it cannot enter the folder.
pub const NO_FOLDER: &[u8] = b"no folder";

/// It moves its standard input, a socket, to `FD`, dumps its state there, reads a line, and dumps it again at its end.
/// The command does not have `FD`. It may replace the trap, so the dump is also made after it.
const SCRIPT: [&str; 7] = [
    r#"exec FD<&0 </dev/null; __aio_n=$__AIO_N; unset __AIO_N"#,
    r#"__aio_dump() { pwd || echo; printf '\0'; export -p; printf '\0'; } >&FD 2>/dev/null"#,
    r#"__aio_end() { set +ex; [ "${__aio_ended-}" ] || __aio_dump; __aio_ended=1; }"#,
    r#"__aio_dump; IFS= read -r __aio_line <&FD || exit"#,
    r#"trap '{ __aio_end; } 2>/dev/null' EXIT; eval "$__aio_line" 2>/dev/null"#,
    r#"eval "$__aio_line" FD>&-"#,
    r#"{ __aio_status=$?; __aio_end; exit $__aio_status; } 2>/dev/null"#,
];

/// A job that has been started, and the ends of its streams.
pub struct Started {
    pub line: Line<'static>,
    pub running: RunningJob,
    pub keeper: Option<Pid>,
    pub outputs: Vec<OwnedFd>,
}

pub struct Spare {
    pub started: Started,
    pub socket: UnixStream,
    /// Which descriptor the shell has the socket at.
    descriptor: u8,
}

#[derive(Default)]
pub struct Pool {
    ready: Mutex<Vec<Spare>>,
    wanted: Condvar,
}

/// Its reader and its writer. A job can open either again, as `/dev/stdout` or `/dev/stdin`.
pub fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).context(|| "cannot make a pipe")?;
    let_anyone_reopen(reader.as_fd()).context(|| "cannot make a pipe")?;
    Ok((reader, writer))
}

/// Starts `job` in bash, or in an image without that in sh. `arguments` gets the descriptor that is safe to use there.
pub fn start_shell(
    hub: &Hub,
    mut job: aio_launch::Job,
    arguments: impl Fn(u8) -> Vec<u8>,
    input: Option<BorrowedFd<'_>>,
    terminal: Option<&Terminal>,
) -> Result<(Started, u8)> {
    let pipes = (0..if terminal.is_some() { 0 } else { 2 }).map(|_| pipe());
    let (outputs, writers): (Vec<_>, Vec<_>) = pipes.collect::<Result<_>>()?;
    let streams = [input, writers.first().map(AsFd::as_fd), writers.get(1).map(AsFd::as_fd)];
    let line = hub.sandbox.named.line()?;
    // The server keeps the time.
    job.time_limit_ms = Some(u64::MAX);
    job.is_tied = true;
    // Nobody would quit them.
    let editor = terminal.is_none().then_some("GIT_EDITOR=true");
    job.env.splice(..0, ["GIT_PAGER=cat", "PAGER=cat"].into_iter().chain(editor).map(Into::into));
    job.env.insert(0, hub.inside.variable().into());
    let mut start = |shell: &[&str], descriptor| {
        job.argv = shell.iter().map(Into::into).chain([OsString::from_vec(arguments(descriptor))]).collect();
        line.start(&job, streams, terminal).map(|started| (started, descriptor))
    };
    // With a socket as its input, bash would take itself for a remote shell and read `.bashrc`.
    let ((running, keeper), descriptor) = match start(&["bash", "--norc", "-c"], 61) {
        Err(error) if error.kind == Kind::CommandNotFound => start(&["sh", "-c"], 7),
        started => started,
    }?;
    Ok((Started { line, running, keeper, outputs }, descriptor))
}

impl Spare {
    fn start(hub: &Hub) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let env = vec!["__AIO_N=\n".into()];
        let job = aio_launch::Job { env, cwd: "/".into(), names_keeper: true, ..Default::default() };
        // On one line, so that the shell's messages count the command's own lines.
        let script = |descriptor: u8| SCRIPT.join("; ").replace("FD", &descriptor.to_string()).into();
        let (started, descriptor) = start_shell(hub, job, script, Some(theirs.as_fd()), None)?;
        lock(&hub.sandbox.idle).extend(started.keeper);
        Ok(Self { started, socket, descriptor })
    }

    /// It is no longer idle.
    pub fn claim(&self, sandbox: &Sandbox) {
        lock(&sandbox.idle).retain(|keeper| Some(*keeper) != self.started.keeper);
    }

    /// Returns whether the shell was still there to take it.
    pub fn order(&self, state: &State, cwd: &Path, command: &str) -> bool {
        let refuse = format!(
            "|| {{ __aio_ended=1; printf '{}' >&{}; exit 1; }};",
            NO_FOLDER.escape_ascii(),
            self.descriptor
        );
        let line = [
            MEND_LINK.as_bytes(),
            b"cd -- ",
            &path_word(cwd),
            refuse.as_bytes(),
            &state.exports(),
            b"__aio_line=",
            &quoted(command.as_bytes()),
            b"\n",
        ];
        (&self.socket).write_all(&line.concat()).is_ok()
    }
}

impl Pool {
    pub fn take(&self, hub: &Hub) -> Result<Spare> {
        let mut ready = lock(&self.ready);
        ready
            .extract_if(.., |spare| spare.started.running.has_event())
            .for_each(|spare| spare.claim(&hub.sandbox));
        let oldest = (!ready.is_empty()).then(|| ready.remove(0));
        // Commands are coming faster than shells.
        ready.is_empty().then(|| self.refill());
        drop(ready);
        oldest.map_or_else(|| Spare::start(hub), Ok)
    }

    /// Call it when a command has ended, so that the two do not compete.
    pub fn refill(&self) {
        self.wanted.notify_one();
    }

    pub fn keep_filled(&self, hub: &Hub) {
        loop {
            // A failure is reported by the call that finds no shell.
            while lock(&self.ready).len() < READY
                && let Ok(spare) = Spare::start(hub)
            {
                lock(&self.ready).push(spare);
            }
            drop(self.wanted.wait(lock(&self.ready)).unwrap_or_else(PoisonError::into_inner));
        }
    }
}

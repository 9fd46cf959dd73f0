//! Giving a new user namespace its ids.

use std::fmt::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};

use aio_sys::process::{Child, close_inherited, fork_for_deep_work};
use aio_sys::{Cause, Context, Errno, Error, Kind, Result};
use nix::sched::CloneFlags;
use rustix::fs::{Mode, OFlags, open};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;

use crate::plan::{IdMaps, IdRange, MapWriter};

/// Writes a whole file of `/proc` in one call, as the kernel requires.
pub(crate) fn write_proc(path: &str, text: &str) -> rustix::io::Result<()> {
    let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes()).map(drop)
}

fn lines(ranges: &[IdRange]) -> String {
    ranges.iter().fold(String::new(), |mut text, range| {
        let _ = writeln!(text, "{} {} {}", range.inside, range.outside, range.count);
        text
    })
}

pub(crate) fn refused(errno: Errno, what: &str) -> Error {
    let error = errno.explain(what.into());
    match errno {
        Errno::PERM
        | Errno::ACCESS
        | Errno::NOSPC
        | Errno::USERS
        | Errno::INVAL
        | Errno::NOSYS
        | Errno::ROFS => error.with_kind(Kind::NamespacesRefused),
        _ => error,
    }
}

impl IdMaps {
    fn write(&self, process: &str) -> Result<()> {
        let write = |file, ranges| write_proc(&format!("/proc/{process}/{file}"), &lines(ranges));
        write("uid_map", &self.uids)
            .and_then(|()| write("gid_map", &self.gids))
            .map_err(|errno| refused(errno, "cannot map ids into the user namespace"))
    }

    /// The new process's part, where it is the writer.
    pub(crate) fn write_own(&self) -> Result<()> {
        write_proc("/proc/self/setgroups", "deny")
            .map_err(|errno| refused(errno, "cannot map ids into the user namespace"))?;
        self.write("self")
    }

    /// The caller's part, where the new process is not the writer.
    pub(crate) fn write_for(&self, pid: Pid) -> Result<()> {
        if self.written_by == MapWriter::Caller {
            return self.write(&pid.to_string());
        }
        let start = |program: &'static str, ranges: &[IdRange]| {
            let mut command = Command::new(program);
            command.arg(pid.to_string()).args(lines(ranges).split_whitespace());
            let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
            child.map(|child| (program, child)).context(|| format!("cannot run {program}"))
        };
        for helper in [start("newuidmap", &self.uids), start("newgidmap", &self.gids)] {
            let (program, child) = helper.map_err(|error| error.with_remedy("install the uidmap package"))?;
            let output = child.wait_with_output().context(|| format!("cannot wait for {program}"))?;
            if !output.status.success() {
                let reason = String::from_utf8_lossy(&output.stderr);
                let error = Error::new(format!("cannot map your subordinate ids: {}", reason.trim()));
                return Err(error.with_remedy("check your lines in /etc/subuid and /etc/subgid"));
            }
        }
        Ok(())
    }

    /// Runs `body` in a child that has these maps, and with them every capability over the mapped ids' files.
    pub fn fork(&self, mut body: impl FnMut(Result<()>) -> u8) -> Result<Child> {
        let (wait, release) = pipe_with(PipeFlags::CLOEXEC).context(|| "cannot make a pipe")?;
        let mut release = Some(release);
        let child = fork_for_deep_work(CloneFlags::CLONE_NEWUSER, || {
            release = None;
            if self.written_by == MapWriter::Itself {
                return body(self.write_own());
            }
            match rustix::io::retry_on_intr(|| rustix::io::read(&wait, &mut [0])) {
                Ok(1) => body(Ok(())),
                _ => 1,
            }
        })
        .map_err(|errno| refused(errno, "cannot make a user namespace"))?;
        if let (Some(release), false) = (release, self.written_by == MapWriter::Itself) {
            let released = |()| rustix::io::write(&release, &[0]).context(|| "cannot write to a pipe");
            if let Err(error) = self.write_for(child.pid).and_then(released) {
                let _ = child.kill().and_then(|()| child.wait());
                return Err(error);
            }
        }
        Ok(child)
    }

    /// A user namespace that has these maps and no process, for an id-mapped mount.
    pub fn namespace(&self) -> Result<OwnedFd> {
        let (wait, _held) = pipe_with(PipeFlags::CLOEXEC).context(|| "cannot make a pipe")?;
        let child = self.fork(|_| {
            // It waits to be killed, or for the caller's death to close the pipe.
            let _ = close_inherited(0, &[wait.as_fd()]).and_then(|()| rustix::io::read(&wait, &mut [0]));
            0
        })?;
        let namespace = user_namespace_of(child.pid);
        child.kill().and_then(|()| child.wait()).context(|| "cannot end a helper process")?;
        namespace
    }
}

pub(crate) fn user_namespace_of(pid: Pid) -> Result<OwnedFd> {
    open(format!("/proc/{pid}/ns/user"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .context(|| "cannot open the new user namespace")
}

//! Pipes of the container's own for the command's output. gVisor sends no `SIGPIPE` for one of the host's, so
//! a loop that prints into `head` would never end.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;

use aio_sys::seccomp;
use rustix::fs::{FileType, fstat};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::stdio;

use super::terminal::Waiting;

/// In the stage: the numbers of the streams that can lose their reader. Those that are one pipe stay one, to
/// keep their order.
pub fn breakable() -> Vec<Vec<usize>> {
    let identify = |fd: BorrowedFd<'_>| {
        let found = fstat(fd).ok()?;
        let kind = FileType::from_raw_mode(found.st_mode);
        (kind.is_fifo() || kind.is_socket()).then_some((found.st_dev, found.st_ino))
    };
    match [stdio::stdout(), stdio::stderr()].map(identify) {
        [Some(output), Some(errors)] if output == errors => vec![vec![1, 2]],
        found => (1..).zip(found).filter_map(|(number, pipe)| pipe.map(|_| vec![number])).collect(),
    }
}

/// Replaces each group of streams with a pipe that a thread copies from, under `filter`. The result hangs up once
/// all is copied.
pub fn interpose(groups: &[Vec<usize>], filter: &[u8]) -> io::Result<PipeReader> {
    let (copied, copying) = io::pipe()?;
    for numbers in groups {
        let is_output = numbers.contains(&1);
        let outer = fcntl_dupfd_cloexec(if is_output { stdio::stdout() } else { stdio::stderr() }, 3)?;
        let (mut reader, writer) = io::pipe()?;
        is_output.then(|| stdio::dup2_stdout(&writer)).transpose()?;
        numbers.contains(&2).then(|| stdio::dup2_stderr(&writer)).transpose()?;
        let (copying, filter) = (copying.try_clone()?, filter.to_vec());
        thread::Builder::new().spawn(move || -> io::Result<()> {
            let _copying = copying;
            seccomp::install(&filter, 0)?;
            let mut text = vec![0; 64 << 10];
            loop {
                match reader.read(&mut text)? {
                    0 => return Ok(()),
                    length => Waiting(&outer).write_all(&text[..length])?,
                }
            }
        })?;
    }
    Ok(copied)
}

/// Gives up this process's own ends of them.
pub fn let_go(copied: &PipeReader) -> io::Result<()> {
    stdio::dup2_stdout(copied.as_fd())?;
    Ok(stdio::dup2_stderr(copied.as_fd())?)
}

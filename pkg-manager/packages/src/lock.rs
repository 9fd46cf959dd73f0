//! File locks, with a bound on the wait.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, retry_on_intr};

/// Longer than the holder may wait for a build on the host.
const PATIENCE: Duration = Duration::from_secs(60 * 60);
/// A shorter wait is not worth a word.
const NOTICEABLE: Duration = Duration::from_secs(2);

/// Takes the exclusive lock if nobody holds any.
pub fn attempt(file: impl AsFd) -> io::Result<bool> {
    match flock(file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        locked => Ok(locked.map(|()| true)?),
    }
}

/// Takes the exclusive lock, and calls `waiting` if that takes a while.
pub fn exclusive(file: impl AsFd, waiting: impl FnOnce()) -> io::Result<()> {
    if attempt(&file)? {
        return Ok(());
    }
    // flock has no time limit, so a thread waits on a duplicate, which shares the lock.
    let (duplicate, (sender, locked)) = (file.as_fd().try_clone_to_owned()?, mpsc::channel());
    thread::Builder::new()
        .spawn(move || sender.send(retry_on_intr(|| flock(&duplicate, FlockOperation::LockExclusive))))?;
    let outcome = locked.recv_timeout(NOTICEABLE).or_else(|_| {
        waiting();
        locked.recv_timeout(PATIENCE)
    });
    Ok(outcome.map_err(|_| io::Error::other("another aio-pkg has held the lock for an hour"))??)
}

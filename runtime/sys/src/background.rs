//! A short job on a second thread, in a program that forks.

use std::io;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

const STACK_BYTES: usize = 256 << 10;

static THREADS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Every fork waits for the job first, so that the copy inherits no lock that its thread held.
pub struct Background<T>(Receiver<T>);

impl<T: Send + 'static> Background<T> {
    pub fn start(job: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        // Mapping a heap for the thread would take longer than sharing this one does.
        #[cfg(target_env = "gnu")]
        // SAFETY: the call changes a setting of the allocator under that allocator's own lock.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
        let (sender, receiver) = sync_channel(1);
        let thread = Builder::new().stack_size(STACK_BYTES).spawn(move || drop(sender.send(job())))?;
        THREADS.lock().unwrap_or_else(PoisonError::into_inner).push(thread);
        Ok(Self(receiver))
    }

    /// Waits for the job's result. The process then has one thread again.
    pub fn finish(self) -> T {
        join_all();
        self.0.recv().expect("the job did not panic")
    }
}

pub(crate) fn join_all() {
    for thread in THREADS.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
        let _ = thread.join();
    }
}

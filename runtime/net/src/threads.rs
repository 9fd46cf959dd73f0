//! Threads for connections and slow lookups, counted and bounded.

use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use crate::lock;

const STACK_BYTES: usize = 256 << 10;

pub fn start(job: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    Builder::new().stack_size(STACK_BYTES).spawn(job)
}

#[derive(Default)]
pub struct Tally(Arc<(Mutex<usize>, Condvar)>);

/// Counts for as long as it lives.
pub struct Ticket(Arc<(Mutex<usize>, Condvar)>);

impl Tally {
    pub fn add(&self) -> Ticket {
        *lock(&self.0.0) += 1;
        Ticket(self.0.clone())
    }

    pub fn await_none(&self, at_most: Duration) {
        let (count, emptied) = &*self.0;
        drop(emptied.wait_timeout_while(lock(count), at_most, |count| *count > 0));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (mut count, emptied) = (lock(&self.0.0), &self.0.1);
        *count -= 1;
        if *count == 0 {
            emptied.notify_all();
        }
    }
}

/// Only one thread spawns from it.
pub struct Quota {
    pub limit: usize,
    running: Tally,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, running: Tally::default() }
    }

    /// Runs `job` on a new thread, unless the quota or the machine has no room for one.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> bool {
        let has_room = *lock(&self.running.0.0) < self.limit;
        let ticket = self.running.add();
        let counted = move || {
            job();
            drop(ticket);
        };
        has_room && start(counted).is_ok()
    }
}

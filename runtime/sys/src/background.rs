//! A short job on a second thread, in a program that forks.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const STACK_BYTES: usize = 256 << 10;

static THREADS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

struct Thread {
    handle: JoinHandle<()>,
    has_begun: Arc<Mutex<bool>>,
}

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
        let ((sender, receiver), has_begun) = (sync_channel(1), Arc::new(Mutex::new(false)));
        let (flag, allowed) = (has_begun.clone(), sched_getaffinity(None).ok());
        let handle = Builder::new().stack_size(STACK_BYTES).spawn(move || {
            *flag.lock().unwrap_or_else(PoisonError::into_inner) = true;
            // What the job starts must not inherit the narrower set below.
            let _ = allowed.map(|allowed| sched_setaffinity(None, &allowed));
            let _ = sender.send(job());
        })?;
        let thread = Thread { handle, has_begun };
        // If the other CPUs are busy for an instant, the scheduler queues the thread behind this one, and
        // the job is over before it would balance them.
        if let Some(mut others) = allowed {
            others.unset(sched_getcpu());
            thread.move_if_unstarted(&others);
        }
        THREADS.lock().unwrap_or_else(PoisonError::into_inner).push(thread);
        Ok(Self(receiver))
    }

    /// Waits for the job's result. The process then has one thread again.
    pub fn finish(self) -> T {
        join_all();
        self.0.recv().expect("the job did not panic")
    }
}

impl Thread {
    fn move_if_unstarted(&self, cpus: &CpuSet) {
        // While this is held the thread cannot end, after which the call would move the caller.
        let has_begun = self.has_begun.lock().unwrap_or_else(PoisonError::into_inner);
        if !*has_begun && cpus.count() > 0 {
            // SAFETY: the thread has not been joined, so its handle is valid. `CpuSet` is a `cpu_set_t`, of
            // which the call reads the given size.
            unsafe {
                libc::pthread_setaffinity_np(
                    self.handle.as_pthread_t() as _,
                    size_of_val(cpus),
                    std::ptr::from_ref(cpus).cast(),
                )
            };
        }
    }
}

pub(crate) fn join_all() {
    for thread in THREADS.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
        // The other CPUs have had no time for it, and this one is about to be free.
        let mut here = CpuSet::new();
        here.set(sched_getcpu());
        thread.move_if_unstarted(&here);
        let _ = thread.handle.join();
    }
}

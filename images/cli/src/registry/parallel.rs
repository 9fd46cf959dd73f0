//! Several blobs travelling at once.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, Scope};
use std::time::Duration;

use aio_store::oci::Descriptor;
use aio_sys::{Context, Error};

use super::{Registry, Setback};

const THREADS: usize = 4;

/// Dropping it while some are under way cancels the whole transfer.
pub struct Arrivals<'a, T> {
    registry: &'a Registry,
    results: Receiver<(&'a Descriptor, Result<T, Setback>)>,
    left: usize,
}

impl Registry {
    /// Starts `work` on each of `blobs`, in their order.
    pub fn in_parallel<'scope, 'a: 'scope, T: Send + 'scope>(
        &'a self,
        scope: &'scope Scope<'scope, '_>,
        blobs: &'a [&'a Descriptor],
        work: impl Fn(&Descriptor) -> Result<T, Setback> + Copy + Send + 'scope,
    ) -> Result<Arrivals<'a, T>, Setback> {
        let (sender, results) = channel();
        let arrivals = Arrivals { registry: self, results, left: blobs.len() };
        let queue = Arc::new(Mutex::new(blobs.iter().copied()));
        for _ in 0..THREADS.min(blobs.len()) {
            let (queue, sender) = (queue.clone(), sender.clone());
            let next = move || queue.lock().unwrap().next().filter(|_| self.pause(Duration::ZERO));
            let worker = move || std::iter::from_fn(next).all(|blob| sender.send((blob, work(blob))).is_ok());
            Builder::new().spawn_scoped(scope, worker).context(|| "cannot start a thread")?;
        }
        Ok(arrivals)
    }
}

impl<'a, T> Arrivals<'a, T> {
    /// Whichever ends next.
    pub fn wait(&mut self) -> Result<(&'a Descriptor, T), Setback> {
        let (blob, result) =
            self.results.recv().map_err(|_| Error::new("a transfer ended without a result"))?;
        self.left -= 1;
        Ok((blob, result.map_err(|setback| setback.during(blob.digest.to_string()))?))
    }
}

impl<T> Drop for Arrivals<'_, T> {
    fn drop(&mut self) {
        if self.left > 0 {
            self.registry.retries.cancel();
            self.registry.client.hang_up();
        }
    }
}

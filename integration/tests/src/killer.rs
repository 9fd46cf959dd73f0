//! Killing a command part of the way through.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::{Outcome, World};

#[derive(Default)]
pub struct Killer {
    /// How long the last whole run took.
    span: Duration,
    /// The process of each run so far.
    pub pids: Vec<u32>,
}

impl Killer {
    /// Runs a host command, and kills it after this fraction of the time that the last whole run took. With no
    /// fraction it is a whole run, which must succeed.
    #[track_caller]
    pub fn run(&mut self, w: &World, command: &str, fraction: Option<f64>) -> Outcome {
        // The clock starts only once the harness's own programs are out of the way.
        let mut job = w.start_host(&format!("echo ready; read; exec {command}"));
        job.awaits("ready").send("\n");
        let started = Instant::now();
        self.pids.push(job.pid());
        if let Some(fraction) = fraction {
            thread::sleep(self.span.mul_f64(fraction));
            let outcome = job.signal(Signal::KILL).finish();
            outcome.check([0, 137].contains(&outcome.code), "success or the kill");
            return outcome;
        }
        let outcome = job.finish();
        self.span = started.elapsed();
        outcome.ok();
        outcome
    }
}

//! Times several commands in interleaved rounds, so that a noisy machine slows them all alike.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::job::Job;
use crate::stats::Samples;

pub struct Contender<'a> {
    name: String,
    measure: Box<dyn Fn() -> Result<Duration> + 'a>,
    resets: Vec<Job>,
}

impl<'a> Contender<'a> {
    pub fn new(name: impl Into<String>, job: Job) -> Self {
        Self::timed_by(name, move || job.run())
    }

    /// One that takes several steps, and says itself how long they took.
    pub fn timed_by(name: impl Into<String>, measure: impl Fn() -> Result<Duration> + 'a) -> Self {
        Self { name: name.into(), measure: Box::new(measure), resets: Vec::new() }
    }

    /// Adds an untimed command that undoes each run.
    pub fn undone_by(mut self, reset: Job) -> Self {
        self.resets.push(reset);
        self
    }

    fn milliseconds(&self) -> Result<f64> {
        let elapsed = (self.measure)()?;
        for reset in &self.resets {
            reset.run()?;
        }
        Ok(elapsed.as_secs_f64() * 1e3)
    }
}

/// One contender's milliseconds, round by round.
pub struct Timing {
    pub name: String,
    pub samples: Samples,
}

/// Returns the timings in the contenders' order.
pub fn race(contenders: &[Contender], rounds: usize) -> Result<Vec<Timing>> {
    race_while(contenders, rounds, || true)
}

/// Like [`race`], but ends early, dropping the last round, once `valid` stops holding.
pub fn race_while(contenders: &[Contender], rounds: usize, valid: impl Fn() -> bool) -> Result<Vec<Timing>> {
    let warm_up = (rounds / 20).clamp(1, 10);
    // The kernel tears namespaces down after the exit, at the cost of whichever command comes next.
    // Rotating would give each contender the same predecessor every time.
    let mut random = fastrand::Rng::with_seed(1);
    let mut order: Vec<usize> = (0..contenders.len()).collect();
    let mut kept = Vec::new();
    for round in 0..warm_up + rounds {
        random.shuffle(&mut order);
        let mut times = vec![0.0; contenders.len()];
        for &index in &order {
            times[index] = contenders[index].milliseconds()?;
        }
        if !valid() {
            break;
        }
        if round >= warm_up {
            kept.push(times);
        }
    }
    ensure!(!kept.is_empty(), "the conditions to measure under ended before the first timed round did");
    let timings = contenders.iter().enumerate().map(|(index, contender)| Timing {
        name: contender.name.clone(),
        samples: kept.iter().map(|times| times[index]).collect(),
    });
    Ok(timings.collect())
}

/// The lowest median.
pub fn fastest(timings: &[Timing]) -> f64 {
    timings.iter().map(|timing| timing.samples.median()).fold(f64::INFINITY, f64::min)
}

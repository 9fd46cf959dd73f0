//! One result: a quantity, its ratio to a peer's, and what it should be.

use crate::race::Timing;

#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
    pub p95: Option<f64>,
    /// What it is compared with, and the ratio to that.
    pub peer: Option<(String, f64)>,
    /// For the ratio if there is one, and otherwise for the value.
    pub target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), value, unit, p95: None, peer: None, target: None }
    }

    pub fn of(Timing { name, samples }: &Timing) -> Self {
        Self { p95: Some(samples.p95()), ..Self::new(name, samples.median(), "ms") }
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// `value` is the peer's own, in the same unit.
    pub fn beside(self, peer: &str, value: f64) -> Self {
        Self { peer: Some((peer.into(), self.value / value)), ..self }
    }

    pub fn at_most(self, limit: impl Into<Option<f64>>) -> Self {
        Self { target: limit.into().map(Target::AtMost), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { target: Some(Target::AtLeast(limit)), ..self }
    }

    pub fn ratio(&self) -> Option<f64> {
        self.peer.as_ref().map(|(_, ratio)| *ratio)
    }

    pub fn misses(&self) -> bool {
        let judged = self.ratio().unwrap_or(self.value);
        self.target.is_some_and(|target| match target {
            Target::AtMost(limit) => judged > limit,
            Target::AtLeast(limit) => judged < limit,
        })
    }
}

//! The knobs of the tests that make random choices.

use std::env;
use std::ops::Range;

fn knob(name: &str, usual: usize) -> usize {
    env::var(name).map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Set `AIO_TEST_SEED` to try other choices.
pub fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(knob("AIO_TEST_SEED", 1) as u64)
}

/// Set `AIO_TEST_SEED` for another first seed, and `AIO_TEST_SEEDS` for another number of them.
pub fn seeds(first: usize, count: usize) -> Range<u64> {
    let first = knob("AIO_TEST_SEED", first) as u64;
    first..first + knob("AIO_TEST_SEEDS", count) as u64
}

/// Set `AIO_TEST_ROUNDS` for a longer trial than the usual one.
pub fn rounds(usual: usize) -> usize {
    knob("AIO_TEST_ROUNDS", usual)
}

//! The knobs of the tests that make random choices.

use std::env;

/// Set `AIO_TEST_SEED` to try other choices.
pub fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(env::var("AIO_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// Set `AIO_TEST_ROUNDS` for a longer trial than the usual one.
pub fn rounds(usual: usize) -> usize {
    env::var("AIO_TEST_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

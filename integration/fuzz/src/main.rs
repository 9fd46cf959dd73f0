//! Runs the target that `$FUZZ_TARGET` names under libFuzzer. With no such target, it lists them.

#![no_main]

use std::sync::LazyLock;

use aio_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some((_, target)) = TARGETS.iter().find(|(name, _)| *name == wanted) else {
        TARGETS.iter().for_each(|(name, _)| println!("{name}"));
        std::process::exit(i32::from(!wanted.is_empty()))
    };
    *target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| CHOSEN(input));

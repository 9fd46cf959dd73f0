//! Sandboxes that stay: their commands, their life, and their changes while they run.

mod commands;
mod confinement;
mod life;
mod review;

use aio_tests::*;
use serde_json::Value;

/// Starts the sandbox `box`.
#[track_caller]
fn start(w: &World, flags: &str) {
    w.host(&format!("aio-run start box {flags}")).quietly().prints("");
}

#[track_caller]
fn listing(w: &World) -> Value {
    let all = w.host("aio-run list --json").ok().json();
    all.as_array().unwrap().iter().find(|entry| entry["name"] == "box").expect("box is listed").clone()
}

/// A command that sleeps, and that [`is_sleeping`] finds by `label`.
fn sleeper(w: &World, label: &str) -> String {
    format!("sh -c \"sleep 600; : {}-{label}.\"", w.marker())
}

fn is_sleeping(w: &World, label: &str) -> bool {
    let is_sleeper = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.starts_with(b"sh\0-c\0sleep 600; :"))
    };
    processes_naming(&format!("{}-{label}.", w.marker())).iter().any(is_sleeper)
}

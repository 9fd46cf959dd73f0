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

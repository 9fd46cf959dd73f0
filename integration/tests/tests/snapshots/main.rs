//! Black-box tests of named sandboxes' snapshots and forks, and of `aio-image commit`.

mod bad_input;
mod commit;
mod content;
mod cost;
mod crashes;
#[allow(dead_code, reason = "the packages' own suite uses the rest")]
#[path = "../packages/fixtures.rs"]
mod packages;
mod pausing;
mod pins;
mod yard;

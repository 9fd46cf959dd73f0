//! Black-box tests of `aio-image`, and of `aio-run` on its images.

mod archives;
mod engines;
mod faults;
mod fixtures;
mod logins;
mod mock;
#[allow(dead_code, reason = "the engines' own suite uses the rest")]
#[path = "../engines/node.rs"]
mod node;
mod transfer;

//! Black-box tests of `aio-image`, and of `aio-run` on its images.

mod apt;
mod archives;
mod engines;
mod faults;
mod fixtures;
mod layers;
mod logins;
mod mock;
#[allow(dead_code, reason = "the engines' own suite uses the rest")]
#[path = "../engines/node.rs"]
mod node;
mod recipes;
mod running;
mod transfer;

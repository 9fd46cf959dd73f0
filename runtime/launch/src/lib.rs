//! The launch engine: a [`Plan`] goes in, a running process and its pidfd come out.
//!
//! The engine has no policy. What a sandbox may see and do is decided by whoever writes the plan.

pub mod cgroup;
mod channel;
mod command;
mod credentials;
pub mod ids;
mod init;
pub mod mountinfo;
mod mounts;
pub mod netdev;
mod parent;
pub mod plan;
mod second_thread;
mod setup;
mod terminal;

pub use channel::{Event, Findings, Outcome, Status};
pub use parent::{Handles, Running, launch};
pub use plan::Plan;
pub use terminal::Terminal;

//! The launch engine: a [`Plan`] goes in, a running process and its pidfd come out.
//!
//! The engine has no policy. What a sandbox may see and do is decided by whoever writes the plan.

pub mod account;
mod attributes;
pub mod cgroup;
mod channel;
mod command;
mod credentials;
pub mod gate;
pub mod ids;
mod init;
mod job;
pub mod mountinfo;
mod mounts;
mod namespaces;
pub mod netdev;
mod null;
mod parent;
pub mod plan;
mod procfs;
mod second_thread;
mod setup;
mod spawn;
pub mod streams;
mod terminal;
mod view;

pub use attributes::set_affinity;
pub use channel::{Channel, Event, Findings, Outcome, Report, Request, Status};
pub use command::Program;
pub use credentials::drop_privileges;
pub use job::{Job, Keeper, RunningJob};
pub use parent::{Handles, Moment, Running, launch};
pub use plan::Plan;
pub use second_thread::EarlyNetwork;
pub use setup::serve_here;
pub use terminal::Terminal;
pub use view::View;

//! The back end `lxc`: the machine's `lxc-start` runs the plan's tree as a container, in a [nest](crate::nest).

mod config;
mod stage;

use std::path::PathBuf;

use aio_launch::Plan;
use aio_sandbox::caller::Caller;
use aio_sandbox::engine::{Ended, Engine, Runner};
use aio_sandbox::run::Run;
use aio_sys::{Error, Result};
pub use stage::{enter, stage};

use crate::Backend;
use crate::nest::{Nest, post, program};
use crate::setting::Setting;

pub const ROLE: &str = "lxc";
pub const ENTRY_ROLE: &str = "lxc-entry";

const PROGRAM: &str = "lxc-start";
/// The stage, `lxc-start` and the container's init.
const OWN_TASKS: u64 = 3;

pub struct Lxc {
    /// Without links.
    program: PathBuf,
}

impl Lxc {
    pub fn find() -> Result<Self> {
        program::locate(PROGRAM).map(|program| Self { program }).ok_or_else(|| {
            Error::new(format!("LXC is not installed: there is no {PROGRAM} on PATH"))
                .with_remedy("install the package lxc, version 5 or later")
        })
    }
}

impl Backend for Lxc {
    fn enforces(&self, setting: Setting) -> bool {
        use Setting::*;
        match setting {
            HostImage | FolderImage | ReadWorkspace | ScratchWorkspace | ReviewWorkspace | WriteWorkspace
            | Mount | WritableMount | Tmpfs | ReadOnly | User | Seccomp | Memory | Cpus | Pids => true,
            // LXC takes commands on an abstract socket, so the container cannot share the engine's network.
            RestrictedNetwork | BridgeNetwork | HostNetwork | HostPort | Publish | NetLog => false,
            Capabilities | Device | Packages | FetchPackages | SaveLayer => false,
        }
    }

    fn examine(&self, caller: &Caller) -> Result<String> {
        program::examine(&self.program, self, caller)
    }
}

impl Runner for Lxc {
    fn run(&self, run: &Run<'_>, plan: &Plan, engine: Engine<'_>) -> Result<Ended> {
        let job = stage::Job {
            program: self.program.clone(),
            config: config::of(plan)?,
            init: post::Job::new(run, plan)?,
        };
        let max_tasks = plan.process.max_tasks.map(|tasks| tasks + OWN_TASKS);
        Nest { role: ROLE, shown: &program::files(&self.program), devices: &[], max_tasks }
            .run(run, plan, engine, &job)
    }
}

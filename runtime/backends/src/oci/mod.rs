//! The back end `oci:RUNTIME`: another OCI runtime runs the plan's tree as a bundle, in a [nest](crate::nest).

mod bundle;
mod stage;

use std::path::PathBuf;

use aio_launch::Plan;
use aio_profiles::Network;
use aio_sandbox::caller::Caller;
use aio_sandbox::engine::{Ended, Engine, Runner};
use aio_sandbox::run::Run;
use aio_sys::text::escaped;
use aio_sys::{Error, Result};
pub use stage::stage;

use crate::Backend;
use crate::nest::program::{self, locate};
use crate::nest::{self, Nest, post};
use crate::setting::Setting;

pub const ROLE: &str = "oci";

/// Each runtime that `doctor` looks for, and what has it.
const KNOWN: [(&str, &str); 7] = [
    ("runsc", "gVisor (Debian's package runsc)"),
    ("runc", "the package runc"),
    ("crun", "the package crun"),
    ("youki", "youki"),
    ("krun", "crun with libkrun"),
    ("kata-runtime", "Kata Containers"),
    ("aio-runtime", "it beside aio-run, as \"make install\" does"),
];
/// Room for the runtime's own processes and threads.
const RUNTIME_TASKS: u64 = 256;
/// Room on the host for each of the sandbox's tasks under gVisor, and for all of them at least.
///
/// Its ptrace platform keeps a thread in every address space for each thread of its own that has run there. So a
/// few busy processes take thousands, and gVisor panics if the host refuses one.
const GVISOR_TASKS: u64 = 4;
const MIN_GVISOR_TASKS: u64 = 16384;

pub struct Oci {
    name: String,
    /// Without links.
    program: PathBuf,
    family: Family,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Gvisor,
    Crun,
    Machine,
    Other,
}

impl Oci {
    pub fn find(runtime: &str) -> Result<Self> {
        let name = runtime.rsplit('/').next().unwrap_or(runtime);
        let Some(program) = locate(runtime) else {
            let source = KNOWN.iter().find(|(known, _)| *known == name).map_or("it", |(_, source)| source);
            return Err(Error::new(format!("the OCI runtime {} is not installed", escaped(runtime)))
                .with_remedy(format!(
                    "install {source}, or name its file as in oci:/path/to/{}",
                    escaped(name)
                )));
        };
        let names = [name.into(), program.file_name().unwrap_or_default().to_string_lossy()];
        let is = |start: &str| names.iter().any(|name| name.starts_with(start));
        let family = match () {
            () if is("runsc") => Family::Gvisor,
            () if is("krun") || is("kata") => Family::Machine,
            () if is("crun") => Family::Crun,
            () => Family::Other,
        };
        Ok(Self { name: name.into(), program, family })
    }

    /// Those before `run` or `kill`. The engine has the cgroup, and the runtime may change none.
    fn flags(&self, run: &Run<'_>, plan: &Plan) -> Vec<&'static str> {
        match self.family {
            Family::Gvisor => {
                // To gVisor, the host's network is the engine's namespace, where the gateway is.
                let is_alone = run.policy.net == Network::None
                    && run.policy.host_ports.is_empty()
                    && run.policy.publish.is_empty();
                let network = if is_alone { "--network=none" } else { "--network=host" };
                let mut flags = vec!["--rootless", "--ignore-cgroups", "--overlay2=none", network];
                // Pid 1 replaces a folder that is to be renamed, so gVisor may not trust its caches.
                flags.push("--file-access=shared");
                flags.extend(["--panic-log", stage::PANIC_LOG]);
                if nest::has_writable_share(plan) {
                    flags.extend(["--host-uds=open", "--host-fifo=open"]);
                }
                flags
            }
            Family::Crun => vec!["--cgroup-manager=disabled"],
            Family::Machine | Family::Other => Vec::new(),
        }
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files = program::files(&self.program);
        if self.family == Family::Machine {
            files.extend(["/opt/kata", "/etc/kata-containers"].map(PathBuf::from));
        }
        // runc gives up if it sees none, and crun if it sees both versions.
        files.extend((self.family == Family::Other).then(|| "/sys/fs/cgroup".into()));
        files
    }
}

impl Backend for Oci {
    fn enforces(&self, setting: Setting) -> bool {
        use Setting::*;
        match setting {
            HostImage | FolderImage | ReadWorkspace | ScratchWorkspace | ReviewWorkspace | WriteWorkspace
            | Mount | WritableMount | Tmpfs | ReadOnly | User | Seccomp | Memory | Cpus | Pids
            | RestrictedNetwork | BridgeNetwork | HostNetwork | HostPort | Publish | NetLog | Packages => {
                true
            }
            Capabilities | Device | FetchPackages | SaveLayer => false,
        }
    }

    fn examine(&self, caller: &Caller) -> Result<String> {
        program::examine(&self.program, self, caller)
    }
}

impl Runner for Oci {
    fn run(&self, run: &Run<'_>, plan: &Plan, engine: Engine<'_>) -> Result<Ended> {
        let is_gvisor = self.family == Family::Gvisor;
        // gVisor's file server writes for the sandbox, and the filter inside does not reach it.
        let guard = (is_gvisor && nest::has_writable_share(plan)).then(nest::share_guard).transpose()?;
        let mut init = post::Job::new(run, plan)?;
        init.needs_own_pipes = is_gvisor;
        if is_gvisor && run.policy.seccomp.is_none() {
            // Its log holds nothing of the host's, and `dmesg` is how people check for it.
            init.allow(libc::SYS_syslog);
        }
        let job = stage::Job {
            name: self.name.clone(),
            program: self.program.clone(),
            flags: self.flags(run, plan).into_iter().map(Into::into).collect(),
            guard,
            spec: bundle::spec(plan, is_gvisor)?,
            init,
        };
        let on_host =
            |tasks: u64| if is_gvisor { (tasks * GVISOR_TASKS).max(MIN_GVISOR_TASKS) } else { tasks };
        let nest = Nest {
            role: ROLE,
            shown: &self.files(),
            devices: if self.family == Family::Machine { &["/dev/kvm", "/dev/vhost-vsock"] } else { &[] },
            max_tasks: plan.process.max_tasks.map(|tasks| on_host(tasks) + RUNTIME_TASKS),
        };
        nest.run(run, plan, engine, &job)
    }
}

/// The runtimes that `doctor` tries: gVisor, and the others that are installed.
pub fn runtimes() -> Vec<String> {
    let names = KNOWN.iter().map(|(name, _)| *name);
    names.filter(|name| *name == "runsc" || locate(name).is_some()).map(Into::into).collect()
}

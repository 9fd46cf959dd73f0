//! Gives a process the settings that it would otherwise inherit.

use std::ffi::CString;

use aio_sys::{Context, Errno, Error, Result, attributes};
use rustix::fs::Mode;
use rustix::process::{getrlimit, setrlimit, umask};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::ids::write_proc;
use crate::plan::{Attributes, Plan, Rlimit};
use crate::procfs::Procfs;

const OOM_SCORE: &str = "/proc/self/oom_score_adj";

/// Runs `fork` with what only the caller may have the privilege to give its child: higher hard limits and a
/// lower OOM score.
pub fn bequeath<T>(plan: &Plan, fork: impl FnOnce() -> Result<T>) -> Result<T> {
    for wanted in plan.process.attributes.iter().flat_map(|attributes| &attributes.rlimits) {
        let present = getrlimit(wanted.resource);
        if let Some(hard) = present.maximum.filter(|hard| *hard < wanted.hard) {
            setrlimit(wanted.resource, rustix::process::Rlimit { maximum: Some(wanted.hard), ..present })
                .context(|| format!("cannot raise {} from {hard} to {}", wanted.name, wanted.hard))?;
        }
    }
    let Some(score) = plan.process.oom_score_adj.filter(|_| plan.init.is_none()) else { return fork() };
    let own = std::fs::read_to_string(OOM_SCORE).context(|| "cannot read the OOM score")?;
    write_proc(OOM_SCORE, &score.to_string()).context(|| format!("cannot set the OOM score to {score}"))?;
    let forked = fork();
    let _ = write_proc(OOM_SCORE, &own);
    forked
}

pub fn raise_oom_score(score: i16) -> Result<()> {
    match write_proc(OOM_SCORE, &score.to_string()) {
        // The caller's own score is higher, and may not be lowered.
        Err(Errno::ACCESS) => Ok(()),
        written => written.context(|| "cannot raise the OOM score"),
    }
}

impl Attributes {
    /// All but the rlimits. Call it in the cgroup, with every capability, and after any program that should
    /// not have the labels.
    pub(crate) fn apply(&self, procfs: &Procfs) -> Result<()> {
        self.label(procfs)?;
        self.join_keyring()?;
        if let Some(mask) = self.umask {
            umask(Mode::from(mask));
        }
        if let Some(cpus) = &self.cpus {
            set_affinity(cpus)?;
        }
        if let Some(scheduling) = self.scheduling {
            attributes::set_scheduling(scheduling).context(|| "cannot set the scheduler")?;
        }
        if let Some(priority) = self.io_priority {
            attributes::set_io_priority(priority).context(|| "cannot set the I/O priority")?;
        }
        if let Some(domain) = self.personality {
            attributes::set_personality(domain).context(|| "cannot set the personality")?;
        }
        let Some((mode, nodes)) = &self.memory_policy else { return Ok(()) };
        attributes::set_memory_policy(*mode, nodes).context(|| "cannot set the memory policy")
    }

    /// Both labels take effect when a program is executed.
    fn label(&self, procfs: &Procfs) -> Result<()> {
        if let Some(profile) = &self.apparmor_profile {
            procfs
                .write("thread-self/attr/apparmor/exec", &format!("exec {profile}"))
                .map_err(|errno| match errno {
                    Errno::NOENT => Error::new("it is not loaded"),
                    errno => Error::new(errno.to_string()),
                })
                .context(|| format!("cannot apply the AppArmor profile {profile:?}"))?;
        }
        let Some(label) = &self.selinux_label else { return Ok(()) };
        let keys = self.keyring.is_some().then_some("thread-self/attr/keycreate");
        let written =
            keys.into_iter().chain(["thread-self/attr/exec"]).try_for_each(|file| procfs.write(file, label));
        written.context(|| format!("cannot apply the SELinux label {label:?}"))
    }

    fn join_keyring(&self) -> Result<()> {
        let Some(name) = self.keyring.as_deref().and_then(|name| CString::new(name).ok()) else {
            return Ok(());
        };
        match attributes::join_session_keyring(&name) {
            // Without keyrings, there is none to keep from the command.
            Err(Errno::NOSYS) => Ok(()),
            joined => joined.context(|| "cannot make a session keyring").map_err(|error| {
                error.with_remedy(
                    "raise kernel.keys.maxkeys if the quota is used up, or pass --no-new-keyring",
                )
            }),
        }
    }

    /// These come last, since a low one would get in the way of the set-up.
    pub(crate) fn set_rlimits(&self) -> Result<()> {
        self.rlimits.iter().try_for_each(|Rlimit { name, resource, soft, hard }| {
            setrlimit(*resource, rustix::process::Rlimit { current: Some(*soft), maximum: Some(*hard) })
                .context(|| format!("cannot set {name}"))
        })
    }
}

/// The kernel leaves out the CPUs that the cgroup lacks.
pub fn set_affinity(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().filter(|cpu| **cpu < CpuSet::MAX_CPU).for_each(|cpu| set.set(*cpu));
    sched_setaffinity(None, &set).context(|| "cannot set the CPU affinity")
}

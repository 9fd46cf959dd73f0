//! Using a v2 subtree that this process may write to.
//!
//! A v2 group, other than the machine's root, either holds processes or passes controllers on. So the
//! caller's own group can be a parent only once it is empty.

use aio_sys::{Error, Result};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::group::Group;
use super::layout::Controller;
use super::{PREFIX, systemd};

const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

/// A leaf that the supervisor moves to, in order to empty the group above it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Annex(pub Group);

impl Annex {
    pub fn of(parent: &Group, name: &str) -> Self {
        Self(parent.child(format!("{name}-supervisor")))
    }

    pub fn enter(&self) -> Result<()> {
        self.0.create()?;
        self.0.write("cgroup.procs", 0)
    }

    /// Puts the parent back as it was. Returns false while another sandbox depends on its controllers.
    pub fn undo(&self) -> Result<bool> {
        let Some(parent) = self.0.ancestors().next().filter(|_| self.0.path().exists()) else {
            return Ok(true);
        };
        if parent.children().any(|child| child != self.0 && child.name().starts_with(PREFIX.as_bytes())) {
            return Ok(false);
        }
        parent.write(SUBTREE_CONTROL, "-memory -cpu -pids")?;
        for pid in self.0.processes().into_iter().filter(|&pid| pid != 0) {
            // It may have exited. If it is still there, the removal fails.
            let _ = parent.write("cgroup.procs", pid);
        }
        self.0.remove_if_empty().map(|()| true)
    }
}

/// Whether `own` would serve as a parent if this process left it.
pub fn can_borrow(own: &Group, controllers: &[Controller]) -> bool {
    !own.is_machine_root() && usable(own, controllers) && own.processes() == [std::process::id() as i32]
}

/// The nearest group, from `own` up, that can be a parent as it is.
pub fn shared_parent(own: &Group, controllers: &[Controller]) -> Result<Group> {
    // systemd withdraws from its own groups the controllers that it sees no need for.
    let reach = std::iter::once(own.clone()).chain(own.ancestors());
    let reach: Vec<_> =
        reach.take_while(|group| group.writable().is_ok() && !systemd::arranges(group)).collect();
    let vacant = |group: &Group| group.is_machine_root() || group.processes().is_empty();
    if let Some(parent) = reach.iter().find(|group| usable(group, controllers) && vacant(group)) {
        return Ok(parent.clone());
    }
    let Some(top) = reach.last() else { return Err(nothing_delegated(own)) };
    Err(match controllers.iter().find(|&&controller| !top.offers(controller)).map(|missing| missing.name()) {
        Some(name) => Error::new(format!("the {name} controller is not delegated to {top}"))
            .with_remedy(format!("as root, add +{name} to {SUBTREE_CONTROL} in each group above it")),
        None => Error::new(format!("other processes are in {top}, so it cannot pass controllers on"))
            .with_remedy(format!(
                "move them to a leaf: cd {top}; mkdir init; \
                 while read p; do echo $p > init/cgroup.procs; done < cgroup.procs"
            )),
    })
}

/// Enables `controllers` for the children of `parent`.
pub fn pass_on(parent: &Group, controllers: &[Controller]) -> Result<()> {
    let missing = controllers.iter().filter(|&&controller| !parent.lists(SUBTREE_CONTROL, controller));
    let changes: Vec<_> = missing.map(|controller| format!("+{}", controller.name())).collect();
    if changes.is_empty() { Ok(()) } else { parent.write(SUBTREE_CONTROL, changes.join(" ")) }
}

pub fn read_only(group: &Group) -> Error {
    Error::new(format!("{group} is mounted read-only")).with_remedy(
        "give this container writable cgroups (Docker: --security-opt writable-cgroups=true, \
         Podman: --security-opt unmask=/sys/fs/cgroup), or set the limit on the container itself",
    )
}

fn usable(group: &Group, controllers: &[Controller]) -> bool {
    group.writable().is_ok() && controllers.iter().all(|&controller| group.offers(controller))
}

fn nothing_delegated(own: &Group) -> Error {
    let top = own.ancestors().last().unwrap_or_else(|| own.clone());
    let uid = geteuid().as_raw();
    Error::new("no cgroup is delegated to this user").with_remedy(format!(
        "as root, with PID as this user's shell: cd {top}; mkdir -p user-{uid}/shell; \
         chown -R {uid} user-{uid}; echo PID > user-{uid}/shell/cgroup.procs; \
         echo +memory +cpu +pids > {SUBTREE_CONTROL}"
    ))
}

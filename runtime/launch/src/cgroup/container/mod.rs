//! An OCI container's control groups, through the stages of its life.

mod annotations;
mod claim;
mod device_filter;
mod devices;
mod entrance;
mod folders;
mod locate;
mod processes;
mod properties;
mod resources;
mod scope;
mod settings;

use std::collections::BTreeMap;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use aio_sys::{Context, Errno, Error, Result};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use self::claim::{Claim, Holder};
use self::devices::Policy;
pub use self::entrance::Entrance;
pub use self::resources::Resources;
use self::scope::Scope;
use super::group::Group;
use super::layout::Version;

/// What the runtime spec says to hand over when the kernel has no list of its own.
const DELEGATED_FILES: &str = "cgroup.procs cgroup.subtree_control cgroup.threads";

type Warn<'a> = &'a dyn Fn(&str);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Filesystem,
    Systemd,
}

pub struct Request<'a> {
    pub id: &'a str,
    /// `linux.cgroupsPath`.
    pub path: Option<&'a str>,
    pub driver: Driver,
    /// Whether to do without the groups that this user may not make.
    pub rootless: bool,
}

/// Where a container's groups are, or will be. Store it before [`Groups::create`], and
/// [`Groups::remove`] can clean up after a crash at any instant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Groups {
    /// The first is the anchor: it carries the claim, lists the processes and freezes them.
    members: Vec<Member>,
    /// The caller's own groups, in the hierarchies where the container gets none.
    inherited: Vec<Member>,
    claim: Claim,
    scope: Option<Scope>,
    rootless: bool,
    /// Whether limits go to cgroup v2. In a hybrid layout they go to v1.
    unified: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Member {
    /// Separated by commas. The v2 hierarchy names none.
    controllers: String,
    top: Group,
    group: Group,
    /// Whether the group was there before this container.
    existed: bool,
}

/// What a mount of type `cgroup` shows of one hierarchy.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub mount_point: PathBuf,
    /// The container's group, or the caller's own where it gets none.
    pub folder: PathBuf,
    pub is_v2: bool,
}

impl Groups {
    /// Takes the properties that a container's annotations give its systemd scope, if it has one.
    pub fn annotated(mut self, annotations: &BTreeMap<String, String>) -> Result<Self> {
        self.scope.iter_mut().try_for_each(|scope| scope.annotate(annotations)).map(|()| self)
    }

    /// Comes before the clone. With the filesystem driver it makes the groups and sets the limits.
    /// After a failure, call [`Groups::remove`].
    pub fn create(&self, resources: &Resources, warn: &dyn Fn(&str)) -> Result<Entrance> {
        // Bad values are refused before anything is made.
        let settings = self.settings(resources, true, warn)?;
        let policy = Policy::of(resources.devices())?;
        if self.scope.is_some() {
            self.members.iter().try_for_each(Member::check_vacant)?;
            return Ok(Entrance::by_adoption());
        }
        let (lock, previous) = self.make()?;
        self.take_claim()?;
        self.apply(&settings, warn)?;
        self.restrict_devices(policy.as_ref(), previous == Holder::Another, warn)?;
        Entrance::to_new(&self.members, lock)
    }

    /// Comes after the clone and before [`Entrance::join`], while the child waits, if the entrance
    /// [needs it](Entrance::needs_adoption). For a process that joins a running container, `resources`
    /// plays no part.
    pub fn adopt(&self, pid: Pid, resources: &Resources, warn: &dyn Fn(&str)) -> Result<()> {
        let (Some(scope), Some(anchor)) = (&self.scope, self.members.first()) else { return Ok(()) };
        if self.holder() == Holder::This {
            return scope.attach(&anchor.group, pid);
        }
        // `create` has given these warnings.
        let settings = self.settings(resources, true, &|_| {})?;
        let policy = Policy::of(resources.devices())?;
        let mut properties = properties::of_limits(&settings, self.version());
        if let Some(policy) = policy.as_ref().filter(|_| self.member("devices").is_some()) {
            properties.extend(properties::of_devices(policy, warn));
        }
        scope.start(pid, properties, self.version())?;
        if !self.unified {
            // systemd leaves some v1 hierarchies alone, the freezer among them.
            for member in &self.members {
                member.make()?;
                member.group.write("cgroup.procs", pid.as_raw_nonzero())?;
            }
        }
        self.take_claim()?;
        self.apply(&settings, warn)?;
        self.restrict_devices(policy.as_ref(), false, warn)
    }

    /// Changes the limits that `resources` names, and leaves the others.
    pub fn update(&self, resources: &Resources, warn: &dyn Fn(&str)) -> Result<()> {
        if !resources.devices().is_empty() {
            warn("device rules are fixed when a container is created, so these are not applied");
        }
        let settings = self.settings(resources, false, warn)?;
        if settings.is_empty() {
            return Ok(());
        }
        self.anchor()?;
        let Some(scope) = &self.scope else { return self.apply(&settings, warn) };
        // systemd does not report a value that the kernel refuses, and would try it again at each reload.
        self.apply(&settings, warn)?;
        scope.set(&properties::of_limits(&settings, self.version()))?;
        // It has now written its own, rounded figures.
        self.apply(&settings, &|_| {})
    }

    /// Kills what is left in the groups and removes them, with the parents that were made for them.
    /// It leaves alone whatever is another container's, and what is already gone is no error.
    pub fn remove(&self) -> Result<()> {
        let Some(anchor) = self.members.first() else { return Ok(()) };
        match self.holder() {
            Holder::Another => return Ok(()),
            Holder::This => self.remove_claimed(anchor)?,
            Holder::Nobody if claim::is_being_made(&anchor.group) => return Ok(()),
            Holder::Nobody => {
                for member in self.members.iter().rev().filter(|member| !member.existed) {
                    // No process of this container has entered, so a busy group is someone else's.
                    let _ = member.group.remove_if_empty();
                }
            }
        }
        if let Some(scope) = &self.scope
            && self.members.iter().all(|member| member.check_vacant().is_ok())
        {
            scope.stop()?;
        }
        self.members.iter().for_each(Member::prune_parents);
        Ok(())
    }

    fn remove_claimed(&self, anchor: &Member) -> Result<()> {
        let mut killed = false;
        // The anchor goes last, so that an interrupted removal still finds the claim.
        for member in self.members.iter().rev() {
            if member.group.remove_if_empty().is_ok() {
                continue;
            }
            if !std::mem::replace(&mut killed, true) {
                if self.holder() == Holder::Another {
                    return Ok(());
                }
                anchor.kill()?;
            }
            member.group.remove()?;
        }
        Ok(())
    }

    pub fn hierarchies(&self) -> Vec<Hierarchy> {
        self.members.iter().chain(&self.inherited).map(Member::hierarchy).collect()
    }

    /// The container's own group in the hierarchy that has `controller`, by its v1 name.
    pub fn hierarchy_of(&self, controller: &str) -> Option<Hierarchy> {
        self.member(controller).or_else(|| self.v2().filter(|_| self.unified)).map(Member::hierarchy)
    }

    /// Lets these host ids manage the groups below the container's. Only cgroup v2 can do so safely, so
    /// elsewhere it does nothing. With the systemd driver it comes after [`Groups::adopt`].
    pub fn delegate_to(&self, uid: u32, gid: u32) -> Result<()> {
        let Some(Member { group, .. }) = self.v2().filter(|_| self.unified) else { return Ok(()) };
        let listed = std::fs::read_to_string("/sys/kernel/cgroup/delegate");
        for file in listed.as_deref().unwrap_or(DELEGATED_FILES).split_whitespace().chain(["."]) {
            match chown(group.path().join(file), Some(uid), Some(gid)) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOENT) && file != "." => {}
                outcome => outcome.context(|| format!("cannot give {group}/{file} to uid {uid}"))?,
            }
        }
        Ok(())
    }

    /// The anchor, provided that the groups are this container's.
    fn anchor(&self) -> Result<&Member> {
        let anchor = self.members.first().ok_or_else(no_cgroup)?;
        match self.holder() {
            Holder::This => Ok(anchor),
            Holder::Nobody => Err(Error::new(format!("the container's cgroup {} is gone", anchor.group))),
            Holder::Another => Err(Error::new(format!("{} is now another container's", anchor.group))),
        }
    }

    fn holder(&self) -> Holder {
        self.members.first().map_or(Holder::Nobody, |anchor| self.claim.holder(&anchor.group))
    }

    fn take_claim(&self) -> Result<()> {
        let Some(anchor) = self.members.first() else { return Ok(()) };
        anchor.check_thawed()?;
        self.claim.put_on(&anchor.group)
    }

    fn member(&self, controller: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.has(controller))
    }

    fn v2(&self) -> Option<&Member> {
        self.members.iter().find(|member| member.is_v2())
    }

    fn version(&self) -> Version {
        if self.unified { Version::V2 } else { Version::V1 }
    }
}

impl Member {
    fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|name| name == controller)
    }

    /// The folders between the group and the top of its hierarchy, nearest first, without either.
    fn parents(&self) -> impl Iterator<Item = &Path> {
        let top = self.top.path();
        self.group.path().ancestors().skip(1).take_while(move |path| *path != top && path.starts_with(top))
    }

    fn hierarchy(&self) -> Hierarchy {
        Hierarchy {
            mount_point: self.top.path().into(),
            folder: self.group.path().into(),
            is_v2: self.is_v2(),
        }
    }
}

fn no_cgroup() -> Error {
    Error::new("the container has no cgroup, because this user may not make one").with_remedy(
        "on cgroup v2, use --systemd-cgroup in a login session, or set linux.cgroupsPath to a group that \
         is delegated to this user",
    )
}

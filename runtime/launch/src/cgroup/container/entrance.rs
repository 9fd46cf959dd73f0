//! The open files through which a child gets into a container's groups.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Component, Path};

use aio_sys::{Context, Result, fail};
use rustix::process::Pid;

use super::{Groups, Member};
use crate::cgroup::group::Group;

/// All of its descriptors close on exec.
#[derive(Default)]
pub struct Entrance {
    doors: Vec<Door>,
    folder: Option<File>,
    needs_adoption: bool,
    _lock: Option<File>,
}

struct Door {
    group: Group,
    is_v2: bool,
    /// The kernel judges a write by the credentials and cgroup namespace of whoever opened the file.
    file: File,
}

impl Entrance {
    pub(super) fn by_adoption() -> Self {
        Self { needs_adoption: true, ..Self::default() }
    }

    pub(super) fn to_new(members: &[Member], lock: Option<File>) -> Result<Self> {
        let mut entrance = Self { _lock: lock, ..Self::default() };
        for member in members {
            entrance.open(member.group.clone(), member.is_v2())?;
        }
        Ok(entrance)
    }

    fn open(&mut self, group: Group, is_v2: bool) -> Result<()> {
        // A thread that moves itself is spared a machine-wide lock that can take milliseconds.
        let file = group.open_to_write(if is_v2 { "cgroup.procs" } else { "tasks" })?;
        if is_v2 && !self.needs_adoption {
            self.folder = Some(File::open(group.path()).context(|| format!("cannot open {group}"))?);
        }
        self.doors.push(Door { group, is_v2, file });
        Ok(())
    }

    /// Whether the parent must call [`Groups::adopt`] before the child joins.
    pub fn needs_adoption(&self) -> bool {
        self.needs_adoption
    }

    /// The v2 group, for `CLONE_INTO_CGROUP`.
    pub fn folder(&self) -> Option<BorrowedFd<'_>> {
        self.folder.as_ref().map(File::as_fd)
    }

    /// Moves the calling process, which must have one thread, into the groups.
    ///
    /// This comes before a new cgroup namespace, whose root is the group that its creator is in.
    pub fn join(&self, born_in_folder: bool) -> Result<()> {
        let mut doors = self.doors.iter().filter(|door| !(door.is_v2 && born_in_folder));
        doors.try_for_each(|Door { group, file, .. }| {
            (&*file).write_all(b"0").context(|| format!("cannot join the cgroup {group}"))
        })
    }
}

impl Groups {
    /// For a process that joins the running container. Each of `subgroups` is `PATH`, or on cgroup v1
    /// `CONTROLLER[,CONTROLLER]...:PATH`, and names an existing group below the container's.
    pub fn entrance(&self, subgroups: &[String], init: Pid) -> Result<Entrance> {
        if self.members.is_empty() && subgroups.is_empty() {
            return Ok(Entrance::default());
        }
        self.anchor()?;
        let choices: Vec<_> = subgroups.iter().map(|text| self.choice(text)).collect::<Result<_>>()?;
        if choices.len() > 1 && choices.iter().any(|(controllers, _)| controllers.is_empty()) {
            fail!("a --cgroup that names no controller must be the only one");
        }
        // A login session is outside the user's own subtree, and only systemd can move a process across.
        let needs_adoption = self.scope.as_ref().is_some_and(|scope| !scope.is_roots());
        let mut entrance = Entrance { needs_adoption, ..Entrance::default() };
        for member in &self.members {
            let applies = |names: &[&str]| names.is_empty() || names.iter().any(|name| member.has(name));
            let group = match choices.iter().rfind(|(controllers, _)| applies(controllers)) {
                Some((_, path)) => member.group.child(path),
                None if member.is_v2() => member.habitable(init),
                None => member.group.clone(),
            };
            entrance.open(group, member.is_v2())?;
        }
        Ok(entrance)
    }

    fn choice<'a>(&self, text: &'a str) -> Result<(Vec<&'a str>, &'a Path)> {
        let (controllers, path) = match text.split_once(':') {
            Some((names, path)) => (names.split(',').collect(), path),
            None => (Vec::new(), text),
        };
        if let Some(name) = controllers.iter().find(|name| name.is_empty() || self.member(name).is_none()) {
            fail!("--cgroup {text}: the container has no cgroup v1 controller \"{name}\"");
        }
        let path = Path::new(path.trim_start_matches('/'));
        if path.components().any(|part| part == Component::ParentDir) {
            fail!("--cgroup {text}: the path must stay below the container's cgroup");
        }
        Ok((controllers, path))
    }
}

impl Member {
    /// A v2 group that passes controllers on takes no process, so a newcomer goes where `init` went.
    fn habitable(&self, init: Pid) -> Group {
        let passes_on =
            self.group.read("cgroup.subtree_control").is_some_and(|names| !names.trim().is_empty());
        let holds_init = |group: &Group| group.processes().contains(&init.as_raw_nonzero().get());
        let inits = passes_on.then(|| self.group.find(holds_init));
        inits.flatten().unwrap_or_else(|| self.group.clone())
    }
}

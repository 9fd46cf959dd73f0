//! The open files through which a child gets into a container's groups.

use std::cell::OnceCell;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Component, Path};

use aio_sys::{Context, Result, fail};
use rustix::process::Pid;

use super::{Groups, Member};
use crate::cgroup::group::Group;
use crate::channel::{CallerEnd, Request, SandboxEnd};

/// All of its descriptors close on exec.
#[derive(Default)]
pub struct Entrance {
    doors: Vec<Door>,
    folder: Option<File>,
    /// Present if the child must wait for [`Groups::finish`], which adds the doors that come after the clone.
    later: Option<OnceCell<Vec<Door>>>,
    /// An earlier container had the groups.
    pub(super) is_reused: bool,
    _lock: Option<File>,
}

struct Door {
    group: Group,
    is_v2: bool,
    /// The kernel judges a write by the credentials and cgroup namespace of whoever opened the file.
    file: File,
}

impl Door {
    fn open(group: Group, is_v2: bool) -> Result<Self> {
        // A thread that moves itself is spared a machine-wide lock that can take milliseconds.
        let file = group.open_to_write(if is_v2 { "cgroup.procs" } else { "tasks" })?;
        Ok(Self { group, is_v2, file })
    }

    fn to<'a>(members: impl Iterator<Item = &'a Member>) -> Result<Vec<Self>> {
        members.map(|member| Self::open(member.group.clone(), member.is_v2())).collect()
    }
}

fn go_through(mut file: &File, group: impl Display) -> Result<()> {
    file.write_all(b"0").context(|| format!("cannot join the cgroup {group}"))
}

impl Entrance {
    /// Only systemd can move the child.
    pub(super) fn by_adoption() -> Self {
        Self { later: Some(OnceCell::new()), ..Self::default() }
    }

    pub(super) fn unfinished<'a>(
        made: impl Iterator<Item = &'a Member>,
        lock: File,
        is_reused: bool,
    ) -> Result<Self> {
        Ok(Self {
            later: Some(OnceCell::new()),
            is_reused,
            _lock: Some(lock),
            ..Self::ready(Door::to(made)?)?
        })
    }

    fn ready(doors: Vec<Door>) -> Result<Self> {
        let open =
            |Door { group, .. }: &Door| File::open(group.path()).context(|| format!("cannot open {group}"));
        let folder = doors.iter().find(|door| door.is_v2).map(open).transpose()?;
        Ok(Self { doors, folder, ..Self::default() })
    }

    pub(super) fn add_later<'a>(&self, made: impl Iterator<Item = &'a Member>) -> Result<()> {
        let doors = Door::to(made)?;
        let _ = self.later.as_ref().map(|later| later.set(doors));
        Ok(())
    }

    /// Whether the child waits for [`Groups::finish`].
    pub fn is_unfinished(&self) -> bool {
        self.later.is_some()
    }

    /// The v2 group, for `CLONE_INTO_CGROUP`.
    pub(crate) fn folder(&self) -> Option<BorrowedFd<'_>> {
        self.folder.as_ref().map(File::as_fd)
    }

    /// The parent's word to a child that waits for [`Groups::finish`], or will.
    pub(crate) fn admit(&self, channel: &CallerEnd) -> Result<()> {
        let Some(later) = &self.later else { return Ok(()) };
        for Door { group, file, .. } in later.get().into_iter().flatten() {
            channel.send(&Request::Join(group.to_string()), Some(file.as_fd()))?;
        }
        channel.send(&Request::Admitted, None)
    }

    /// Moves the calling thread into the groups. Any other thread must end before the command starts.
    pub(crate) fn join(&self, born_in_folder: bool, channel: &SandboxEnd) -> Result<()> {
        if self.is_unfinished() {
            loop {
                match channel.receive()? {
                    Some((Request::Join(group), Some(file))) => go_through(&file.into(), group)?,
                    Some((Request::Admitted, _)) => break,
                    _ => fail!("the caller did not finish the cgroups"),
                }
            }
        }
        let mut doors = self.doors.iter().filter(|door| !(door.is_v2 && born_in_folder));
        doors.try_for_each(|door| go_through(&door.file, &door.group))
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
        let mut doors = Vec::new();
        for member in &self.members {
            let applies = |names: &[&str]| names.is_empty() || names.iter().any(|name| member.has(name));
            let group = match choices.iter().rfind(|(controllers, _)| applies(controllers)) {
                Some((_, path)) => member.group.child(path),
                None if member.is_v2() => member.habitable(init),
                None => member.group.clone(),
            };
            doors.push(Door::open(group, member.is_v2())?);
        }
        match &self.scope {
            // A login session is outside the user's own subtree, and only systemd can move a process across.
            Some(scope) if !scope.is_roots() => Ok(Entrance { doors, ..Entrance::by_adoption() }),
            _ => Entrance::ready(doors),
        }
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

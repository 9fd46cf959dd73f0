//! Making and entering namespaces.

use std::fmt::Write;
use std::os::fd::{AsFd, OwnedFd};

use aio_sys::text::escaped;
use aio_sys::{Cause, Context, Errno, Error, Result};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{Mode, OFlags, fstat, open, stat};

use crate::ids::refused;
use crate::plan::{Joined, Namespace, Plan};
use crate::procfs::Procfs;

/// The clone makes these. The child makes the others itself, which leaves the caller free to work meanwhile.
const BY_CLONE: [Namespace; 3] = [Namespace::User, Namespace::Pid, Namespace::Mount];

fn flag(kind: Namespace) -> CloneFlags {
    match kind {
        Namespace::User => CloneFlags::CLONE_NEWUSER,
        Namespace::Mount => CloneFlags::CLONE_NEWNS,
        Namespace::Pid => CloneFlags::CLONE_NEWPID,
        Namespace::Network => CloneFlags::CLONE_NEWNET,
        Namespace::Ipc => CloneFlags::CLONE_NEWIPC,
        Namespace::Uts => CloneFlags::CLONE_NEWUTS,
        Namespace::Cgroup => CloneFlags::CLONE_NEWCGROUP,
        Namespace::Time => CloneFlags::from_bits_retain(libc::CLONE_NEWTIME),
    }
}

pub fn clone_flags(plan: &Plan) -> CloneFlags {
    BY_CLONE.into_iter().filter(|kind| plan.makes(*kind)).map(flag).collect()
}

pub fn cannot_make(errno: Errno) -> Error {
    refused(errno, "cannot make the namespaces")
}

/// All but those of the clone, and the network's, which another thread makes.
pub fn make_the_rest(plan: &Plan) -> Result<()> {
    // Another engine's filter refuses even a call that asks for none.
    if plan.namespaces.is_empty() {
        return Ok(());
    }
    let rest = plan.namespaces.iter().filter(|kind| !BY_CLONE.contains(kind) && **kind != Namespace::Network);
    unshare(rest.copied().map(flag).collect())
        .map_err(|errno| cannot_make(Errno::from_raw_os_error(errno as i32)))
}

/// A new time namespace is only for children, and its clocks can be set until a process has entered it.
pub fn enter_new_time(plan: &Plan, procfs: &Procfs) -> Result<()> {
    if !plan.makes(Namespace::Time) {
        return Ok(());
    }
    let mut lines = String::new();
    for (clock, seconds, nanoseconds) in &plan.time_offsets {
        let _ = writeln!(lines, "{clock} {seconds} {nanoseconds}");
    }
    if !lines.is_empty() {
        procfs.write("self/timens_offsets", &lines).context(|| "cannot set the clocks' offsets")?;
    }
    let cannot = || "cannot enter the time namespace";
    let namespace = procfs.open_path("self/ns/time_for_children", OFlags::RDONLY).context(cannot)?;
    setns(namespace, flag(Namespace::Time)).context(cannot)
}

/// The namespaces that a plan joins.
pub struct Others<'a> {
    files: Vec<(&'a Joined, OwnedFd)>,
    /// From inside a cgroup namespace, a process cannot be born in a group outside it. So that is entered last,
    /// unless a user namespace could take the right to enter it away.
    cgroup_comes_last: bool,
}

impl<'a> Others<'a> {
    pub fn open(plan: &'a Plan) -> Result<Self> {
        let mut others = Vec::new();
        for joined in &plan.joined {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = open(&joined.path, flags, Mode::empty()).context(|| cannot_join(joined))?;
            // The kernel refuses to enter the user namespace that a process is in.
            let identity = |found: rustix::fs::Stat| (found.st_dev, found.st_ino);
            if joined.kind != Namespace::User
                || fstat(&file).map(identity) != stat("/proc/self/ns/user").map(identity)
            {
                others.push((joined, file));
            }
        }
        Ok(Self { files: others, cgroup_comes_last: !plan.has(Namespace::User) })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Enters all that do not come last. Some take the caller's privileges, and others those that come
    /// with the user namespace.
    pub fn enter(&self) -> Result<()> {
        let early = self.files.iter().filter(|(joined, _)| match joined.kind {
            Namespace::Cgroup => !self.cgroup_comes_last,
            kind => kind != Namespace::User,
        });
        let refused: Vec<_> = early.filter(|other| enter(other).is_err()).collect();
        self.of_kind(Namespace::User).chain(refused).try_for_each(enter)
    }

    /// After the move to the cgroup.
    pub fn enter_cgroup(&self) -> Result<()> {
        self.of_kind(Namespace::Cgroup).filter(|_| self.cgroup_comes_last).try_for_each(enter)
    }

    fn of_kind(&self, kind: Namespace) -> impl Iterator<Item = &(&'a Joined, OwnedFd)> {
        self.files.iter().filter(move |(joined, _)| joined.kind == kind)
    }
}

fn enter((joined, file): &(&Joined, OwnedFd)) -> Result<()> {
    setns(file.as_fd(), flag(joined.kind)).map_err(|errno| match errno {
        nix::errno::Errno::EINVAL => {
            Error::new(format!("{}: it is not one of that kind, or is out of reach", cannot_join(joined)))
        }
        errno => errno.explain(cannot_join(joined)),
    })
}

fn cannot_join(joined: &Joined) -> String {
    format!("cannot join the {} namespace at {}", joined.kind.file_name(), escaped(&joined.path))
}

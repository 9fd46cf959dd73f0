//! The users that the suites run as, each with a home and an environment of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Group, Uid, User};

use crate::job::Job;
use crate::scratch::{self, Scratch};
use crate::{fixtures, tools};

/// Above the ids that are handed out in practice, and below systemd's and the subordinate ranges.
const SPARE_IDS: std::ops::Range<u32> = 59_000..59_999;
const ROOT: Uid = Uid::from_raw(0);

pub struct Account {
    /// Ids that root takes on for a while; none for whoever started the program.
    borrowed: Option<Ids>,
    /// Holds everything that this account writes.
    pub folder: PathBuf,
    pub label: &'static str,
}

#[derive(Clone, Copy)]
struct Ids {
    user: Uid,
    group: Gid,
    extra_group: Gid,
}

impl Account {
    /// The caller, followed by an unprivileged user if the caller is root.
    pub fn all(scratch: &Scratch) -> Result<Vec<Self>> {
        let unprivileged = "an unprivileged user";
        if !Uid::effective().is_root() {
            return Ok(vec![Self::new(scratch, unprivileged, None)?]);
        }
        Ok(vec![Self::new(scratch, "root", None)?, Self::new(scratch, unprivileged, Some(unused_ids()?))?])
    }

    fn new(scratch: &Scratch, label: &'static str, borrowed: Option<Ids>) -> Result<Self> {
        let uid = borrowed.map_or_else(Uid::effective, |ids| ids.user);
        let account = Self { borrowed, folder: scratch.path().join(format!("uid-{uid}")), label };
        scratch::create_folder(&account.folder)?;
        if let Some(ids) = borrowed {
            unistd::chown(&account.folder, Some(ids.user), Some(ids.group))
                .with_context(|| format!("cannot give {} to uid {uid}", account.folder.display()))?;
        }
        // Pending changes from an earlier run would alter what a launch costs.
        scratch::remove_tree(&account.aio_home())?;
        account.act(|| fixtures::furnish_home(&account.home())).with_context(|| {
            format!("uid {uid} cannot work in {}; choose a folder it can reach", scratch.path().display())
        })?;
        Ok(account)
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    fn aio_home(&self) -> PathBuf {
        self.folder.join("aio")
    }

    /// A command that sees nothing of the caller's environment.
    pub fn job(&self, program: impl AsRef<Path>, directory: &Path) -> Job {
        let home = self.home();
        let path = format!("{0}/.cargo/bin:{0}/.local/bin:{1}", home.display(), tools::SYSTEM_PATH);
        Job::new(program)
            .directory(directory)
            .env("PATH", path)
            .env("HOME", home)
            .env("AIO_HOME", self.aio_home())
            .env("USER", "developer")
            .env("LANG", "C.UTF-8")
    }

    /// Runs `work` with this account's ids.
    ///
    /// The whole process changes ids, which keeps that cost out of the timed spawns. Root stays in the
    /// saved uid, and no child inherits it, because `execve` overwrites it with the effective one.
    pub fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(ids) = self.borrowed else { return work() };
        let (own_group, own_groups) = (Gid::effective(), unistd::getgroups()?);
        unistd::setgroups(&[ids.extra_group])
            .and_then(|()| unistd::setresgid(ids.group, ids.group, ids.group))
            .and_then(|()| unistd::setresuid(ids.user, ids.user, ROOT))
            .with_context(|| format!("cannot become uid {}", ids.user))?;
        let outcome = work();
        unistd::setresuid(ROOT, ROOT, ROOT)
            .and_then(|()| unistd::setresgid(own_group, own_group, own_group))
            .and_then(|()| unistd::setgroups(&own_groups))
            .context("cannot become root again")?;
        outcome
    }

    /// From within [`Self::act`], runs `look` with the rights of whoever started the program.
    pub fn observe<T>(&self, look: impl FnOnce() -> T) -> Result<T> {
        let Some(ids) = self.borrowed else { return Ok(look()) };
        unistd::seteuid(ROOT)?;
        let seen = look();
        unistd::seteuid(ids.user)?;
        Ok(seen)
    }
}

/// The lowest spare ids that no account or group has, so that a kept folder finds its owner again.
fn unused_ids() -> Result<Ids> {
    let unnamed = |group| matches!(Group::from_gid(group), Ok(None));
    SPARE_IDS
        .map(|id| Ids { user: id.into(), group: id.into(), extra_group: (id + 1).into() })
        .find(|ids| {
            matches!(User::from_uid(ids.user), Ok(None)) && unnamed(ids.group) && unnamed(ids.extra_group)
        })
        .with_context(|| format!("no uid in {SPARE_IDS:?} is unused"))
}

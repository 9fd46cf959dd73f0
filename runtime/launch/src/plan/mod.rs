//! Everything about a sandbox that is decided before it starts, as plain, printable data.

mod filesystem;
mod process;
mod verbatim;

use std::path::PathBuf;

use aio_sys::text::exact;
use serde::Serialize;

pub use self::filesystem::*;
pub use self::process::*;
pub use self::verbatim::*;
use crate::cgroup::Limits;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    /// The new namespaces.
    pub namespaces: Vec<Namespace>,
    /// The existing ones to enter. Those in neither list are the caller's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub joined: Vec<Joined>,
    /// For a new user namespace.
    pub ids: Option<IdMaps>,
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domainname: Option<String>,
    /// For a new time namespace: a clock's name, seconds and nanoseconds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub time_offsets: Vec<(String, i64, u32)>,
    /// A path below `/proc/sys`, and its value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sysctls: Vec<(String, String)>,
    pub base: Base,
    /// Run in order.
    pub filesystem: Vec<Step>,
    /// Limits that take a cgroup of the engine's making.
    pub limits: Limits,
    /// Without one, the first process waits for [`Running::start`](crate::Running::start) and then becomes
    /// the command.
    pub init: Option<Init>,
    pub process: Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespace {
    User,
    Mount,
    Pid,
    Network,
    Ipc,
    Uts,
    Cgroup,
    Time,
}

#[derive(Clone, Debug, Serialize)]
pub struct Joined {
    pub kind: Namespace,
    #[serde(with = "exact")]
    pub path: PathBuf,
}

/// What the filesystem steps start from.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    /// Nothing: the first step mounts `/`, where the host never sees it.
    #[default]
    Staged,
    InPlace(InPlace),
    /// The root of the mount namespace that is joined. There are no steps.
    Joined,
    /// Another process's root, through `/proc`. There are no steps.
    Borrowed(#[serde(with = "exact")] PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IdMaps {
    pub uids: Vec<IdRange>,
    pub gids: Vec<IdRange>,
    pub written_by: MapWriter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct IdRange {
    pub inside: u32,
    pub outside: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MapWriter {
    /// The new process, which may map the caller's own ids and no others.
    Itself,
    /// The caller, which is root.
    Caller,
    /// `newuidmap` and `newgidmap`.
    Helpers,
}

/// The sandbox's pid 1, which starts the command and ends everything else once that has ended.
#[derive(Clone, Debug, Serialize)]
pub struct Init {
    pub time_limit_ms: Option<u64>,
    /// Look for [`Findings`](crate::Findings) after a command that succeeded too.
    pub always_survey: bool,
    pub seccomp: Filter,
    /// It starts nothing by itself, and stays until it is stopped. Each command is a [`Job`](crate::Job), which
    /// takes from the plan's process what it does not set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_resident: bool,
}

impl Plan {
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.filesystem.iter().filter_map(Step::as_mount)
    }

    pub fn makes(&self, kind: Namespace) -> bool {
        self.namespaces.contains(&kind)
    }

    pub fn joins(&self, kind: Namespace) -> bool {
        self.joined.iter().any(|joined| joined.kind == kind)
    }

    /// Whether the process is in a namespace of this kind other than the caller's.
    pub fn has(&self, kind: Namespace) -> bool {
        self.makes(kind) || self.joins(kind)
    }

    pub fn is_resident(&self) -> bool {
        self.init.as_ref().is_some_and(|init| init.is_resident)
    }

    pub fn map_writer(&self) -> Option<MapWriter> {
        self.ids.as_ref().map(|ids| ids.written_by)
    }
}

impl Namespace {
    /// Its name in `/proc/PID/ns`.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Mount => "mnt",
            Self::Pid => "pid",
            Self::Network => "net",
            Self::Ipc => "ipc",
            Self::Uts => "uts",
            Self::Cgroup => "cgroup",
            Self::Time => "time",
        }
    }
}

impl IdRange {
    /// The host's id for `inside`, if that is in this range.
    pub fn outside_of(&self, inside: u32) -> Option<u32> {
        inside
            .checked_sub(self.inside)
            .filter(|offset| *offset < self.count)
            .map(|offset| self.outside + offset)
    }
}

impl IdMaps {
    /// The host's ids for a user and a group inside.
    pub fn outside(&self, uid: u32, gid: u32) -> Option<(u32, u32)> {
        let map = |ranges: &[IdRange], id| ranges.iter().find_map(|range| range.outside_of(id));
        map(&self.uids, uid).zip(map(&self.gids, gid))
    }
}

//! Everything about a sandbox that is decided before it starts, as plain, printable data.

use std::ffi::OsString;
use std::path::PathBuf;

use aio_sys::text::exact;
use serde::{Serialize, Serializer};

use crate::cgroup::Limits;

#[derive(Debug, Serialize)]
pub struct Plan {
    /// New namespaces besides the user, mount and pid ones, which the engine always makes.
    pub namespaces: Vec<Namespace>,
    pub ids: IdMaps,
    pub hostname: String,
    /// Run in order. The first mounts `/`.
    pub filesystem: Vec<Step>,
    /// Limits that take a cgroup.
    pub limits: Limits,
    pub init: Init,
    pub process: Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespace {
    Network,
    Ipc,
    Uts,
    Cgroup,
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

/// One step in building the root. Its path is inside that root, where all links on the way are resolved.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Mount(Mount),
    Create(Entry),
    /// Covers the path, if it exists, with the null device or an empty folder.
    Mask(#[serde(with = "exact")] PathBuf),
    /// Covers the path, if it exists, with a read-only view of itself. It follows no link.
    ReadOnly(#[serde(with = "exact")] PathBuf),
    /// Makes the path a mount point, which cannot be renamed or removed through any view in the sandbox.
    Pin(#[serde(with = "exact")] PathBuf),
    /// Makes the mount at the path read-only, but not the mounts below it.
    Seal(#[serde(with = "exact")] PathBuf),
}

/// Always `nosuid`, and `nodev` unless its source is a device or `devpts`.
#[derive(Clone, Debug, Serialize)]
pub struct Mount {
    #[serde(with = "exact")]
    pub target: PathBuf,
    pub source: Source,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// `size` is in bytes, or a percentage of memory.
    Tmpfs {
        size: String,
        mode: Mode,
    },
    Proc,
    Sysfs,
    Devpts,
    Mqueue,
    /// A file or a folder, with the mounts below it.
    Bind(HostPath),
    /// A device node. With an `owner`, which takes root, a copy that belongs to those host ids.
    Device {
        #[serde(with = "exact")]
        path: PathBuf,
        owner: Option<(u32, u32)>,
    },
    Overlay(Overlay),
}

/// An absolute path on the host that holds no link.
#[derive(Clone, Debug, Serialize)]
pub struct HostPath {
    #[serde(with = "exact")]
    pub path: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_map: Option<MountIds>,
}

/// How owners on disk appear. Id-mapping takes root, and a filesystem that supports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MountIds {
    /// Each as the same id in the sandbox.
    Same,
    /// `inside` is the owner on disk, and `outside` the host id of the sandbox's user that it becomes.
    Mapped(IdMaps),
}

#[derive(Clone, Debug, Serialize)]
pub struct Overlay {
    pub upper: Upper,
    /// Placed above the lower layers. Paths are relative to the overlay.
    pub entries: Vec<Entry>,
    /// The topmost first.
    pub lower: Vec<Layer>,
    /// If any are given, only these folders of it are mounted, each at its place below the target.
    #[serde(with = "exact::list", skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Upper {
    None,
    /// In memory, with this mode at its top.
    Memory(Mode),
    /// A folder that holds `upper` and `work`. It is mounted `volatile`, since unmounting would otherwise
    /// sync its whole filesystem; `work` must be emptied before it is used again.
    Disk(HostPath),
}

#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    #[serde(flatten)]
    pub host: HostPath,
    /// Relative paths to leave out. Other layers of the overlay may lie beneath them.
    #[serde(with = "exact::list", skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<PathBuf>,
}

/// Something to create, along with its parents. A folder or a link gives way to what is there already.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    #[serde(with = "exact")]
    pub path: PathBuf,
    pub kind: EntryKind,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    Dir(Mode),
    File(#[serde(with = "exact")] OsString),
    Link(#[serde(with = "exact")] PathBuf),
    /// In an overlay, removes what the lower layers have at this path.
    Whiteout,
}

/// Permission bits.
#[derive(Clone, Copy, Debug)]
pub struct Mode(pub u32);

impl Serialize for Mode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:04o}", self.0))
    }
}

/// The sandbox's pid 1, which starts the command and ends everything else once that has ended.
#[derive(Debug, Serialize)]
pub struct Init {
    pub time_limit_ms: Option<u64>,
    /// Look for [`Findings`](crate::Findings) after a command that succeeded too.
    pub always_survey: bool,
    pub seccomp: Filter,
}

#[derive(Debug, Serialize)]
pub struct Process {
    #[serde(with = "exact::list")]
    pub argv: Vec<OsString>,
    /// `NAME=VALUE`.
    #[serde(with = "exact::list")]
    pub env: Vec<OsString>,
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    pub uid: u32,
    pub gid: u32,
    /// `RLIMIT_NPROC`, which counts pid 1 and threads too.
    pub max_tasks: Option<u64>,
    /// The caller's own is kept where it is higher and may not be lowered.
    pub oom_score_adj: i16,
    #[serde(flatten)]
    pub confinement: Confinement,
    /// Lets a thread of pid 1 confine itself while the mounts are made, and then start the command. The filter
    /// must allow what that takes, and the limits must have room for the thread.
    pub confine_early: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Confinement {
    /// The content of all five sets.
    #[serde(serialize_with = "capability_names")]
    pub capabilities: u64,
    pub seccomp: Filter,
    /// The same filter with a listener in pid 1. A process tree can have only one listener, so where an
    /// outer sandbox has it, `seccomp` is used.
    pub seccomp_with_listener: Option<Filter>,
}

/// A compiled seccomp program. It is installed under `no_new_privs`.
#[derive(Clone, Debug, Serialize)]
pub struct Filter {
    #[serde(rename = "instructions", serialize_with = "instruction_count")]
    pub program: Vec<u8>,
    pub flags: u32,
}

fn instruction_count<S: Serializer>(program: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    (program.len() / size_of::<libc::sock_filter>()).serialize(serializer)
}

fn capability_names<S: Serializer>(bits: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    let mut present: Vec<_> = caps::all().into_iter().filter(|cap| bits & cap.bitmask() != 0).collect();
    present.sort_by_key(caps::Capability::index);
    serializer.collect_seq(present.iter().map(ToString::to_string))
}

impl Plan {
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.filesystem.iter().filter_map(Step::as_mount)
    }
}

impl Step {
    pub fn as_mount(&self) -> Option<&Mount> {
        match self {
            Self::Mount(mount) => Some(mount),
            _ => None,
        }
    }
}

impl Entry {
    pub fn dir(path: impl Into<PathBuf>, mode: u32) -> Self {
        Self { path: path.into(), kind: EntryKind::Dir(Mode(mode)) }
    }

    pub fn file(path: impl Into<PathBuf>, content: impl Into<OsString>) -> Self {
        Self { path: path.into(), kind: EntryKind::File(content.into()) }
    }

    pub fn link(path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), kind: EntryKind::Link(target.into()) }
    }

    pub fn whiteout(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), kind: EntryKind::Whiteout }
    }
}

impl From<HostPath> for Layer {
    fn from(host: HostPath) -> Self {
        Self { host, without: Vec::new() }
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

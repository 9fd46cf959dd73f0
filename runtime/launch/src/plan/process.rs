//! The command, and all that confines it.

use std::ffi::OsString;
use std::path::PathBuf;

pub use aio_sys::attributes::Scheduling;
use aio_sys::text::exact;
use rustix::process::Resource;
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Process {
    #[serde(with = "exact::list")]
    pub argv: Vec<OsString>,
    /// `NAME=VALUE`. Without `HOME`, that comes from the root's `/etc/passwd`.
    #[serde(with = "exact::list")]
    pub env: Vec<OsString>,
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    pub uid: u32,
    pub gid: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<u32>,
    /// `RLIMIT_NPROC`, which counts pid 1 and threads too. A lower limit of the caller's is kept.
    pub max_tasks: Option<u64>,
    /// Under an [`Init`](super::Init), the caller's own is kept where it is higher and may not be lowered.
    pub oom_score_adj: Option<i16>,
    #[serde(flatten)]
    pub confinement: Confinement,
    /// Lets a thread of pid 1 confine itself while the mounts are made, and then start the command. The filter
    /// must allow what that takes, and the limits must have room for the thread.
    pub confine_early: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Attributes>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Confinement {
    pub capabilities: Capabilities,
    /// Leaves `no_new_privs` unset.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_gain_privileges: bool,
    pub seccomp: Option<Filter>,
    /// A filter with a listener, for pid 1 or else the attendant. A process tree can have only one listener,
    /// so where an outer sandbox has it, `seccomp` is used if there is one.
    pub seccomp_with_listener: Option<Filter>,
}

/// One bit for each capability. It prints as one list where the sets are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    pub bounding: u64,
    pub permitted: u64,
    pub effective: u64,
    pub inheritable: u64,
    pub ambient: u64,
}

/// A compiled seccomp program.
#[derive(Clone, Debug, Serialize)]
pub struct Filter {
    #[serde(rename = "instructions", serialize_with = "instruction_count")]
    pub program: Vec<u8>,
    pub flags: u32,
}

/// What the command otherwise inherits from the caller.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Attributes {
    pub umask: Option<u32>,
    pub rlimits: Vec<Rlimit>,
    /// The name of a session keyring to join or make.
    pub keyring: Option<String>,
    pub cpus: Option<Vec<usize>>,
    pub scheduling: Option<Scheduling>,
    /// As `ioprio_set` takes it.
    pub io_priority: Option<u16>,
    pub personality: Option<u32>,
    /// The mode with its flags, and the nodes.
    pub memory_policy: Option<(u32, Vec<usize>)>,
    pub apparmor_profile: Option<String>,
    pub selinux_label: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rlimit {
    pub name: &'static str,
    #[serde(skip)]
    pub resource: Resource,
    /// `u64::MAX` is no limit.
    pub soft: u64,
    pub hard: u64,
}

impl Capabilities {
    /// The same in all five sets.
    pub fn uniform(bits: u64) -> Self {
        Self { bounding: bits, permitted: bits, effective: bits, inheritable: bits, ambient: bits }
    }
}

impl Serialize for Capabilities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = |bits: u64| -> Vec<_> {
            let mut present: Vec<_> =
                caps::all().into_iter().filter(|cap| bits & cap.bitmask() != 0).collect();
            present.sort_by_key(caps::Capability::index);
            present.iter().map(ToString::to_string).collect()
        };
        if *self == Self::uniform(self.bounding) {
            return names(self.bounding).serialize(serializer);
        }
        serializer.collect_map([
            ("bounding", names(self.bounding)),
            ("permitted", names(self.permitted)),
            ("effective", names(self.effective)),
            ("inheritable", names(self.inheritable)),
            ("ambient", names(self.ambient)),
        ])
    }
}

fn instruction_count<S: Serializer>(program: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    (program.len() / size_of::<libc::sock_filter>()).serialize(serializer)
}

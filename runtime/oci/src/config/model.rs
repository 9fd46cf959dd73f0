//! The shape of `config.json`. It is made of `oci-spec`'s types, except where those refuse what the spec
//! allows: an unknown capability, a scheduler flag's name, or `null` for an empty list.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use aio_launch::cgroup::Resources;
use oci_spec::runtime as oci;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub oci_version: String,
    pub root: Option<oci::Root>,
    pub process: Option<Process>,
    #[serde(deserialize_with = "or_empty")]
    pub mounts: Vec<oci::Mount>,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub hooks: Hooks,
    #[serde(deserialize_with = "or_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_empty")]
    pub linux: Linux,
    pub vm: Option<IgnoredAny>,
    pub windows: Option<IgnoredAny>,
    pub solaris: Option<IgnoredAny>,
    pub freebsd: Option<IgnoredAny>,
    pub zos: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    #[serde(deserialize_with = "or_empty")]
    pub prestart: Vec<oci::Hook>,
    #[serde(deserialize_with = "or_empty")]
    pub create_runtime: Vec<oci::Hook>,
    #[serde(deserialize_with = "or_empty")]
    pub create_container: Vec<oci::Hook>,
    #[serde(deserialize_with = "or_empty")]
    pub start_container: Vec<oci::Hook>,
    #[serde(deserialize_with = "or_empty")]
    pub poststart: Vec<oci::Hook>,
    #[serde(deserialize_with = "or_empty")]
    pub poststop: Vec<oci::Hook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Process {
    pub terminal: Option<bool>,
    pub console_size: Option<ConsoleSize>,
    #[serde(deserialize_with = "or_empty")]
    pub user: oci::User,
    #[serde(deserialize_with = "words")]
    pub args: Vec<OsString>,
    #[serde(deserialize_with = "words")]
    pub env: Vec<OsString>,
    pub cwd: PathBuf,
    pub capabilities: Option<Capabilities>,
    #[serde(deserialize_with = "or_empty")]
    pub rlimits: Vec<oci::PosixRlimit>,
    pub no_new_privileges: Option<bool>,
    pub apparmor_profile: Option<String>,
    pub selinux_label: Option<String>,
    pub oom_score_adj: Option<i16>,
    pub scheduler: Option<Scheduler>,
    pub io_priority: Option<oci::LinuxIOPriority>,
    #[serde(rename = "execCPUAffinity")]
    pub exec_cpu_affinity: Option<Affinity>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct ConsoleSize {
    pub height: u16,
    pub width: u16,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    #[serde(deserialize_with = "or_empty")]
    pub bounding: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    pub permitted: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    pub effective: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    pub inheritable: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    pub ambient: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct Scheduler {
    pub policy: oci::LinuxSchedulerPolicy,
    pub nice: Option<i32>,
    pub priority: Option<u32>,
    pub flags: Option<Vec<String>>,
    pub runtime: Option<u64>,
    pub deadline: Option<u64>,
    pub period: Option<u64>,
}

#[derive(Clone, Deserialize)]
pub struct Affinity {
    pub initial: Option<String>,
    pub r#final: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Linux {
    #[serde(deserialize_with = "or_empty")]
    pub namespaces: Vec<oci::LinuxNamespace>,
    #[serde(deserialize_with = "or_empty")]
    pub uid_mappings: Vec<oci::LinuxIdMapping>,
    #[serde(deserialize_with = "or_empty")]
    pub gid_mappings: Vec<oci::LinuxIdMapping>,
    #[serde(deserialize_with = "or_empty")]
    pub time_offsets: BTreeMap<String, oci::LinuxTimeOffset>,
    #[serde(deserialize_with = "or_empty")]
    pub devices: Vec<oci::LinuxDevice>,
    #[serde(deserialize_with = "or_empty")]
    pub net_devices: BTreeMap<String, oci::LinuxNetDevice>,
    pub cgroups_path: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub resources: Resources,
    pub intel_rdt: Option<crate::rdt::IntelRdt>,
    pub memory_policy: Option<oci::LinuxMemoryPolicy>,
    #[serde(deserialize_with = "or_empty")]
    pub sysctl: BTreeMap<String, String>,
    pub seccomp: Option<aio_profiles::seccomp::Oci>,
    pub rootfs_propagation: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub masked_paths: Vec<PathBuf>,
    #[serde(deserialize_with = "or_empty")]
    pub readonly_paths: Vec<PathBuf>,
    pub mount_label: Option<String>,
    pub personality: Option<oci::LinuxPersonality>,
}

/// Go writes an empty string for one that is not set.
pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Go writes an empty list, map or section as `null`.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OsString>, D::Error> {
    or_empty(from).map(|words: Vec<String>| words.into_iter().map(Into::into).collect())
}

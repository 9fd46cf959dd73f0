//! The shape of `config.json`. It is made of `oci-spec`'s types, except where those refuse what the spec
//! allows: an unknown capability, a scheduler flag's name, or `null` for an empty list.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::PathBuf;

use aio_launch::cgroup::Resources;
use oci_spec::runtime as oci;
use serde::de::value::MapAccessDeserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub oci_version: String,
    pub root: Option<Object<oci::Root>>,
    pub process: Option<Object<Process>>,
    #[serde(deserialize_with = "list")]
    pub mounts: Vec<Object<oci::Mount>>,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    #[serde(deserialize_with = "object")]
    pub hooks: Hooks,
    #[serde(deserialize_with = "list")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "object")]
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
    #[serde(deserialize_with = "list")]
    pub prestart: Vec<oci::Hook>,
    #[serde(deserialize_with = "list")]
    pub create_runtime: Vec<oci::Hook>,
    #[serde(deserialize_with = "list")]
    pub create_container: Vec<oci::Hook>,
    #[serde(deserialize_with = "list")]
    pub start_container: Vec<oci::Hook>,
    #[serde(deserialize_with = "list")]
    pub poststart: Vec<oci::Hook>,
    #[serde(deserialize_with = "list")]
    pub poststop: Vec<oci::Hook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Process {
    pub terminal: Option<bool>,
    pub console_size: Option<Object<ConsoleSize>>,
    #[serde(deserialize_with = "object")]
    pub user: oci::User,
    #[serde(deserialize_with = "words")]
    pub args: Vec<OsString>,
    #[serde(deserialize_with = "words")]
    pub env: Vec<OsString>,
    pub cwd: PathBuf,
    pub capabilities: Option<Object<Capabilities>>,
    #[serde(deserialize_with = "list")]
    pub rlimits: Vec<oci::PosixRlimit>,
    pub no_new_privileges: Option<bool>,
    pub apparmor_profile: Option<String>,
    pub selinux_label: Option<String>,
    pub oom_score_adj: Option<i16>,
    pub scheduler: Option<Scheduler>,
    pub io_priority: Option<Object<oci::LinuxIOPriority>>,
    #[serde(rename = "execCPUAffinity")]
    pub exec_cpu_affinity: Option<Object<Affinity>>,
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
    #[serde(deserialize_with = "list")]
    pub bounding: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub permitted: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub effective: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub inheritable: Vec<String>,
    #[serde(deserialize_with = "list")]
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
    #[serde(deserialize_with = "list")]
    pub namespaces: Vec<oci::LinuxNamespace>,
    #[serde(deserialize_with = "list")]
    pub uid_mappings: Vec<oci::LinuxIdMapping>,
    #[serde(deserialize_with = "list")]
    pub gid_mappings: Vec<oci::LinuxIdMapping>,
    #[serde(deserialize_with = "list")]
    pub time_offsets: BTreeMap<String, Object<oci::LinuxTimeOffset>>,
    #[serde(deserialize_with = "list")]
    pub devices: Vec<oci::LinuxDevice>,
    #[serde(deserialize_with = "list")]
    pub net_devices: BTreeMap<String, Object<oci::LinuxNetDevice>>,
    pub cgroups_path: Option<String>,
    #[serde(deserialize_with = "object")]
    pub resources: Resources,
    pub intel_rdt: Option<Object<crate::rdt::IntelRdt>>,
    pub memory_policy: Option<Object<oci::LinuxMemoryPolicy>>,
    #[serde(deserialize_with = "list")]
    pub sysctl: BTreeMap<String, String>,
    pub seccomp: Option<Object<aio_profiles::seccomp::Oci>>,
    pub rootfs_propagation: Option<String>,
    #[serde(deserialize_with = "list")]
    pub masked_paths: Vec<PathBuf>,
    #[serde(deserialize_with = "list")]
    pub readonly_paths: Vec<PathBuf>,
    pub mount_label: Option<String>,
    pub personality: Option<Object<oci::LinuxPersonality>>,
}

/// Go writes an empty string for one that is not set.
pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Go writes an empty list or map as `null`.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OsString>, D::Error> {
    list(from).map(|words: Vec<String>| words.into_iter().map(Into::into).collect())
}

fn object<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::<Object<T>>::deserialize(from).map(|object| object.map_or_else(T::default, |object| object.0))
}

/// A struct that must be written as an object. Serde would take an array of its fields too.
#[derive(Clone, Copy, Default)]
pub struct Object<T>(pub T);

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields))
            }
        }
        from.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

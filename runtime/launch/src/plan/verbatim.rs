//! A root that is a folder of the host, and mounts whose every option the plan chooses.

use std::path::PathBuf;

use aio_sys::text::exact;
use serde::Serialize;

use super::{Mode, MountIds};

#[derive(Clone, Debug, Serialize)]
pub struct InPlace {
    #[serde(with = "exact")]
    pub path: PathBuf,
    /// `MS_SHARED` or one of its kind, with or without `MS_REC`. By default the host's mounts propagate
    /// inwards only.
    pub propagation: Option<u32>,
    pub switch: Switch,
    /// Options for the filesystem that masks folders.
    pub mask_options: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    Pivot,
    /// Move it over `/` and change root, for a host whose own root cannot be pivoted.
    Move,
    /// There is no mount namespace: the mounts are the host's, and the caller must detach them.
    Chroot,
}

#[derive(Clone, Debug, Serialize)]
pub struct Verbatim {
    #[serde(with = "exact")]
    pub target: PathBuf,
    pub origin: Origin,
    /// `MS` bits.
    pub flags: Bits<u32>,
    /// `MOUNT_ATTR` bits, for every mount of the tree.
    pub tree_attributes: Bits<u64>,
    /// Applied in order.
    pub propagation: Vec<u32>,
    /// The target may be a file of procfs.
    pub may_cover_proc: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Bits<T> {
    pub set: T,
    pub clear: T,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Filesystem {
        kind: String,
        #[serde(with = "exact")]
        device: PathBuf,
        options: String,
        /// Start with a copy of what it covers.
        copy_up: bool,
    },
    /// An absolute path on the host, whose links are followed.
    Bind {
        #[serde(with = "exact")]
        path: PathBuf,
        recursive: bool,
        id_map: Option<BindIds>,
    },
    /// Nothing new: the flags are for the mount that is there.
    Present,
}

#[derive(Clone, Debug, Serialize)]
pub struct BindIds {
    pub ids: MountIds,
    pub recursive: bool,
}

/// A device or a FIFO. Where it cannot be made, the host's is shown in its place.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    #[serde(with = "exact")]
    pub path: PathBuf,
    /// With the bits of the file's type.
    pub mode: Mode,
    pub major: u32,
    pub minor: u32,
    pub uid: u32,
    pub gid: u32,
}

//! The steps that build a root.

use std::ffi::OsString;
use std::path::PathBuf;

use aio_sys::text::exact;
use serde::{Serialize, Serializer};

use super::{IdMaps, Node, Verbatim};

/// One step in building the root. Its path is inside that root, where all links on the way are resolved.
///
/// In a [staged](super::Base::Staged) root, `Mask`, `ReadOnly` and `Pin` follow no link.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Mount(Mount),
    Verbatim(Verbatim),
    Create(Entry),
    Node(Node),
    /// Makes the command's terminal, and shows it at `/dev/console`.
    Console,
    /// Tells the attendant that the mounts are made, first outside and then inside.
    Attend,
    /// Covers the path, if it exists, with the null device or an empty folder.
    Mask(#[serde(with = "exact")] PathBuf),
    /// Covers the path, if it exists, with a read-only view of itself.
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
        /// The most files that it takes.
        #[serde(skip_serializing_if = "Option::is_none")]
        files: Option<u64>,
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
    /// The same kind of folder, mounted so that `fsync` works and the layer outlasts a power cut.
    Lasting {
        folder: HostPath,
        /// Between it and the overlay's entries, the topmost first.
        earlier: Vec<HostPath>,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    #[serde(flatten)]
    pub host: HostPath,
    /// Relative paths to leave out. Other layers of the overlay may lie beneath them.
    #[serde(with = "exact::list", skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<PathBuf>,
    /// If any are given, these folders in it are the layers, the topmost first. They share one id-mapping, and
    /// their names hold no `,`, `:` or `\`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<String>,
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

impl Step {
    pub fn as_mount(&self) -> Option<&Mount> {
        match self {
            Self::Mount(mount) => Some(mount),
            _ => None,
        }
    }
}

impl Overlay {
    /// The host's folders that it is made of, from the top down and then the upper layer's.
    pub fn sources(&self) -> impl Iterator<Item = &HostPath> {
        let (earlier, upper): (&[_], _) = match &self.upper {
            Upper::None | Upper::Memory(_) => (&[], None),
            Upper::Disk(folder) => (&[], Some(folder)),
            Upper::Lasting { folder, earlier } => (earlier, Some(folder)),
        };
        earlier.iter().chain(self.lower.iter().map(|layer| &layer.host)).chain(upper)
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
        Self { host, without: Vec::new(), folders: Vec::new() }
    }
}

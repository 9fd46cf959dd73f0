//! How a tree of files differs from its manifest.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, fs};

use aio_archive::{Digest, Item, ItemKind, survey};
use aio_packages::{Manifest, stored};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::{Mode, OFlags};
use serde::Serialize;

#[derive(Serialize)]
pub struct Difference {
    pub path: String,
    pub problem: Problem,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Problem {
    Altered,
    Missing,
    Extra,
    Link,
    Mode,
    Type,
    /// A program that is on no PATH.
    Unlinked,
}

impl Difference {
    pub fn new(path: impl AsRef<Path>, problem: Problem) -> Self {
        Self { path: path.as_ref().to_string_lossy().into(), problem }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match self.problem {
            Problem::Altered => "is altered",
            Problem::Missing => "is missing",
            Problem::Extra => "is extra",
            Problem::Link => "links to another place",
            Problem::Mode => "has another mode",
            Problem::Type => "is another type of file",
            Problem::Unlinked => "has no link in /usr/local/bin or /usr/bin",
        };
        write!(f, "{} {problem}", escaped(&self.path))
    }
}

/// Compares `found` with `manifest`, whose own file must have the digest `id`. Sorted by path.
pub fn differences(manifest: &Manifest, id: Digest, found: &[Item]) -> Vec<Difference> {
    let mut found: HashMap<_, _> = found.iter().map(|item| (item.path.as_os_str(), &item.kind)).collect();
    let mut all = Vec::new();
    if !matches!(found.remove(OsStr::new(Manifest::FILE)), Some(ItemKind::File { digest, .. }) if *digest == id)
    {
        all.push(Difference::new(Manifest::FILE, Problem::Altered));
    }
    for (path, expected) in manifest.items() {
        let problem = match (found.remove(OsStr::new(path)), &expected) {
            (None, _) => Problem::Missing,
            // As paths, "a/" and "a" would be equal.
            (Some(ItemKind::Link(one)), ItemKind::Link(other)) if one.as_os_str() != other.as_os_str() => {
                Problem::Link
            }
            (Some(kind), _) if *kind == expected => continue,
            (
                Some(ItemKind::File { digest, size, .. }),
                ItemKind::File { digest: listed, size: length, .. },
            ) => {
                if (digest, size) == (listed, length) {
                    Problem::Mode
                } else {
                    Problem::Altered
                }
            }
            _ => Problem::Type,
        };
        all.push(Difference::new(path, problem));
    }
    all.extend(found.into_keys().map(|path| Difference::new(path, Problem::Extra)));
    all.sort_by(|one, other| one.path.cmp(&other.path));
    all
}

/// Compares an unpacked package with the manifest in it, which must have the digest `id` if that is known.
pub fn inspect(folder: &Path, id: Option<Digest>) -> Result<Vec<Difference>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let bytes = (rustix::fs::open(folder.join(Manifest::FILE), flags, Mode::empty()).map_err(Into::into))
        .and_then(|file| stored::read_within(stored::regular(file.into())?, stored::MAX_BYTES))
        .context(|| "cannot read its manifest")?;
    let manifest = Manifest::parse(&bytes).context(|| "its manifest is invalid")?;
    let found = survey(folder)?;
    let mut all = differences(&manifest, id.unwrap_or_else(|| Digest::of(&bytes)), &found);
    for Item { path, kind } in &found {
        // A folder inherits its parent's setgid bit.
        let (usual, relevant) = match kind {
            ItemKind::Link(_) => continue,
            ItemKind::Folder => (0o755, 0o5777),
            ItemKind::File { executable, .. } => (if *executable { 0o755 } else { 0o644 }, 0o7777),
        };
        let metadata =
            fs::symlink_metadata(folder.join(path)).context(|| format!("cannot read {}", escaped(path)))?;
        if metadata.mode() & relevant != usual {
            all.push(Difference::new(path, Problem::Mode));
        }
    }
    all.sort_by(|one, other| one.path.cmp(&other.path));
    all.dedup_by(|one, other| one.path == other.path);
    Ok(all)
}

pub fn is_intact(folder: &Path, id: Digest) -> bool {
    inspect(folder, Some(id)).is_ok_and(|found| found.is_empty())
}

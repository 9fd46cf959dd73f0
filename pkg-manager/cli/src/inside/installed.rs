//! The installed set, which is simply what `/usr/local/aio-pkgs` holds.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use aio_archive::Digest;
use aio_packages::{Index, MOUNT, Manifest, Mark, Name, PREFIX, Package, lock, stored};
use aio_sys::paths::if_exists;
use aio_sys::tree::list;
use aio_sys::{Context, Errno, Error, Result};
use rustix::fs::{OFlags, readlinkat};

use super::Target;
use crate::compare::{Difference, inspect};
use crate::say;

const MAX_MARK_BYTES: u64 = 4096;

/// That folder, locked.
pub struct Prefix<'a> {
    pub(super) target: &'a Target,
    pub(super) folder: OwnedFd,
}

pub struct Installed {
    /// An error if the entry is not a readable package.
    pub package: Result<Package>,
    pub mark: Mark,
    /// The id of the local repository's copy, if the entry is a link to one.
    pub link: Option<Digest>,
}

impl<'a> Prefix<'a> {
    /// Waits for other commands, and finishes or undoes what a killed one left. `None` if there is no folder.
    pub fn open(target: &'a Target) -> Result<Option<Self>> {
        let found = if_exists(target.root.resolve(Path::new(PREFIX), OFlags::RDONLY | OFlags::DIRECTORY));
        let Some(folder) = found.context(|| format!("cannot open {PREFIX}"))? else { return Ok(None) };
        lock::exclusive(&folder, || say("waiting for another aio-pkg"))
            .context(|| format!("cannot lock {PREFIX}"))?;
        let prefix = Self { target, folder };
        prefix.recover().context(|| "cannot finish an interrupted command")?;
        Ok(Some(prefix))
    }

    pub fn create(target: &'a Target) -> Result<Self> {
        if let Some(prefix) = Self::open(target)? {
            return Ok(prefix);
        }
        target.root.ensure_dir(Path::new(PREFIX)).map_err(cannot_write)?;
        Self::open(target)?.ok_or_else(|| cannot_write(Errno::NOENT))
    }

    pub fn installed(&self) -> Result<BTreeMap<Name, Installed>> {
        let entries = list(&self.folder, "").context(|| format!("cannot list {PREFIX}"))?;
        let names = entries.iter().filter_map(|entry| entry.to_str()?.parse::<Name>().ok());
        Ok(names.map(|name| (name.clone(), self.read(&name))).collect())
    }

    pub(super) fn read(&self, name: &Name) -> Installed {
        let link = link_target(&self.folder, name).and_then(|target| {
            Digest::from_hex(target.strip_prefix(Path::new(MOUNT).join(Index::COPIES)).ok()?.to_str()?)
        });
        let package = self.manifest_file(name).context(|| "cannot open it").and_then(Package::read);
        let package = package.context(|| format!("{PREFIX}/{name}/{}", Manifest::FILE)).and_then(|package| {
            if package.name == *name {
                return Ok(package);
            }
            Err(Error::new(format!("{PREFIX}/{name} holds the package {}", package.name)))
        });
        match self.mark(name) {
            Ok(mark) => Installed { package, mark, link },
            Err(error) => Installed { package: Err(error), mark: Mark::default(), link },
        }
    }

    pub(super) fn mark(&self, name: &Name) -> Result<Mark> {
        let path = Path::new(PREFIX).join(Mark::file_name(name));
        let cannot = || format!("cannot read {}", path.display());
        let bytes = if_exists(self.target.root.read(&path, MAX_MARK_BYTES)).context(cannot)?;
        bytes.map_or(Ok(Mark::default()), |bytes| stored::parse(&bytes).context(cannot))
    }

    fn manifest_file(&self, name: &Name) -> io::Result<File> {
        let path: PathBuf = [PREFIX, name, Manifest::FILE].iter().collect();
        // Opening a device can have an effect.
        stored::regular(self.target.root.resolve(&path, OFlags::PATH)?.into())?;
        stored::regular(
            self.target.root.resolve(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?.into(),
        )
    }

    /// For real files, this reads the whole manifest.
    pub fn id(&self, name: &Name, installed: &Installed) -> Option<Digest> {
        let read = || stored::read_within(self.manifest_file(name)?, stored::MAX_BYTES);
        installed.link.or_else(|| read().ok().map(|bytes| Digest::of(&bytes)))
    }

    pub fn inspect(&self, name: &Name, installed: &Installed) -> Result<Vec<Difference>> {
        let path = Path::new(PREFIX).join(&**name);
        let folder =
            self.target.root.resolve(&path, OFlags::PATH | OFlags::DIRECTORY).context(|| "cannot open it")?;
        inspect(&self.target.path_of(&folder, &path), installed.link)
    }
}

pub(super) fn link_target(folder: &OwnedFd, name: &str) -> Option<PathBuf> {
    readlinkat(folder, name, Vec::new()).ok().map(|target| OsString::from_vec(target.into_bytes()).into())
}

pub(super) fn cannot_write(errno: Errno) -> Error {
    let error = aio_sys::Cause::explain(errno, format!("cannot write to {PREFIX}"));
    match errno {
        Errno::ROFS | Errno::ACCESS => error.with_remedy("start the sandbox with \"aio-run --with NAME\""),
        _ => error,
    }
}

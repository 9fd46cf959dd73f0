//! The layers of all snapshots, and who holds them.
//!
//! A layer is `$AIO_HOME/snapshots/ID/upper`, and never changes. It is held for as long as the file `marker`
//! beside it has a second hard link.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::tree::{list, open_dir, remove_tree};
use aio_sys::{Context, Result};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::record::{self, Format};
use crate::caller::Caller;
use crate::paths::{digest, if_exists};
use crate::scratch::Scratch;

const FOLDER: &str = "snapshots";
const FILES: &str = "upper";
const MARKER: &str = "marker";
/// In a holder's folder, the links to markers.
const HELD: &str = "held-layers";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(String);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Size {
    pub entries: u64,
    /// On disk, without the files that it shares with other layers.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    format: Format,
    size: Size,
}

#[derive(Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn of(caller: &Caller) -> Self {
        Self(caller.state.path().join(FOLDER))
    }

    pub fn files(&self, id: &Id) -> PathBuf {
        self.0.join(&id.0).join(FILES)
    }

    pub fn id_of(&self, files: &Path) -> Option<Id> {
        let id = Id(files.parent()?.file_name()?.to_str()?.into());
        (self.files(&id) == files).then_some(id)
    }

    /// Something else must be holding the layers meanwhile.
    pub fn hold<'a>(&self, ids: impl IntoIterator<Item = &'a Id>, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder.join(HELD))?;
        ids.into_iter().try_for_each(|id| link_marker(&self.0, id, folder))
    }

    /// Shared by whoever takes hold of a layer that may have no holder, and exclusive to the collector.
    fn lock(&self, lock: fn(&File) -> io::Result<()>) -> io::Result<File> {
        File::open(&self.0).and_then(|folder| lock(&folder).map(|()| folder))
    }
}

fn link_marker(layers: &Path, id: &Id, holder: &Path) -> io::Result<()> {
    match fs::hard_link(layers.join(&id.0).join(MARKER), holder.join(HELD).join(&id.0)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// Frees the layers that nobody holds, and what killed snapshots have left.
pub fn collect(caller: &Caller) -> Result<()> {
    let store = Store::of(caller);
    if !store.0.exists() {
        return Ok(());
    }
    // What is thrown away may hold layers.
    Scratch::sweep(caller)?;
    let cannot = || format!("cannot free the unused layers in {}", escaped(&store.0));
    let lock = store.lock(File::lock).context(cannot)?;
    for layer in list(CWD, &store.0).context(cannot)?.into_iter().map(|name| store.0.join(name)) {
        let marker = if_exists(layer.join(MARKER).metadata()).context(cannot)?;
        if marker.is_some_and(|marker| marker.nlink() == 1) {
            Scratch::throw_away(caller, &layer)?;
        }
    }
    // The slow part is their removal, which needs no lock.
    drop(lock);
    Scratch::sweep(caller)
}

/// New layers, out of sight until they are whole and on the disk, and a hold on the old ones that they go with.
pub struct Workshop<'a> {
    pub caller: &'a Caller,
    pub store: Store,
    scratch: Scratch<'a>,
    made: BTreeMap<Id, Size>,
}

impl<'a> Workshop<'a> {
    pub fn open(caller: &'a Caller) -> Result<Self> {
        let store = Store(caller.state.create(FOLDER)?);
        let scratch = Scratch::create(caller)?;
        (open_to_all(&store.0).and_then(|()| fs::create_dir(scratch.path().join(HELD))))
            .context(|| format!("cannot prepare {}", escaped(&store.0)))?;
        Ok(Self { caller, store, scratch, made: BTreeMap::new() })
    }

    /// It is removed with the workshop.
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Holds stored layers. Returns whether all of them still exist.
    pub fn borrow(&self, ids: &[Id]) -> Result<bool> {
        let link_all = |_lock| ids.iter().try_for_each(|id| link_marker(&self.store.0, id, self.path()));
        let held = if_exists(self.store.lock(File::lock_shared).and_then(link_all));
        held.map(|held| held.is_some()).context(|| "cannot hold the layers of earlier snapshots")
    }

    pub fn files(&self, id: &Id) -> PathBuf {
        if self.made.contains_key(id) { self.path().join(&id.0).join(FILES) } else { self.store.files(id) }
    }

    pub fn size(&self, id: &Id) -> Result<Size> {
        record::read::<Marker>(&self.files(id).with_file_name(MARKER)).map(|marker| marker.size)
    }

    /// Has `fill` write the next layer, which [`keep`](Self::keep) then names. It may be repeated, also in a child.
    pub fn draft(&self, fill: impl FnOnce(BorrowedFd<'_>, &Path) -> Result<Size>) -> Result<Size> {
        let folder = self.path().join("draft");
        let files = folder.join(FILES);
        let create = || {
            remove_tree(CWD, &folder)?;
            fs::create_dir_all(&files)?;
            open_to_all(&folder)?;
            io::Result::Ok(open_dir(CWD, &files)?)
        };
        fill(create().context(|| format!("cannot make {}", escaped(&files)))?.as_fd(), &files)
    }

    pub fn keep(&mut self, size: Size) -> Result<Id> {
        let unique = format!("{}/{}", self.path().display(), self.made.len());
        let id = Id(digest(unique.as_bytes())[..16].into());
        let folder = self.path().join(&id.0);
        fs::rename(self.path().join("draft"), &folder)
            .and_then(|()| record::write(&folder.join(MARKER), &Marker { format: Format, size }))
            .and_then(|_| link_marker(self.path(), &id, self.path()))
            .context(|| format!("cannot write {}", escaped(&folder)))?;
        self.made.insert(id.clone(), size);
        Ok(id)
    }

    pub fn bytes_made(&self) -> u64 {
        self.made.values().map(|size| size.bytes).sum()
    }

    /// Moves those of `ids` that are new into the store, once they are on the disk.
    pub fn publish<'i>(&mut self, ids: impl IntoIterator<Item = &'i Id>) -> io::Result<()> {
        let new: Vec<_> = ids.into_iter().filter(|id| self.made.remove(id).is_some()).collect();
        if new.is_empty() {
            return Ok(());
        }
        let store = File::open(&self.store.0)?;
        rustix::fs::syncfs(&store)?;
        new.iter().try_for_each(|id| fs::rename(self.path().join(&id.0), self.store.0.join(&id.0)))?;
        store.sync_all()
    }
}

/// Root's sandbox may come through here as any other user. The folder above keeps all others out.
fn open_to_all(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

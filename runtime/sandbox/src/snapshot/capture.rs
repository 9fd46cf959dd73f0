//! Turning one overlay's layers into stored ones, at the cost of what changed since the last time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aio_sys::text::escaped;
use aio_sys::tree::open_dir;
use aio_sys::{Context, Result, Root, fail};
use rustix::fs::{CWD, Timespec, Timestamps, UTIME_NOW, fstat, futimens};
use serde::{Deserialize, Serialize};

use super::Source;
use super::delta::{self, Files};
use super::flatten::shorten;
use super::manifest::{Entry, Stamp, Time};
use super::record::Format;
use super::store::{Id, Size, Workshop};
use crate::identity::as_owner;
use crate::paths::digest;
use crate::pause::Pause;

/// Of a whole stack, and of the part that stands for the sealed layers.
pub const MAX_LAYERS: usize = 8;
const MAX_SEALED: usize = 5;
/// Some filesystems keep whole seconds only.
const LONGEST_TICK: Duration = Duration::from_millis(1100);
/// A write sets a file's times as it begins, and is taken to end within this many seconds.
const LONGEST_WRITE: i64 = 600;

/// What the last snapshot made of an overlay. It holds no layer, and only ever saves work.
#[derive(Default, Serialize, Deserialize)]
pub struct Captured {
    format: Format,
    /// A digest of the source's epoch and the paths of its sealed layers.
    footing: String,
    /// Together, they show what the sealed layers do.
    sealed: Vec<Id>,
    /// Of those that are not in the store, by their shapes.
    clones: BTreeMap<String, Id>,
    /// Together, they show what the upper layer did.
    deltas: Vec<Id>,
    /// Of the upper layer, serialized. Empty if there was none.
    manifest: Vec<u8>,
}

impl Captured {
    pub fn load(path: &Path) -> Self {
        fs::read(path).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, postcard::to_stdvec(self).map_err(io::Error::other)?)
    }

    /// The oldest first.
    pub fn stack(&self) -> Vec<Id> {
        [self.sealed.as_slice(), &self.deltas].concat()
    }

    /// The part that needs the sandbox to be still.
    pub fn read_upper(
        &mut self,
        workshop: &mut Workshop<'_>,
        source: &Source,
        pause: Option<&Pause>,
    ) -> Result<()> {
        if source.upper.is_none() || !workshop.borrow(&self.deltas)? {
            (self.deltas, self.manifest) = Default::default();
        }
        let Some(upper) = &source.upper else { return Ok(()) };
        let (manifest, continues, size) =
            as_owner(workshop.caller, || self.draft(workshop, source, upper, pause))?;
        if !continues {
            self.deltas.clear();
        }
        self.manifest = manifest;
        self.deltas.extend(size.map(|size| workshop.keep(size)).transpose()?);
        Ok(())
    }

    /// Returns the new manifest, whether the earlier deltas still count, and the size of the new one, if any.
    fn draft(
        &self,
        workshop: &Workshop<'_>,
        source: &Source,
        upper: &Path,
        pause: Option<&Pause>,
    ) -> Result<(Vec<u8>, bool, Option<Size>)> {
        let upper = open(upper)?;
        let mut new = Entry::scan(upper.as_fd())?;
        let now = outwait_tick(workshop, &new).context(|| "cannot read the filesystem's clock")?;
        if let Some(pause) = pause.filter(|pause| !pause.is_still() || !pause.mapped_names().is_empty()) {
            let may_be_written = |stamp: &Stamp| !pause.is_still() && stamp.changed.0 + LONGEST_WRITE > now.0;
            new.mark_restless(|name, stamp| pause.mapped_names().contains(name) || may_be_written(stamp));
        }
        let earlier: Option<Entry> = postcard::from_bytes(&self.manifest).ok();
        let old = earlier
            .as_ref()
            .filter(|old| self.footing == footing(source) && !(source.is_over_host && new.uncovers(old)));
        let mut size = None;
        if !old.map_or(new.children.is_empty(), |old| new.is_still(old)) {
            let layers = self.deltas.iter().map(|id| open(&workshop.files(id)).map(Root::from));
            let files =
                Files::Live { earlier: earlier.as_ref(), layers: &layers.collect::<Result<Vec<_>>>()? };
            size = Some(workshop.draft(|to, _| delta::write(upper.as_fd(), to, old, &mut new, files))?);
        }
        let manifest = postcard::to_stdvec(&new).map_err(io::Error::other).context(|| "cannot list it")?;
        Ok((manifest, old.is_some(), size))
    }

    /// The part that reads only what never changes.
    pub fn finish(&mut self, workshop: &mut Workshop<'_>, source: &Source) -> Result<()> {
        if self.footing != footing(source) || !workshop.borrow(&self.sealed)? {
            let known = std::mem::take(&mut self.clones);
            self.sealed.clear();
            for layer in &source.sealed {
                let id = self.store_sealed(workshop, layer, &known)?;
                self.sealed.extend(id);
            }
            shorten(workshop, &mut self.sealed, MAX_SEALED)?;
            self.footing = footing(source);
        }
        shorten(workshop, &mut self.deltas, MAX_LAYERS - self.sealed.len())
    }

    /// `None` for an empty layer.
    fn store_sealed(
        &mut self,
        workshop: &mut Workshop<'_>,
        layer: &Path,
        known: &BTreeMap<String, Id>,
    ) -> Result<Option<Id>> {
        if let Some(id) = workshop.store.id_of(layer) {
            if !workshop.borrow(std::slice::from_ref(&id))? {
                fail!("the layer {} is missing", escaped(layer));
            }
            return Ok(Some(id));
        }
        let (shape, kept, size) = as_owner(workshop.caller, || {
            let from = open(layer)?;
            let mut manifest = Entry::scan(from.as_fd())?;
            let shape = manifest.shape();
            match known.get(&shape) {
                Some(id) if workshop.borrow(std::slice::from_ref(id))? => Ok((shape, Some(id.clone()), None)),
                _ if manifest.children.is_empty() => Ok((shape, None, None)),
                _ => workshop
                    .draft(|to, _| delta::write(from.as_fd(), to, None, &mut manifest, Files::Sealed))
                    .map(|size| (shape, None, Some(size))),
            }
        })?;
        let id = size.map(|size| workshop.keep(size)).transpose()?.or(kept);
        self.clones.extend(id.clone().map(|id| (shape, id)));
        Ok(id)
    }
}

fn footing(source: &Source) -> String {
    let footing: (&str, &[PathBuf]) = (&source.epoch, &source.sealed);
    digest(format!("{footing:?}").as_bytes())
}

fn open(layer: &Path) -> Result<OwnedFd> {
    open_dir(CWD, layer).context(|| format!("cannot open {}", escaped(layer)))
}

/// Waits until the filesystem's clock shows a time that nothing in `manifest` has, and returns it. A write is
/// then either early enough to be copied, or changes a stamp.
fn outwait_tick(workshop: &Workshop<'_>, manifest: &Entry) -> io::Result<Time> {
    let (clock, deadline) = (File::create(workshop.path().join("clock"))?, Instant::now() + LONGEST_TICK);
    let present = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    loop {
        // Since Linux 6.13, a file whose times were read gets a finer one next.
        fstat(&clock)?;
        futimens(&clock, &Timestamps { last_access: present, last_modification: present })?;
        let now = Stamp::of(&fstat(&clock)?).changed;
        if !manifest.any(&|entry| entry.stamp.changed == now) {
            return Ok(now);
        }
        if Instant::now() > deadline {
            return Err(io::Error::other("it stands still"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

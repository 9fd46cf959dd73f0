//! Snapshots of a sandbox's overlays, as stacks of layers that never change and that sandboxes share.
//!
//! ```text
//! $AIO_HOME/snapshots/ID/      a layer
//! FOLDER/snapshots/TAG/        a snapshot of the sandbox in FOLDER: record, attachment, held-layers/
//! FOLDER/disk/captured/KEY     what the last snapshot made of one overlay
//! ```
//!
//! A mounted upper layer cannot be sealed, so it stays in use and each snapshot copies what changed in it.
//! All is written in a scratch folder, and a snapshot exists from the one rename that brings its tag into place.

pub(crate) mod capture;
mod copy;
mod delta;
mod flatten;
mod manifest;
mod pack;
pub(crate) mod record;
mod store;
mod tag;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aio_sys::text::escaped;
use aio_sys::tree::list;
use aio_sys::{Context, Errno, Error, Result};
use capture::Captured;
use record::Format;
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};
pub use store::collect;
use store::{Id, Store, Workshop};
pub use tag::Tag;

use crate::caller::Caller;
use crate::paths::if_exists;
use crate::pause::Pause;
use crate::scratch::Scratch;

const RECORD: &str = "record";
const ATTACHMENT: &str = "attachment";

/// One overlay of a sandbox, apart from the image or the host's folder at its bottom.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// A plain file name.
    pub key: String,
    /// The layers beneath the upper one, the oldest first. One that is not a snapshot's is cloned by hard links,
    /// so none of its files may ever be written to.
    pub sealed: Vec<PathBuf>,
    /// It may be mounted, and is only read.
    pub upper: Option<PathBuf>,
    /// It must change whenever anything but the overlay may have edited or replaced one of these layers.
    pub epoch: String,
    /// A file that the sandbox made and removed must leave no whiteout, as the host may gain one of that name.
    /// Such a removal then costs a hard link for each file of the upper layer.
    pub is_over_host: bool,
}

#[derive(Serialize, Deserialize)]
#[doc(hidden)]
pub struct Record {
    format: Format,
    created: SystemTime,
    bytes: u64,
    stacks: BTreeMap<String, Vec<Id>>,
}

pub struct Snapshot {
    tag: Tag,
    folder: PathBuf,
    store: Store,
    record: Record,
}

impl Snapshot {
    pub fn tag(&self) -> &Tag {
        &self.tag
    }

    pub fn created(&self) -> SystemTime {
        self.record.created
    }

    /// What taking it added on the disk, unless the filesystem has reflinks.
    pub fn bytes(&self) -> u64 {
        self.record.bytes
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.record.stacks.keys().map(String::as_str)
    }

    /// The oldest first. Empty if nothing was ever written there.
    pub fn stack(&self, key: &str) -> Vec<PathBuf> {
        self.record.stacks.get(key).into_iter().flatten().map(|id| self.store.files(id)).collect()
    }

    /// It may be linked, and must not be written to.
    pub fn attachment(&self) -> PathBuf {
        self.folder.join(ATTACHMENT)
    }

    /// Keeps its layers for as long as `folder` exists, wherever that is moved.
    pub fn hold_in(&self, folder: &Path) -> Result<()> {
        (self.store.hold(self.record.stacks.values().flatten(), folder))
            .context(|| format!("cannot hold the layers of the snapshot {}", self.tag))
    }
}

/// The snapshots of one sandbox, whose lock the caller holds.
pub struct Shelf<'a> {
    caller: &'a Caller,
    sandbox: PathBuf,
}

impl<'a> Shelf<'a> {
    pub fn of(caller: &'a Caller, sandbox_folder: &Path) -> Self {
        Self { caller, sandbox: sandbox_folder.into() }
    }

    /// The pause ends as soon as the upper layers have been read.
    pub fn take(
        &self,
        tag: &Tag,
        sources: &[Source],
        attachment: &[u8],
        pause: Option<Pause>,
    ) -> Result<Snapshot> {
        if self.has(tag) {
            let (name, error) = (self.name(), format!("{} already has a snapshot {tag}", self.name()));
            return Err(Error::new(error)
                .with_remedy(format!("choose another tag, or run \"aio-run remove {name}@{tag}\"")));
        }
        self.write(tag, sources, attachment, pause).map_err(|error| match error.errno() {
            Some(Errno::NOSPC | Errno::DQUOT) => {
                error.with_remedy("free some space, such as with \"aio-run remove NAME@TAG\"")
            }
            _ => error,
        })?;
        self.get(tag)
    }

    pub fn has(&self, tag: &Tag) -> bool {
        self.folder(tag).exists()
    }

    pub fn get(&self, tag: &Tag) -> Result<Snapshot> {
        let folder = self.existing(tag)?;
        let record = record::read(&folder.join(RECORD))?;
        Ok(Snapshot { tag: tag.clone(), folder, store: Store::of(self.caller), record })
    }

    /// The oldest first.
    pub fn list(&self) -> Result<Vec<Snapshot>> {
        let mut snapshots = self.tags()?.iter().map(|tag| self.get(tag)).collect::<Result<Vec<_>>>()?;
        snapshots.sort_by_key(Snapshot::created);
        Ok(snapshots)
    }

    /// Also frees the layers that nothing else holds.
    pub fn remove(&self, tag: &Tag) -> Result<()> {
        Scratch::throw_away(self.caller, &self.existing(tag)?)?;
        collect(self.caller)
    }

    fn write(&self, tag: &Tag, sources: &[Source], attachment: &[u8], pause: Option<Pause>) -> Result<()> {
        let (mut workshop, created) = (Workshop::open(self.caller)?, SystemTime::now());
        let cannot = |source: &Source| format!("cannot take a snapshot of the layer \"{}\"", source.key);
        let mut captures = Vec::new();
        for source in sources {
            let mut captured = Captured::load(&self.memory().join(&source.key));
            captured.read_upper(&mut workshop, source, pause.as_ref()).context(|| cannot(source))?;
            captures.push((source, captured));
        }
        drop(pause);
        for (source, captured) in &mut captures {
            captured.finish(&mut workshop, source).context(|| cannot(source))?;
        }
        let stacks =
            captures.iter().map(|(source, captured)| (source.key.clone(), captured.stack())).collect();
        let record = Record { format: Format, created, bytes: workshop.bytes_made(), stacks };
        self.publish(tag, &mut workshop, &record, attachment)
            .context(|| format!("cannot store the snapshot {tag}"))?;
        // Should this fail, the next snapshot starts from an earlier one.
        let staged = workshop.path().join("captured");
        let _ = fs::create_dir_all(self.memory());
        for (source, captured) in captures {
            let _ =
                captured.save(&staged).and_then(|()| fs::rename(&staged, self.memory().join(&source.key)));
        }
        Ok(())
    }

    fn publish(
        &self,
        tag: &Tag,
        workshop: &mut Workshop<'_>,
        record: &Record,
        attachment: &[u8],
    ) -> io::Result<()> {
        let (staged, tags) = (workshop.path().join("tag"), self.sandbox.join("snapshots"));
        fs::create_dir_all(&tags)?;
        fs::create_dir(&staged)?;
        let files = [
            record::write(&staged.join(RECORD), record)?,
            record::write_bytes(&staged.join(ATTACHMENT), attachment)?,
        ];
        workshop.publish(record.stacks.values().flatten())?;
        workshop.store.hold(record.stacks.values().flatten(), &staged)?;
        files.iter().try_for_each(File::sync_data)?;
        fs::rename(&staged, self.folder(tag))?;
        File::open(tags)?.sync_all()
    }

    fn existing(&self, tag: &Tag) -> Result<PathBuf> {
        if self.has(tag) {
            return Ok(self.folder(tag));
        }
        let (name, tags) = (self.name(), self.tags()?);
        let remedy = match Vec::from_iter(tags.iter().map(Tag::as_str)).join(", ") {
            tags if tags.is_empty() => format!("take one with \"aio-run snapshot {name} {tag}\""),
            tags => format!("its tags are: {tags}"),
        };
        Err(Error::new(format!("{name} has no snapshot {tag}")).with_remedy(remedy))
    }

    fn tags(&self) -> Result<Vec<Tag>> {
        let names = if_exists(list(CWD, self.sandbox.join("snapshots")));
        let names = names.context(|| format!("cannot list the snapshots of {}", self.name()))?;
        let mut tags: Vec<_> =
            names.iter().flatten().filter_map(|name| name.to_str()?.parse().ok()).collect();
        tags.sort();
        Ok(tags)
    }

    fn name(&self) -> String {
        escaped(self.sandbox.file_name().unwrap_or_default()).to_string()
    }

    fn folder(&self, tag: &Tag) -> PathBuf {
        self.sandbox.join("snapshots").join(tag.as_str())
    }

    fn memory(&self) -> PathBuf {
        self.sandbox.join("disk/captured")
    }
}

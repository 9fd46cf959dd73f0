//! Removing what no image needs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aio_archive::Digest;
use aio_sys::text::escaped;
use aio_sys::tree::remove_tree;
use aio_sys::{Context, Result};
use rustix::fs::CWD;
use serde::Serialize;

use crate::{Image, Store};

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub images: usize,
    pub layers: usize,
    pub blobs: usize,
    pub bytes: u64,
}

/// The names of what the remaining images are made of.
struct Needed {
    layers: HashSet<String>,
    blobs: HashSet<String>,
}

impl Store {
    /// Keeps each image that has a name, is in use or is held. It calls `waiting` if it has to wait
    /// for images that are being added.
    pub fn prune(&self, waiting: impl FnOnce()) -> Result<Pruned> {
        let _lock = self.lock(|file| {
            file.try_lock().or_else(|_| {
                waiting();
                file.lock()
            })
        })?;
        let mut pruned = Pruned::default();
        let Needed { layers, blobs } = self.remove_images(&mut pruned.images)?;
        let mut sweep = |folder: &str, is_needed: &dyn Fn(&str) -> bool| {
            let unneeded: Vec<_> =
                self.entries(folder)?.into_iter().filter(|name| !is_needed(name)).collect();
            for name in &unneeded {
                let (path, aside) = (self.path.join(folder).join(name), self.path.join("adding/pruned"));
                pruned.bytes += disk_use(&path);
                // A layer that was half removed must not be taken for whole.
                (remove_tree(CWD, &aside).and_then(|()| if_elsewhere(&path, &aside)))
                    .and_then(|()| remove_tree(CWD, &aside))
                    .context(|| cannot_remove(&path))?;
            }
            Result::<_>::Ok(unneeded.len())
        };
        sweep("adding", &|_| false)?;
        sweep("claims", &|_| false)?;
        sweep("downloads", &|_| false)?;
        sweep("names", &|name| Digest::from_hex(name).is_some())?;
        sweep("steps", &|name| {
            Digest::from_hex(name).is_some_and(|step| matches!(self.recall(&step), Ok(Some(_))))
        })?;
        sweep("diffs", &|name| blobs.contains(name))?;
        let counts =
            (sweep("layers", &|name| layers.contains(name))?, sweep("blobs", &|name| blobs.contains(name))?);
        (pruned.layers, pruned.blobs) = counts;
        Ok(pruned)
    }

    /// Removes and counts the records that nothing keeps.
    fn remove_images(&self, count: &mut usize) -> Result<Needed> {
        let images_in =
            |folder| Result::<HashSet<_>>::Ok(self.names(folder)?.iter().map(|name| name.image).collect());
        let (named, steps) = (images_in("names")?, images_in("steps")?);
        let mut records: Vec<_> =
            self.entries("records")?.iter().filter_map(|name| Digest::from_hex(name)).collect();
        // A recipe's step stays cached while other images need all of its layers, so those come first.
        records.sort_by_key(|digest| steps.contains(digest) && !named.contains(digest));
        let (mut layers, mut blobs) = (HashSet::new(), HashSet::new());
        for digest in records {
            let record = self.file("records", &digest);
            let costs_nothing = |image: Image| image.layers.iter().all(|layer| layers.contains(layer));
            let is_wanted = named.contains(&digest)
                || steps.contains(&digest) && Image::open(self, digest)?.is_some_and(costs_nothing);
            if !is_wanted && remove_if_unused(&record).context(|| cannot_remove(&record))? {
                *count += 1;
            } else if let Some(image) = Image::open(self, digest)? {
                let manifest = self.manifest(&image)?.1;
                let parts = manifest.layers.iter().chain([&manifest.config]).map(|part| part.digest);
                blobs.extend(parts.chain([digest]).map(|digest| digest.hex()));
                layers.extend(image.layers);
            }
        }
        Ok(Needed { layers, blobs })
    }
}

fn cannot_remove(path: &Path) -> String {
    format!("cannot remove {}", escaped(path))
}

/// Moves `path` aside, unless it was that place itself and so is gone.
fn if_elsewhere(path: &Path, aside: &Path) -> io::Result<()> {
    aio_sys::paths::if_exists(fs::rename(path, aside)).map(drop)
}

fn remove_if_unused(record: &Path) -> io::Result<bool> {
    let file = File::open(record)?;
    let is_unused = file.try_lock().is_ok() && file.metadata()?.nlink() == 1;
    if is_unused { fs::remove_file(record).map(|()| true) } else { Ok(false) }
}

/// A file with several names counts in part for each.
fn disk_use(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => {
            let below = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
            found.blocks() * 512 + below.collect::<Vec<_>>().iter().map(|path| disk_use(path)).sum::<u64>()
        }
        Ok(found) => found.blocks() * 512 / found.nlink().max(1),
        Err(_) => 0,
    }
}

//! A stored image, and what keeps it stored.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use aio_archive::Digest;
use aio_sys::paths::if_exists;
use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::oci::Settings;
use crate::{Store, parse_own};

/// `prune` spares the image while this value lives, or while its record has a second hard link.
#[derive(Debug)]
pub struct Image {
    /// Its manifest's.
    pub digest: Digest,
    /// Of its layers, compressed.
    pub size: u64,
    /// Only those that a launch applies.
    pub settings: Settings,
    /// The names of its folders in [`Store::layers`], the lowest first.
    pub layers: Vec<String>,
    _lock: Option<File>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub size: u64,
    pub settings: Settings,
    pub layers: Vec<String>,
}

impl Image {
    pub(crate) fn open(store: &Store, digest: Digest) -> Result<Option<Self>> {
        let path = store.file("records", &digest);
        let open = || {
            let mut file = File::open(&path)?;
            file.lock_shared()?;
            // Prune may have had the lock first.
            let metadata = Some(file.metadata()?).filter(|metadata| metadata.nlink() > 0);
            let mut bytes = vec![0; metadata.ok_or(io::ErrorKind::NotFound)?.len() as usize];
            file.read_exact(&mut bytes).map(|()| (file, bytes))
        };
        let opened = if_exists(open()).context(|| format!("cannot read {}", escaped(&path)))?;
        let Some((lock, bytes)) = opened else { return Ok(None) };
        let Record { size, settings, layers, .. } = parse_own(&bytes, &path)?;
        Ok(Some(Self { digest, size, settings, layers, _lock: Some(lock) }))
    }

    pub(crate) fn released(self) -> Self {
        Self { _lock: None, ..self }
    }

    /// The topmost first. An overlay refuses a layer twice, and the upper one has all that the lower has.
    pub fn distinct_layers(&self) -> impl Iterator<Item = &str> {
        let layers = self.layers.iter().enumerate().rev();
        layers.filter(|(at, name)| !self.layers[at + 1..].contains(name)).map(|(_, name)| name.as_str())
    }
}

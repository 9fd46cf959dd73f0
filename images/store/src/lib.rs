//! Content-addressed layers and the names of images.
//!
//! ```text
//! $AIO_HOME/images/
//!   lock          shared by whoever adds, and exclusive to prune
//!   blobs/HEX     manifests, configurations and compressed layers, as they came
//!   diffs/HEX     for a layer's blob, a link whose text is the digest of its tar stream
//!   layers/HEX    an unpacked layer, by that digest; or on-HEX, where it depends on the layers beneath
//!   records/HEX   by a manifest's digest, all that a launch needs. Each user holds a shared lock on it.
//!   names/HEX     by the digest of a name, the name and its record, and what a registry had under it
//!   steps/HEX     the same for a step of a recipe
//!   adding/       work in progress
//!   claims/       locks on the layers that are being unpacked
//!   downloads/    what a pull can resume
//! ```

mod adding;
mod image;
pub mod oci;
mod prune;
mod reference;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use adding::Adding;
use aio_archive::{Compression, Digest, Stack};
use aio_sys::paths::if_exists;
use aio_sys::state::{StateDir, replace_file};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
pub use image::Image;
use oci::{Config, Descriptor, Manifest};
pub use prune::Pruned;
pub use reference::Reference;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// An overlay takes 500, and a sandbox adds its own.
const MAX_LAYERS: usize = 400;
/// How much of the start of its digest stands for an image.
pub const MIN_DIGITS: usize = 12;
const FORMAT: u32 = 1;
const FOLDERS: [&str; 9] =
    ["blobs", "diffs", "layers", "records", "names", "steps", "adding", "claims", "downloads"];

pub struct Store {
    state: StateDir,
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Name {
    format: u32,
    name: String,
    image: Digest,
    /// For a name that a pull has given, the digest of the index or the manifest that the registry had under it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<Digest>,
}

impl Store {
    /// It has no side effects.
    pub fn new(state: &StateDir) -> Self {
        Self { state: state.clone(), path: state.path().join("images") }
    }

    /// The folder that holds each [`Image::layers`].
    pub fn layers(&self) -> PathBuf {
        self.path.join("layers")
    }

    /// The image's files.
    pub fn stack(&self, image: &Image) -> Stack {
        Stack::new(image.distinct_layers().map(|layer| self.layers().join(layer)).collect())
    }

    /// A layer's descriptor with OCI's media type, in place of Docker's.
    pub fn with_oci_type(&self, layer: &Descriptor) -> Result<Descriptor> {
        let kind = File::open(self.blob(&layer.digest))
            .and_then(Compression::read)
            .context(|| format!("cannot read the blob {}", layer.digest))?;
        Ok(Descriptor { media_type: oci::layer_type(kind).into(), ..layer.clone() })
    }

    /// A hard link to this file keeps the image stored.
    pub fn record(&self, image: &Image) -> PathBuf {
        self.file("records", &image.digest)
    }

    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.file("blobs", digest)
    }

    /// With a digest, the name does not matter, unless the digest is of the index that the image was pulled by.
    pub fn find(&self, reference: &Reference) -> Result<Option<Image>> {
        match self.follow(&self.name_file(reference))? {
            None => reference.digest.map_or(Ok(None), |digest| Image::open(self, digest)),
            found => Ok(found),
        }
    }

    /// `text` is a reference, or the digest of a manifest, or its first twelve digits or more.
    pub fn lookup(&self, text: &str) -> Result<Option<Image>> {
        if let Ok(digest) = text.parse() {
            return Image::open(self, digest);
        }
        match self.find(&text.parse()?)? {
            None => self.complete(text)?.map_or(Ok(None), |digest| Image::open(self, digest)),
            found => Ok(found),
        }
    }

    /// The one stored image whose digest starts with `text`.
    pub fn complete(&self, text: &str) -> Result<Option<Digest>> {
        let start = text.strip_prefix("sha256:").unwrap_or(text);
        let records = if start.len() < MIN_DIGITS { Vec::new() } else { self.entries("records")? };
        let mut found = records.iter().filter(|name| name.starts_with(start));
        Ok(found.next().filter(|_| found.next().is_none()).and_then(|name| Digest::from_hex(name)))
    }

    pub fn list(&self) -> Result<Vec<(Reference, Image)>> {
        let mut images = Vec::new();
        for name in self.names("names")? {
            // A listing keeps no lock, as there may be more images than descriptors.
            images.extend(Image::open(self, name.image)?.map(|image| (name.name, image.released())));
        }
        images.sort_by(|(one, _), (other, _)| one.cmp(other));
        images.into_iter().map(|(name, image)| Ok((name.parse()?, image))).collect()
    }

    pub fn tag(&self, image: &Image, reference: &Reference) -> Result<()> {
        self.write_name(&self.name_file(reference), key(reference), image, None)
    }

    /// `source` is the digest of the index or the manifest that the registry has under the name.
    pub fn tag_as_pulled(&self, image: &Image, reference: &Reference, source: Digest) -> Result<()> {
        self.write_name(&self.name_file(reference), key(reference), image, Some(source))
    }

    /// What [`tag_as_pulled`](Self::tag_as_pulled) was told, unless the name has been given anew since.
    pub fn source_of(&self, image: &Image, reference: &Reference) -> Result<Option<Digest>> {
        let name = read_name(&self.name_file(reference))?;
        Ok(name.filter(|name| name.image == image.digest).and_then(|name| name.source))
    }

    /// Removes the name alone. Returns whether it existed.
    pub fn remove(&self, reference: &Reference) -> Result<bool> {
        let removed = if_exists(fs::remove_file(self.name_file(reference)));
        removed.map(|removed| removed.is_some()).context(|| format!("cannot remove {reference}"))
    }

    /// The image that a recipe's step with this key gave.
    pub fn recall(&self, step: &Digest) -> Result<Option<Image>> {
        self.follow(&self.file("steps", step))
    }

    pub fn remember(&self, step: &Digest, image: &Image) -> Result<()> {
        self.write_name(&self.file("steps", step), String::new(), image, None)
    }

    pub fn manifest(&self, image: &Image) -> Result<(Vec<u8>, Manifest)> {
        let bytes = read_blob(&self.blob(&image.digest), &image.digest)?;
        Manifest::parse(&bytes).map(|manifest| (bytes, manifest))
    }

    pub fn config(&self, image: &Image) -> Result<(Vec<u8>, Config)> {
        let digest = self.manifest(image)?.1.config.digest;
        let bytes = read_blob(&self.blob(&digest), &digest)?;
        Config::parse(&bytes).map(|config| (bytes, config))
    }

    fn file(&self, folder: &str, digest: &Digest) -> PathBuf {
        self.path.join(folder).join(digest.hex())
    }

    fn name_file(&self, reference: &Reference) -> PathBuf {
        self.file("names", &Digest::of(key(reference).as_bytes()))
    }

    fn write_name(&self, path: &Path, name: String, image: &Image, source: Option<Digest>) -> Result<()> {
        let _lock = self.lock(File::lock_shared)?;
        replace_file(path, &oci::to_json(&Name { format: FORMAT, name, image: image.digest, source }))
    }

    fn follow(&self, path: &Path) -> Result<Option<Image>> {
        read_name(path)?.map_or(Ok(None), |name| Image::open(self, name.image))
    }

    fn names(&self, folder: &str) -> Result<Vec<Name>> {
        let files = self.entries(folder)?.into_iter().filter(|name| Digest::from_hex(name).is_some());
        files.filter_map(|name| read_name(&self.path.join(folder).join(name)).transpose()).collect()
    }

    fn entries(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.path.join(folder);
        let names = if_exists(aio_sys::tree::list(rustix::fs::CWD, &path));
        let names = names.context(|| format!("cannot list {}", escaped(&path)))?.unwrap_or_default();
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    /// Creates the store if need be.
    fn lock(&self, lock: impl FnOnce(&File) -> io::Result<()>) -> Result<File> {
        FOLDERS.iter().try_for_each(|name| self.state.create(self.path.join(name)).map(drop))?;
        // Where it cannot be id-mapped, root's sandbox enters this folder as any other user.
        fs::set_permissions(self.layers(), fs::Permissions::from_mode(0o755))
            .and_then(|()| File::create(self.path.join("lock")))
            .and_then(|file| lock(&file).map(|()| file))
            .context(|| format!("cannot lock {}", escaped(&self.path)))
    }
}

/// Beside a digest, a tag is only a remark.
fn key(reference: &Reference) -> String {
    Reference { tag: reference.tag.clone().filter(|_| reference.digest.is_none()), ..reference.clone() }
        .full()
}

fn read_name(path: &Path) -> Result<Option<Name>> {
    let bytes = if_exists(fs::read(path)).context(|| format!("cannot read {}", escaped(path)))?;
    bytes.map(|bytes| parse_own(&bytes, path)).transpose()
}

/// Parses one of the store's own files.
fn parse_own<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let damaged = |error| {
        Error::new(format!("{} is damaged: {error}", escaped(path)))
            .with_remedy("delete it, and add the image again")
    };
    match serde_json::from_slice(bytes).map_err(damaged)? {
        Versioned { format: FORMAT } => serde_json::from_slice(bytes).map_err(damaged),
        Versioned { format } => fail!("{} has format {format}, which needs a newer release", escaped(path)),
    }
}

fn read_blob(path: &Path, digest: &Digest) -> Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(oci::MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    };
    match read().context(|| format!("cannot read the blob {digest}"))? {
        bytes if bytes.len() as u64 > oci::MAX_DOCUMENT_BYTES => Err(oci::too_large("a document")),
        bytes if Digest::of(&bytes) != *digest => fail!("the stored blob {digest} is damaged"),
        bytes => Ok(bytes),
    }
}

//! Adding an image: all of it is staged and checked, and then moved into place.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use aio_archive::{Compression, Digest, Hashing, Limits, Stack, decompress, extract_layer};
use aio_sys::state::StagingFolder;
use aio_sys::text::escaped;
use aio_sys::tree::remove_tree;
use aio_sys::{Context, Errno, Result, fail};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::image::Record;
use crate::oci::{self, Config, Descriptor, Manifest, Settings};
use crate::{FORMAT, Image, MAX_LAYERS, Reference, Store, read_blob};

/// In the order of their publication, so that nothing is ever there without what it refers to.
const STAGED: [&str; 4] = ["blobs", "layers", "diffs", "records"];

/// After this, a process unpacks for itself what another has claimed, which may be stopped or downloading.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(20);

/// Dropping it undoes all that was not committed.
pub struct Adding<'a> {
    store: &'a Store,
    staging: StagingFolder,
    scratch: PathBuf,
    /// The lowest first.
    layers: Vec<Layer>,
    /// One for each layer that this process unpacks, so that others wait for it and do not unpack it too.
    claims: Vec<(PathBuf, File)>,
    /// How much longer it waits for other processes' claims.
    patience: Duration,
    /// What the layers may still unpack to. They share it, or many small bombs would make a large one.
    allowance: Limits,
    _lock: File,
}

struct Layer {
    blob: Digest,
    diff_id: Digest,
    /// Stands for this layer and all beneath it.
    chain: Digest,
    name: String,
}

impl Store {
    pub fn begin(&self) -> Result<Adding<'_>> {
        let lock = self.lock(File::lock_shared)?;
        let staging = StagingFolder::create(&self.path.join("adding"))?;
        (STAGED.iter().chain(&["scratch"]).try_for_each(|name| fs::create_dir(staging.path().join(name))))
            .context(|| format!("cannot write in {}", escaped(&self.path)))?;
        let scratch = staging.path().join("scratch");
        Ok(Adding {
            store: self,
            staging,
            scratch,
            layers: Vec::new(),
            claims: Vec::new(),
            patience: PATIENCE,
            allowance: Limits::ALLOWANCE,
            _lock: lock,
        })
    }
}

impl Adding<'_> {
    /// A private folder on the store's filesystem.
    pub fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// A folder that outlives a failure, and that other processes use too.
    pub fn downloads(&self) -> PathBuf {
        self.store.path.join("downloads")
    }

    /// Returns its digest and its size.
    pub fn add_blob(&mut self, source: impl Read, expected: Option<Digest>) -> Result<(Digest, u64)> {
        let copy = self.start_copy(source)?;
        self.finish_copy(copy, expected)
    }

    /// Takes a file on the store's filesystem, whose digest the caller has checked.
    pub fn adopt_blob(&mut self, file: &Path, digest: Digest) -> Result<()> {
        if self.locate("blobs", &digest.hex()).is_some() {
            return Ok(());
        }
        fs::hard_link(file, self.staged("blobs", &digest.hex())).context(|| format!("cannot store {digest}"))
    }

    /// Puts the layers of a stored image at the bottom.
    pub fn start_from(&mut self, image: &Image) -> Result<()> {
        let (manifest, config) = (self.store.manifest(image)?.1, self.store.config(image)?.1);
        for ((part, diff_id), name) in manifest.layers.iter().zip(config.rootfs.diff_ids).zip(&image.layers) {
            self.push(part.digest, diff_id, name.clone())?;
        }
        Ok(())
    }

    /// Puts a blob on top of the layers so far. Returns the digest of its tar stream.
    pub fn add_layer(&mut self, blob: Digest, diff_id: Option<Digest>) -> Result<Digest> {
        let Some(path) = self.locate("blobs", &blob.hex()) else { fail!("the layer {blob} is missing") };
        let known = self.locate("diffs", &blob.hex()).and_then(|link| fs::read_link(link).ok());
        let known = known.and_then(|text| Digest::from_hex(text.to_str()?));
        let mut add = || {
            known.map_or(Ok(()), |known| check("the tar stream", known, diff_id))?;
            let (diff_id, name) = match known.map(|known| self.claim(known)).transpose()?.flatten().zip(known)
            {
                Some((name, known)) => (known, name),
                None => {
                    let opened = File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
                    let (size, file) = opened.context(|| "cannot read it")?;
                    let (diff_id, name, _) = self.unpack(file, Some(size), diff_id)?;
                    (diff_id, name)
                }
            };
            self.push(blob, diff_id, name).map(|()| diff_id)
        };
        add().context(|| format!("layer {:.12}", blob.hex()))
    }

    /// [`add_blob`](Self::add_blob) and [`add_layer`](Self::add_layer) in one pass.
    pub fn import_layer(
        &mut self,
        source: impl Read + Send,
        size: Option<u64>,
        blob: Option<Digest>,
        diff_id: Option<Digest>,
    ) -> Result<(Descriptor, Digest)> {
        let mut copy = self.start_copy(source)?;
        let unpacked = self.unpack(&mut copy, size, diff_id);
        if let Some(errno) = copy.write_error {
            return Err(errno).context(|| "cannot store the layer");
        }
        // A wrong digest explains any other failure best.
        let unpacked = if blob.and(size).is_some() { unpacked } else { Ok(unpacked?) };
        let (digest, size) = self.finish_copy(copy, blob)?;
        let (diff_id, name, compression) = unpacked?;
        self.push(digest, diff_id, name)?;
        Ok((Descriptor::new(oci::layer_type(compression), digest, size), diff_id))
    }

    /// The configuration must be a blob by now, and the layers those that were added.
    pub fn commit(mut self, manifest: &[u8], names: &[Reference]) -> Result<Image> {
        let parts = Manifest::parse(manifest)?;
        let Some(config) = self.locate("blobs", &parts.config.digest.hex()) else {
            fail!("the configuration {} is missing", parts.config.digest)
        };
        let config = Config::parse(&read_blob(&config, &parts.config.digest)?)?;
        if !self.layers.iter().map(|layer| layer.blob).eq(parts.layers.iter().map(|part| part.digest))
            || !self.layers.iter().map(|layer| layer.diff_id).eq(config.rootfs.diff_ids)
        {
            fail!("the image's manifest and its configuration do not list the same layers");
        }
        let (digest, _) = self.add_blob(manifest, None)?;
        let record = Record {
            format: FORMAT,
            size: parts.layers.iter().fold(0, |sum, part| part.size.saturating_add(sum)),
            settings: Settings { other: Default::default(), ..config.config },
            layers: self.layers.iter().map(|layer| layer.name.clone()).collect(),
        };
        let cannot_write = || format!("cannot write in {}", escaped(&self.store.path));
        if self.locate("records", &digest.hex()).is_none() {
            fs::write(self.staged("records", &digest.hex()), oci::to_json(&record)).context(cannot_write)?;
        }
        self.publish().context(cannot_write)?;
        let Some(image) = Image::open(self.store, digest)? else { fail!("the new image has vanished") };
        names.iter().try_for_each(|name| self.store.tag(&image, name)).map(|()| image)
    }

    fn publish(&self) -> io::Result<()> {
        let mut moves = Vec::new();
        for folder in STAGED {
            let names = aio_sys::tree::list(CWD, self.staging.path().join(folder))?;
            moves.extend(names.into_iter().map(|name| Path::new(folder).join(name)));
        }
        if !moves.is_empty() {
            // After a power cut, a layer that is in place would be trusted, whatever had reached the disk.
            rustix::fs::syncfs(File::open(&self.scratch)?)?;
        }
        moves.iter().try_for_each(|path| {
            let (from, to) = (self.staging.path().join(path), self.store.path.join(path));
            match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => Ok(()),
                moved => Ok(moved?),
            }
        })
    }

    fn staged(&self, folder: &str, name: &str) -> PathBuf {
        self.staging.path().join(folder).join(name)
    }

    fn locate(&self, folder: &str, name: &str) -> Option<PathBuf> {
        let places = [self.store.path.join(folder).join(name), self.staged(folder, name)];
        places.into_iter().find(|path| path.symlink_metadata().is_ok())
    }

    fn chain_with(&self, diff_id: Digest) -> Digest {
        let beneath = self.layers.last().map(|layer| layer.chain.hex()).unwrap_or_default();
        Digest::of(format!("{beneath} {diff_id}").as_bytes())
    }

    /// The two names that the next layer can have: for use anywhere, and for these lower layers only.
    fn names_for(&self, diff_id: Digest) -> [String; 2] {
        [diff_id.hex(), format!("on-{}", self.chain_with(diff_id).hex())]
    }

    fn unpacked(&self, diff_id: Digest) -> Option<String> {
        self.names_for(diff_id).into_iter().find(|name| self.locate("layers", name).is_some())
    }

    /// The next layer's name if it is unpacked already. Otherwise this process is the one to unpack it.
    fn claim(&mut self, diff_id: Digest) -> Result<Option<String>> {
        let path = self.store.file("claims", &self.chain_with(diff_id));
        if self.unpacked(diff_id).is_none() && self.claims.last().is_none_or(|(last, _)| *last != path) {
            let claim = File::create(&path).context(|| format!("cannot lock {}", escaped(&path)))?;
            let mut is_own = claim.try_lock().is_ok();
            while !is_own && !self.patience.is_zero() {
                std::thread::sleep(RETRY);
                (is_own, self.patience) = (claim.try_lock().is_ok(), self.patience.saturating_sub(RETRY));
            }
            self.claims.extend(is_own.then_some((path, claim)));
        }
        Ok(self.unpacked(diff_id))
    }

    /// Returns the digest of the tar stream, and the folder's name.
    fn unpack(
        &mut self,
        source: impl Read + Send,
        size: Option<u64>,
        expected: Option<Digest>,
    ) -> Result<(Digest, String, Compression)> {
        let is_repeated = self.layers.iter().any(|layer| Some(layer.diff_id) == expected);
        let own = size.map_or(Limits::STREAM, Limits::for_archive);
        if let Some(name) = expected.map(|diff_id| self.claim(diff_id)).transpose()?.flatten() {
            // Otherwise an image could get another's files by naming their digest.
            let (compression, diff_id) =
                digest_of_stream(source, own).context(|| "cannot read the archive")?;
            return check("the tar stream", diff_id, expected).map(|()| (diff_id, name, compression));
        }
        let folder = self.staging.path().join("unpacking");
        let cannot_stage = || format!("cannot write in {}", escaped(&self.store.path));
        (remove_tree(CWD, &folder).and_then(|()| fs::create_dir(&folder)))
            .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)))
            .context(cannot_stage)?;
        let lower = self.layers.iter().rev().filter_map(|layer| self.locate("layers", &layer.name));
        let limits = size.map_or(own, |size| self.allowance.grown_by(if is_repeated { 0 } else { size }));
        let unpacked = extract_layer(source, &folder, &Stack::new(lower.collect()), keeps_owners(), limits)?;
        check("the tar stream", unpacked.diff_id, expected)?;
        self.allowance = Limits { bytes: unpacked.left.bytes.min(Limits::ALLOWANCE.bytes), ..unpacked.left };
        if expected.is_none() && !unpacked.has_end_marker {
            fail!("the archive is truncated: it has no end marker");
        }
        let name = match self.unpacked(unpacked.diff_id) {
            Some(name) => name,
            None => {
                let name = &self.names_for(unpacked.diff_id)[usize::from(unpacked.depends_on_lower)];
                fs::rename(&folder, self.staged("layers", name))
                    .context(cannot_stage)
                    .map(|()| name.clone())?
            }
        };
        Ok((unpacked.diff_id, name, unpacked.compression))
    }

    fn push(&mut self, blob: Digest, diff_id: Digest, name: String) -> Result<()> {
        if self.layers.len() == MAX_LAYERS {
            fail!("the image has more than the limit of {MAX_LAYERS} layers");
        }
        if self.locate("diffs", &blob.hex()).is_none() {
            symlink(diff_id.hex(), self.staged("diffs", &blob.hex())).context(|| "cannot store the layer")?;
        }
        self.layers.push(Layer { blob, diff_id, chain: self.chain_with(diff_id), name });
        Ok(())
    }

    fn start_copy<R: Read>(&self, source: R) -> Result<Copying<R>> {
        let file = File::create(self.staging.path().join("blob")).context(|| "cannot store a blob")?;
        Ok(Copying { source, copy: Hashing::new(file), write_error: None })
    }

    fn finish_copy(
        &mut self,
        copying: Copying<impl Read>,
        expected: Option<Digest>,
    ) -> Result<(Digest, u64)> {
        let Copying { source, mut copy, .. } = copying;
        io::copy(&mut BufReader::with_capacity(128 << 10, source), &mut copy)
            .context(|| "cannot store a blob")?;
        let (digest, size, _) = copy.finish();
        check("a blob", digest, expected)?;
        let file = self.staging.path().join("blob");
        self.adopt_blob(&file, digest)?;
        fs::remove_file(file).context(|| "cannot store a blob").map(|()| (digest, size))
    }
}

impl Drop for Adding<'_> {
    /// Whoever waits on one of these looks for the layer again, and at worst unpacks it beside another process.
    fn drop(&mut self) {
        self.claims.iter().for_each(|(path, _)| drop(fs::remove_file(path)));
    }
}

/// Keeps a copy of what is read through it.
struct Copying<R> {
    source: R,
    copy: Hashing<File>,
    /// The reader would take it for a fault of the archive.
    write_error: Option<Errno>,
}

impl<R: Read> Read for Copying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let written = self.copy.write_all(&buffer[..length]);
        written.map(|()| length).inspect_err(|error| self.write_error = Errno::from_io_error(error))
    }
}

/// Only the host's root can give files away, and only its sandboxes see them id-mapped.
fn keeps_owners() -> bool {
    rustix::process::geteuid().is_root()
        && rustix::fs::stat("/proc/version").is_ok_and(|stat| stat.st_uid == 0)
}

fn digest_of_stream(source: impl Read + Send, limits: Limits) -> io::Result<(Compression, Digest)> {
    let (compression, plain) = decompress(source)?;
    Ok((compression, Digest::read(plain.take(limits.bytes))?.0))
}

fn check(what: &str, found: Digest, expected: Option<Digest>) -> Result<()> {
    match expected {
        Some(expected) if found != expected => {
            fail!("wrong digest: {what} should be {expected}, and is {found}")
        }
        _ => Ok(()),
    }
}

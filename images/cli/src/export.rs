//! `export`: one tar that is an OCI archive and a `docker save` archive at once.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use aio_store::oci::{self, Descriptor, Manifest};
use aio_store::{Image, Reference, Store};
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail, paths};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use serde_json::json;
use tar::EntryType;

use crate::names::{blobs_of, is_digest_of, stored};
use crate::tar_header::header;

/// The whole name, by which containerd, Docker and Podman load an image.
pub const NAME_ANNOTATION: &str = "io.containerd.image.name";
/// Mostly the tag alone, by which skopeo and umoci choose an image.
pub const REF_ANNOTATION: &str = "org.opencontainers.image.ref.name";
const BUFFER: usize = 256 << 10;

pub fn run(store: &Store, name: &str, path: &Path) -> Result<()> {
    let image = stored(store, name)?;
    // A bare digest is no name, and one after a tag may be an index's, which the archive does not hold.
    let reference = name.parse::<Reference>().ok().filter(|_| !is_digest_of(&image, name));
    let tagged =
        reference.filter(|named| named.tag.is_some()).map(|named| Reference { digest: None, ..named });
    write_to(path, |out| write_archive(store, &image, tagged.as_ref(), out))
        .context(|| format!("cannot export {name} to {}", escaped(path)))
}

fn write_archive(store: &Store, image: &Image, name: Option<&Reference>, out: &File) -> Result<()> {
    let (stored_bytes, manifest) = store.manifest(image)?;
    let bytes = in_oci_types(store, &manifest)?.unwrap_or(stored_bytes);
    let mut entry = Descriptor::of(oci::MANIFEST, &bytes);
    if let Some(name) = name {
        entry.annotations.insert(NAME_ANNOTATION.into(), name.full());
        entry.annotations.extend(name.tag.clone().map(|tag| (REF_ANNOTATION.into(), tag)));
    }
    let docker = json!([{
        "Config": manifest.config.place(),
        "RepoTags": Vec::from_iter(name.map(Reference::full)),
        "Layers": Vec::from_iter(manifest.layers.iter().map(Descriptor::place)),
    }]);
    let documents = [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "mediaType": oci::INDEX, "manifests": [entry]})),
        ("manifest.json", docker),
    ];
    let write = || {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(BUFFER, out));
        let mut add = |path: &str, size, content: &mut dyn Read| {
            let (kind, mode) =
                if path.ends_with('/') { (EntryType::Directory, 0o755) } else { (EntryType::Regular, 0o644) };
            archive.append_data(&mut header(kind, mode, size), path, content)
        };
        for (path, document) in documents.map(|(path, document)| (path, document.to_string())) {
            add(path, document.len() as u64, &mut document.as_bytes())?;
        }
        ["blobs/", "blobs/sha256/"].into_iter().try_for_each(|path| add(path, 0, &mut io::empty()))?;
        add(&entry.place(), entry.size, &mut bytes.as_slice())?;
        for blob in blobs_of(&manifest) {
            let mut file = File::open(store.blob(&blob.digest))?;
            if file.metadata()?.len() != blob.size {
                return Err(io::Error::other(format!("the stored blob {} has the wrong size", blob.digest)));
            }
            add(&blob.place(), blob.size, &mut file)?;
        }
        archive.into_inner()?.flush()
    };
    write().context(|| "writing failed")
}

/// skopeo and umoci refuse Docker's media types in a layout. `None` if there are none, so the digest can stay.
fn in_oci_types(store: &Store, manifest: &Manifest) -> Result<Option<Vec<u8>>> {
    let is_oci = |kind: &str| kind.starts_with("application/vnd.oci.");
    if manifest.media_type.as_deref().is_none_or(is_oci)
        && blobs_of(manifest).iter().all(|blob| is_oci(&blob.media_type))
    {
        return Ok(None);
    }
    let layers = manifest.layers.iter().map(|layer| store.with_oci_type(layer)).collect::<Result<_>>()?;
    let config = Descriptor { media_type: oci::CONFIG.into(), ..manifest.config.clone() };
    Ok(Some(oci::to_json(&Manifest::new(config, layers))))
}

/// A file appears whole or not at all. A pipe or a device is written as it is.
fn write_to(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let stream = if path == Path::new("-") {
        io::stdout().as_fd().try_clone_to_owned().map(File::from)
    } else if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        File::options().write(true).open(path)
    } else {
        return replace(
            &paths::real_or_future(&std::path::absolute(path).context(|| "no such place")?),
            write,
        );
    };
    let stream = stream.context(|| "opening it failed")?;
    if stream.is_terminal() {
        fail!("it is a terminal; name a file, or redirect the output");
    }
    write(&stream)
}

fn replace(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let staged = folder.join(format!(".aio-image-{}.part", std::process::id()));
    // Where the filesystem can, the file has no name until it is whole, so that a kill leaves nothing.
    let flags = OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC;
    let nameless = rustix::fs::open(folder, flags, Mode::from(0o666)).ok().map(File::from);
    let link_of = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let (file, link) = match nameless.map(|file| (link_of(&file), file)).filter(|(link, _)| link.exists()) {
        Some((link, file)) => (file, Some(link)),
        None => (File::create_new(&staged).context(|| "creating it failed")?, None),
    };
    let publish = || {
        file.sync_data()?;
        link.map_or(Ok(()), |link| rustix::fs::linkat(CWD, link, CWD, &staged, AtFlags::SYMLINK_FOLLOW))?;
        fs::rename(&staged, path)
    };
    write(&file)
        .and_then(|()| publish().context(|| "writing failed"))
        .inspect_err(|_| drop(fs::remove_file(&staged)))
}

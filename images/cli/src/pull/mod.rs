//! `pull`: layers download side by side, and each is unpacked as soon as those beneath it are.

mod download;

use std::collections::HashSet;
use std::thread;

use aio_archive::Digest;
use aio_http::http::header::ACCEPT;
use aio_http::http::{Method, StatusCode};
use aio_http::{Payload, read_body};
use aio_store::oci::{self, Descriptor, MAX_DOCUMENT_BYTES};
use aio_store::{Adding, Image, Reference, Store};
use aio_sys::output::print_line;
use aio_sys::{Context, Error, Result};

use crate::args::{PullArgs, TransferArgs};
use crate::registry::{Access, DIGEST_HEADER, Registry, Setback, header, success};
use crate::resolve::{Resolved, Wanted, check_digest, check_size, document};
use download::Downloads;

const MANIFEST_TYPES: [&str; 4] = [oci::INDEX, oci::MANIFEST, oci::DOCKER_INDEX, oci::DOCKER_MANIFEST];

pub fn run(store: &Store, args: &PullArgs) -> Result<()> {
    let wanted = Wanted::new(args.platform.as_deref())?;
    print_line(pull(store, &args.reference.parse()?, &wanted, &args.transfer)?.digest)
}

pub fn pull(store: &Store, reference: &Reference, wanted: &Wanted, args: &TransferArgs) -> Result<Image> {
    let cannot = || format!("cannot pull {reference}");
    let registry = Registry::connect(reference, Access::Pull, args).context(cannot)?;
    registry.progress.say(format_args!("pulling {}", reference.full()));
    fetch_image(store, &registry, reference, wanted).context(cannot)
}

fn fetch_image(store: &Store, registry: &Registry, reference: &Reference, wanted: &Wanted) -> Result<Image> {
    let top = match (reference.digest, &reference.tag) {
        (Some(digest), _) => {
            let bytes = fetch_document(registry, "manifests", &digest.to_string())?;
            check_digest(Digest::of(&bytes), digest).map(|()| bytes)?
        }
        (None, tag) => fetch_document(registry, "manifests", tag.as_deref().unwrap_or("latest"))?,
    };
    let top_digest = Digest::of(&top);
    let fetch = |kind, blob: &Descriptor| fetch_document(registry, kind, &blob.digest.to_string());
    let Resolved { bytes, manifest } = wanted.resolve(top, |entry| fetch("manifests", entry), |_| true)?;
    let config = document(&manifest.config, |config| fetch("blobs", config))?;
    let diff_ids = wanted.config(&config, manifest.layers.len())?.rootfs.diff_ids;

    let mut adding = store.begin()?;
    adding.add_blob(config.as_slice(), Some(manifest.config.digest))?;
    let mut missing: Vec<&Descriptor> = Vec::new();
    for layer in &manifest.layers {
        if let Ok(stored) = store.blob(&layer.digest).metadata() {
            check_size(stored.len(), layer).context(|| layer.digest.to_string())?;
            registry.progress.done(layer, "is already stored");
        } else if let Some(twin) = missing.iter().find(|known| known.digest == layer.digest) {
            check_size(twin.size, layer).context(|| layer.digest.to_string())?;
        } else {
            missing.push(layer);
        }
    }
    let downloads = Downloads::new(registry, adding.downloads(), adding.scratch());
    let image =
        add_layers(&mut adding, &downloads, &missing, manifest.layers.iter().zip(diff_ids)).and_then(|()| {
            let image = adding.commit(&bytes, &[])?;
            // On other machines, the index would not lead to a platform that was asked for.
            let source = if wanted.is_explicit { image.digest } else { top_digest };
            Ok(store.tag_as_pulled(&image, reference, source).map(|()| image)?)
        });
    // Only a fault of the network is worth resuming from. A full disk, above all, must get its space back.
    if !image.as_ref().is_err_and(|setback| setback.retry.is_some()) {
        // A killed pull may have left the download of a layer that it had stored.
        manifest.layers.iter().for_each(|layer| downloads.forget(&layer.digest));
    }
    image.map_err(|setback| *setback.error)
}

fn add_layers<'a>(
    adding: &mut Adding<'_>,
    downloads: &Downloads<'_>,
    missing: &[&Descriptor],
    layers: impl Iterator<Item = (&'a Descriptor, Digest)>,
) -> Result<(), Setback> {
    let registry = downloads.registry;
    thread::scope(|scope| {
        let mut arrivals = registry.in_parallel(scope, missing, |layer| downloads.fetch(layer))?;
        let mut awaited: HashSet<_> = missing.iter().map(|layer| layer.digest).collect();
        for (layer, diff_id) in layers {
            while awaited.contains(&layer.digest) {
                let (arrived, file) = arrivals.wait()?;
                adding.adopt_blob(&file, arrived.digest)?;
                awaited.remove(&arrived.digest);
            }
            let _bar = registry.progress.bar(layer, "unpacking").with_position(layer.size);
            adding.add_layer(layer.digest, Some(diff_id))?;
        }
        Ok(())
    })
}

/// `kind` is `manifests` or `blobs`.
fn fetch_document(registry: &Registry, kind: &str, name: &str) -> Result<Vec<u8>> {
    let fetched = registry.retrying(|| {
        let url = registry.url(format_args!("{kind}/{name}"))?;
        let accepted = if kind == "manifests" { &MANIFEST_TYPES.join(", ") } else { "*/*" };
        let response = registry.send(&Method::GET, &url, &[(ACCEPT, accepted)], Payload::None)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Err(Error::new("not found in the registry").with_remedy("check the name and tag").into());
        }
        let response = success(response)?;
        // The digest of a signed manifest of schema 1 leaves the signature out. It gets an error of its own.
        let is_signed = header(&response, "content-type").is_some_and(|kind| kind.contains("prettyjws"));
        let stated =
            header(&response, DIGEST_HEADER).and_then(|text| text.parse().ok()).filter(|_| !is_signed);
        let bytes = read_body(response, MAX_DOCUMENT_BYTES)?;
        stated.map_or(Ok(()), |stated| check_digest(Digest::of(&bytes), stated))?;
        Ok(bytes)
    });
    fetched.map_err(|setback| *setback.error)
}

//! `push`: the blobs that the registry lacks, and then the manifest.

use std::fs::File;
use std::thread;

use aio_archive::Digest;
use aio_http::http::header::CONTENT_TYPE;
use aio_http::http::{Method, StatusCode};
use aio_http::{Client, Payload, ResponseExt};
use aio_store::oci::{self, Descriptor};
use aio_store::{Image, Reference, Store};
use aio_sys::output::print_line;
use aio_sys::{Context, Error, Result, fail};

use crate::args::{PushArgs, TransferArgs};
use crate::names::{blobs_of, is_digest_of, stored};
use crate::registry::{Access, DIGEST_HEADER, Registry, Setback, header, success, with_query};

pub fn run(store: &Store, args: &PushArgs) -> Result<()> {
    let image = stored(store, &args.reference)?;
    if args.destination.is_none() && is_digest_of(&image, &args.reference) {
        fail!("a digest names no registry; add a destination");
    }
    let destination: Reference = args.destination.as_ref().unwrap_or(&args.reference).parse()?;
    push(store, &image, &destination, &args.transfer).context(|| format!("cannot push {destination}"))?;
    print_line(image.digest)
}

fn push(store: &Store, image: &Image, destination: &Reference, args: &TransferArgs) -> Result<(), Setback> {
    if destination.digest.is_some_and(|digest| digest != image.digest) {
        let error = Error::new(format!("the stored manifest is {}", image.digest));
        return Err(error.with_remedy("give a destination with a tag").into());
    }
    let (bytes, manifest) = store.manifest(image)?;
    let registry = Registry::connect(destination, Access::Push, args)?;
    registry.progress.say(format_args!("pushing {}", destination.full()));
    let blobs = blobs_of(&manifest);
    thread::scope(|scope| {
        let upload = |blob: &Descriptor| registry.retrying(|| upload(store, &registry, blob));
        let mut arrivals = registry.in_parallel(scope, &blobs, upload)?;
        blobs.iter().try_for_each(|_| arrivals.wait().map(drop))
    })?;

    let name = destination.tag.clone().unwrap_or_else(|| image.digest.to_string());
    let url = registry.url(format_args!("manifests/{name}"))?;
    let headers = [(CONTENT_TYPE, manifest.media_type.as_deref().unwrap_or(oci::MANIFEST))];
    let response = registry
        .retrying(|| success(registry.send(&Method::PUT, &url, &headers, Payload::Bytes(&bytes))?))?;
    match header(&response, DIGEST_HEADER).and_then(|text| text.parse::<Digest>().ok()) {
        Some(other) if other != image.digest => {
            Err(Error::new(format!("the registry changed it to {other}")).into())
        }
        _ => Ok(()),
    }
}

/// In one piece, which every registry takes. They disagree on chunks.
fn upload(store: &Store, registry: &Registry, blob: &Descriptor) -> Result<(), Setback> {
    let url = registry.url(format_args!("blobs/{}", blob.digest))?;
    let found = registry.send(&Method::HEAD, &url, &[], Payload::None)?;
    if found.status() != StatusCode::NOT_FOUND {
        success(found)?;
        registry.progress.done(blob, "is already there");
        return Ok(());
    }
    let opened =
        success(registry.send(&Method::POST, &registry.url("blobs/uploads/")?, &[], Payload::Bytes(&[]))?)?;
    let location =
        header(&opened, "location").ok_or_else(|| Error::new("the registry gave no place to upload to"))?;
    let url =
        with_query(&Client::follow(opened.get_uri(), location)?, &[("digest", &blob.digest.to_string())])?;
    let file = File::open(store.blob(&blob.digest)).context(|| "cannot read it from the store")?;
    let bar = registry.progress.bar(blob, "uploading");
    let headers = [(CONTENT_TYPE, "application/octet-stream")];
    success(registry.send(
        &Method::PUT,
        &url,
        &headers,
        Payload::Stream(&mut bar.wrap_read(file), blob.size),
    )?)?;
    registry.progress.done(blob, "uploaded");
    Ok(())
}

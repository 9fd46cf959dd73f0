//! The commands on what is stored: `list`, `inspect`, `tag`, `remove` and `prune`.

use std::collections::HashSet;

use aio_archive::Digest;
use aio_store::oci::{Descriptor, Manifest};
use aio_store::{Image, MIN_DIGITS, Reference, Store};
use aio_sys::output::{print, print_json, print_line};
use aio_sys::text::{byte_size, count};
use aio_sys::{Error, Result, fail};
use serde_json::{Value, json};

use crate::progress::{say, short};

pub fn stored(store: &Store, name: &str) -> Result<Image> {
    store.lookup(name)?.ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Error {
    Error::new(format!("there is no image {name}")).with_remedy("see \"aio-image list\"")
}

/// Whether `text`, which led to `image`, is its digest or the start of that. Either would parse as a name too.
pub fn is_digest_of(image: &Image, text: &str) -> bool {
    let start = text.trim_start_matches("sha256:");
    start.len() >= MIN_DIGITS && image.digest.hex().starts_with(start)
}

/// A name that the user gives to an image. Only a pull can vouch for a digest in one.
pub fn new_name(text: &str) -> Result<Reference> {
    let name: Reference = text.parse()?;
    if name.digest.is_some() || text.parse::<Digest>().is_ok() {
        fail!("the name {text} holds a digest; use NAME[:TAG]");
    }
    Ok(name)
}

/// Each once, though an image can repeat a layer.
pub fn blobs_of(manifest: &Manifest) -> Vec<&Descriptor> {
    let mut seen = HashSet::new();
    manifest.layers.iter().chain([&manifest.config]).filter(|blob| seen.insert(blob.digest)).collect()
}

pub fn list(store: &Store, as_json: bool) -> Result<()> {
    let images = store.list()?;
    if as_json {
        let row = |(name, image): &(Reference, Image)| json!({"name": name.to_string(), "reference": name.full(), "digest": image.digest, "size": image.size});
        return print_json(&images.iter().map(row).collect::<Vec<_>>());
    }
    let width = images.iter().map(|(name, _)| name.to_string().len()).fold("NAME".len(), usize::max);
    print(|out| {
        writeln!(out, "{:width$}  {:12}  SIZE", "NAME", "DIGEST")?;
        images.iter().try_for_each(|(name, image)| {
            writeln!(out, "{:width$}  {}  {}", name.to_string(), short(&image.digest), byte_size(image.size))
        })
    })
}

pub fn inspect(store: &Store, name: &str) -> Result<()> {
    let image = stored(store, name)?;
    let same = store.list()?.into_iter().filter(|(_, other)| other.digest == image.digest);
    let names: Vec<_> = same.map(|(name, _)| name.to_string()).collect();

    let parsed = |bytes: Vec<u8>| {
        serde_json::from_slice::<Value>(&bytes)
            .map_err(|error| Error::new(format!("cannot show {name}: {error}")))
    };
    let (manifest, config) = (parsed(store.manifest(&image)?.0)?, parsed(store.config(&image)?.0)?);
    print_json(
        &json!({"names": names, "digest": image.digest, "size": image.size, "manifest": manifest, "config": config}),
    )
}

pub fn tag(store: &Store, source: &str, name: &str) -> Result<()> {
    store.tag(&stored(store, source)?, &new_name(name)?)
}

/// A digest stands for all the names of its image. Nothing is removed unless every name is known.
pub fn remove(store: &Store, names: &[String]) -> Result<()> {
    let mut doomed = Vec::new();
    for text in names {
        let meant = names_meant(store, text)?;
        if meant.is_empty() {
            return Err(unknown(text));
        }
        doomed.extend(meant);
    }
    doomed.iter().try_for_each(|name| store.remove(name).map(drop))
}

fn names_meant(store: &Store, text: &str) -> Result<Vec<Reference>> {
    let (digest, within) = match text.parse().ok().or(store.complete(text)?) {
        Some(digest) => (digest, None),
        None => match text.parse()? {
            Reference { digest: Some(digest), registry, repository, .. } => {
                (digest, Some((registry, repository)))
            }
            // A damaged image cannot be opened, and must still be removable.
            name => return Ok(Vec::from_iter((!matches!(store.find(&name), Ok(None))).then_some(name))),
        },
    };
    let is_meant = |(name, image): &(Reference, Image)| {
        (image.digest == digest || name.digest == Some(digest))
            && within.as_ref().is_none_or(|(registry, repository)| {
                name.registry == *registry && name.repository == *repository
            })
    };
    Ok(store.list()?.into_iter().filter(is_meant).map(|(name, _)| name).collect())
}

pub fn prune(store: &Store, as_json: bool) -> Result<()> {
    let pruned = store.prune(|| say("waiting for the images that are being added"))?;
    if as_json {
        return print_json(&pruned);
    }
    print_line(format_args!(
        "Deleted {}, {} and {}: {}",
        count(pruned.images, "image"),
        count(pruned.layers, "layer"),
        count(pruned.blobs, "blob"),
        byte_size(pruned.bytes)
    ))
}

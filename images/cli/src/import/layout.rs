//! An OCI image layout.

use std::collections::HashSet;

use aio_store::Adding;
use aio_store::oci::{Descriptor, Index};
use aio_sys::{Context, Result, fail};
use serde_json::Value;

use super::files::Files;
use super::{Request, undecided};
use crate::export::{NAME_ANNOTATION, REF_ANNOTATION};
use crate::progress::short;
use crate::resolve::{Resolved, check_size, document, is_attestation};

/// Returns the manifest.
pub fn add(adding: &mut Adding<'_>, files: &Files, request: &Request<'_>) -> Result<Vec<u8>> {
    check_version(files)?;
    let fetch = |blob: &Descriptor| files.read(blob.place());
    let top = document(&choose(files, request)?, fetch)?;
    // Docker and containerd save an index whole, but only the images that they have pulled.
    let Resolved { bytes, manifest } =
        request.wanted.resolve(top, fetch, |entry| files.has(entry.place()))?;
    let config = document(&manifest.config, fetch)?;
    let diff_ids = request.wanted.config(&config, manifest.layers.len())?.rootfs.diff_ids;
    adding.add_blob(config.as_slice(), Some(manifest.config.digest))?;
    for (layer, diff_id) in manifest.layers.iter().zip(diff_ids) {
        let (content, named) = (files.open(layer.place())?, || format!("layer {}", short(&layer.digest)));
        check_size(content.size, layer).context(named)?;
        adding.import_layer(content, Some(layer.size), Some(layer.digest), Some(diff_id)).context(named)?;
    }
    Ok(bytes)
}

pub fn is_empty(files: &Files) -> bool {
    let index = files.read("index.json").ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    index.is_some_and(|index| index["manifests"].as_array().is_none_or(Vec::is_empty))
}

fn check_version(files: &Files) -> Result<()> {
    if !files.has("oci-layout") {
        return Ok(());
    }
    let marker = serde_json::from_slice::<Value>(&files.read("oci-layout")?).unwrap_or_default();
    match marker["imageLayoutVersion"].as_str() {
        Some(version) if !version.starts_with("1.") => {
            fail!("its layout has the unknown version {version:.20}")
        }
        _ => Ok(()),
    }
}

fn choose(files: &Files, request: &Request<'_>) -> Result<Descriptor> {
    let mut entries = Index::parse(&files.read("index.json")?).context(|| "index.json")?.manifests;
    entries.retain(|entry| !is_attestation(entry));
    if entries.is_empty() {
        fail!("its index lists no image");
    }
    let mut seen = HashSet::new();
    let mut found: Vec<_> = request.narrow(&entries, names)?.into_iter().cloned().collect();
    found.retain(|entry| seen.insert(entry.digest));
    let is_platform_of_first = |entry: &Descriptor| {
        let same = |key| entry.annotations.get(key) == found[0].annotations.get(key);
        entry.platform.is_some() && same(NAME_ANNOTATION) && same(REF_ANNOTATION)
    };
    match &found[..] {
        [only] => Ok(only.clone()),
        all if all.iter().all(is_platform_of_first) => request.wanted.choose(all).cloned(),
        all => Err(undecided("it holds several images", all.iter(), names)),
    }
}

fn names(entry: &Descriptor) -> Vec<String> {
    let annotated =
        [NAME_ANNOTATION, REF_ANNOTATION].into_iter().filter_map(|key| entry.annotations.get(key));
    annotated.cloned().chain([entry.digest.to_string()]).collect()
}

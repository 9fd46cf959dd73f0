//! The format of `docker save`: `manifest.json` gives the paths of a configuration and its layers.

use std::path::Path;

use aio_archive::Digest;
use aio_store::Adding;
use aio_store::oci::{self, Descriptor, Manifest};
use aio_sys::{Context, Error, Result, fail};
use serde::Deserialize;

use super::files::Files;
use super::{Request, undecided};
use crate::resolve::check_digest;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    /// It is `null` for an image without layers.
    #[serde(deserialize_with = "Option::deserialize")]
    layers: Option<Vec<String>>,
}

impl Saved {
    /// The configuration's digest, which its file is named for as a rule.
    fn id(&self) -> Option<Digest> {
        let name = Path::new(&self.config).file_stem()?.to_str()?;
        Digest::from_hex(name.trim_start_matches("sha256:"))
    }

    fn names(&self) -> Vec<String> {
        let id = self.id().map_or_else(|| self.config.clone(), |id| id.to_string());
        self.repo_tags.iter().flatten().cloned().chain([id]).collect()
    }
}

pub fn list(files: &Files) -> Result<Vec<Saved>> {
    match serde_json::from_slice::<Vec<Saved>>(&files.read("manifest.json")?) {
        Ok(saved) if saved.is_empty() => fail!("manifest.json lists no image"),
        parsed => parsed.map_err(|error| Error::new(format!("manifest.json is not valid: {error}"))),
    }
}

/// Returns a new manifest, since the format keeps none.
pub fn add(
    adding: &mut Adding<'_>,
    files: &Files,
    saved: &[Saved],
    request: &Request<'_>,
) -> Result<Vec<u8>> {
    let image = match request.narrow(saved, Saved::names)?[..] {
        [only] => only,
        _ => return Err(undecided("it holds several images", saved.iter(), Saved::names)),
    };
    let (config, paths) = (files.read(&image.config)?, image.layers.as_deref().unwrap_or_default());
    image.id().map_or(Ok(()), |id| check_digest(Digest::of(&config), id)).context(|| &image.config)?;
    let diff_ids = request.wanted.config(&config, paths.len())?.rootfs.diff_ids;
    adding.add_blob(config.as_slice(), None)?;
    let mut layers = Vec::new();
    for (path, diff_id) in paths.iter().zip(diff_ids) {
        let content = files.open(path)?;
        let size = content.size;
        layers.push(
            adding
                .import_layer(content, Some(size), None, Some(diff_id))
                .context(|| format!("layer {path}"))?
                .0,
        );
    }
    Ok(oci::to_json(&Manifest::new(Descriptor::of(oci::CONFIG, &config), layers)))
}

//! Making one stored image from another, a layer or a setting at a time.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use aio_archive::{Compression, compress};
use aio_store::oci::{self, Config, Descriptor, Manifest, Settings, to_json};
use aio_store::{Adding, Image, Store};
use aio_sys::{Context, Result};

/// `base` with the layer that `write` leaves as a plain tar at the path that it is given.
pub fn add_layer(
    store: &Store,
    base: Option<&Image>,
    write: impl FnOnce(&Path) -> Result<()>,
) -> Result<Image> {
    let mut adding = store.begin()?;
    let (plain, packed) = (adding.scratch().join("layer.tar"), adding.scratch().join("layer.tar.gz"));
    write(&plain)?;
    let pack = || {
        // Every tool reads gzip, and some still lack zstd.
        let mut out = compress(Compression::Gzip, io::BufWriter::new(File::create(&packed)?))?;
        let size = io::copy(&mut BufReader::with_capacity(256 << 10, File::open(&plain)?), &mut out)?;
        out.finish().and_then(|()| Ok((File::open(&packed)?, size)))
    };
    let (layer, size) = pack().context(|| "cannot compress the layer")?;
    let (mut layers, mut config) = parts(store, &mut adding, base)?;
    // Its plain size is known, so it is no bomb however well it shrank.
    let (descriptor, diff_id) = adding.import_layer(layer, Some(size), None, None)?;
    layers.push(descriptor);
    config.rootfs.diff_ids.push(diff_id);
    commit(adding, layers, &config)
}

pub fn change_settings(store: &Store, base: &Image, change: impl FnOnce(&mut Settings)) -> Result<Image> {
    let mut adding = store.begin()?;
    let (layers, mut config) = parts(store, &mut adding, Some(base))?;
    change(&mut config.config);
    commit(adding, layers, &config)
}

fn parts(store: &Store, adding: &mut Adding<'_>, base: Option<&Image>) -> Result<(Vec<Descriptor>, Config)> {
    let Some(base) = base else { return Ok((Vec::new(), Config::new(Vec::new()))) };
    adding.start_from(base)?;
    let mut config = store.config(base)?.1;
    // They describe the base, and tools check the history against the layers.
    config
        .other
        .retain(|key, _| !matches!(key.as_str(), "history" | "created" | "container" | "container_config"));
    // A base may have Docker's media types, which an OCI manifest must not.
    let layers = store.manifest(base)?.1.layers;
    Ok((layers.iter().map(|layer| store.with_oci_type(layer)).collect::<Result<_>>()?, config))
}

fn commit(mut adding: Adding<'_>, layers: Vec<Descriptor>, config: &Config) -> Result<Image> {
    let config = to_json(config);
    adding.add_blob(config.as_slice(), None)?;
    adding.commit(&to_json(&Manifest::new(Descriptor::of(oci::CONFIG, &config), layers)), &[])
}

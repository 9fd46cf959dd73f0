//! The documents of an image. Docker's have the same shape, so these types read both.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use aio_archive::{Compression, Digest};
use aio_sys::text::byte_size;
use aio_sys::{Error, Result, fail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::MAX_LAYERS;

/// What registries accept for a manifest. It holds for an index and a configuration too.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";

pub fn layer_type(compression: Compression) -> &'static str {
    match compression {
        Compression::None => "application/vnd.oci.image.layer.v1.tar",
        Compression::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
        Compression::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    pub schema_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub manifests: Vec<Descriptor>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub schema_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    pub config: Descriptor,
    #[serde(default, deserialize_with = "or_default")]
    pub layers: Vec<Descriptor>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    #[serde(default)]
    pub architecture: String,
    #[serde(default)]
    pub os: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub config: Settings,
    pub rootfs: RootFs,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Settings {
    /// `USER[:GROUP]`, as names or numbers.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub cmd: Vec<String>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub working_dir: String,
    /// Labels, volumes, ports and the like. They are kept, and never acted on.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootFs {
    #[serde(default, rename = "type")]
    pub kind: String,
    #[serde(default, deserialize_with = "or_default")]
    pub diff_ids: Vec<Digest>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self { media_type: media_type.into(), digest, size, platform: None, annotations: BTreeMap::new() }
    }

    /// Where a layout keeps the blob.
    pub fn place(&self) -> String {
        format!("blobs/sha256/{}", self.digest.hex())
    }

    pub fn of(media_type: &str, content: &[u8]) -> Self {
        Self::new(media_type, Digest::of(content), content.len() as u64)
    }
}

impl Platform {
    pub fn native() -> Self {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "x86" => "386",
            "aarch64" => "arm64",
            "loongarch64" => "loong64",
            "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
            "powerpc64" => "ppc64",
            same => same,
        };
        Self { architecture: architecture.into(), os: "linux".into(), variant: None }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}

impl Index {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        parse("the index", bytes)
    }
}

impl Manifest {
    pub fn new(config: Descriptor, layers: Vec<Descriptor>) -> Self {
        Self { schema_version: 2, media_type: Some(MANIFEST.into()), config, layers }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        match parse::<Self>("the manifest", bytes)? {
            manifest if manifest.schema_version != 2 => fail!("the manifest's schemaVersion is not 2"),
            manifest if manifest.layers.len() > MAX_LAYERS => {
                fail!("the image has {} layers, more than the limit of {MAX_LAYERS}", manifest.layers.len())
            }
            manifest if manifest.config.size > MAX_DOCUMENT_BYTES => Err(too_large("the configuration")),
            manifest => Ok(manifest),
        }
    }
}

impl Config {
    /// For this machine.
    pub fn new(diff_ids: Vec<Digest>) -> Self {
        let Platform { architecture, os, variant } = Platform::native();
        let rootfs = RootFs { kind: "layers".into(), diff_ids };
        Self { architecture, os, variant, config: Settings::default(), rootfs, other: Map::new() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        match parse::<Self>("the configuration", bytes)? {
            config if config.config.working_dir.len() > 4095 => {
                fail!("the image's WorkingDir is longer than any path")
            }
            config if matches!(config.os.as_str(), "linux" | "") => Ok(config),
            config => fail!("the image is for {:.40}, not Linux", config.os),
        }
    }
}

impl Settings {
    /// Sets each `NAME=VALUE` in place of the name's earlier value.
    pub fn set_variables(&mut self, assignments: &[String]) {
        let mut seen = HashSet::new();
        let all = self.env.iter().chain(assignments).rev();
        self.env = all.filter(|text| seen.insert(text.split('=').next())).cloned().collect();
        self.env.reverse();
    }
}

/// Whether `text` is `NAME=VALUE`. In `A = b` and `export A=b`, the blank would become part of the name.
pub fn is_assignment(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains(char::is_whitespace))
}

pub fn to_json(document: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(document).expect("every key is a string")
}

pub(crate) fn too_large(what: &str) -> Error {
    Error::new(format!("{what} is larger than the limit of {}", byte_size(MAX_DOCUMENT_BYTES)))
}

fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(too_large(what));
    }
    serde_json::from_slice(bytes)
        .map_err(|error| Error::new(format!("{what} is malformed: {:.300}", error.to_string())))
}

/// Go writes `null` for an empty list or map.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

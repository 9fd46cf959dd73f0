//! From a manifest or an index to the one image that is meant, in a registry and in a layout alike.

use aio_archive::Digest;
use aio_store::oci::{self, Config, Descriptor, Index, MAX_DOCUMENT_BYTES, Manifest, Platform};
use aio_sys::{Context, Error, Result, fail};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::progress::say;

const MAX_NESTING: usize = 8;
/// How many choices an error spells out.
const MAX_LISTED: usize = 20;
const IMAGE_CONFIGS: [&str; 3] = [
    oci::CONFIG,
    oci::DOCKER_CONFIG,
    // Early versions of Docker pushed this.
    "application/octet-stream",
];

pub struct Resolved {
    /// As they came, since the digest is theirs.
    pub bytes: Vec<u8>,
    pub manifest: Manifest,
}

/// The platform to take from an index.
pub struct Wanted {
    pub platform: Platform,
    pub is_explicit: bool,
}

impl Wanted {
    pub fn new(flag: Option<&str>) -> Result<Self> {
        let Some(text) = flag else { return Ok(Self { platform: Platform::native(), is_explicit: false }) };
        let (os, architecture, variant) = match text.split('/').collect::<Vec<_>>()[..] {
            [architecture] => ("linux", architecture, None),
            [os, architecture] => (os, architecture, None),
            [os, architecture, variant] => (os, architecture, Some(variant.into())),
            _ => fail!("the platform \"{text}\" is not OS/ARCH[/VARIANT]"),
        };
        let platform = Platform { architecture: engine_name(architecture).into(), os: os.into(), variant };
        Ok(Self { platform, is_explicit: true })
    }

    /// Follows `bytes` down through any indexes. `fetch` gives a document, which is checked here.
    pub fn resolve(
        &self,
        mut bytes: Vec<u8>,
        mut fetch: impl FnMut(&Descriptor) -> Result<Vec<u8>>,
        is_present: impl Fn(&Descriptor) -> bool,
    ) -> Result<Resolved> {
        for _ in 0..=MAX_NESTING {
            if !is_index(&bytes)? {
                let manifest = Manifest::parse(&bytes)?;
                if !IMAGE_CONFIGS.contains(&manifest.config.media_type.as_str()) {
                    fail!(
                        "it is not an image, but an artifact of the type {:.100}",
                        manifest.config.media_type
                    );
                }
                return Ok(Resolved { bytes, manifest });
            }
            let mut entries = Index::parse(&bytes)?.manifests;
            entries.retain(&is_present);
            bytes = document(self.choose(&entries)?, &mut fetch)?;
        }
        fail!("its indexes are nested more than {MAX_NESTING} deep")
    }

    /// The best fit, and among equals the first.
    pub fn choose<'a>(&self, entries: &'a [Descriptor]) -> Result<&'a Descriptor> {
        let images = || entries.iter().filter(|entry| !is_attestation(entry));
        let fit = |entry: &Descriptor| entry.platform.as_ref().map_or(Some(0), |offered| self.fit(offered));
        let best = images().rev().filter_map(|entry| Some((fit(entry)?, entry))).max_by_key(|(fit, _)| *fit);
        best.map(|(_, entry)| entry).ok_or_else(|| {
            let error = Error::new(format!("it has no image for {}", self.platform));
            match listing(images().filter_map(|entry| entry.platform.as_ref()).map(Platform::to_string)) {
                offered if offered.is_empty() => error,
                offered => error.with_remedy(format!("--platform takes one of {offered}")),
            }
        })
    }

    /// Higher is better. A processor runs the code of its older variants.
    fn fit(&self, offered: &Platform) -> Option<u32> {
        let wanted = &self.platform;
        if offered.os != wanted.os || engine_name(&offered.architecture) != wanted.architecture {
            return None;
        }
        let level = |platform: &Platform| match (platform.variant.as_deref(), wanted.architecture.as_str()) {
            (None | Some(""), "arm64") => Some(8),
            (None | Some(""), "arm") => Some(7),
            (None | Some(""), _) => Some(1),
            (Some(variant), _) => variant.trim_start_matches('v').parse::<u8>().ok(),
        };
        if offered.variant == wanted.variant {
            return Some(u32::MAX);
        }
        level(offered).filter(|offered| Some(*offered) <= level(wanted)).map(|level| u32::from(level) + 1)
    }

    /// Parses an image's configuration, and checks that it describes `layers` layers that are of use here.
    pub fn config(&self, bytes: &[u8], layers: usize) -> Result<Config> {
        let config = Config::parse(bytes)?;
        let architecture = engine_name(&config.architecture);
        if !architecture.is_empty() && architecture != self.platform.architecture {
            if self.is_explicit {
                fail!("it is an image for linux/{architecture:.40} only");
            }
            say(Error::new(format!(
                "warning: the image is for linux/{architecture:.40}, not for this machine"
            )));
        }
        if config.rootfs.diff_ids.len() != layers {
            fail!("its manifest has {layers} layers, and its configuration {}", config.rootfs.diff_ids.len());
        }
        Ok(config)
    }
}

/// Fetches a manifest, an index or a configuration, and checks it against its descriptor.
pub fn document(wanted: &Descriptor, fetch: impl FnOnce(&Descriptor) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let checked = || {
        if wanted.size > MAX_DOCUMENT_BYTES {
            fail!("it is larger than the limit of {MAX_DOCUMENT_BYTES} bytes");
        }
        let bytes = fetch(wanted)?;
        check_digest(Digest::of(&bytes), wanted.digest)?;
        check_size(bytes.len() as u64, wanted).map(|()| bytes)
    };
    checked().context(|| wanted.digest.to_string())
}

pub fn check_digest(found: Digest, expected: Digest) -> Result<()> {
    if found != expected {
        fail!("wrong digest: the content has {found}");
    }
    Ok(())
}

pub fn check_size(found: u64, expected: &Descriptor) -> Result<()> {
    if found != expected.size {
        let hint = if found < expected.size { " (truncated?)" } else { "" };
        fail!("wrong size{hint}: it has {found} bytes, and should have {}", expected.size);
    }
    Ok(())
}

/// Goes by the content alone. A document that could be read as either is refused, or one digest would stand for
/// different images in different tools.
fn is_index(bytes: &[u8]) -> Result<bool> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Shape {
        manifests: Option<IgnoredAny>,
        layers: Option<IgnoredAny>,
        fs_layers: Option<IgnoredAny>,
    }
    match serde_json::from_slice(bytes) {
        Err(error) => fail!("its manifest is malformed: {:.300}", error.to_string()),
        Ok(Shape { fs_layers: Some(_), .. }) => fail!("its manifest has Docker's retired schema 1"),
        Ok(Shape { manifests: Some(_), layers: Some(_), .. }) => fail!("its manifest is an index as well"),
        Ok(Shape { manifests, .. }) => Ok(manifests.is_some()),
    }
}

pub fn is_attestation(entry: &Descriptor) -> bool {
    entry.annotations.contains_key("vnd.docker.reference.type")
        || entry.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
}

pub fn listing(choices: impl Iterator<Item = String>) -> String {
    let mut shown: Vec<_> = choices.take(MAX_LISTED + 1).map(|choice| format!("{choice:.200}")).collect();
    if let Some(last) = shown.get_mut(MAX_LISTED) {
        *last = "and more".into();
    }
    shown.join(", ")
}

fn engine_name(architecture: &str) -> &str {
    match architecture {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wanted: &str, offered: &[&str]) -> Option<usize> {
        let entry = |(at, text): (usize, &&str)| Descriptor {
            platform: Some(Wanted::new(Some(text)).unwrap().platform),
            ..Descriptor::of("", &vec![0; at])
        };
        let entries: Vec<_> = offered.iter().enumerate().map(entry).collect();
        Wanted::new(Some(wanted)).unwrap().choose(&entries).ok().map(|entry| entry.size as usize)
    }

    #[test]
    fn the_newest_variant_that_the_processor_runs_is_chosen() {
        assert_eq!(
            chosen("linux/amd64", &["windows/amd64", "linux/amd64/v3", "linux/amd64", "amd64"]),
            Some(2)
        );
        assert_eq!(chosen("aarch64", &["linux/arm/v7", "linux/arm64/v8"]), Some(1));
        assert_eq!(chosen("linux/arm64/v8", &["linux/arm64"]), Some(0));
        assert_eq!(chosen("linux/arm/v7", &["linux/arm/v5", "linux/arm/v6", "linux/arm/v8"]), Some(1));
        assert_eq!(chosen("linux/arm/v6", &["linux/arm/v7", "unknown/unknown"]), None);
    }
}

//! Whether the engine would read an image's configuration as the store does.
//!
//! It takes a key in any case, and takes every repeat of one. An image could so name volumes that were not
//! judged, or the layers of another image that the engine has.

use std::fmt;

use aio_sys::{Error, Result};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

const KEYS: [[&str; 2]; 2] = [["rootfs", "diff_ids"], ["config", "Volumes"]];

#[derive(Deserialize)]
#[serde(untagged)]
enum Json {
    /// With its repeats.
    Object(#[serde(deserialize_with = "pairs")] Vec<(String, Json)>),
    Other(IgnoredAny),
}

pub fn judge(config: &[u8]) -> Result<()> {
    let top: Json = serde_json::from_slice(config).map_err(|error| Error::new(error.to_string()))?;
    for [outer, inner] in KEYS {
        top.only(outer)?.map(|value| value.only(inner)).transpose()?;
    }
    Ok(())
}

impl Json {
    fn only(&self, name: &str) -> Result<Option<&Self>> {
        let Self::Object(pairs) = self else { return Ok(None) };
        let mut alike = pairs.iter().filter(|(key, _)| key.to_uppercase() == name.to_uppercase());
        match (alike.next(), alike.next()) {
            (None, _) => Ok(None),
            (Some((key, value)), None) if key == name => Ok(Some(value)),
            _ => Err(Error::new(format!("the image's configuration repeats or misspells the key {name}"))
                .with_remedy("rebuild the image, or use --backend namespace")),
        }
    }
}

fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Json)>, D::Error> {
    struct Pairs;
    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(String, Json)>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    deserializer.deserialize_map(Pairs)
}

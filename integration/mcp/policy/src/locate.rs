//! Finds the line of a field in a TOML or JSON document, by reading up to it and failing there.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// `field` is a path such as `rules[2].tool`.
pub fn line(text: &str, json: bool, field: &str) -> usize {
    let steps: Vec<_> = field.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    if json {
        return Seek(&steps)
            .deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_or_else(|e| e.line(), |()| 1);
    }
    let stop = toml::Deserializer::parse(text).and_then(|document| Seek(&steps).deserialize(document));
    let offset = stop.err().and_then(|error| error.span()).map_or(0, |span| span.start);
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((step, rest)) = self.0.split_first()
            && let Some(key) = map.next_key::<String>()?
        {
            if key == *step {
                return map.next_value_seed(Seek(rest));
            }
            map.next_value::<IgnoredAny>()?;
        }
        Err(Error::custom("here"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Some((step, rest)) = self.0.split_first() {
            for _ in 0..step.parse().unwrap_or(0) {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(Error::custom("here"))
    }
}

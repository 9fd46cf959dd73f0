//! A definition's keys as they were written, each with its place, and the one form in which they are stored.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use aio_profiles::Profile;
use aio_sys::{Error, Result, fail};
use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};
use toml::{Table, Value};

pub const FORMAT: i64 = 1;
/// What a definition has beyond a profile's keys, or reads otherwise.
pub const OWN_KEYS: [&str; 9] = [
    "format",
    "name",
    "version",
    "description",
    "image",
    "image-id",
    "image-local",
    "entrypoint",
    "seccomp-json",
];
/// The order in a stored file. The other keys follow.
const FIRST_KEYS: [&str; 9] =
    ["format", "name", "version", "description", "backend", "image", "image-id", "image-local", "entrypoint"];
const LISTS: [&str; 10] = [
    "mount",
    "tmpfs",
    "env",
    "cap-add",
    "device",
    "allow",
    "allow-host-port",
    "publish",
    "protect",
    "git-data",
];

#[derive(Clone, Default)]
pub struct Draft {
    pub values: Table,
    /// The file, or nothing if there are only flags.
    origin: String,
    /// For each key, its file and line, or its flag.
    places: BTreeMap<String, String>,
}

impl Draft {
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let line_of =
            |at: usize| text.as_bytes()[..at.min(text.len())].iter().filter(|byte| **byte == b'\n').count();
        let place = |at: usize, key: &str| format!("{origin}: line {}: {key:.60}", line_of(at) + 1);
        let start = |error: &toml::de::Error| error.span().unwrap_or_default().start;
        let malformed = |error: toml::de::Error| {
            let line = text.lines().nth(line_of(start(&error))).unwrap_or_default().trim();
            let problem =
                Error::new(format!("{}: {}", place(start(&error), line), error.message().trim_end()));
            match line.starts_with("version") && !line.contains(['"', '\'']) {
                true => problem.with_remedy("write it as in version = \"1.2.3\""),
                false => problem,
            }
        };
        let mut document = DeTable::parse(text).map_err(malformed)?;
        let values = Table::deserialize(Deserializer::from(document.clone())).map_err(malformed)?;
        let mut draft = Self { values, origin: origin.into(), places: BTreeMap::new() };
        // Before all else, since a newer format may have other keys.
        if draft.values.get("format").is_some_and(|format| format.as_integer() > Some(FORMAT)) {
            fail!("{origin} has format {}, which needs a newer release", draft.values["format"]);
        }
        for (key, value) in std::mem::take(document.get_mut()) {
            let name = key.get_ref().to_string();
            if OWN_KEYS.contains(&name.as_str()) {
                // As a number, 1.10 would be 1.1.
                if name == "version"
                    && matches!(
                        value.get_ref(),
                        DeValue::Integer(_) | DeValue::Float(_) | DeValue::Datetime(_)
                    )
                {
                    draft.values.insert(name.clone(), text[value.span()].into());
                }
                draft.places.insert(name.clone(), place(key.span().start, &name));
                continue;
            }
            let (at, mut alone) = (key.span().start, document.clone());
            alone.get_mut().insert(key, value);
            Profile::deserialize(Deserializer::from(alone)).map_err(|error| {
                let message = error
                    .message()
                    .trim_end()
                    .replace("`extends`", "`name`, `version`, `description`, `extends`");
                Error::new(format!("{}: {message}", place(start(&error).max(at), &name)))
            })?;
            draft.places.insert(name.clone(), place(at, &name));
        }
        Ok(draft)
    }

    /// Sets `key` as its flag says.
    pub fn set_flag(&mut self, key: &str, value: Value) -> Result<()> {
        self.places.insert(key.into(), format!("--{key}"));
        if !OWN_KEYS.contains(&key) {
            let alone = Profile::deserialize(Table::from_iter([(key.into(), value.clone())]));
            alone.map_err(|error| self.fault(key, error.message().trim_end()))?;
        }
        self.values.insert(key.into(), value);
        Ok(())
    }

    /// As with aio-run's layers, values replace the present ones, and lists add to them.
    pub fn add(&mut self, upper: Self) {
        let net = upper.values.get("net").and_then(Value::as_str).map(|net| net.trim().to_ascii_lowercase());
        let overruled: &[&str] = match net.as_deref() {
            Some("none") => &["allow", "allow-host-port"],
            Some("bridge" | "host") => &["allow"],
            None if upper.values.contains_key("allow") => &["net"],
            _ => &[],
        };
        self.values.retain(|key, _| !overruled.contains(&key));
        for (key, value) in upper.values {
            let value = match (self.values.remove(&key), value) {
                (lower, value) if LISTS.contains(&key.as_str()) => {
                    let items = |value| if let Value::Array(items) = value { items } else { vec![value] };
                    Value::Array(lower.into_iter().chain([value]).flat_map(items).collect())
                }
                (Some(Value::Table(lower)), Value::Table(more)) => {
                    Value::Table(lower.into_iter().chain(more).collect())
                }
                (_, value) => value,
            };
            self.values.insert(key, value);
        }
        self.places.extend(upper.places);
        if !upper.origin.is_empty() {
            self.origin = upper.origin;
        }
    }

    pub fn fault(&self, key: &str, why: impl Display) -> Error {
        Error::new(format!("{}: {why}", self.places.get(key).map_or(key, String::as_str)))
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        let text = self
            .values
            .get(key)
            .map(|value| value.as_str().ok_or_else(|| self.fault(key, "expected a string")));
        text.transpose()
    }

    /// Reads a key that must be there.
    pub fn needed<T, E: Display>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        match self.text(key)? {
            Some(text) => parse(text).map_err(|why| self.fault(key, why)),
            None if self.origin.is_empty() => fail!("--{key} is missing, and no file was given"),
            None => fail!("{}: the field {key} is missing", self.origin),
        }
    }
}

/// The keys in the order of a stored file.
pub fn ordered<'a>(keys: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut keys = Vec::from_iter(keys.map(String::as_str));
    keys.sort_by_key(|key| (FIRST_KEYS.iter().position(|first| first == key).unwrap_or(usize::MAX), *key));
    keys.dedup();
    keys
}

pub fn render(values: &Table) -> String {
    let mut text = String::new();
    for key in ordered(values.keys()) {
        let _ = writeln!(text, "{key} = {}", values[key]);
    }
    text
}

//! Reading a file of settings, whose values are written as their flags take them.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::{
    Backend, Capability, Count, Cpus, EnvVar, Image, Network, Pattern, Port, Publish, Rule, Share, Size,
    Timeout, Tmpfs, User, WorkspaceMode,
};

/// The limit on a profile and on a seccomp profile.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// An error quotes the line.
pub fn parse_toml<T: de::DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
            return Error::new(error.message());
        };
        let number = before.matches('\n').count();
        let line: String = text.lines().nth(number).unwrap_or_default().trim().chars().take(60).collect();
        Error::new(format!("line {} ({line}): {}", number + 1, error.message().trim_end()))
    })
}

/// Reads a file that the user named, without its byte-order mark. It may be a pipe.
pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let size = File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .context(|| format!("cannot read {}", escaped(path)))?;
    if size as u64 > MAX_FILE_BYTES {
        fail!("{} is larger than the limit of {}", escaped(path), Size(MAX_FILE_BYTES));
    }
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Reads a value with its flag's parser, from a string or from a number.
struct Typed<T>(fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Typed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value as its flag takes it")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! deserialize_with {
    ($parse:expr => $($setting:ty),*) => {$(
        impl<'de> Deserialize<'de> for $setting {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Typed($parse))
            }
        }
    )*};
}

deserialize_with!(str::parse => WorkspaceMode, Network, User, Capability, Size, Cpus, Count, Timeout);
deserialize_with!(str::parse => Rule, Pattern, Port, Publish, Backend);
deserialize_with!(|text| Self::parse(OsStr::new(text)) => Image, Share, Tmpfs, EnvVar);

/// Reads a list, or one value as a list of one.
pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of strings, each as its flag takes it")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(de::value::StrDeserializer::new(text))?])
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(de::value::I64Deserializer::new(number))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(items))
        }
    }

    deserializer.deserialize_any(List(PhantomData))
}

//! The JSON documents that aio-pkg stores. Each has a `format`, and a newer one is refused as such.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aio_sys::paths::if_exists;
use aio_sys::text::{byte_size, escaped};
use aio_sys::{Context, Error, Result, fail};
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const CURRENT: u64 = 1;
/// The most that any document may hold.
pub const MAX_BYTES: u64 = 64 << 20;
const MAX_MESSAGE_CHARS: usize = 400;

/// The `format` field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format;

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(CURRENT)
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u64::deserialize(deserializer)? {
            CURRENT => Ok(Self),
            other => Err(serde::de::Error::custom(format!("unknown format {other}"))),
        }
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Any {
        format: u64,
    }
    if bytes.len() as u64 > MAX_BYTES {
        fail!("it is larger than the limit of {}", byte_size(MAX_BYTES));
    }
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| match serde_json::from_slice(bytes) {
        Ok(Any { format }) if format > CURRENT => {
            Error::new(format!("it has format {format}, and this program reads format {CURRENT}"))
                .with_remedy("use a newer aio-pkg")
        }
        _ => Error::new(error.to_string().chars().take(MAX_MESSAGE_CHARS).collect::<String>()),
    })
}

pub fn to_bytes(document: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(document).expect("every key is a string");
    bytes.push(b'\n');
    bytes
}

/// Opens a regular file, and does not wait for the writer of a FIFO.
pub fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    regular(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// All of `source`, which may hold at most `limit` bytes.
pub fn read_within(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {}", byte_size(limit))));
    }
    Ok(bytes)
}

/// The document at `path`, or an empty one if there is no such file.
pub fn load<T: Default>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let cannot = || format!("cannot read {}", escaped(path));
    match if_exists(open(path).and_then(|file| read_within(file, MAX_BYTES))).context(cannot)? {
        Some(bytes) => parse(&bytes).context(cannot),
        None => Ok(T::default()),
    }
}

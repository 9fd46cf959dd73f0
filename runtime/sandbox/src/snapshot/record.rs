//! The small JSON files of snapshots, and their version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// The first field of each file. It reads only as the version that it writes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub struct Format;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        FORMAT
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(format: u32) -> Result<Self, String> {
        if format == FORMAT { Ok(Self) } else { Err(format!("its format {format} needs a newer release")) }
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let cannot = || format!("cannot read {}", escaped(path));
    serde_json::from_slice(&fs::read(path).context(cannot)?)
        .map_err(|why| Error::new(format!("{}: {why}", cannot())).with_remedy("remove that snapshot"))
}

pub fn write(path: &Path, value: &impl Serialize) -> io::Result<File> {
    write_bytes(path, &serde_json::to_vec(value)?)
}

pub fn write_bytes(path: &Path, bytes: &[u8]) -> io::Result<File> {
    File::create(path).and_then(|mut file| file.write_all(bytes).map(|()| file))
}

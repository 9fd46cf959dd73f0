//! Reading `config.json` and `process.json`, with errors that say where the fault is.

mod go;
mod model;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Kind, Result, fail};
use rustix::fs::OFlags;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use self::go::AsInGo;
pub use self::model::*;

pub const MAX_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 128;

/// The error for a wrong value. [`Document::locate`] adds the file and the position.
pub fn invalid(path: impl Into<String>, problem: impl Display) -> Error {
    let path = path.into();
    Error::new(format!("{path}: {problem}")).with_kind(Kind::Setting(path))
}

pub struct Document {
    path: PathBuf,
    pub text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot read {}", escaped(path));
        // A FIFO that nobody writes to then reads as empty.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)
            .context(cannot)?;
        let found = file.metadata().context(cannot)?;
        if found.file_type().is_fifo() {
            rustix::fs::fcntl_setfl(&file, OFlags::empty()).context(cannot)?;
        } else if !found.is_file() {
            fail!("{}: it is not a regular file", cannot());
        }
        let mut bytes = Vec::with_capacity(found.len().min(MAX_BYTES) as usize + 1);
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).context(cannot)?;
        Self::new(path, bytes)
    }

    pub fn new(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() as u64 > MAX_BYTES {
            fail!("{} is larger than the limit of {} MiB", escaped(path), MAX_BYTES >> 20);
        }
        let mut text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            Error::new(format!("{} is not UTF-8 text {}", escaped(path), position(valid)))
        })?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(Self { path: path.into(), text })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let file = escaped(&self.path);
        if let Some(at) = too_deep(self.text.as_bytes()) {
            let position = position(&self.text.as_bytes()[..at]);
            fail!("{file} is nested deeper than the limit of {MAX_DEPTH} levels {position}");
        }
        // Keeping track of the path takes time, so it is left to a second attempt.
        serde_json::from_str::<AsInGo<T>>(&self.text).map(|parsed| parsed.0).map_err(|plain| {
            let mut parser = serde_json::Deserializer::from_str(&self.text);
            match serde_path_to_error::deserialize::<_, AsInGo<T>>(&mut parser) {
                Err(error) => Error::new(format!("{file}: {error}")),
                Ok(_) => Error::new(format!("{file}: {plain}")),
            }
        })
    }

    /// Completes an error from [`invalid`]. The document is the value at `within`, or with "" the whole.
    pub fn locate(&self, error: Error, within: &str) -> Error {
        let Kind::Setting(path) = &error.kind else { return error };
        let steps =
            path.strip_prefix(within).unwrap_or(path).split(['.', '[', ']']).filter(|step| !step.is_empty());
        let mut value = self.text.trim_start();
        for step in steps {
            let inner = match step.parse::<usize>() {
                Ok(index) => {
                    serde_json::from_str::<Vec<&RawValue>>(value).ok().and_then(|all| all.get(index).copied())
                }
                Err(_) => serde_json::from_str::<BTreeMap<String, &RawValue>>(value)
                    .ok()
                    .and_then(|all| Some(all.into_iter().find(|(key, _)| key.eq_ignore_ascii_case(step))?.1)),
            };
            let Some(inner) = inner else { break };
            value = inner.get();
        }
        let before = &self.text.as_bytes()[..value.as_ptr().addr() - self.text.as_ptr().addr()];
        Error::new(format!("{}: {error} {}", escaped(&self.path), position(before)))
    }
}

/// Of what follows `before`.
fn position(before: &[u8]) -> String {
    let mut lines = before.split(|byte| *byte == b'\n');
    format!("at line {} column {}", lines.clone().count(), lines.next_back().map_or(0, <[u8]>::len) + 1)
}

/// The parser skips a property that it does not know at any depth.
fn too_deep(text: &[u8]) -> Option<usize> {
    let (mut depth, mut in_string, mut is_escaped) = (0_usize, false, false);
    text.iter().position(|byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

//! What PAX records add to a tar header.
//!
//! The `tar` crate splits records at newlines, which values may hold, so they are read here by their lengths.

use std::io;

use rustix::fs::Timespec;

use crate::invalid;

pub const MAX_SEGMENTS: usize = 1 << 18;
pub const XATTR_PREFIX: &str = "SCHILY.xattr.";

/// A part of a file that is stored: its offset and its length.
pub type Segment = (u64, u64);

#[derive(Default)]
pub struct Extensions {
    pub path: Option<Vec<u8>>,
    pub target: Option<Vec<u8>>,
    pub size: Option<u64>,
    pub uid: Option<u64>,
    pub gid: Option<u64>,
    pub mtime: Option<Timespec>,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The name of a sparse file, whose header has a made-up one.
    pub sparse_path: Option<Vec<u8>>,
    /// The size of a sparse file, holes included.
    pub sparse_size: Option<u64>,
    /// Offsets and lengths in turn, in versions 0.0 and 0.1 of GNU's format.
    pub sparse_map: Vec<u64>,
    /// In version 1.0 they start the content.
    pub has_map_in_content: bool,
}

impl Extensions {
    pub fn add_records(&mut self, mut records: &[u8]) -> io::Result<()> {
        while !records.is_empty() {
            let (key, value, rest) =
                split_record(records).ok_or_else(|| invalid("a PAX record is malformed"))?;
            self.add(key, value)?;
            records = rest;
        }
        Ok(())
    }

    fn add(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        if let Some(name) = key.strip_prefix(XATTR_PREFIX.as_bytes()) {
            self.xattrs.push((name.into(), value.into()));
            return Ok(());
        }
        match key {
            // An empty value leaves the header's own.
            _ if value.is_empty() => {}
            b"path" => self.path = Some(value.into()),
            b"linkpath" => self.target = Some(value.into()),
            b"size" => self.size = Some(number(value)?),
            b"uid" => self.uid = Some(number(value)?),
            b"gid" => self.gid = Some(number(value)?),
            b"mtime" => self.mtime = Some(time(value).ok_or_else(|| invalid("a PAX time is malformed"))?),
            b"GNU.sparse.name" => self.sparse_path = Some(value.into()),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(number(value)?),
            b"GNU.sparse.major" => self.has_map_in_content = value == b"1",
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                for text in value.split(|byte| *byte == b',') {
                    self.sparse_map.push(number(text)?);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// `LENGTH KEY=VALUE\n`, where the length counts all of it.
fn split_record(records: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let blank = records.iter().position(|byte| *byte == b' ')?;
    let (record, rest) = records.split_at_checked(number(&records[..blank]).ok()?.try_into().ok()?)?;
    let pair = record.get(blank + 1..)?.strip_suffix(b"\n")?;
    let equals = pair.iter().position(|byte| *byte == b'=')?;
    Some((&pair[..equals], &pair[equals + 1..], rest))
}

pub fn write_record(records: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let rest = key.len() + value.len() + " =\n".len();
    let digits = |length: usize| length.ilog10() as usize + 1;
    let length = rest + digits(rest + digits(rest));
    records.extend([format!("{length} ").as_bytes(), key, b"=", value, b"\n"].concat());
}

/// One that fits a file offset.
pub fn number(text: &[u8]) -> io::Result<u64> {
    let parsed = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok()?.try_into().ok());
    parsed.ok_or_else(|| invalid("a number in a header is malformed"))
}

fn time(text: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (seconds, nanoseconds): (i64, u32) =
        (seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?);
    Some(match text.starts_with('-') && nanoseconds > 0 {
        true => Timespec { tv_sec: seconds.checked_sub(1)?, tv_nsec: (1_000_000_000 - nanoseconds).into() },
        false => Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() },
    })
}

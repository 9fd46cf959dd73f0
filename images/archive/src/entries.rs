//! Reads a tar stream entry by entry, in bounded memory.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::Timespec;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::header::{Extensions, MAX_SEGMENTS, Segment, number};
use crate::invalid;

const BLOCK: u64 = 512;
/// The limit on all the extended headers of one entry together.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
const MAX_PATH_BYTES: usize = 4095;

#[derive(Debug)]
pub struct Entry {
    /// As the archive spells it.
    pub path: PathBuf,
    pub kind: EntryKind,
    /// Holes included.
    pub size: u64,
    pub mode: u32,
    pub owner: (u32, u32),
    pub mtime: Timespec,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// For a sparse file, where the parts of its content go, in order.
    pub segments: Option<Vec<Segment>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Folder,
    Link(PathBuf),
    HardLink(PathBuf),
    Fifo,
    Device,
}

/// Reading it gives the stored content of the latest entry.
pub struct Entries<R> {
    source: R,
    position: u64,
    unread: u64,
    has_end_marker: bool,
}

pub(crate) fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is truncated")
}

impl<R: BufRead> Entries<R> {
    pub fn new(source: R) -> Self {
        Self { source, position: 0, unread: 0, has_end_marker: false }
    }

    /// How many bytes of the stream have been read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Some writers of layers leave the marker out, so only a caller with no other check should insist on it.
    pub fn has_end_marker(&self) -> bool {
        self.has_end_marker
    }

    pub(crate) fn source(&mut self) -> &mut R {
        &mut self.source
    }

    pub(crate) fn unread(&self) -> u64 {
        self.unread
    }

    #[allow(clippy::should_implement_trait, reason = "the content is read between two calls")]
    pub fn next(&mut self) -> io::Result<Option<Entry>> {
        let (mut extensions, mut budget) = (Extensions::default(), MAX_EXTENSION_BYTES);
        let (mut long_name, mut long_target, mut is_extended) = (None, None, false);
        loop {
            let Some(header) = self.header()? else {
                return if is_extended { Err(truncated()) } else { Ok(None) };
            };
            let flag = header.entry_type().as_byte();
            if !b"xgLKV".contains(&flag) {
                extensions.path = extensions.sparse_path.take().or(extensions.path).or(long_name);
                extensions.target = extensions.target.or(long_target);
                return self.entry(&header, extensions).map(Some);
            }
            self.unread = field(&header.as_old().size)?;
            budget = (budget.checked_sub(self.unread.saturating_add(BLOCK)))
                .ok_or_else(|| invalid("an entry's headers are larger than the limit of 1 MiB"))?;
            let mut content = Vec::new();
            self.read_to_end(&mut content)?;
            let name = || content.split(|byte| *byte == 0).next().map(Vec::from);
            match flag {
                b'x' => extensions.add_records(&content)?,
                b'L' => long_name = name(),
                b'K' => long_target = name(),
                // Global records and volume labels say nothing that engines heed.
                _ => continue,
            }
            is_extended = true;
        }
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        while let length @ 1.. = self.fill_buf()?.len() {
            self.consume(length);
        }
        self.pass(&mut [0; BLOCK as usize][..(self.position.wrapping_neg() % BLOCK) as usize])?;
        let (mut header, is_first) = (Header::new_old(), self.position == 0);
        let length = if self.has_end_marker { 0 } else { self.pass(header.as_mut_bytes())? };
        let bytes = header.as_bytes();
        if length == 0 || length == bytes.len() && bytes.iter().all(|byte| *byte == 0) {
            self.has_end_marker |= length > 0;
            return Ok(None);
        }
        let summed = || bytes[..148].iter().chain(&[b' '; 8]).chain(&bytes[156..]);
        let sums: [i64; 2] =
            [summed().map(|byte| i64::from(*byte)).sum(), summed().map(|byte| i64::from(*byte as i8)).sum()];
        match header.cksum().is_ok_and(|sum| sums.contains(&sum.into())) {
            true if length == bytes.len() => Ok(Some(header)),
            false if is_first => Err(invalid("it is not a tar archive")),
            _ if length < bytes.len() => Err(truncated()),
            _ => Err(invalid(format!("the header at byte {} is damaged", self.position - BLOCK))),
        }
    }

    /// Fills `buffer` from between the entries, as far as the stream goes.
    fn pass(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len()
            && let length @ 1.. = self.source.read(&mut buffer[filled..])?
        {
            filled += length;
        }
        self.position += filled as u64;
        Ok(filled)
    }

    fn entry(&mut self, header: &Header, mut extensions: Extensions) -> io::Result<Entry> {
        let old = header.as_old();
        let name = extensions.path.take().unwrap_or_else(|| header.path_bytes().into());
        let mut target =
            || path(extensions.target.take().or(header.link_name_bytes().map(Vec::from)).unwrap_or_default());
        let kind = match header.entry_type().as_byte() {
            b'0' | 0 if name.ends_with(b"/") => EntryKind::Folder,
            b'0' | 0 | b'7' | b'S' => EntryKind::File,
            b'1' => EntryKind::HardLink(target()?),
            b'2' => EntryKind::Link(target()?),
            b'3' | b'4' => EntryKind::Device,
            b'5' => EntryKind::Folder,
            b'6' => EntryKind::Fifo,
            other => return Err(invalid(format!("an entry has the unknown type {:?}", char::from(other)))),
        };
        // Readers disagree on whether anything else has content. Engines say no.
        let stored =
            if kind == EntryKind::File { extensions.size.map_or_else(|| field(&old.size), Ok)? } else { 0 };
        let id = |extended: Option<u64>, bytes| {
            let id = extended.map_or_else(|| field(bytes), Ok)?.try_into().ok().filter(|id| *id != u32::MAX);
            id.ok_or_else(|| invalid("an entry's owner is out of range"))
        };
        let mut entry = Entry {
            path: path(name)?,
            size: stored,
            mode: field(&old.mode)? as u32 & 0o7777,
            owner: (id(extensions.uid, &old.uid)?, id(extensions.gid, &old.gid)?),
            mtime: extensions
                .mtime
                .unwrap_or(Timespec { tv_sec: header.mtime().unwrap_or(0) as i64, tv_nsec: 0 }),
            xattrs: std::mem::take(&mut extensions.xattrs),
            segments: None,
            kind,
        };
        if header.entry_type().is_gnu_sparse() {
            self.read_gnu_map(header, &mut extensions)?;
        }
        self.unread = stored;
        if let (Some(size), EntryKind::File) = (extensions.sparse_size, &entry.kind) {
            let map = if extensions.has_map_in_content { self.read_map()? } else { extensions.sparse_map };
            (entry.size, entry.segments) = (size, Some(segments(&map, self.unread, size)?));
        }
        Ok(entry)
    }

    fn read_gnu_map(&mut self, header: &Header, extensions: &mut Extensions) -> io::Result<()> {
        let gnu = header.as_gnu().ok_or_else(bad_map)?;
        extensions.sparse_size = Some(field(&gnu.realsize)?);
        let mut add = |parts: &[GnuSparseHeader]| {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                extensions.sparse_map.extend([field(&part.offset)?, field(&part.numbytes)?]);
            }
            if extensions.sparse_map.len() > 2 * MAX_SEGMENTS { Err(bad_map()) } else { Ok(()) }
        };
        add(&gnu.sparse)?;
        let mut has_more = gnu.is_extended();
        while has_more {
            let mut block = GnuExtSparseHeader::new();
            if self.pass(block.as_mut_bytes())? < BLOCK as usize {
                return Err(truncated());
            }
            add(block.sparse())?;
            has_more = block.is_extended();
        }
        Ok(())
    }

    /// A count of segments and then their numbers, one to a line, padded to a block.
    fn read_map(&mut self) -> io::Result<Vec<u64>> {
        let mut line = || {
            let mut text = Vec::new();
            self.by_ref().take(24).read_until(b'\n', &mut text)?;
            number(text.strip_suffix(b"\n").ok_or_else(bad_map)?)
        };
        let count = Some(line()?).filter(|count| *count <= MAX_SEGMENTS as u64).ok_or_else(bad_map)?;
        let map = (0..2 * count).map(|_| line()).collect();
        let padding = self.position.wrapping_neg() % BLOCK;
        io::copy(&mut self.by_ref().take(padding), &mut io::sink()).and(map)
    }
}

impl<R: BufRead + Seek> Entries<R> {
    pub fn skip_content(&mut self) -> io::Result<()> {
        // Reading the last byte shows that it is there.
        let skipped = self.unread.saturating_sub(1);
        self.source.seek(SeekFrom::Current(skipped as i64))?;
        (self.position, self.unread) = (self.position + skipped, self.unread - skipped);
        self.read(&mut [0]).map(drop)
    }
}

impl<R: BufRead> BufRead for Entries<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread == 0 {
            return Ok(&[]);
        }
        match self.source.fill_buf()? {
            [] => Err(truncated()),
            bytes => Ok(&bytes[..self.unread.min(bytes.len() as u64) as usize]),
        }
    }

    fn consume(&mut self, length: usize) {
        self.source.consume(length);
        self.unread -= length as u64;
        self.position += length as u64;
    }
}

impl<R: BufRead> Read for Entries<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|length| self.consume(*length))
    }
}

fn bad_map() -> io::Error {
    invalid(format!("a sparse file's map is malformed, or has more than {MAX_SEGMENTS} parts"))
}

fn segments(map: &[u64], stored: u64, size: u64) -> io::Result<Vec<Segment>> {
    let (pairs, []) = map.as_chunks() else { return Err(bad_map()) };
    let (mut end, mut total) = (0, 0);
    for [offset, length] in pairs {
        if *offset < end || offset + length > size {
            return Err(bad_map());
        }
        (end, total) = (offset + length, total + length);
    }
    if total == stored { Ok(pairs.iter().map(|pair| (*pair).into()).collect()) } else { Err(bad_map()) }
}

/// Octal, or GNU's base 256. Writers leave a field that they have no use for blank, which `tar` refuses.
fn field(bytes: &[u8]) -> io::Result<u64> {
    let value = match bytes {
        [0x80, rest @ ..] => {
            rest.iter().try_fold(0_i64, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()))
        }
        _ => match str::from_utf8(bytes).map(|text| text.trim_matches([' ', '\0'])) {
            Ok("") => Some(0),
            text => text.ok().and_then(|text| i64::from_str_radix(text, 8).ok()),
        },
    };
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| invalid("a number in a header is malformed"))
}

fn path(bytes: Vec<u8>) -> io::Result<PathBuf> {
    match bytes.len() {
        0 => Err(invalid("an entry has an empty name or target")),
        _ if bytes.contains(&0) => Err(invalid("an entry's name holds a NUL")),
        1..=MAX_PATH_BYTES => Ok(OsString::from_vec(bytes).into()),
        _ => Err(invalid(format!("an entry's name is longer than the limit of {MAX_PATH_BYTES} bytes"))),
    }
}

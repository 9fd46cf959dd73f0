//! A package file, which is hostile: its manifest is read first, and its content must be exactly that.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use aio_archive::{Digest, Entries, EntryKind, Hashing, Limits, decompress, extract_files};
use aio_packages::{ARCHITECTURE, Listed, Manifest, stored};
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};

use crate::compare::differences;

/// A header, a long name, a long link target and padding.
const BYTES_PER_ENTRY: u64 = 10 << 10;
/// The manifest's own headers, and the blocks of zeros that end an archive.
const SLACK_BYTES: u64 = 1 << 20;

pub struct Archive {
    file: File,
    manifest_bytes: u64,
    pub size: u64,
    pub id: Digest,
    pub manifest: Manifest,
}

/// Whether a word of the command line names a file, and not a package.
pub fn is_path(word: &str) -> bool {
    word.contains('/') || word.ends_with(".tar.zst")
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot use {}", escaped(path));
        Self::read(stored::open(path).context(cannot)?).context(cannot)
    }

    pub fn read(mut file: File) -> Result<Self> {
        let size = file.metadata().context(|| "cannot read it")?.len();
        let bytes = first_entry(&mut file).context(|| "it is not a valid package")?;
        let manifest = Manifest::parse(&bytes).context(|| "its manifest is invalid")?;
        Ok(Self { file, manifest_bytes: bytes.len() as u64, size, id: Digest::of(&bytes), manifest })
    }

    /// Refuses any package but the one that an index lists.
    pub fn matching(self, listed: &Listed) -> Result<Self> {
        if self.id != listed.id || self.manifest.package != listed.package {
            fail!("its manifest is not the one that the index lists");
        }
        Ok(self)
    }

    /// Fills the empty folder `into`. After an error, that folder must be thrown away.
    pub fn extract(&self, into: &Path) -> Result<()> {
        let package = &self.manifest.package;
        if !package.is_native() {
            fail!("it is built for {}, and this machine is {ARCHITECTURE}", package.architecture);
        }
        let entries = self.manifest.entries() as u64 + 2;
        let bytes =
            self.manifest.content_bytes() + self.manifest_bytes + entries * BYTES_PER_ENTRY + SLACK_BYTES;
        // A bomb can have an honest manifest.
        let most = Limits::for_archive(self.size).bytes;
        if self.manifest.content_bytes() > most {
            fail!("it would unpack to more than its limit of {}", aio_sys::text::byte_size(most));
        }
        (&self.file).rewind().context(|| "cannot read it")?;
        let written = extract_files(&self.file, into, Limits { bytes, entries })?;
        match differences(&self.manifest, self.id, &written).first() {
            Some(difference) => fail!("its content does not match its manifest: {difference}"),
            None => Ok(()),
        }
    }
}

fn first_entry(file: &mut File) -> io::Result<Vec<u8>> {
    file.rewind()?;
    let mut entries = Entries::new(BufReader::new(decompress(file)?.1));
    while let Some(entry) = entries.next()? {
        match entry.path.strip_prefix(".").unwrap_or(&entry.path) {
            path if path == Path::new(Manifest::FILE) && entry.kind == EntryKind::File => {
                return stored::read_within(entries, stored::MAX_BYTES);
            }
            // tar writes the top folder first when it is given ".".
            path if path == Path::new("") && entries.position() <= 4096 => {}
            _ => break,
        }
    }
    Err(io::Error::other(format!("its first entry is not {}", Manifest::FILE)))
}

/// Whether the repository in `folder` has the very archive that an index lists.
pub fn is_stored(folder: &Path, listed: &Listed) -> bool {
    stored::open(&folder.join(listed.archive_path()))
        .is_ok_and(|file| copy_checked(file, io::sink(), listed).is_ok())
}

/// Copies the archive that an index lists, and refuses any other bytes.
pub fn copy_checked(source: impl Read, out: impl Write, listed: &Listed) -> Result<()> {
    let mut out = Hashing::new(out);
    io::copy(&mut BufReader::with_capacity(128 << 10, source.take(listed.size + 1)), &mut out)
        .context(|| "cannot copy its archive")?;
    match out.finish() {
        (_, size, _) if size < listed.size => {
            fail!("its archive is truncated, at {size} of {} bytes", listed.size)
        }
        (_, size, _) if size > listed.size => {
            fail!("its archive is longer than the {} bytes that the index lists", listed.size)
        }
        (digest, ..) if digest != listed.archive => {
            fail!("its archive has the digest {digest}, and the index lists {}", listed.archive)
        }
        _ => Ok(()),
    }
}

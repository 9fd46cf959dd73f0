//! The one extractor and packer, for layers and packages alike.
//!
//! An archive is hostile. It is only ever written through the descriptors of folders that were opened one name
//! at a time, without following links.

mod compression;
mod cursor;
mod digest;
mod entries;
mod extract;
mod header;
mod listing;
mod metadata;
mod owner;
mod pack;
mod pipeline;
mod stack;
mod walk;
mod writer;

pub use compression::{Compression, Compressor, compress, decompress};
pub use digest::{Digest, Hashing};
pub use entries::{Entries, Entry, EntryKind};
pub use extract::{Unpacked, extract_files, extract_layer};
pub use listing::{Item, ItemKind, survey};
pub use metadata::{Metadata, clear_xattrs, read_xattrs};
pub use pack::{LayerOptions, pack_copy, pack_files, pack_layer};
pub use stack::{Found, Stack};

/// The most folders in one path. Each is open while its content is written.
const MAX_DEPTH: usize = 500;
const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_MARKER: &str = ".wh..wh..opq";
/// How an overlay that is mounted with `userxattr` marks a folder that hides those beneath it.
const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

/// How much an archive may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of the tar stream, headers included.
    pub bytes: u64,
    /// Folders that are only implied count too.
    pub entries: u64,
}

impl Limits {
    /// For an archive of unknown size. [`for_archive`](Self::for_archive) applies to what has been read so far.
    pub const STREAM: Self = Self { bytes: u64::MAX, entries: 4_000_000 };

    /// What an archive may hold however small it is.
    pub const ALLOWANCE: Self = Self { bytes: 2 << 30, ..Self::STREAM };

    /// Real software shrinks less than tenfold, and a bomb a thousandfold or more.
    pub fn for_archive(compressed_size: u64) -> Self {
        Self::ALLOWANCE.grown_by(compressed_size)
    }

    pub fn grown_by(self, compressed_size: u64) -> Self {
        Self { bytes: compressed_size.saturating_mul(100).saturating_add(self.bytes), ..self }
    }

    /// Fails if `unpacked` bytes are too many.
    pub fn check(&self, unpacked: u64) -> std::io::Result<()> {
        let too_large = || {
            invalid(format!("it unpacks to more than its limit of {}", aio_sys::text::byte_size(self.bytes)))
        };
        if unpacked > self.bytes { Err(too_large()) } else { Ok(()) }
    }
}

fn invalid(why: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, why.into())
}

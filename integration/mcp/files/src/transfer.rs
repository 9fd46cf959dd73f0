//! `file_transfer`: moves a file's exact bytes in or out, piece by piece.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use aio_sys::{Context, Error, Result, fail};
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::bounds::{CHUNK_BYTES, DEFAULT_PIECE_BYTES, Deadline, HASH_SECONDS, PIECE_BYTES};
use crate::save::{self, Target};
use crate::{FileTool, Place, open, text};

/// Apart from the lock on changes, so that hashing a large upload holds up no edit.
static UPLOADING: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Direction {
    Upload,
    Download,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    /// `upload` into the sandbox, or `download` out of it.
    pub direction: Direction,
    /// The file: absolute, relative to the working directory, or under ~/.
    pub path: String,
    /// Upload: this piece in base64, up to 4 MiB before encoding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    /// The byte at which this piece starts: the last `next_offset`. Default 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// Download: the most bytes to return, up to 4 MiB. Default 36000. With 0, only the size and SHA-256.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<usize>,
    /// The whole file's expected SHA-256 in hex, checked with the last piece.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Upload: false if more pieces follow. Default true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Transferred {
    /// The whole file's size in bytes; during an upload, what has arrived.
    pub size: u64,
    /// The downloaded piece, in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    /// The transfer is not over: pass this as `offset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    /// The whole file's SHA-256 in hex, with the last piece.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl FileTool for Transfer {
    const NAME: &str = "file_transfer";
    const DESCRIPTION: &str = "Upload or download a file's exact bytes as base64, in pieces of up to 4 MiB, with \
        SHA-256. A download comes 36 KB at a time unless `length` is set. An upload appears only when its last \
        piece has arrived. For text, use file_read and file_write.";
    type Output = Transferred;

    fn run(self, place: &Place) -> Result<Transferred> {
        let path = place.resolve(&self.path)?;
        if self
            .sha256
            .as_ref()
            .is_some_and(|sum| sum.len() != 64 || !sum.bytes().all(|b| b.is_ascii_hexdigit()))
        {
            fail!("`sha256` is not a SHA-256; give 64 hex digits");
        }
        match self.direction {
            Direction::Upload => self.upload(&path).context(|| format!("cannot upload {}", path.display())),
            Direction::Download => {
                self.download(&path).context(|| format!("cannot download {}", path.display()))
            }
        }
    }
}

impl Transfer {
    fn upload(&self, path: &Path) -> Result<Transferred> {
        let piece = self.piece()?;
        let offset = self.offset.unwrap_or(0);
        let _uploading = UPLOADING.lock().unwrap_or_else(PoisonError::into_inner);
        let target = Target::find(path).context(|| "opening it")?;
        // Hashed, since the target's own name may be as long as a name can be.
        let name = Sha256::digest(target.path.file_name().unwrap_or_default().as_bytes());
        let staged = target.path.with_file_name(format!(".aio-{}.upload", text::hex(&name[..8])));
        let file = if offset == 0 {
            save::discard(&staged);
            target.stage(&staged).context(|| "creating a temporary file beside it")?
        } else {
            resume(&staged, offset)?
        };
        let stored = file.write_all_at(&piece, offset).context(|| "storing the piece");
        stored.inspect_err(|_| save::discard(&staged))?;
        if self.last == Some(false) {
            let size = offset + piece.len() as u64;
            return Ok(Transferred { size, next_offset: Some(size), ..Transferred::default() });
        }
        let finished = self.summary(&file).and_then(|summary| {
            let _changing = save::lock();
            target.install(&staged, &file).context(|| "putting it in place")?;
            Ok(summary)
        });
        finished.inspect_err(|_| save::discard(&staged))
    }

    fn piece(&self) -> Result<Vec<u8>> {
        let (Some(data), None) = (&self.data, self.length) else {
            fail!("an upload takes `data` and no `length`; for an empty file, pass \"\"");
        };
        let too_large = || Error::new(format!("`data` is over {} MiB; send it in pieces", PIECE_BYTES >> 20));
        if data.len() > PIECE_BYTES.div_ceil(3) * 4 {
            return Err(too_large());
        }
        match BASE64_STANDARD.decode(data) {
            Ok(piece) if piece.len() > PIECE_BYTES => Err(too_large()),
            Ok(piece) => Ok(piece),
            Err(error) => fail!("`data` is not base64 ({error}); use the padded standard form, on one line"),
        }
    }

    fn download(&self, path: &Path) -> Result<Transferred> {
        let (offset, length) = (self.offset.unwrap_or(0), self.length.unwrap_or(DEFAULT_PIECE_BYTES));
        if self.data.is_some() || self.last.is_some() {
            fail!("`data` and `last` are for uploads; leave them out");
        }
        if length > PIECE_BYTES {
            fail!("`length` is over {} MiB; fetch it in pieces", PIECE_BYTES >> 20);
        }
        let (mut file, size) = open::regular(path).context(|| "opening it")?;
        if length == 0 {
            return self.summary(&file);
        }
        // One byte more shows whether the file ends here, which the stated size does not in /proc.
        let piece = file.seek(SeekFrom::Start(offset)).and_then(|_| open::up_to(&file, length + 1));
        let piece = piece.context(|| format!("reading at byte {offset}"))?;
        let data = Some(BASE64_STANDARD.encode(&piece[..piece.len().min(length)]));
        if piece.len() > length {
            return Ok(Transferred { size, data, next_offset: Some(offset + length as u64), sha256: None });
        }
        let summary = if offset == 0 {
            self.summary(piece.as_slice())?
        } else {
            file.rewind().context(|| "hashing it")?;
            self.summary(&file)?
        };
        if offset > summary.size {
            fail!("`offset` is {offset}, past its end at {}; start again at 0", summary.size);
        }
        Ok(Transferred { data, ..summary })
    }

    /// The size and SHA-256 of all that `reader` has, if that is the sum expected.
    fn summary(&self, reader: impl io::Read) -> Result<Transferred> {
        let mut hasher = Sha256::new();
        let mut reader =
            io::BufReader::with_capacity(CHUNK_BYTES, Deadline::after(HASH_SECONDS).limit(reader));
        let size = io::copy(&mut reader, &mut hasher).context(|| "hashing it")?;
        let sum = text::hex(&hasher.finalize());
        if let Some(expected) = self.sha256.as_ref().filter(|expected| !expected.eq_ignore_ascii_case(&sum)) {
            fail!("its {size} bytes have the SHA-256 {sum}, not {expected}; start again at `offset` 0");
        }
        Ok(Transferred { size, sha256: Some(sum), ..Transferred::default() })
    }
}

fn resume(staged: &Path, offset: u64) -> Result<File> {
    let arrived =
        fs::symlink_metadata(staged).ok().filter(fs::Metadata::is_file).map_or(0, |file| file.len());
    if arrived != offset {
        fail!("`offset` is {offset}, but {arrived} bytes have arrived; go on from {arrived}");
    }
    open::options().read(true).write(true).open(staged).context(|| "opening its temporary file")
}

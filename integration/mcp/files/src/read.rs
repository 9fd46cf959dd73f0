//! `file_read`: a page of text, an image, or a preview of other bytes.

use std::io::{self, Read as _};
use std::path::Path;

use aio_sys::{Context, Result, fail};
use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::{CHUNK_BYTES, Deadline, IMAGE_BYTES, LONG_PAGE_BYTES, PAGE_BYTES, SCAN_SECONDS};
use crate::image::Format;
use crate::page::{End, Page, Position};
use crate::text::{self, NAME_THE_ENCODING};
use crate::{FileTool, Place, open};

const PREVIEW_BYTES: usize = 256;
/// A NUL this near the start makes a file binary, as it does for git.
const SNIFF_BYTES: usize = 8000;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// The file: absolute, relative to the working directory, or under ~/.
    pub path: String,
    /// The first line, from 1. Default 1, which 0 means too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The most lines to return, within 48 KB. Default: what fits in 10 KB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub limit: Option<u64>,
    /// The character of the first line to start at, from 1. Pass `next_column` to go on in a very long line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub column: Option<u64>,
    /// The file's encoding, such as gbk or utf-16le. Default utf-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Contents {
    /// The text, exactly as in the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// The whole file's size in bytes.
    pub size: u64,
    /// The whole file's number of lines, once its end is reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_lines: Option<u64>,
    /// There is more: pass this as `offset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    /// The page ends within a line: pass this as `column` too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_column: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// The first 256 bytes of a file that is not text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hex: Option<String>,
    /// Why there is no text, and what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Image {
    pub mime_type: String,
    /// The whole file, in base64.
    pub data: String,
}

impl FileTool for Read {
    const NAME: &str = "file_read";
    const DESCRIPTION: &str = "Read a file in the sandbox. Text comes exactly as stored, without line numbers, \
        about 10 KB at a time; `next_offset` says where to go on. PNG, JPEG, GIF and WebP files up to 3.7 MB \
        come as images, and other binary files as a short hex preview.";
    type Output = Contents;

    fn run(self, place: &Place) -> Result<Contents> {
        let path = place.resolve(&self.path)?;
        let encoding = text::encoding(self.encoding.as_deref())?;
        for (name, value) in [("limit", self.limit), ("column", self.column)] {
            if value == Some(0) {
                fail!("`{name}` counts from 1; raise it or leave it out");
            }
        }
        self.read(&path, encoding).context(|| format!("cannot read {}", path.display()))
    }
}

impl Read {
    fn read(&self, path: &Path, encoding: &'static Encoding) -> io::Result<Contents> {
        let (file, stated) = open::regular(path)?;
        let head = open::up_to(&file, CHUNK_BYTES)?;
        let size = if head.len() < CHUNK_BYTES { head.len() as u64 } else { stated };
        let start = head[..head.len().min(PREVIEW_BYTES)].to_vec();
        let preview =
            |note| Contents { size, hex: Some(text::hex(&start)), note: Some(note), ..Contents::default() };

        if let Some(format) = Format::of(&head) {
            let mime_type = format.mime_type();
            if size > IMAGE_BYTES {
                return Ok(preview(format!(
                    "this {mime_type} is over {IMAGE_BYTES} bytes; scale it down to see it"
                )));
            }
            let bytes = open::up_to(head.as_slice().chain(&file), IMAGE_BYTES as usize)?;
            // A model's API may refuse every later request of a conversation that holds a broken image.
            if !format.has_end(&bytes) {
                return Ok(preview(format!(
                    "binary: it starts as {mime_type}, but is cut off before its end"
                )));
            }
            let image = Image { mime_type: mime_type.into(), data: BASE64_STANDARD.encode(bytes) };
            return Ok(Contents { size, image: Some(image), ..Contents::default() });
        }
        if self.encoding.is_none() && head[..head.len().min(SNIFF_BYTES)].contains(&0) {
            return Ok(preview(format!("binary, or not UTF-8; if it is text, {NAME_THE_ENCODING}")));
        }

        let first = Position { line: self.offset.unwrap_or(1).max(1), column: self.column.unwrap_or(1) };
        let room = if self.limit.is_some() { LONG_PAGE_BYTES } else { PAGE_BYTES };
        let mut page = Page::new(first, self.limit.unwrap_or(u64::MAX), room);
        let end = page.fill(head, Deadline::after(SCAN_SECONDS).limit(&file), encoding)?;
        let contents = Contents { size, content: Some(page.text), ..Contents::default() };
        Ok(match end {
            End::File { lines } => {
                let note = (first.line > lines.max(1)).then(|| "`offset` is past the last line".into());
                Contents { total_lines: Some(lines), note, ..contents }
            }
            End::Full(Position { line, column }) => {
                Contents { next_offset: Some(line), next_column: (column > 1).then_some(column), ..contents }
            }
            End::Malformed { line } => {
                preview(format!("line {line} is not {}; {NAME_THE_ENCODING}", encoding.name()))
            }
        })
    }
}

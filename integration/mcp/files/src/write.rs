//! `file_write`: creates, replaces or extends a text file.

use std::char::REPLACEMENT_CHARACTER;
use std::io;
use std::path::Path;

use aio_sys::{Context, Result, fail};
use encoding_rs::{Encoding, UTF_8};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::{CHUNK_BYTES, TEXT_BYTES};
use crate::save::{self, Target};
use crate::text::{self, BOM, NAME_THE_ENCODING};
use crate::{FileTool, Place, open};

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// The file: absolute, relative to the working directory, or under ~/.
    pub path: String,
    /// The text. No final newline is added.
    pub content: String,
    /// Add to the end of the file instead of replacing it.
    #[serde(default)]
    pub append: bool,
    /// The encoding to write, such as gbk or utf-16le. Default: what the file's BOM names, or utf-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Written {
    /// The file that was written, after following links.
    pub path: String,
    /// Its size in bytes now.
    pub size: u64,
    /// Whether it is new.
    pub created: bool,
}

impl FileTool for Write {
    const NAME: &str = "file_write";
    const DESCRIPTION: &str = "Create, replace or append to a text file in the sandbox, making missing folders. \
        An existing file keeps its mode, BOM and CRLF line endings. To change part of a file, use file_edit.";
    type Output = Written;

    fn run(self, place: &Place) -> Result<Written> {
        let path = place.resolve(&self.path)?;
        self.write(&path).context(|| format!("cannot write {}", path.display()))
    }
}

impl Write {
    fn write(self, path: &Path) -> Result<Written> {
        let asked = self.encoding.as_deref().map(|label| text::encoding(Some(label))).transpose()?;
        if self.content.len() > TEXT_BYTES {
            fail!("`content` is over {} MiB; append in parts, or use file_transfer", TEXT_BYTES >> 20);
        }
        let _changing = save::lock();
        let target = Target::find(path).context(|| "opening it")?;
        let old_size = target.existing.as_ref().map_or(0, std::fs::Metadata::len);
        let appending = self.append && target.existing.is_some();
        let kept = if appending { old_size } else { 0 };
        let head =
            if old_size == 0 { Vec::new() } else { head(&target.path).context(|| "reading its start")? };
        // UTF-32's BOM starts as UTF-16's does.
        let marked = Encoding::for_bom(&head).filter(|_| !head.starts_with(b"\xff\xfe\0\0")).map(|bom| bom.0);
        let encoding = asked.or(marked).unwrap_or(UTF_8);
        let habits = Habits::of(&head, marked.unwrap_or(encoding), encoding);

        if appending && habits.other_encoding {
            fail!("it is not {}, and appending would mix encodings; {NAME_THE_ENCODING}", encoding.name());
        }

        let mut content = if habits.crlf { text::with_crlf(&self.content) } else { self.content };
        let bom = habits.bom || self.encoding.as_deref().is_some_and(text::asks_for_bom);
        if bom && kept == 0 && !content.starts_with(BOM) {
            content.insert(0, BOM);
        }
        let bytes = text::encode(&content, encoding)?;
        if appending { target.append(&bytes) } else { target.save(&bytes) }.context(|| "saving it")?;
        let path = target.path.display().to_string();
        Ok(Written { path, size: kept + bytes.len() as u64, created: target.existing.is_none() })
    }
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    match open::options().read(true).open(path) {
        // A file may be writable and yet not readable.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Vec::new()),
        file => open::up_to(file?, CHUNK_BYTES),
    }
}

/// How a file was saved, as far as its first chunk shows.
struct Habits {
    bom: bool,
    crlf: bool,
    other_encoding: bool,
}

impl Habits {
    fn of(head: &[u8], old: &'static Encoding, new: &'static Encoding) -> Self {
        let (head, malformed) = old.decode_without_bom_handling(head);
        let marked = head.starts_with(BOM);
        Self {
            bom: if text::is_utf16(new) { marked || head.is_empty() } else { marked && old == new },
            crlf: head.contains('\n') && !text::has_bare_lf(&head),
            // The chunk may end in the middle of a character.
            other_encoding: old != new
                || malformed && head.trim_end_matches(REPLACEMENT_CHARACTER).contains(REPLACEMENT_CHARACTER),
        }
    }
}

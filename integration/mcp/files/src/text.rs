//! Encodings, byte order marks and line endings.

use std::borrow::Cow;

use aio_sys::{Result, fail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub const BOM: char = '\u{feff}';
pub const NAME_THE_ENCODING: &str = "pass the file's `encoding`, such as gbk, shift_jis, latin1 or utf-16le";

pub fn encoding(label: Option<&str>) -> Result<&'static Encoding> {
    let Some(label) = label else { return Ok(UTF_8) };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(encoding),
        None => fail!("unknown encoding \"{}\"; use a WHATWG label, such as gbk or utf-16le", clip(label, 0)),
    }
}

pub fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

pub fn encode<'a>(text: &'a str, encoding: &'static Encoding) -> Result<Cow<'a, [u8]>> {
    // encoding_rs only decodes UTF-16.
    if is_utf16(encoding) {
        let bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        return Ok(text.encode_utf16().flat_map(bytes).collect());
    }
    let (bytes, _, lossy) = encoding.encode(text);
    if lossy {
        let lacks = |c: &char| !c.is_ascii() && encoding.encode(c.encode_utf8(&mut [0; 4])).2;
        let c = text.chars().find(lacks).unwrap_or(char::REPLACEMENT_CHARACTER);
        fail!(
            "{} lacks '{c}' (U+{:04X}); leave it out or use another encoding",
            encoding.name(),
            u32::from(c)
        );
    }
    Ok(bytes)
}

pub fn has_bare_lf(text: &str) -> bool {
    text.split_inclusive('\n').any(|line| line.ends_with('\n') && !line.ends_with("\r\n"))
}

pub fn with_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}

pub fn count_lf(text: &str) -> u64 {
    memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64
}

/// At most 300 bytes of `line` that include the byte at `focus`, with an ellipsis at each cut.
pub fn clip(line: &str, focus: usize) -> String {
    const WIDTH: usize = 300;
    let start =
        line.ceil_char_boundary(focus.saturating_sub(WIDTH / 3).min(line.len().saturating_sub(WIDTH)));
    let end = line.floor_char_boundary(start + WIDTH);
    let mark = |cut| if cut { "…" } else { "" };
    format!("{}{}{}", mark(start > 0), &line[start..end], mark(end < line.len()))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

//! Encodings, byte order marks and line endings.

use std::borrow::Cow;

use aio_sys::{Result, fail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub const BOM: char = '\u{feff}';
pub const NAME_THE_ENCODING: &str = "pass the file's `encoding`, such as gbk, shift_jis, latin1 or utf-16le";

pub fn encoding(label: Option<&str>) -> Result<&'static Encoding> {
    let Some(label) = label else { return Ok(UTF_8) };
    let bare = bare(label);
    // Python's and Windows' names for what WHATWG calls otherwise.
    let alias = match bare.as_str() {
        "utf8sig" | "utf8bom" | "cp65001" => "utf-8",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "cp874" => "windows-874",
        "cp932" | "shiftjis" => "shift_jis",
        "cp936" | "ms936" => "gbk",
        "cp949" | "euckr" => "euc-kr",
        "cp950" => "big5",
        "eucjp" => "euc-jp",
        "iso2022jp" => "iso-2022-jp",
        "latin9" => "iso-8859-15",
        "macroman" => "macintosh",
        bare => bare,
    };
    let spellings = [label, &label.replace('_', "-"), alias];
    match spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
        Some(encoding) => Ok(encoding),
        None => fail!("unknown encoding \"{}\"; use a WHATWG label, such as gbk or utf-16le", clip(label, 0)),
    }
}

pub fn asks_for_bom(label: &str) -> bool {
    matches!(bare(label).as_str(), "utf8sig" | "utf8bom")
}

fn bare(label: &str) -> String {
    label.to_ascii_lowercase().replace(['-', '_', ' '], "")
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

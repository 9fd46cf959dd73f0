//! One file's change in git's patch format.
//!
//! File names and content are hostile, and a person reads this output. No byte that a terminal would act
//! on is ever written: for a pipe, a file that has such bytes goes as a binary patch, which stays exact.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use aio_sys::text::{escaped, misleads};
use sha1::Digest;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

const CONTEXT_LINES: usize = 3;
/// After this long on one file, the result is still right and no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);
/// Git looks for a NUL byte this far into a file.
const BINARY_PROBE_BYTES: usize = 8000;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    /// A person reads it directly, so it need not be exact.
    pub for_terminal: bool,
    /// The repository names objects by SHA-256.
    pub sha256: bool,
}

#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Style {
    pub fn paint(self, colour: Colour, text: impl std::fmt::Display) -> String {
        if self.colour { format!("\x1b[{}m{text}\x1b[m", colour as u8) } else { text.to_string() }
    }
}

/// A regular file or a link.
pub struct Version {
    /// As git has it: 100644, 100755 or 120000.
    pub mode: u32,
    pub content: Vec<u8>,
}

pub struct Patch<'a> {
    pub path: &'a Path,
    pub old: Option<&'a Version>,
    pub new: Option<&'a Version>,
}

fn lines(version: Option<&Version>) -> Vec<&[u8]> {
    version.map_or_else(Vec::new, |version| version.content.split_inclusive(|byte| *byte == b'\n').collect())
}

impl Patch<'_> {
    pub fn is_binary(&self) -> bool {
        self.old
            .iter()
            .chain(&self.new)
            .any(|version| version.content.iter().take(BINARY_PROBE_BYTES).any(|byte| *byte == 0))
    }

    fn operations(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
        capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + PATIENCE))
    }

    /// The lines inserted and deleted.
    pub fn count(&self) -> (usize, usize) {
        let changed = Self::operations(&lines(self.old), &lines(self.new))
            .into_iter()
            .filter(|operation| operation.tag() != DiffTag::Equal);
        changed.fold((0, 0), |(inserted, deleted), operation| {
            (inserted + operation.new_range().len(), deleted + operation.old_range().len())
        })
    }

    /// With `as_comment`, it is for reading only, and `git apply` passes over it.
    pub fn write(&self, out: &mut dyn Write, style: Style, as_comment: bool) -> io::Result<()> {
        match (self.old, self.new) {
            (None, None) => Ok(()),
            (Some(old), Some(new)) if old.mode == new.mode && old.content == new.content => Ok(()),
            // Git has no change of type but a deletion and an addition.
            (Some(old), Some(new)) if (old.mode ^ new.mode) & 0o170000 != 0 => {
                Self { new: None, ..*self }.write_one(out, style, as_comment)?;
                Self { old: None, ..*self }.write_one(out, style, as_comment)
            }
            _ => self.write_one(out, style, as_comment),
        }
    }

    fn write_one(&self, out: &mut dyn Write, style: Style, as_comment: bool) -> io::Result<()> {
        let (old, new) = (lines(self.old), lines(self.new));
        let hunks = if self.is_binary() {
            Vec::new()
        } else {
            group_diff_ops(Self::operations(&old, &new), CONTEXT_LINES)
        };
        let shown = hunks
            .iter()
            .flatten()
            .flat_map(|operation| old[operation.old_range()].iter().chain(&new[operation.new_range()]));
        let is_misleading = shown.into_iter().any(|line| is_unsafe(line_parts(line).0));
        let must_be_exact = !style.for_terminal && !as_comment;
        let margin = if as_comment || is_misleading && must_be_exact { "# " } else { "" };
        let (before, after) = (quoted("a/", self.path), quoted("b/", self.path));
        let header = |out: &mut dyn Write, margin: &str| {
            self.header(&before, &after)
                .iter()
                .try_for_each(|line| writeln!(out, "{margin}{}", style.paint(Colour::Bold, line)))
        };
        header(out, margin)?;
        if !hunks.is_empty() {
            for (sign, name) in [("---", self.old.map(|_| &before)), ("+++", self.new.map(|_| &after))] {
                writeln!(
                    out,
                    "{margin}{}",
                    style.paint(
                        Colour::Bold,
                        format_args!("{sign} {}", name.map_or("/dev/null", String::as_str))
                    )
                )?;
            }
        }
        for hunk in &hunks {
            write_hunk(
                out,
                hunk,
                (&old, &new),
                Style { for_terminal: !must_be_exact || is_misleading, ..style },
                margin,
            )?;
        }
        if is_misleading && must_be_exact {
            header(out, "")?;
        }
        match (is_misleading || self.is_binary() && old != new, must_be_exact) {
            (true, true) => self.write_binary(out, style),
            (true, false) if self.is_binary() => {
                writeln!(out, "{margin}Binary file, {} to {} bytes", old.concat().len(), new.concat().len())
            }
            _ => Ok(()),
        }
    }

    fn header(&self, before: &str, after: &str) -> Vec<String> {
        let mut lines = vec![format!("diff --git {before} {after}")];
        match (self.old.map(|old| old.mode), self.new.map(|new| new.mode)) {
            (None, Some(mode)) => lines.push(format!("new file mode {mode:o}")),
            (Some(mode), None) => lines.push(format!("deleted file mode {mode:o}")),
            (Some(old), Some(new)) if old != new => {
                lines.extend([format!("old mode {old:o}"), format!("new mode {new:o}")])
            }
            (Some(0o120000), _) => lines.push("index 0000001..0000002 120000".into()),
            _ => {}
        }
        lines
    }

    fn write_binary(&self, out: &mut dyn Write, style: Style) -> io::Result<()> {
        let name = |version: Option<&Version>| {
            let content = version.map_or(&[][..], |version| &version.content);
            let header = format!("blob {}\0", content.len());
            let name = match style.sha256 {
                true => {
                    format!("{:x}", sha2::Sha256::new().chain_update(header).chain_update(content).finalize())
                }
                false => {
                    format!("{:x}", sha1::Sha1::new().chain_update(header).chain_update(content).finalize())
                }
            };
            if version.is_some() { name } else { "0".repeat(name.len()) }
        };
        let content = self.new.map_or(&[][..], |new| &new.content);
        writeln!(
            out,
            "index {}..{}\nGIT binary patch\nliteral {}",
            name(self.old),
            name(self.new),
            content.len()
        )?;
        // Each line starts with its number of bytes as a letter, and has five characters for every four.
        for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 3).chunks(52) {
            let mut text = vec![BASE85[9 + line.len()]];
            for group in line.chunks(4) {
                let value =
                    (0..4).fold(0, |value, at| value << 8 | u32::from(group.get(at).copied().unwrap_or(0)));
                text.extend((0..5).rev().map(|power| BASE85[(value / 85_u32.pow(power) % 85) as usize]));
            }
            out.write_all(&text).and_then(|()| writeln!(out))?;
        }
        writeln!(out)
    }
}

fn write_hunk(
    out: &mut dyn Write,
    hunk: &[DiffOp],
    (old, new): (&[&[u8]], &[&[u8]]),
    style: Style,
    margin: &str,
) -> io::Result<()> {
    let range = |range_of: fn(&DiffOp) -> std::ops::Range<usize>| {
        let count: usize = hunk.iter().map(|operation| range_of(operation).len()).sum();
        let start =
            hunk.iter().map(range_of).find(|range| !range.is_empty()).map_or(0, |range| range.start + 1);
        format!("{start},{count}")
    };
    let heading = format!("@@ -{} +{} @@", range(DiffOp::old_range), range(DiffOp::new_range));
    writeln!(out, "{margin}{}", style.paint(Colour::Cyan, heading))?;
    let mut write = |lines: &[&[u8]], sign, colour| {
        lines.iter().try_for_each(|line| write_line(out, line, (sign, colour), style, margin))
    };
    for operation in hunk {
        if operation.tag() == DiffTag::Equal {
            write(&old[operation.old_range()], ' ', None)?;
        } else {
            write(&old[operation.old_range()], '-', Some(Colour::Red))?;
            write(&new[operation.new_range()], '+', Some(Colour::Green))?;
        }
    }
    Ok(())
}

fn write_line(
    out: &mut dyn Write,
    line: &[u8],
    (sign, colour): (char, Option<Colour>),
    style: Style,
    margin: &str,
) -> io::Result<()> {
    let ((text, ending), colour) = (line_parts(line), colour.filter(|_| style.colour));
    let start = colour.map_or_else(String::new, |colour| format!("\x1b[{}m", colour as u8));
    write!(out, "{margin}{start}{sign}")?;
    if style.for_terminal {
        let pieces =
            text.split(|byte| *byte == b'\t').map(|piece| escaped(OsStr::from_bytes(piece)).to_string());
        write!(out, "{}{}", Vec::from_iter(pieces).join("\t"), if ending == b"\r\n" { "^M" } else { "" })?;
    } else {
        out.write_all(line.strip_suffix(b"\n").unwrap_or(line))?;
    }
    writeln!(out, "{}", colour.map_or("", |_| "\x1b[m"))?;
    if ending.is_empty() {
        writeln!(out, "{margin}\\ No newline at end of file")?;
    }
    Ok(())
}

/// A line's text and its ending.
fn line_parts(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line).len())
}

/// A terminal that is not set to UTF-8 takes the lone bytes below 0xa0 as controls.
fn is_unsafe(text: &[u8]) -> bool {
    text.utf8_chunks().any(|chunk| {
        chunk.valid().chars().any(|c| c != '\t' && misleads(c))
            || chunk.invalid().iter().any(|byte| *byte < 0xa0)
    })
}

/// A name as git writes it: in quotes, with octal escapes, where it is not plain.
fn quoted(prefix: &str, path: &Path) -> String {
    let mut text = prefix.to_owned();
    let octal =
        |text: &mut String, bytes: &[u8]| text.extend(bytes.iter().map(|byte| format!("\\{byte:03o}")));
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\\' => text.extend(['\\', c]),
                _ if misleads(c) => octal(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => text.push(c),
            }
        }
        octal(&mut text, chunk.invalid());
    }
    if text.contains(['\\', ' ']) { format!("\"{text}\"") } else { text }
}

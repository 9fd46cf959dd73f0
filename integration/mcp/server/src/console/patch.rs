//! Cuts the patch that `aio-run diff` shows at a terminal into one bounded piece for each file.
//!
//! It reads the coloured form. No name and no content has an escape character there, so the colours tell the patch's
//! own lines from any that imitate them.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_sys::text::escaped;
use sha2::{Digest, Sha256};

const HEADER: &str = "\x1b[1m";
const REMARK: &str = "\x1b[33m# ";
const COLOURS: [&str; 4] = ["\x1b[31m", "\x1b[32m", "\x1b[36m", "\x1b[m"];

pub struct Limits {
    pub lines: usize,
    pub bytes: usize,
    /// For all files together.
    pub total_bytes: usize,
}

#[derive(Default)]
pub struct Piece {
    /// What a patch cannot say.
    pub remarks: Option<String>,
    /// The hunks, without the headers.
    pub lines: Vec<String>,
    /// How many lines follow those.
    pub left_out: usize,
    /// Of all of it.
    pub hash: Sha256,
    bytes: usize,
}

pub struct Splitter<'a> {
    /// In the patch's order.
    paths: &'a [&'a Path],
    pub pieces: Vec<Piece>,
    limits: Limits,
    /// The files whose lines are kept.
    wanted: Range<usize>,
    /// How many files have begun.
    begun: usize,
    /// The files in a git folder have one before each line.
    margin: &'static str,
    line: Vec<u8>,
}

impl<'a> Splitter<'a> {
    pub fn new(paths: &'a [&'a Path], limits: Limits, wanted: Range<usize>) -> Self {
        let pieces = paths.iter().map(|_| Piece::default()).collect();
        Self { paths, pieces, limits, wanted, begun: 0, margin: "", line: Vec::new() }
    }

    fn take(&mut self, line: &str) -> io::Result<()> {
        let out_of_turn = || io::Error::other("the patch does not match the list of changes");
        if let Some(remark) = line.strip_prefix(REMARK) {
            let about =
                |at: usize| Some((at, remark.strip_prefix(&format!("{}: ", escaped(self.paths[at])))?));
            // After the last file come the notes on git and on ignored files, which the summary has as data.
            if let Some((at, text)) = (self.begun..self.paths.len()).find_map(about) {
                self.pieces[at].remarks = Some(text.trim_end_matches("\x1b[m").into());
                self.begun = at + 1;
            }
            return Ok(());
        }
        if let Some((margin, header)) = line.split_once(HEADER) {
            self.margin = if margin.is_empty() { "" } else { "# " };
            let Some(names) = header.trim_end_matches("\x1b[m").strip_prefix("diff --git ") else {
                return Ok(());
            };
            // The two names are as long as each other.
            let name = unquoted(&names.as_bytes()[..names.len() / 2]);
            let is_it = |at: &usize| name.strip_prefix(b"a/") == Some(self.paths[*at].as_os_str().as_bytes());
            self.begun =
                1 + (self.begun.saturating_sub(1)..self.paths.len()).find(is_it).ok_or_else(out_of_turn)?;
            return Ok(());
        }
        let at = self.begun.checked_sub(1).ok_or_else(out_of_turn)?;
        let (piece, limits) = (&mut self.pieces[at], &mut self.limits);
        piece.hash.update(line);
        piece.hash.update("\n");
        let fits = piece.left_out == 0
            && piece.lines.len() < limits.lines
            && line.len() <= limits.total_bytes.min(limits.bytes - piece.bytes);
        if fits && self.wanted.contains(&at) {
            (piece.bytes, limits.total_bytes) = (piece.bytes + line.len(), limits.total_bytes - line.len());
            let line = line.strip_prefix(self.margin).unwrap_or(line).to_owned();
            piece.lines.push(COLOURS.iter().fold(line, |line, colour| line.replace(colour, "")));
        } else {
            piece.left_out += 1;
        }
        Ok(())
    }
}

impl Write for Splitter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(part);
            if self.line.pop_if(|last| *last == b'\n').is_some() {
                let line = std::mem::take(&mut self.line);
                self.take(&String::from_utf8_lossy(&line))?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Undoes git's quotes and octal escapes.
fn unquoted(name: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = name else { return name.into() };
    let (mut rest, mut plain) = (inner, Vec::new());
    loop {
        let byte;
        (byte, rest) = match rest {
            [b'\\', high @ b'0'..=b'3', middle, low, rest @ ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, rest)
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return plain,
        };
        plain.push(byte);
    }
}

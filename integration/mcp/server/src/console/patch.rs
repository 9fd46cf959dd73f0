//! One file's patch, as `aio-run diff` shows it at a terminal, cut to what a page can take.
//!
//! It reads the coloured form. No name and no content has an escape character there, so the colours tell the patch's
//! own lines from any that imitate them.

use std::io::{self, Write};

use aio_sandbox::review::{Patch, Style};

const HEADER: &[u8] = b"\x1b[1m";
const DELETED: &str = "\x1b[31m";
const INSERTED: &str = "\x1b[32m";
const COLOURS: [&str; 4] = [DELETED, INSERTED, "\x1b[36m", "\x1b[m"];

#[derive(Default)]
pub struct Piece {
    /// The hunks, without the headers.
    pub lines: Vec<String>,
    /// Of those.
    pub bytes: usize,
    /// How many lines follow them.
    pub left_out: usize,
    pub insertions: usize,
    pub deletions: usize,
    max_lines: usize,
    max_bytes: usize,
    line: Vec<u8>,
}

impl Piece {
    pub fn of(patch: &Patch<'_>, max_lines: usize, max_bytes: usize) -> io::Result<Self> {
        let mut piece = Self { max_lines, max_bytes, ..Self::default() };
        patch.write(&mut piece, Style { colour: true, for_terminal: true, sha256: false }, false)?;
        Ok(piece)
    }

    fn take_line(&mut self) {
        let line = &self.line;
        if line.starts_with(HEADER) {
            return;
        }
        self.insertions += usize::from(line.starts_with(INSERTED.as_bytes()));
        self.deletions += usize::from(line.starts_with(DELETED.as_bytes()));
        if self.left_out == 0
            && self.lines.len() < self.max_lines
            && self.bytes + line.len() <= self.max_bytes
        {
            self.bytes += line.len();
            let line = String::from_utf8_lossy(line).into_owned();
            self.lines.push(COLOURS.iter().fold(line, |line, colour| line.replace(colour, "")));
        } else {
            self.left_out += 1;
        }
    }
}

impl Write for Piece {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(part);
            if self.line.pop_if(|last| *last == b'\n').is_some() {
                self.take_line();
                self.line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

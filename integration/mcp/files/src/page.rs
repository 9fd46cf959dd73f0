//! Cuts one page of text out of a stream of bytes, in constant memory.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, Encoding};

use crate::bounds::CHUNK_BYTES;
use crate::open;

/// A line, and a character in it, both from 1.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

pub enum End {
    /// The file ended, after this many lines.
    File { lines: u64 },
    /// The page is full, and the next one starts here.
    Full(Position),
    /// This line, which the page includes, cannot be decoded.
    Malformed { line: u64 },
}

pub struct Page {
    pub text: String,
    start: Position,
    end_line: u64,
    at: Position,
    /// The bytes of JSON that are left.
    room: usize,
}

impl Page {
    pub fn new(start: Position, lines: u64, room: usize) -> Self {
        let at = Position { line: 1, column: 1 };
        Self { text: String::new(), start, end_line: start.line.saturating_add(lines), at, room }
    }

    /// `chunk` is the first chunk of the file, and `rest` what follows it.
    pub fn fill(
        &mut self,
        mut chunk: Vec<u8>,
        mut rest: impl Read,
        encoding: &'static Encoding,
    ) -> io::Result<End> {
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let mut decoded = String::with_capacity(4096);
        loop {
            let last = chunk.len() < CHUNK_BYTES;
            let mut bytes = chunk.as_slice();
            loop {
                decoded.clear();
                let (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut decoded, last);
                bytes = &bytes[read..];
                if let Some(next) = self.take(&decoded) {
                    return Ok(End::Full(next));
                }
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    // Damage outside the page must not hide the rest of a file.
                    DecoderResult::Malformed(..) if self.at < self.start => self.at.column += 1,
                    DecoderResult::Malformed(..) if self.at.line >= self.end_line => {
                        return Ok(End::Full(self.at));
                    }
                    DecoderResult::Malformed(..) => return Ok(End::Malformed { line: self.at.line }),
                }
            }
            if last {
                return Ok(End::File { lines: self.at.line - u64::from(self.at.column == 1) });
            }
            chunk = open::up_to(&mut rest, CHUNK_BYTES)?;
        }
    }

    /// Returns the start of the next page once this one is full.
    fn take(&mut self, mut text: &str) -> Option<Position> {
        while self.at.line < self.start.line {
            let Some((_, rest)) = text.split_once('\n') else {
                self.at.column += text.chars().count() as u64;
                return None;
            };
            self.at = Position { line: self.at.line + 1, column: 1 };
            text = rest;
        }
        for c in text.chars() {
            if self.at.line >= self.end_line {
                return Some(self.at);
            }
            if self.at >= self.start {
                let Some(room) = self.room.checked_sub(json_bytes(c)) else { return Some(self.cut()) };
                self.room = room;
                self.text.push(c);
            }
            self.at = match c {
                '\n' => Position { line: self.at.line + 1, column: 1 },
                _ => Position { column: self.at.column + 1, ..self.at },
            };
        }
        None
    }

    /// Ends the page after its last whole line, if it has one.
    fn cut(&mut self) -> Position {
        let Some(newline) = self.text.rfind('\n') else { return self.at };
        self.text.truncate(newline + 1);
        Position { column: 1, ..self.at }
    }
}

fn json_bytes(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        '\0'..='\x1f' => 6,
        _ => c.len_utf8(),
    }
}

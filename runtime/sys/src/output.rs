//! Printing.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::text::misleads;
use crate::{Context, Result};

/// Writes to standard output. A reader that has seen enough is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot produce the output"),
    }
}

pub fn print_line(line: impl Display) -> Result<()> {
    print(|out| writeln!(out, "{line}"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(|out| write_json(out, value))
}

pub fn print_json_line(value: &impl Serialize) -> Result<()> {
    print(|out| write_json_line(out, value))
}

pub fn write_json_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string(value)?)
}

pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string_pretty(value)?)
}

/// JSON escapes only the ASCII control characters, and a terminal acts on others too.
fn write_escaped(out: &mut dyn Write, text: &str) -> io::Result<()> {
    for piece in text.split_inclusive(|c| c != '\n' && misleads(c)) {
        match piece.chars().next_back().filter(|c| misleads(*c) && *c != '\n') {
            Some(last) => write!(out, "{}\\u{:04x}", piece.trim_end_matches(last), u32::from(last))?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    writeln!(out)
}

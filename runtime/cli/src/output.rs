//! Printing.

use std::fmt::Display;
use std::io::{self, Write};

pub use aio_sys::output::{print, print_json, print_line, write_json};

/// One line on standard error, in one write so that other output cannot split it.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("aio-run: {message}\n").as_bytes());
}

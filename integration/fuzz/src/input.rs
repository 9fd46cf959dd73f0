//! The forms in which the targets hand an input to a parser.

use std::fmt::{Debug, Display};
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use tempfile::TempDir;

/// Between the two parts of an input that stands for two things.
const SEPARATOR: &[u8] = b"\n@@\n";

pub fn halves(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR)?;
    Some((&input[..at], &input[at + SEPARATOR.len()..]))
}

/// From 1 to 64, and the same for the same input.
pub fn piece_bytes(input: &[u8]) -> usize {
    1 + input.iter().map(|byte| usize::from(*byte)).sum::<usize>() % 64
}

pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    FOLDER.path()
}

pub fn file(name: &str, content: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    fs::write(&path, content).unwrap();
    path
}

/// Parses `text`, and checks that the value's own spelling gives the same value.
pub fn round_trip<T: FromStr + Display + PartialEq + Debug>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value), "from {text:?}, as {value}");
    Some(value)
}

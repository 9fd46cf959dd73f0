//! The name of a snapshot among those of its sandbox.

use std::fmt;
use std::str::FromStr;

use aio_sys::{Error, Result};

const MAX_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(String);

impl Tag {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_valid = text.len() <= MAX_BYTES
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        is_valid.then(|| Self(text.into())).ok_or_else(|| {
            Error::new(format!("\"{text:.100}\" is not a valid tag")).with_remedy(format!(
                "use up to {MAX_BYTES} letters, digits, '_', '.' and '-', the first a letter or a digit"
            ))
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

//! A package's name, which is safe as a file name and as another program's argument.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use crate::{quoted, stored_as_text};

const MAX_LENGTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

stored_as_text!(Name);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if text.len() <= MAX_LENGTH
            && text.starts_with(plain)
            && text.chars().all(|c| plain(c) || "+._-".contains(c))
        {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "{} is not a valid name: use up to {MAX_LENGTH} of a-z 0-9 + . _ -, starting with a letter or digit",
            quoted(text)
        ))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

//! Versions, `[EPOCH:]UPSTREAM[-REVISION]`, in Debian's order.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::{quoted, stored_as_text};

const MAX_LENGTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(String);

stored_as_text!(Version);

struct Parts<'a> {
    epoch: Option<&'a str>,
    /// All that follows the epoch.
    rest: &'a str,
    upstream: &'a str,
    revision: Option<&'a str>,
}

impl Version {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn parts(&self) -> Parts<'_> {
        let (epoch, rest) = match self.0.split_once(':') {
            Some((epoch, rest)) if epoch.bytes().all(|byte| byte.is_ascii_digit()) => (Some(epoch), rest),
            _ => (None, self.as_str()),
        };
        let (upstream, revision) = rest.rsplit_once('-').map_or((rest, None), |(a, b)| (a, Some(b)));
        Parts { epoch, rest, upstream, revision }
    }

    /// Compares with a version that someone typed. An epoch or a revision counts only if they gave one.
    pub(crate) fn against(&self, bound: &Self) -> Ordering {
        let (own, bound) = (self.parts(), bound.parts());
        let if_given = |own: Option<&str>, bound: Option<&str>| {
            bound.map_or(Ordering::Equal, |bound| compare(own.unwrap_or(""), bound))
        };
        if_given(own.epoch, bound.epoch)
            .then_with(|| compare(own.upstream, bound.upstream))
            .then_with(|| if_given(own.revision, bound.revision))
    }

    /// Whether this is `series` or a later release in it, as 1.6.2 and 1.6-2 are in 1.6, and 1.60 is not.
    pub fn is_in(&self, series: &Self) -> bool {
        let (own, wanted) = (self.parts(), series.parts());
        let same_epoch = wanted.epoch.is_none_or(|epoch| compare(own.epoch.unwrap_or(""), epoch).is_eq());
        let continues =
            own.rest.strip_prefix(wanted.rest).is_some_and(|r| r.starts_with(['.', '-', '+', '_']));
        same_epoch && continues || self.against(series).is_eq()
    }
}

/// Compares runs of other characters and runs of digits in turn.
fn compare(mut left: &str, mut right: &str) -> Ordering {
    fn take<'a>(text: &mut &'a str, digits: bool) -> &'a str {
        let end = text.find(|c: char| c.is_ascii_digit() != digits).unwrap_or(text.len());
        let run;
        (run, *text) = text.split_at(end);
        run
    }
    /// A tilde sorts before the end of the run, and letters before punctuation.
    fn weights(run: &str) -> impl Iterator<Item = i32> {
        let weight = |byte: u8| match byte {
            b'~' => -1,
            _ if byte.is_ascii_alphabetic() => i32::from(byte),
            _ => i32::from(byte) + 256,
        };
        run.bytes().map(weight).chain([0])
    }
    /// A number of any length.
    fn magnitude(run: &str) -> (usize, &str) {
        let digits = run.trim_start_matches('0');
        (digits.len(), digits)
    }
    while !left.is_empty() || !right.is_empty() {
        let words = weights(take(&mut left, false)).cmp(weights(take(&mut right, false)));
        let order = words.then(magnitude(take(&mut left, true)).cmp(&magnitude(take(&mut right, true))));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let (left, right) = (self.parts(), other.parts());
        compare(left.epoch.unwrap_or(""), right.epoch.unwrap_or(""))
            .then_with(|| compare(left.upstream, right.upstream))
            .then_with(|| compare(left.revision.unwrap_or(""), right.revision.unwrap_or("")))
            // 1.0 and 1.00 rank alike, but they name different packages.
            .then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() <= MAX_LENGTH
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ".+~:_!-".contains(c))
        {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "{} is not a valid version: use up to {MAX_LENGTH} letters, digits and . + ~ : _ ! -, \
             starting with a letter or digit",
            quoted(text)
        ))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

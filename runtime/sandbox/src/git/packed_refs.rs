//! Git's `packed-refs` file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

pub const NAME: &str = "packed-refs";
pub const MAX_BYTES: u64 = 1 << 30;

/// Each ref's name, and what its loose file would hold.
pub type Refs = BTreeMap<PathBuf, Vec<u8>>;

/// A name that could lead out of `refs` is left out.
fn entry(line: &[u8]) -> Option<(&Path, &[u8])> {
    let (value, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    let name = Path::new(OsStr::from_bytes(name[1..].strip_suffix(b"\n").unwrap_or(&name[1..])));
    let is_plain = name.starts_with("refs")
        && name.iter().count() > 1
        && name.components().all(|part| matches!(part, Component::Normal(_)));
    // `filter` takes a line with ^ for part of the one before it.
    (is_plain && !line.starts_with(b"^")).then_some((name, value))
}

pub fn parse(text: &[u8]) -> Refs {
    text.split(|byte| *byte == b'\n')
        .filter_map(entry)
        .map(|(name, value)| (name.into(), [value, b"\n"].concat()))
        .collect()
}

/// `text` with only the refs that `keep` accepts.
pub fn filter(text: &[u8], keep: impl Fn(&Path) -> bool) -> Vec<u8> {
    let mut is_kept = true;
    let lines = text.split_inclusive(|byte| *byte == b'\n').filter(|line| {
        // A line with ^ gives the commit of the tag before it.
        is_kept =
            if line.starts_with(b"^") { is_kept } else { entry(line).is_none_or(|(name, _)| keep(name)) };
        is_kept
    });
    lines.flatten().copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_peels_a_tag_carries_no_ref_past_the_filter() {
        let kept = filter(b"1 refs/heads/a\n^2 refs/tags/b\n", |name| !name.starts_with("refs/tags"));
        assert_eq!(Vec::from_iter(parse(&kept).into_keys()), [Path::new("refs/heads/a")]);
    }
}

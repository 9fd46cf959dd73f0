//! The files of a git folder, which the sandbox may have written: the index, the configuration and the refs.

use std::path::{Component, Path};

use aio_sandbox::fuzzed::index::Index;
use aio_sandbox::fuzzed::{config, ignore, packed_refs, safe_config};

use crate::input::halves;

pub fn check(input: &[u8]) {
    if input.starts_with(b"DIRC") {
        return index(input);
    }
    settings(input);
    refs(input);
    ignore::Rules::parse(input).verdict(Path::new("folder/file.txt"), false);
}

/// An index, and perhaps the shared one that it builds on.
fn index(input: &[u8]) {
    let (own, shared) = halves(input).unwrap_or((input, b""));
    let sibling = |name: &str| {
        let hash = name.strip_prefix("sharedindex.").unwrap();
        assert!(hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
        Some(shared.to_vec())
    };
    let Some(index) = Index::parse(own, sibling) else { return };
    // The last bytes are the file's checksum, which changes with every refresh.
    let mut refreshed = own.to_vec();
    *refreshed.last_mut().unwrap() ^= 1;
    assert_eq!(Index::parse(&refreshed, sibling).unwrap().digest(), index.digest());
    for path in [&b"a"[..], b"folder", b"folder/file.txt"] {
        let _ = (index.tracks(path), index.inode(path));
    }
}

fn settings(input: &[u8]) {
    let (settings, mut written) = (config::parse(input), Vec::new());
    settings.iter().for_each(|setting| setting.write(&mut written));
    assert_eq!(config::parse(&written), settings);

    // What reaches the host has two lines for each setting, so no value has made a setting of its own.
    let safe = safe_config::generate(input).text;
    let kept = config::parse(&safe);
    assert_eq!(safe.iter().filter(|byte| **byte == b'\n').count(), 2 * kept.len());
    assert!(kept.iter().all(|setting| settings.contains(setting) && !setting.is_include()));
    assert!(!safe.contains(&0) && safe_config::generate(&safe).is_whole);
}

fn refs(input: &[u8]) {
    let mut refs = packed_refs::parse(input);
    for name in refs.keys() {
        assert!(
            name.starts_with("refs") && name.components().all(|part| matches!(part, Component::Normal(_)))
        );
    }
    let keep = |name: &Path| !name.starts_with("refs/tags");
    refs.retain(|name, _| keep(name));
    assert_eq!(packed_refs::parse(&packed_refs::filter(input, keep)), refs);
}

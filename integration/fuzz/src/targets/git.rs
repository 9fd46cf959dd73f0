//! The files of a git folder, which the sandbox may have written: its index, settings, refs and pointers.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use aio_sandbox::fuzzed::index::Index;
use aio_sandbox::fuzzed::layout::Repository;
use aio_sandbox::fuzzed::{config, ignore, packed_refs, safe_config};

use crate::input::{file, halves, scratch};

pub fn check(input: &[u8]) {
    if input.starts_with(b"DIRC") {
        return index(input);
    }
    if input.starts_with(b"gitdir") {
        return pointers(input);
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

/// A project, with a git folder of its own in `own`, beside another repository.
static TREE: LazyLock<PathBuf> = LazyLock::new(|| {
    for folder in ["tree/own", "other/.git"] {
        fs::create_dir_all(scratch().join(folder).join("objects/info")).unwrap();
        file(&format!("{folder}/HEAD"), b"ref: refs/heads/main\n");
        file(&format!("{folder}/config"), b"[core]\nbare = false\n");
    }
    scratch().join("tree").canonicalize().unwrap()
});

/// The files `.git`, `commondir` and `alternates`. None of them makes another repository the project's.
fn pointers(input: &[u8]) {
    let (tree, (dot_git, rest)) = (&*TREE, halves(input).unwrap_or((input, b"")));
    let (common, alternates) = halves(rest).unwrap_or((rest, b""));
    file("tree/.git", dot_git);
    file("tree/own/commondir", common);
    file("tree/own/gitdir", b"../.git\n");
    file("tree/own/objects/info/alternates", alternates);
    let Some(repository) = Repository::of(tree) else { return };
    let is_other = repository.common_dir.starts_with(tree.with_file_name("other"));
    assert!(!repository.belongs_to(tree) || !is_other);
    for path in repository.alternates() {
        assert!(path.ends_with("objects") && path.canonicalize().unwrap() == path);
        assert_ne!(path, repository.common_dir.join("objects"));
    }
}

//! The cache gives what compiling gives, and is used only when it can be trusted.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::*;

/// Asks for the entry of `key`, and says whether it had to be compiled.
fn compiles(cache: &Path, key: usize) -> bool {
    let (compiled, program) = (Cell::new(false), key.to_ne_bytes());
    let entry = cache::get_or_compile(Some(cache), &key, || {
        compiled.set(true);
        Ok(cache::Entry { program: program.into(), warnings: Vec::new() })
    });
    assert_eq!(entry.unwrap().program, program);
    compiled.get()
}

fn files(cache: &Path) -> Vec<PathBuf> {
    fs::read_dir(cache.join(cache::FOLDER)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_hit_has_the_program_and_the_warnings_of_a_fresh_compile() {
    let cache = tempfile::tempdir().unwrap();
    for (errno, listener) in [(1, "/a"), (2, "/a"), (1, "/a"), (2, "/b")] {
        let json = format!(
            r#"{{"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "{listener}",
            "syscalls": [{{"names": ["read", "raed"], "action": "SCMP_ACT_ERRNO", "errnoRet": {errno}}}]}}"#
        );
        let found = compile_oci(&json, Some(cache.path())).unwrap();
        assert_eq!(found, compile_oci(&json, None).unwrap());
        assert_eq!(found.1.len(), 1);
    }
    assert_eq!(files(cache.path()).len(), 2);
}

#[test]
fn any_damaged_byte_or_another_keys_file_is_replaced() {
    let [cache, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    assert!(compiles(cache.path(), 1) && compiles(other.path(), 2));
    let file = &files(cache.path())[0];
    let intact = fs::read(file).unwrap();
    let flipped = (0..intact.len()).map(|at| [&intact[..at], &[!intact[at]], &intact[at + 1..]].concat());
    let cut = (0..intact.len()).map(|at| intact[..at].to_vec());
    for damaged in flipped.chain(cut).chain([fs::read(&files(other.path())[0]).unwrap()]) {
        fs::write(file, damaged).unwrap();
        assert_eq!([compiles(cache.path(), 1), compiles(cache.path(), 1)], [true, false]);
    }
}

#[test]
fn a_folder_that_others_can_reach_is_neither_read_nor_written() {
    let cache = tempfile::tempdir().unwrap();
    assert_eq!([compiles(cache.path(), 1), compiles(cache.path(), 1)], [true, false]);
    fs::set_permissions(cache.path().join(cache::FOLDER), fs::Permissions::from_mode(0o770)).unwrap();
    assert!(compiles(cache.path(), 1) && compiles(cache.path(), 2));
    assert_eq!(files(cache.path()).len(), 1);
}

#[test]
fn a_cache_that_cannot_be_made_costs_only_the_compile() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(compiles(file.path(), 1) && compiles(file.path(), 1));
}

#[test]
fn the_number_of_files_is_bounded() {
    let cache = tempfile::tempdir().unwrap();
    let last = cache::MAX_ENTRIES + 10;
    assert!((0..=last).all(|key| compiles(cache.path(), key)));
    assert_eq!(files(cache.path()).len(), cache::MAX_ENTRIES);
    assert!(!compiles(cache.path(), last));
}

//! Unpacks the input as a package, as a layer, and as a layer on that one. Nothing beside them may change.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aio_archive::{Limits, Stack, extract_files, extract_layer, survey};
use aio_sys::tree::remove_tree;
use tar::Header;

use crate::input::piece_bytes;

const LIMITS: Limits = Limits { bytes: 1 << 20, entries: 600 };

pub fn check(input: &[u8]) {
    let scratch = tempfile::tempdir().unwrap();
    let [files, again, lower, upper, outside] =
        ["files", "again", "lower", "upper", "outside"].map(|name| scratch.path().join(name));
    [&files, &again, &lower, &upper, &outside].into_iter().try_for_each(fs::create_dir).unwrap();
    fs::write(outside.join("canary"), "canary").unwrap();
    let stamps = || [scratch.path(), &outside, &outside.join("canary")].map(stamp);
    let (before, archive) = (stamps(), with_checksums(input));

    if let Ok(listed) = extract_files(archive.as_slice(), &files, LIMITS)
        && let Ok(found) = survey(&files)
    {
        assert_eq!(listed, found);
        let slowly = Trickle(io::Cursor::new(&archive), piece_bytes(input));
        assert_eq!(extract_files(slowly, &again, LIMITS).unwrap(), listed);
    }
    // Owners are not kept, so that root can run this.
    if extract_layer(archive.as_slice(), &lower, &Stack::default(), false, LIMITS).is_ok() {
        let rest = &archive[archive.len() / 1024 * 512..];
        let _ = extract_layer(rest, &upper, &Stack::new(vec![lower]), false, LIMITS);
    }
    assert_eq!(stamps(), before);
    remove_tree(rustix::fs::CWD, scratch.path()).unwrap();
}

/// Gives at most this many bytes at each read.
struct Trickle<R>(R, usize);

impl<R: Read> Read for Trickle<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(self.1 as u64).read(buffer)
    }
}

fn stamp(path: &Path) -> [i64; 5] {
    let found = path.symlink_metadata().unwrap();
    [found.ctime(), found.ctime_nsec(), found.mode().into(), found.nlink() as i64, found.len() as i64]
}

/// Without this, hardly any changed header would get past its checksum.
fn with_checksums(input: &[u8]) -> Vec<u8> {
    let mut archive = input.to_vec();
    for block in archive.chunks_exact_mut(512).filter(|block| block[257..262] == *b"ustar") {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    archive
}

//! The extractor and the packer on real folders, with seeded random trees and hostile archives.

mod formats;
mod hostile;
mod round_trip;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use aio_archive::{Limits, Stack, Unpacked, extract_layer};
use aio_sys::Result;
use tar::{EntryType, Header};
use tempfile::TempDir;

/// A scratch folder on a disk, since a tmpfs may lack user attributes.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn folder(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        aio_sys::tree::remove_tree(rustix::fs::CWD, &path).and_then(|()| fs::create_dir(&path)).unwrap();
        path
    }

    fn shell(&self, script: &str) -> Vec<u8> {
        let output = Command::new("bash").args(["-euc", script]).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    #[track_caller]
    fn assert_same(&self, one: &str, other: &str, case: &str) {
        let (one, other) = (self.describe(one), self.describe(other));
        assert_eq!(one.lines().zip(other.lines()).find(|(one, other)| one != other), None, "{case}");
        assert_eq!(one.len(), other.len(), "{case}");
    }

    /// All that a layer keeps of the folder `name`.
    fn describe(&self, name: &str) -> String {
        let script = format!(
            "cd {name}
            find . -mindepth 1 -printf '%p %y %m %U:%G %n %Ts %l\\n' -type f -exec cksum {{}} + | sort
            find . -mindepth 1 -print0 | sort -z | xargs -0r getfattr -hd -e hex"
        );
        self.shell(&script).escape_ascii().to_string().replace("\\n", "\n")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = aio_sys::tree::remove_tree(rustix::fs::CWD, self.0.path());
    }
}

fn seeds() -> impl Iterator<Item = u64> {
    let number = |name| env::var(name).ok().and_then(|text| text.parse::<u64>().ok());
    (number("AIO_TEST_SEED").unwrap_or(1)..).take(number("AIO_TEST_SEEDS").unwrap_or(25) as usize)
}

fn unpack(archive: &[u8], into: &Path, lower: &[&Path]) -> Result<Unpacked> {
    let lower = Stack::new(lower.iter().map(PathBuf::from).collect());
    extract_layer(archive, into, &lower, rustix::process::geteuid().is_root(), Limits::for_archive(0))
}

/// One entry, with none of the checks that a tar writer makes.
fn entry(kind: EntryType, name: &str, target: &str, content: &[u8]) -> Vec<u8> {
    let mut header = Header::new_ustar();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(content.len() as u64);
    header.set_cksum();
    [header.as_bytes().as_slice(), content, &vec![0; content.len().wrapping_neg() % 512]].concat()
}

fn file(name: &str) -> Vec<u8> {
    entry(EntryType::Regular, name, "", b"content")
}

fn pax(records: &[(&str, &str)]) -> Vec<u8> {
    let record = |(key, value): &(&str, &str)| format!("{:07} {key}={value}\n", key.len() + value.len() + 10);
    entry(EntryType::XHeader, "pax", "", records.iter().map(record).collect::<String>().as_bytes())
}

fn archive(entries: &[Vec<u8>]) -> Vec<u8> {
    [entries.concat(), vec![0; 1024]].concat()
}

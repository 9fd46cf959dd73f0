//! The first layer of an image that has no base.

use std::io;

use tar::{Builder, EntryType};

use crate::tar_header::header;

const FOLDERS: [&str; 14] = [
    "dev",
    "etc",
    "home",
    "proc",
    "run",
    "sys",
    "usr",
    "usr/bin",
    "usr/lib",
    "usr/local",
    "usr/local/aio-pkgs",
    "usr/local/bin",
    "usr/sbin",
    "var",
];
const SPECIAL_FOLDERS: [(&str, u32); 3] = [("root", 0o700), ("tmp", 0o1777), ("var/tmp", 0o1777)];
const LINKS: [(&str, &str); 3] = [("bin", "usr/bin"), ("lib", "usr/lib"), ("sbin", "usr/sbin")];
const FILES: [(&str, &str); 2] = [
    ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
];

pub fn archive() -> io::Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, mode) in FOLDERS.map(|path| (path, 0o755)).into_iter().chain(SPECIAL_FOLDERS) {
        archive.append_data(&mut header(EntryType::Directory, mode, 0), path, io::empty())?;
    }
    for (path, target) in LINKS {
        archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
    }
    for (path, text) in FILES {
        archive.append_data(
            &mut header(EntryType::Regular, 0o644, text.len() as u64),
            path,
            text.as_bytes(),
        )?;
    }
    archive.into_inner()
}

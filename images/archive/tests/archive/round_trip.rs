//! Packing and then extracting is the identity.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use aio_archive::{
    Compression, Digest, LayerOptions, Limits, compress, extract_files, pack_files, pack_layer, survey,
};
use fastrand::Rng;
use rustix::fs::{CWD, FileType, Mode, XattrFlags, mknodat, setxattr};

use crate::{Scratch, seeds, unpack};

fn name(random: &mut Rng) -> OsString {
    let length = *random.choice(&[1, 2, 8, 8, 99, 100, 101, 240]).unwrap();
    let bytes = (0..length).map(|_| *random.choice(b"abcXYZ019 -_=\\\n\xff\xc3\xa9").unwrap());
    OsString::from_vec(bytes.collect())
}

/// With `is_layer`, it also uses all that only a layer keeps.
fn grow(random: &mut Rng, top: &Path, is_layer: bool) {
    let (mut folders, mut files) = (vec![PathBuf::from(top)], Vec::<PathBuf>::new());
    for _ in 0..random.usize(1..60) {
        let path = random.choice(&folders).unwrap().join(name(random));
        if path.symlink_metadata().is_ok() || path.as_os_str().len() > 2000 {
            continue;
        }
        match random.u8(..10) {
            0..=2 => fs::create_dir(&path).map(|()| folders.push(path.clone())).unwrap(),
            3 => symlink(Path::new("..").join(name(random)).join("./x//y/"), &path).unwrap(),
            4 if !files.is_empty() => fs::hard_link(random.choice(&files).unwrap(), &path).unwrap(),
            5 if is_layer => mknodat(CWD, &path, FileType::Fifo, Mode::from(0o640), 0).unwrap(),
            _ => {
                let mut content = vec![0; *random.choice(&[0, 1, 511, 512, 513, 5000, 300_000]).unwrap()];
                random.fill(&mut content);
                let (file, hole) =
                    (File::create(&path).unwrap(), if random.u8(..8) == 0 { 700_000 } else { 0 });
                file.write_all_at(&content, hole)
                    .and_then(|()| file.set_len(2 * hole + content.len() as u64))
                    .unwrap();
                files.push(path.clone());
            }
        }
        if is_layer && rustix::process::geteuid().is_root() && random.bool() {
            lchown(&path, Some(random.u32(..5_000_000)), Some(random.u32(..70_000))).unwrap();
        }
    }
    for path in files.iter().chain(&folders[1..]) {
        if is_layer && random.bool() {
            setxattr(path, "user.note", &name(random).into_vec(), XattrFlags::empty()).unwrap();
        }
        let readable = if path.is_dir() { 0o500 } else { 0o400 };
        fs::set_permissions(path, Permissions::from_mode(random.u32(..0o10000) | readable)).unwrap();
    }
}

fn compressed(random: &mut Rng, plain: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let kind = random.choice([Compression::None, Compression::Gzip, Compression::Zstd]).unwrap();
    let mut out = compress(kind, &mut bytes).unwrap();
    out.write_all(plain).and_then(|()| out.finish()).unwrap();
    bytes
}

#[test]
fn a_package_comes_back_as_it_was_and_packs_to_the_same_bytes() {
    for seed in seeds() {
        let (scratch, mut random) = (Scratch::new(), Rng::with_seed(seed));
        let (before, after, mut packed, mut again) =
            (scratch.folder("a"), scratch.folder("b"), Vec::new(), Vec::new());
        grow(&mut random, &before, false);
        pack_files(&before, None, &mut packed).unwrap();
        let listed =
            extract_files(compressed(&mut random, &packed).as_slice(), &after, Limits::STREAM).unwrap();
        assert_eq!(listed, survey(&before).unwrap(), "seed {seed}");
        assert_eq!(listed, survey(&after).unwrap(), "seed {seed}");
        pack_files(&after, None, &mut again).unwrap();
        assert!(packed == again, "seed {seed}");
    }
}

#[test]
fn a_layer_comes_back_with_all_its_metadata() {
    for seed in seeds() {
        let (scratch, mut random) = (Scratch::new(), Rng::with_seed(seed));
        let (before, after, mut packed) = (scratch.folder("a"), scratch.folder("b"), Vec::new());
        grow(&mut random, &before, true);
        pack_layer(&before, &LayerOptions::default(), &mut packed).unwrap();
        let unpacked = unpack(&compressed(&mut random, &packed), &after, &[]).unwrap();
        scratch.assert_same("a", "b", &format!("seed {seed}"));
        assert_eq!((unpacked.diff_id, unpacked.depends_on_lower), (Digest::of(&packed), false));
    }
}

#[test]
fn gnu_tar_and_the_extractor_read_the_holes_that_the_packer_leaves_out() {
    let (scratch, mut packed) = (Scratch::new(), Vec::new());
    let (before, after) = (scratch.folder("a"), scratch.folder("b"));
    scratch.shell("cd a; echo x > first; truncate -s 70M first last; echo y >> last");
    pack_layer(&before, &LayerOptions::default(), &mut packed).unwrap();
    assert!(packed.len() < 1 << 20);
    unpack(&packed, &after, &[]).unwrap();
    scratch.assert_same("a", "b", "the extractor");
    fs::write(scratch.folder("c").with_extension("tar"), packed).unwrap();
    scratch.shell("tar -C c -xpf c.tar");
    scratch.assert_same("a", "c", "GNU tar");
}

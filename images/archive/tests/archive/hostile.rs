//! No archive acts outside its destination, or takes more than its limits.

use std::io::{self, Read, Write};

use aio_archive::{Compression, Limits, compress, extract_files};
use fastrand::Rng;
use tar::EntryType::{Char, Directory, Link, Regular, Symlink};

use crate::{Scratch, archive, entry, file, pax, seeds, unpack};

fn with_canary() -> (Scratch, String) {
    let scratch = Scratch::new();
    scratch.shell("mkdir -p outside/folder; echo canary > outside/canary");
    let outside = scratch.0.path().join("outside").to_str().unwrap().to_owned();
    (scratch, outside)
}

fn attacks(outside: &str) -> Vec<Vec<Vec<u8>>> {
    let at = |name: &str| format!("{outside}/{name}");
    let named = |path: &str, kind| [pax(&[("path", path)]), entry(kind, "x", "", b"")].concat();
    let link =
        |kind, name, target: &str| [pax(&[("linkpath", target)]), entry(kind, name, "x", b"")].concat();
    let mut attacks = vec![
        vec![file("../outside/canary")],
        vec![file("a/../../outside/new")],
        vec![named(&at("canary"), Regular)],
    ];
    for target in [outside, "../outside", "a/../../outside"] {
        let (door, canary) = (link(Symlink, "door", target), format!("{target}/canary"));
        attacks.extend([
            vec![door.clone(), file("door/canary")],
            vec![door.clone(), file("door/folder/new")],
            vec![door.clone(), entry(Directory, "door/", "", b"")],
            vec![door.clone(), entry(Directory, "door/folder/", "", b"")],
            vec![door.clone(), file("door/.wh.canary")],
            vec![door.clone(), file("door/.wh..wh..opq")],
            vec![door.clone(), link(Link, "stolen", "door/canary"), file("stolen")],
            vec![door, pax(&[("SCHILY.xattr.user.mark", "x")]), entry(Directory, "door/.", "", b"")],
            vec![link(Symlink, "door", &canary), file("door")],
            vec![link(Symlink, "door", &canary), link(Link, "stolen", "door")],
            vec![pax(&[("SCHILY.xattr.user.mark", "x"), ("uid", "7")]), link(Symlink, "door", &canary)],
            vec![file("harmless"), link(Link, "stolen", &canary)],
        ]);
    }
    attacks.extend([".wh.", ".wh..", ".wh...", "a/.wh..."].map(|name| vec![file("a/b"), file(name)]));
    attacks
}

#[test]
fn no_entry_link_whiteout_or_attribute_reaches_the_canary() {
    let (scratch, outside) = with_canary();
    let (before, mut accepted) = (scratch.describe("outside"), 0);
    for (at, attack) in attacks(&outside).iter().enumerate() {
        let _ = extract_files(archive(attack).as_slice(), &scratch.folder("files"), Limits::STREAM);
        accepted += usize::from(unpack(&archive(attack), &scratch.folder("layer"), &[]).is_ok());
        // The same, with the link in a layer beneath.
        let (lower, upper) = (scratch.folder("lower"), scratch.folder("upper"));
        let _ = unpack(&archive(&attack[..1]), &lower, &[])
            .and_then(|_| unpack(&archive(&attack[1..]), &upper, &[&lower]));
        assert_eq!(scratch.describe("outside"), before, "attack {at}");
    }
    assert!(accepted > 10, "the links were never followed, even inside the layer");
}

#[test]
fn what_leads_outside_is_refused_by_name() {
    let scratch = Scratch::new();
    let refusal = |entries: &[Vec<u8>]| {
        extract_files(archive(entries).as_slice(), &scratch.folder("b"), Limits::STREAM)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(refusal(&[file("../\x1bx")]), "cannot unpack ../\\x1bx: it leads outside the archive");
    assert_eq!(refusal(&[file("/x")]), "cannot unpack /x: it leads outside the archive");
    assert_eq!(
        refusal(&[entry(Symlink, "a", ".", b""), file("a/b")]),
        "cannot unpack a/b: a is not a folder"
    );
    assert!(refusal(&[file("a"), file("a")]).contains("twice"));
    assert!(refusal(&[entry(Char, "null", "", b"")]).contains("device"));
}

#[test]
fn a_pax_size_overrides_the_headers_so_no_entry_hides_in_content() {
    let (scratch, hidden) = (Scratch::new(), file("smuggled"));
    let entries =
        [pax(&[("size", &hidden.len().to_string())]), entry(Regular, "outer", "", b""), hidden.clone()];
    let into = scratch.folder("b");
    let listed = extract_files(archive(&entries).as_slice(), &into, Limits::STREAM).unwrap();
    assert_eq!((listed.len(), std::fs::read(into.join("outer")).unwrap()), (1, hidden));
}

#[test]
fn an_archive_cannot_instruct_the_overlay_or_make_a_device() {
    let scratch = Scratch::new();
    let marks = ["user.overlay.redirect", "user.overlay.opaque", "trusted.overlay.opaque", "user.kept"];
    let marks = marks.map(|name| format!("SCHILY.xattr.{name}"));
    let entries = [
        pax(&marks.each_ref().map(|key| (key.as_str(), "y"))),
        entry(Directory, "d", "", b""),
        entry(Char, "c", "", b""),
    ];
    unpack(&archive(&entries), &scratch.folder("b"), &[]).unwrap();
    assert_eq!(scratch.shell("test -f b/c; getfattr -m 'user|trusted' b/d"), b"# file: b/d\nuser.kept\n\n");
}

#[test]
fn each_limit_is_named_and_holds_exactly() {
    let scratch = Scratch::new();
    let outcome = |entries: &[Vec<u8>], bytes, count| {
        let listed = extract_files(
            archive(entries).as_slice(),
            &scratch.folder("b"),
            Limits { bytes, entries: count },
        );
        listed.map_or_else(|error| error.to_string(), |_| "fits".into())
    };
    let deep = |depth| [pax(&[("path", &("d/".repeat(depth) + "f"))]), file("x")];
    assert_eq!([outcome(&[file("a/b")], 2048, 2), outcome(&deep(500), 9999, 999)], ["fits"; 2]);
    for (found, expected) in [
        (outcome(&[file("a/b")], 2047, 2), "more than its limit"),
        (outcome(&[file("a/b")], 2048, 1), "more entries"),
        (
            outcome(&[pax(&[("size", "99000000000")]), file("a")], 1 << 30, 9),
            "more than its limit of 1.0 GiB",
        ),
        (outcome(&deep(501), 9999, 999), "limit of 500"),
        (outcome(&deep(2048), 9999, 9999), "limit of 4095"),
        (outcome(&[pax(&[("comment", &"x".repeat(1 << 20))]), file("a")], 1 << 30, 9), "limit of 1 MiB"),
    ] {
        assert!(found.contains(expected), "{found:.300}");
    }
}

#[test]
fn an_endless_stream_of_unknown_size_is_cut_off() {
    let mut frame = Vec::new();
    let mut out = compress(Compression::Zstd, &mut frame).unwrap();
    io::copy(&mut io::repeat(0).take(64 << 20), &mut out).and_then(|_| out.finish()).unwrap();
    let error =
        extract_files(frame.repeat(200).as_slice(), &Scratch::new().folder("b"), Limits::STREAM).unwrap_err();
    assert!(error.to_string().contains("more than its limit of 2."), "{error}");
}

#[test]
fn every_truncation_is_noticed() {
    let (scratch, plain) = (Scratch::new(), archive(&[pax(&[("path", "a/b")]), file("x"), file("c")]));
    for kind in [Compression::None, Compression::Gzip, Compression::Zstd] {
        let mut bytes = Vec::new();
        let mut out = compress(kind, &mut bytes).unwrap();
        out.write_all(&plain).and_then(|()| out.finish()).unwrap();
        // One block of zeros marks the end as well as two.
        let (needed, step) =
            if kind == Compression::None { (bytes.len() - 512, 64) } else { (bytes.len(), 1) };
        let extract = |length| extract_files(&bytes[..length], &scratch.folder("b"), Limits::STREAM);
        assert_eq!(extract(needed).unwrap().len(), 3);
        (0..needed)
            .step_by(step)
            .for_each(|length| assert!(extract(length).is_err(), "{kind:?} at {length}"));
    }
}

#[test]
fn seeded_mutations_never_panic_or_reach_the_canary() {
    let (scratch, outside) = with_canary();
    let (before, mut pieces) = (scratch.describe("outside"), attacks(&outside).concat());
    pieces.extend(["gnu", "pax"].map(|format| {
        scratch
            .shell(&format!("truncate -s 9M s; echo x >> s; tar -cS -b1 --format={format} s | head -c -1024"))
    }));
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        for _ in 0..20 {
            let mut bytes: Vec<u8> =
                (0..random.usize(1..6)).flat_map(|_| random.choice(&pieces).unwrap().clone()).collect();
            for _ in 0..random.usize(..4) {
                let block = random.choice(bytes.chunks_mut(512)).unwrap();
                block[random.usize(..200)] = *random.choice(b"\0./0157SLx \n\x80\xff").unwrap();
                if block[257..262] == *b"ustar" {
                    let mut header = tar::Header::from_byte_slice(block).clone();
                    header.set_cksum();
                    block.copy_from_slice(header.as_bytes());
                }
            }
            let _ = unpack(&bytes, &scratch.folder("layer"), &[]);
            let _ = extract_files(bytes.as_slice(), &scratch.folder("files"), Limits::STREAM);
        }
        assert_eq!(scratch.describe("outside"), before, "seed {seed}");
    }
}

#[test]
fn long_links_cannot_make_each_entry_cost_thousands_of_calls() {
    let link = [pax(&[("linkpath", &"a/../".repeat(800))]), entry(Symlink, "l", "x", b"")].concat();
    let through = |count| archive(&[link.clone(), file("l/x").repeat(count)]);
    let scratch = Scratch::new();
    unpack(&through(10), &scratch.folder("b"), &[]).unwrap();
    let refused = unpack(&through(10_000), &scratch.folder("b"), &[]).err().unwrap();
    assert!(refused.to_string().contains("wander"), "{refused}");
}

//! Archives that GNU tar wrote, in each of its formats.

use std::os::unix::fs::MetadataExt;

use crate::{Scratch, archive, file, unpack};

const TREE: &str = r#"
    long=$(printf 'n%.0s' $(seq 200))
    mkdir -p a/$long/$long a/closed; cd a
    echo deep > $long/$long/$long; ln $long/$long/$long hard; ln -s $long/$long/$long soft
    for at in $(seq 40); do echo $at | dd of=sparse bs=1M seek=$at conv=notrunc status=none; done
    truncate -s 50M sparse
    echo x > closed/file; chmod 555 closed; cd .."#;

#[test]
fn long_names_and_sparse_files_come_out_the_same_from_every_format() {
    let scratch = Scratch::new();
    scratch.shell(TREE);
    for format in
        ["gnu", "oldgnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax --sparse-version=1.0"]
    {
        let into = scratch.folder("b");
        unpack(&scratch.shell(&format!("tar -C a -cS --format={format} .")), &into, &[]).unwrap();
        scratch.assert_same("a", "b", format);
        assert!(into.join("sparse").metadata().unwrap().blocks() < 2048, "{format} lost the holes");
    }
}

#[test]
fn entries_may_come_in_any_order() {
    let scratch = Scratch::new();
    scratch.shell(&format!("{TREE}; rm a/hard; setfattr -n user.lines -v 0x610a62 a/sparse"));
    for order in ["sort -r", "sort -t/ -k3"] {
        let script = format!("cd a; find . | {order} | tar -c --xattrs --no-recursion -T -");
        unpack(&scratch.shell(&script), &scratch.folder("b"), &[]).unwrap();
        scratch.assert_same("a", "b", order);
    }
}

#[test]
fn a_layer_may_end_without_its_marker_and_padding() {
    let (scratch, whole) = (Scratch::new(), archive(&[file("name")]));
    for (length, has_end_marker) in [(whole.len(), true), (1024, false), (512 + "content".len(), false)] {
        let into = scratch.folder("b");
        assert_eq!(unpack(&whole[..length], &into, &[]).unwrap().has_end_marker, has_end_marker);
        assert_eq!(std::fs::read(into.join("name")).unwrap(), b"content");
    }
}

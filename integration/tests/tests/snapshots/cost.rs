//! What snapshots take on the disk.

use aio_tests::*;

use crate::yard::Yard;

const LARGE_KIB: u64 = 8 << 10;

#[apply(both)]
fn a_snapshot_adds_only_what_changed(w: &Yard) {
    w.busybox_image();
    w.host("head -c 8M /dev/zero | tee $IMAGE/large > on-host").ok();
    w.run(&["start box --image $IMAGE", "snapshot box empty"]);
    assert!(w.stored_kib() < LARGE_KIB / 8);
    w.exec("box", "for at in ~ .; do mkdir $at/folder; head -c 8388608 /dev/zero > $at/folder/large; done")
        .ok();
    w.run(&["snapshot box large"]);
    let large = w.stored_kib();
    assert!((2 * LARGE_KIB..3 * LARGE_KIB).contains(&large), "{large} KiB");
    let listing = w.host("aio-run snapshot box --json").ok().json();
    assert_eq!(listing[1]["bytes"].as_u64().unwrap() >> 20, 16, "{listing}");

    // A stop seals the project's layer, whose files are then shared with the next snapshot.
    let all_kib = || w.host("du -sk $AIO_HOME 2> /dev/null | cut -f1 || :").text().parse::<u64>().unwrap();
    let before = all_kib();
    w.exec("box", "for at in ~ .; do mv $at/folder $at/moved; echo small > $at/moved/small; done").ok();
    w.run(&["snapshot box moved", "diff box --stat", "snapshot box reviewed", "stop box", "start box"]);
    w.run(&["snapshot box resumed", "fork box copy", "snapshot copy forked"]);
    assert!(all_kib() < before + LARGE_KIB / 4, "{} KiB after {before}", all_kib());
    let before = w.stored_kib();
    w.run(&["restore box large", "snapshot box back"]);
    assert!(w.stored_kib() < before + LARGE_KIB / 8, "{} KiB after {before}", w.stored_kib());
    w.exec("copy", "cat ~/moved/large moved/large | wc -c").prints("16777216");
}

#[apply(both)]
fn removing_a_snapshot_frees_what_only_it_holds(w: &Yard) {
    w.run(&["start box"]);
    w.exec("box", "head -c 8M /dev/zero > ~/large").ok();
    w.run(&["snapshot box one", "snapshot box two", "remove box@one"]);
    assert!(w.stored_kib() > LARGE_KIB);
    w.run(&["remove box@two"]);
    w.has_no_layers();
    w.run(&["snapshot box three", "restore box three", "remove box@three", "stop box", "start box"]);
    w.exec("box", "wc -c < ~/large").prints("8388608");
}

#[apply(both_with_admin)]
fn a_full_disk_spoils_no_earlier_snapshot(w: &Yard) {
    if !w.keep_data_in_memory() {
        return;
    }
    w.run(&["start box"]);
    w.exec("box", "echo one > ~/note").ok();
    w.run(&["snapshot box one"]);
    w.exec("box", "echo two > ~/note; head -c 8M /dev/zero > ~/large").ok();
    w.host("aio-run snapshot box two").refused(125, "no space left").says("free some space");
    assert_eq!(w.tags("box"), ["one"]);
    w.run(&["exec box -- rm $HOME/large", "snapshot box two", "fork box@one early", "fork box@two late"]);
    w.exec("early", "cat ~/note").prints("one");
    w.exec("late", "cat ~/note").prints("two");
}

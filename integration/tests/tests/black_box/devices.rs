//! `--device`, with copies of the zero device.

use aio_tests::*;

const READ: &str = "od -An -tx1 -N2 ../devices/zero";

fn make_devices(w: &World) {
    w.admin(
        "mkdir ../devices; mount -t tmpfs -o mode=755 devices ../devices; cd ../devices
        mkdir by-name; mknod -m 600 zero c 1 5; chown $OWNER zero; ln -s ../zero by-name/link; touch plain",
    );
}

#[apply(both_with_admin)]
fn a_device_is_usable_only_when_it_is_shared_as_one(w: &World) {
    make_devices(w);
    w.inside("--device ../devices/zero", READ).prints(" 00 00");
    w.inside("--device ../devices/zero", "echo x > ../devices/zero").ok();
    for flags in ["", "-v ../devices", "-v ../devices:rw"] {
        w.blocks(flags, &["head -c1 ../devices/zero"]);
    }
    w.inside("-v ../devices/zero", "echo ran").refused(125, "--device");
}

#[apply(both_with_admin)]
fn a_folder_brings_its_devices_and_links_only(w: &World) {
    make_devices(w);
    w.inside("--device ../devices", "test ! -e ../devices/plain; head -c2 ../devices/by-name/link | wc -c")
        .prints("2");
}

#[apply(root_only)]
fn the_hosts_node_keeps_its_owner_and_mode(w: &World) {
    make_devices(w);
    w.keeps("$SCRATCH/devices", || {
        w.inside("--device ../devices/zero --profile build", "chmod 666 ../devices/zero || true").ok();
    });
}

#[apply(user_with_admin)]
fn a_device_opens_through_the_callers_group_and_is_refused_without_it(w: &World) {
    make_devices(w);
    w.admin(&format!("chown 0:{GROUP} ../devices/zero; chmod 660 ../devices/zero"));
    w.inside("--device ../devices/zero", READ).prints(" 00 00");
    w.admin("chgrp 0 ../devices/zero");
    w.inside("--device ../devices/zero", "echo ran").refused(125, "group");
}

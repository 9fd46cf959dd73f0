//! The device nodes and links in `/dev`.

use aio_tests::*;

#[apply(both)]
fn the_default_devices_and_links_are_there(b: &Bundle) {
    b.run("cd /dev; echo $(stat -Lc %t:%T null zero full random urandom tty ptmx)")
        .prints("1:3 1:5 1:7 1:8 1:9 5:0 5:2");
    b.run("cd /dev; for link in fd stdin stdout stderr; do readlink $link; done; test ! -e console")
        .prints("/proc/self/fd\n/proc/self/fd/0\n/proc/self/fd/1\n/proc/self/fd/2");
    b.run("echo > /dev/null; head -c 3 /dev/zero | wc -c; : < /dev/ptmx; ! echo > /dev/full").prints("3");
}

#[apply(root_only)]
fn a_listed_device_has_its_kind_number_mode_and_owner(b: &Bundle) {
    b.set(
        "/linux/devices",
        json!([
            {"path": "/dev/sub/char", "type": "c", "major": 1, "minor": 5, "fileMode": 0o640, "uid": 12, "gid": 34},
            {"path": "/dev/block", "type": "b", "major": 240, "minor": 300, "fileMode": 0o600},
            {"path": "/tmp/pipe", "type": "p", "fileMode": 0o666},
            {"path": "/dev/full", "type": "c", "major": 1, "minor": 7, "fileMode": 0o600},
        ]),
    );
    b.run("stat -c '%A %t:%T %u:%g' /dev/sub/char /dev/block /tmp/pipe /dev/full")
        .prints("crw-r----- 1:5 12:34\nbrw------- f0:12c 0:0\nprw-rw-rw- 0:0 0:0\ncrw------- 1:7 0:0");
}

#[apply(both)]
fn a_user_namespace_gets_the_hosts_node(b: &Bundle) {
    b.map_ids(&[(0, b.uid, 1)], &[(0, b.gid, 1)]);
    b.set("/linux/devices", json!([{"path": "/dev/kmsg", "type": "c", "major": 1, "minor": 11}]));
    b.run("stat -c %t:%T /dev/kmsg").prints("1:b");
}

#[apply(root_only)]
fn an_unknown_kind_of_device_is_refused(b: &Bundle) {
    b.set("/linux/devices", json!([{"path": "/dev/odd", "type": "x", "major": 1, "minor": 5}]));
    b.run("echo ran").rejected("type");
}

#[apply(both)]
fn a_bound_dev_is_left_as_it_is(b: &Bundle) {
    b.host("mkdir dev; touch dev/{null,own}").ok();
    b.edit(|config| config["mounts"].as_array_mut().unwrap().truncate(1));
    b.mount("bind", "dev", "/dev", &["rbind"]).mount("bind", "/dev/null", "/dev/null", &["bind"]);
    b.keeps("dev", || {
        b.run("ls /dev").prints("null\nown");
    });
}

#[apply(both)]
fn a_read_only_dev_still_gets_its_nodes(b: &Bundle) {
    b.push("/mounts/1/options", json!("ro")).run("echo > /dev/null; ! touch /dev/new").ok().says("Read-only");
}

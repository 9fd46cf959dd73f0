//! A root is hostile: its links never lead a mount, a node or a write out of it.

use aio_tests::*;

/// Targets for a link at the top of the root: absolute, relative, dangling, and through procfs.
const TARGETS: [&str; 4] = ["$OUTSIDE", "../../outside", "$OUTSIDE/absent", "/proc/self/root$OUTSIDE"];

/// The run may be refused. What matters is that `$OUTSIDE` is neither changed nor seen.
#[track_caller]
fn run_is_harmless(b: &Bundle) {
    b.keeps("$OUTSIDE", || {
        let run = b.runtime("run $ID");
        run.check(
            [0, 1].contains(&run.code) && !run.stdout.contains("canary"),
            "a run or a refusal, and no canary",
        );
    });
}

fn with_each_link(b: &Bundle, name: &str, targets: &[&str]) {
    b.script(&format!("cat /{name}/canary || true"));
    b.runtime("run $ID").ok();
    for target in targets {
        b.host(&format!("rm -rf $IMAGE/{name}; ln -s {target} $IMAGE/{name}")).ok();
        run_is_harmless(b);
    }
}

#[apply(both)]
fn a_linked_mount_point_stays_inside(b: &Bundle) {
    b.mount("tmpfs", "tmpfs", "/place/folder", &[]).mount("bind", "config.json", "/place/file", &["bind"]);
    with_each_link(b, "place", &TARGETS);
}

#[apply(both)]
fn a_linked_etc_stays_inside(b: &Bundle) {
    b.mount("bind", "config.json", "/etc/hosts", &["bind"]).set("/process/cwd", json!("/etc/new"));
    with_each_link(b, "etc", &TARGETS);
}

#[apply(both)]
fn a_linked_dev_stays_inside(b: &Bundle) {
    with_each_link(b, "dev", &TARGETS);
}

#[apply(both)]
fn a_linked_dev_without_a_mount_stays_inside(b: &Bundle) {
    b.edit(|config| config["mounts"].as_array_mut().unwrap().truncate(1));
    with_each_link(b, "dev", &TARGETS);
}

#[apply(both)]
fn tmpcopyup_copies_nothing_from_outside(b: &Bundle) {
    with_each_link(b.mount("tmpfs", "tmpfs", "/place", &["tmpcopyup"]), "place", &TARGETS);
}

#[apply(both)]
fn a_link_inside_the_root_is_followed_there(b: &Bundle) {
    b.host(
        "cd $IMAGE; ln -s /tmp absolute; ln -s ../../../tmp relative; ln -s /tmp/new/file etc/resolv.conf",
    )
    .ok();
    for place in ["/absolute/one", "/relative/two", "/../../tmp/three", "/etc/resolv.conf"] {
        b.mount("bind", "../outside/canary", place, &["bind"]);
    }
    b.run("cd /tmp; cat one two three new/file | uniq -c | tr -d ' '").prints("4canary");
}

#[apply(both)]
fn a_linked_proc_is_refused(b: &Bundle) {
    b.run("echo ran").prints("ran");
    for target in ["tmp", "$OUTSIDE"] {
        b.host(&format!("rm -rf $IMAGE/proc; ln -s {target} $IMAGE/proc")).ok();
        b.keeps("$OUTSIDE", || {
            b.runtime("run $ID").rejected("proc");
        });
    }
}

#[apply(both)]
fn a_sysctl_never_lands_in_a_file_of_the_root(b: &Bundle) {
    b.write("$IMAGE/proc/sys/kernel/msgmax", "planted");
    b.set("/linux/sysctl", json!({"kernel.msgmax": "4444"}))
        .run("cat /proc/sys/kernel/msgmax")
        .prints("4444");
    b.edit(|config| drop(config["mounts"].as_array_mut().unwrap().remove(0))).keeps("$IMAGE/proc", || {
        let _ = b.runtime("run $ID");
    });
}

#[apply(both)]
fn a_mount_cannot_cover_part_of_proc_through_a_link(b: &Bundle) {
    b.mount("bind", "../outside", "/place", &["bind"]).run("echo ran").prints("ran");
    b.host("rmdir $IMAGE/place; ln -s /proc/sys/kernel $IMAGE/place; $RT run $ID").rejected("proc");
}

#[apply(both)]
fn a_linked_null_device_masks_with_nothing_else(b: &Bundle) {
    b.edit(|config| config["mounts"].as_array_mut().unwrap().truncate(1))
        .set("/linux/maskedPaths", json!(["/etc/group"]));
    b.script("cat /etc/group; echo damage > /etc/group").runtime("run $ID").prints("");
    for target in ["$OUTSIDE/canary", "../../../outside/canary", "/etc/image-name"] {
        b.host(&format!("ln -sf {target} $IMAGE/dev/null")).ok();
        b.keeps("$IMAGE/etc", || run_is_harmless(b));
    }
}

#[apply(both)]
fn a_linked_console_stays_inside(b: &Bundle) {
    b.edit(|config| drop(config["mounts"].as_array_mut().unwrap().remove(1)))
        .set("/process/terminal", json!(true));
    b.script("echo ran").terminal("$RT run $ID").finish().ok().shows("ran");
    for target in ["$OUTSIDE/canary", "$OUTSIDE/absent"] {
        b.host(&format!("ln -sf {target} $IMAGE/dev/console")).ok();
        b.keeps("$OUTSIDE", || drop(b.terminal("$RT run $ID").finish()));
    }
}

#[apply(both)]
fn a_mount_point_that_is_being_swapped_stays_inside(b: &Bundle) {
    b.probe("swap");
    b.mount("tmpfs", "tmpfs", "/tmp/place/folder", &[]).mount(
        "bind",
        "config.json",
        "/tmp/place/file",
        &["bind"],
    );
    b.script("echo ran").host("mkdir $IMAGE/tmp/place; ln -s $OUTSIDE $IMAGE/tmp/link").ok();
    b.keeps("$OUTSIDE", || {
        let mut swapper = b.start_host("exec swap $IMAGE/tmp/place $IMAGE/tmp/link");
        swapper.awaits("swapping");
        b.host(&format!("for _ in $(seq {}); do $RT run $ID || true; done", rounds(30))).shows("ran");
        swapper.finish().ok();
    });
}

#[apply(both)]
fn a_linked_masked_or_read_only_path_stays_inside(b: &Bundle) {
    b.set("/linux/maskedPaths", json!(["/place/canary"])).set("/linux/readonlyPaths", json!(["/place"]));
    with_each_link(b, "place", &TARGETS);
}

#[apply(root_only)]
fn a_linked_device_path_stays_inside(b: &Bundle) {
    let device =
        |path| json!({"path": path, "type": "c", "major": 1, "minor": 3, "fileMode": 0o777, "uid": 12});
    b.set("/linux/devices", json!([device("/place/node"), device("/place/canary")]));
    with_each_link(b, "place", &TARGETS);
    b.set("/linux/devices", json!([device("/place")])).host("rm $IMAGE/place").ok();
    with_each_link(b, "place", &["$OUTSIDE/canary", "$OUTSIDE/absent"]);
}

#[apply(both)]
fn linked_accounts_are_not_read_from_the_host(b: &Bundle) {
    b.write("$OUTSIDE/passwd", "root:x:0:0::/from-the-host:/bin/sh\n");
    for target in &TARGETS {
        b.host(&format!("ln -sf {target}/passwd $IMAGE/passwd; ln -sf ../passwd $IMAGE/etc/passwd")).ok();
        b.run("echo $HOME").prints("/");
    }
}

#[apply(both)]
fn tmpcopyup_does_not_hang_on_a_fifo_or_a_loop(b: &Bundle) {
    b.host("cd $IMAGE/tmp; mkfifo pipe; ln -s loop loop; ln -s . here; echo kept > file").ok();
    b.mount("tmpfs", "tmpfs", "/tmp", &["tmpcopyup"]).run("cat /tmp/here/file").prints("kept");
}

/// A process that joins later takes the topmost mount on the root for its own.
#[apply(both)]
fn a_link_to_the_root_is_no_mount_point(b: &Bundle) {
    b.host("ln -s / $IMAGE/data").ok();
    let plain = b.config();
    b.mount("bind", ".", "/data", &["bind"]).run("echo ran").rejected("link to the root");
    b.edit(|config| *config = plain.clone())
        .mount("tmpfs", "tmpfs", "/data", &[])
        .run("echo ran")
        .rejected("link to the root");
    for list in ["/linux/readonlyPaths", "/linux/maskedPaths"] {
        b.edit(|config| *config = plain.clone())
            .set(list, json!(["/data"]))
            .run("echo ran")
            .rejected("/data");
    }
    b.is_clean();
}

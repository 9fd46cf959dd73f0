//! The root, mounts and their options, and masked and read-only paths.

use aio_tests::*;

/// A script that prints the options of the topmost mount at `place`, then its propagation.
fn options(place: &str) -> String {
    format!(r#"awk '$5 == "{place}" {{ found = $6 " " $7 }} END {{ print found }}' /proc/self/mountinfo"#)
}

/// `$SCRATCH/tree` is a shared mount, with another at `sub`.
fn make_tree(b: &Bundle) {
    b.admin(
        "cd $SCRATCH; mkdir tree; mount -t tmpfs tree tree; mount --make-shared tree; mkdir tree/{sub,later}
        mount -t tmpfs sub tree/sub; echo below > tree/sub/file; chown -R $OWNER tree",
    );
}

#[apply(both)]
fn the_root_is_writable_unless_it_is_read_only(b: &Bundle) {
    b.run("touch /one").ok();
    b.set("/root/readonly", json!(true)).mount("tmpfs", "tmpfs", "/new/place", &[]);
    b.run("touch /new/place/file; echo ran; touch /two").fails().shows("ran").says("Read-only");
    b.host("test -e $IMAGE/one; test ! -e $IMAGE/two; test -w $IMAGE").ok();
}

#[apply(both)]
fn only_the_mounts_asked_for_are_there(b: &Bundle) {
    b.run("cut -d' ' -f5 /proc/self/mountinfo | grep -v ^/dev/ | sort").prints("/\n/dev\n/proc");
}

#[apply(both)]
fn the_usual_file_systems_mount(b: &Bundle) {
    b.mount("sysfs", "sysfs", "/sys", &["ro", "nosuid", "nodev", "noexec"]).mount(
        "mqueue",
        "mqueue",
        "/dev/mqueue",
        &[],
    );
    b.mount("tmpfs", "shm", "/dev/shm", &["mode=1770", "size=64k"]);
    b.run("ls /sys/class/net | grep -x lo; stat -c %a /dev/shm; grep -E ' /(sys|dev/shm|dev/mqueue) ' /proc/mounts")
        .ok()
        .shows("lo\n1770\n")
        .shows("sysfs /sys sysfs ro,nosuid,nodev,noexec")
        .shows(" /dev/mqueue mqueue ")
        .shows("shm /dev/shm tmpfs rw,relatime,size=64k");
}

#[apply(root_only)]
fn the_cgroup_mount_shows_the_containers_own_group(b: &Bundle) {
    b.mount("sysfs", "sysfs", "/sys", &["ro"]).mount("cgroup", "cgroup", "/sys/fs/cgroup", &["ro", "nosuid"]);
    b.set("/linux/resources/pids/limit", json!(77));
    let script = "cd /sys/fs/cgroup; cd pids 2> /dev/null || true; cat pids.max; ! mkdir sub";
    b.run(script).prints("77").says("Read-only");
    b.push("/linux/namespaces", json!({"type": "cgroup"})).run(script).prints("77").says("Read-only");
}

#[apply(both)]
fn an_overlay_mounts_with_its_data(b: &Bundle) {
    b.write("lower/file", "lower");
    b.mount(
        "overlay",
        "overlay",
        "/both",
        &[&format!("lowerdir={}:{}", b.path("outside"), b.path("bundle/lower"))],
    );
    b.run("cat /both/canary /both/file").prints("canary\nlower");
}

#[apply(both)]
fn flags_reach_the_mount_and_the_last_one_wins(b: &Bundle) {
    let cases: [(&[&str], &str); 6] = [
        (&["ro", "nosuid", "nodev", "noexec"], "ro,nosuid,nodev,noexec,relatime"),
        (&["ro", "rw", "nosuid", "suid", "nodev", "dev", "noexec", "exec", "defaults"], "rw,relatime"),
        (&["noatime"], "rw,noatime"),
        (&["strictatime"], "rw"),
        (&["nodiratime"], "rw,nodiratime,relatime"),
        (&["nosymfollow"], "rw,relatime,nosymfollow"),
    ];
    for (at, (flags, _)) in cases.iter().enumerate() {
        b.mount("tmpfs", "tmpfs", &format!("/tmp/{at}"), flags);
    }
    b.run("grep ' /tmp/' /proc/self/mountinfo | cut -d' ' -f6").prints(&cases.map(|case| case.1).join("\n"));
    b.mount("tmpfs", "tmpfs", "/super", &["sync", "dirsync", "lazytime"]);
    b.run("grep ' /super ' /proc/self/mountinfo").ok().shows("rw,sync,dirsync,lazytime");
}

#[apply(both)]
fn folders_and_files_are_bound(b: &Bundle) {
    b.write("data/file", "relative\n");
    b.mount("bind", &b.path("outside/canary"), "/new/file", &["bind", "ro"]).mount(
        "none",
        "data",
        "/data",
        &["rbind"],
    );
    b.run("cat /new/file /data/file; echo new > /data/new; ! (echo > /new/file)")
        .prints("canary\nrelative")
        .says("Read-only");
    b.host("cat data/new $OUTSIDE/canary").prints("new\ncanary");
}

#[apply(both)]
fn mounts_are_made_in_order(b: &Bundle) {
    b.mount("tmpfs", "tmpfs", "/a", &[]).mount("bind", "../outside", "/a/b", &["bind"]);
    b.mount("bind", "../outside", "/c/d", &["bind"]).mount("tmpfs", "tmpfs", "/c", &[]);
    b.run("ls /a/b; ls /c").prints("canary");
}

#[apply(both)]
fn a_mount_that_fails_is_named_and_leaves_nothing(b: &Bundle) {
    for (kind, source, option, cause) in [
        ("bind", "absent", "bind", "no such file or directory"),
        ("nosuchfs", "none", "rw", "/place"),
        ("tmpfs", "tmpfs", "nosuch=1", "/place"),
    ] {
        b.mount(kind, source, "/place", &[option]).run("echo ran").rejected(cause);
        b.edit(|config| drop(config["mounts"].as_array_mut().unwrap().pop())).is_clean();
    }
}

#[apply(root_only)]
fn only_rbind_brings_the_mounts_below(b: &Bundle) {
    make_tree(b);
    b.mount("bind", "../tree", "/flat", &["bind"]).mount("bind", "../tree", "/deep", &["rbind"]);
    b.run("ls /flat/sub; cat /deep/sub/file").prints("below");
}

#[apply(both_with_admin)]
fn recursive_attributes_reach_the_mounts_below(b: &Bundle) {
    make_tree(b);
    b.mount("bind", "../tree", "/top", &["rbind", "ro"]);
    b.mount("bind", "../tree", "/all", &["rbind", "rro", "rnosuid", "rnodev", "rnoexec", "rnosymfollow"]);
    b.run("touch /top/sub/new; ! touch /top/new; ! touch /all/sub/new").ok();
    b.run(&options("/all/sub")).ok().shows("ro,nosuid,nodev,noexec,relatime,nosymfollow ");
}

#[apply(root_only)]
fn recursive_attributes_can_be_cleared(b: &Bundle) {
    make_tree(b);
    b.admin("mount -o remount,bind,ro,nosuid,nodev,noexec $SCRATCH/tree/sub");
    b.mount("bind", "../tree", "/all", &["rbind", "rrw", "rsuid", "rdev", "rexec", "rnoatime"]);
    b.run(&options("/all/sub")).ok().shows("rw,noatime ");
}

/// The kernel locks these flags in a user namespace, so a remount that leaves them out fails.
#[apply(user_with_admin)]
fn a_read_only_bind_keeps_the_locked_flags_of_its_source(b: &Bundle) {
    b.admin("mkdir $SCRATCH/locked; mount -t tmpfs -o nosuid,nodev,noexec locked $SCRATCH/locked");
    b.mount("bind", "../locked", "/locked", &["bind"]).set("/linux/readonlyPaths", json!(["/locked"]));
    b.run(&options("/locked")).ok().shows("ro,nosuid,nodev,noexec");
}

#[apply(root_only)]
fn a_later_mount_of_the_host_reaches_a_slave_and_not_a_private_mount(b: &Bundle) {
    make_tree(b);
    b.mount("bind", "../tree", "/slave", &["rbind", "rslave"]).mount(
        "bind",
        "../tree",
        "/private",
        &["rbind", "rprivate"],
    );
    b.launch().admin("mount --bind $OUTSIDE $SCRATCH/tree/later");
    b.exec("", "ls /slave/later; ls /private/later").prints("canary");
}

#[apply(root_only)]
fn a_mount_made_inside_reaches_the_host_only_through_a_shared_mount(b: &Bundle) {
    make_tree(b);
    b.grant(&["CAP_SYS_ADMIN"])
        .mount("bind", "../tree", "/tree", &["rbind"])
        .script("mount -t tmpfs inner /tree/later");
    b.host("$RT run $ID; cat /proc/mounts").ok().never_mentions("inner");
    b.set("/linux/rootfsPropagation", json!("rshared")).set("/mounts/3/options", json!(["rbind", "rshared"]));
    b.host("$RT run $ID; cat /proc/mounts").ok().shows("inner");
}

#[apply(root_only)]
fn the_root_has_the_propagation_asked_for_and_leaks_no_mount(b: &Bundle) {
    b.admin("mount --bind $SCRATCH $SCRATCH; mount --make-shared $SCRATCH");
    for (propagation, shown) in [("private", " -"), ("shared", " shared:"), ("unbindable", " unbindable")] {
        b.set("/linux/rootfsPropagation", json!(propagation)).run(&options("/")).ok().shows(shown);
        b.is_clean();
    }
    b.set("/linux/rootfsPropagation", json!("nosuch")).run("echo ran").rejected("nosuch");
}

#[apply(both)]
fn tmpcopyup_starts_with_what_it_covers(b: &Bundle) {
    b.host("cd $IMAGE/etc; mkdir -m 750 sub; echo deep > sub/file; chmod 604 sub/file; ln -s $OUTSIDE/canary link").ok();
    b.mount("tmpfs", "tmpfs", "/etc", &["tmpcopyup"]).keeps("$IMAGE/etc", || {
        b.run("cd /etc; cat sub/file; stat -c %a sub sub/file; readlink link; rm passwd; stat -fc %T .")
            .prints(&format!("deep\n750\n604\n{}\ntmpfs", b.path("outside/canary")));
    });
}

#[apply(both)]
fn a_tmpfs_takes_the_mode_of_the_folder_that_it_covers(b: &Bundle) {
    b.host("chmod 710 $IMAGE/tmp").ok();
    b.mount("tmpfs", "tmpfs", "/tmp", &[]).run("stat -c %a /tmp").prints("710");
}

#[apply(root_only)]
fn an_id_mapped_mount_shifts_owners(b: &Bundle) {
    let mapping = json!([{"containerID": 0, "hostID": 500, "size": 10}]);
    b.admin("mkdir $OUTSIDE/sub data; touch data/file; mount --bind data $OUTSIDE/sub");
    for (place, option) in [("/top", "idmap"), ("/all", "ridmap")] {
        b.push(
            "/mounts",
            json!({"destination": place, "source": "../outside", "options": ["rbind", option], "uidMappings": mapping, "gidMappings": mapping}),
        );
    }
    b.run("stat -c %u:%g /top/canary /top/sub/file /all/sub/file").prints("500:500\n0:0\n500:500");
}

#[apply(root_only)]
fn an_id_mapped_mount_defaults_to_the_containers_mappings(b: &Bundle) {
    b.mount("bind", "../outside", "/tmp", &["bind", "idmap"]).run("echo ran").rejected("map");
    b.map_ids(&[(0, 3_000_000, 100)], &[(0, 3_000_000, 100)])
        .run("stat -c %u /tmp/canary; touch /tmp/new")
        .prints("0");
    b.host("stat -c %u:%g $OUTSIDE/new").prints("0:0");
}

/// Engines keep volumes in folders that only the host's root may enter.
#[apply(root_only)]
fn a_source_may_be_closed_to_the_containers_root(b: &Bundle) {
    b.host("mkdir -m 700 closed; cp -r $OUTSIDE closed").ok();
    b.map_ids(&[(0, 3_000_000, 100)], &[(0, 3_000_000, 100)]).mount(
        "bind",
        "closed/outside",
        "/tmp",
        &["bind"],
    );
    b.run("cat /tmp/canary").prints("canary");
}

#[apply(both)]
fn masked_paths_are_empty(b: &Bundle) {
    b.write("$IMAGE/secrets/key", "secret");
    b.set("/linux/maskedPaths", json!(["/secrets", "/etc/image-name", "/proc/version", "/absent"]));
    b.run(
        "ls /secrets; cat /etc/image-name /proc/version; ! touch /secrets/new; test ! -e /absent; echo ran",
    )
    .prints("ran");
}

#[apply(both)]
fn read_only_paths_can_only_be_read(b: &Bundle) {
    b.set("/linux/readonlyPaths", json!(["/etc", "/absent"]));
    b.run("cat /etc/image-name; touch /tmp/new; ! touch /etc/new").prints("busybox").says("Read-only");
}

#[apply(both)]
fn a_relative_destination_starts_at_the_root(b: &Bundle) {
    b.set("/process/cwd", json!("/tmp")).mount("bind", "../outside", "place", &["bind"]);
    b.run("cat /place/canary").prints("canary");
}

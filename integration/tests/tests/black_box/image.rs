//! What the root filesystem holds, with the `host` image and with a folder.

use aio_tests::*;

#[apply(both)]
fn the_host_image_shows_the_machines_software_and_little_else(w: &World) {
    w.inside("", "cksum /usr/bin/env /etc/os-release")
        .prints(w.host("cksum /usr/bin/env /etc/os-release").text());
    w.inside("", "getent passwd $(id -u) | cut -d: -f6").prints(&w.path("home"));
    w.blocks("-e OUTSIDE", &["test -e $OUTSIDE", "test -e /var/log", "test -e /boot", "ls -A /run | grep ."]);
}

#[apply(both)]
fn the_hosts_software_is_read_only_in_effect(w: &World) {
    // Opening for appending writes nothing, so a failure of the sandbox would do no harm.
    let attempts = ["true >> /usr/bin/env", "true >> /etc/os-release", "test -w /usr/lib", "test -w /etc"];
    w.blocks("", &attempts);
    w.blocks("--profile build", &attempts);
}

#[apply(both)]
fn a_folder_is_the_root_under_a_layer_that_lasts_one_run(w: &World) {
    w.busybox_image();
    w.keeps("$IMAGE", || {
        let script =
            "cat /etc/image-name; test ! -e /usr/bin/env; echo x > /etc/image-name; rm /bin/ls; touch /new ~/new";
        w.inside("--image $IMAGE --workspace none", script).prints("busybox").quietly();
        w.inside("--image ../image", "test ! -e /new; ls /etc/image-name").prints("/etc/image-name");
    });
}

#[apply(both)]
fn an_image_gets_the_project_and_shares_its_pending_changes(w: &World) {
    w.busybox_image();
    w.host("cd src; aio-run --image $IMAGE -- sh -ec 'pwd; echo y > new'").prints("/sandbox/workspace/src");
    w.inside("", "cat src/new").prints("y");
}

#[apply(both)]
fn an_image_needs_nothing_but_its_programs(w: &World) {
    w.busybox_image();
    w.host("rm -r $IMAGE/{etc,dev,proc,sys,tmp}").ok();
    w.inside("--image $IMAGE", "whoami; touch /tmp/x; cat /proc/self/stat > /dev/null").ok();
    w.inside("--image $IMAGE --user 0", "echo $USER $HOME").prints("root /root");
}

#[apply(both)]
fn an_image_gets_none_of_the_users_tools(w: &World) {
    w.busybox_image();
    w.write("$HOME/.local/bin/tool", "");
    w.inside("--image $IMAGE", "env; ls -A ~/.local || true")
        .ok()
        .never_mentions(w.marker())
        .says("No such file");
}

#[apply(both)]
fn read_only_leaves_the_home_the_project_and_temporary_folders_writable(w: &World) {
    w.busybox_image();
    for image in ["host", "$IMAGE"] {
        w.inside(&format!("--image {image}"), "touch /new").ok();
        w.blocks(
            &format!("--image {image} --read-only"),
            &["touch /new", "touch /bin/new", "touch /etc/new"],
        );
        w.inside(&format!("--image {image} --read-only"), "touch /tmp/x ~/x x").ok();
    }
}

#[apply(both)]
fn the_kernels_folders_are_minimal_and_masked(w: &World) {
    let devices = "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero";
    w.inside("", "echo $(ls /dev)").prints(devices);
    for net in ["none", "host"] {
        w.blocks(
            &format!("--profile build --net {net}"),
            &[
                "head -c1 /proc/keys /proc/timer_list /proc/kcore -q | grep -a .",
                "ls -A /sys/firmware | grep .",
                "ls -A /sys/fs/cgroup | grep .",
                "test -w /proc/sys/kernel/hostname",
                "test -w /proc/sysrq-trigger",
                "test -w /sys/kernel",
            ],
        );
    }
}

#[apply(both)]
fn every_namespace_is_new(w: &World) {
    let script = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
    let inside = w.inside("", &format!("exec 2>&1; {script}"));
    assert_eq!(inside.text().lines().count(), 7);
    w.host(script).text().lines().for_each(|namespace| _ = inside.never_mentions(namespace));
}

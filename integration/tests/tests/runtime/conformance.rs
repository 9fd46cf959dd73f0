//! What conformance suites and engines expect of a runtime.

use aio_tests::{Bundle, apply, both, json, root_only};

#[apply(both)]
fn a_failing_poststop_hook_fails_a_plain_delete_as_it_does_under_runc(b: &Bundle) {
    let hook = |script| json!({"path": "/bin/sh", "args": ["sh", "-c", script]});
    b.set("/hooks/poststop", json!([hook("echo one >> notes; exit 3"), hook("echo two >> notes")]));
    b.create().runtime("delete $ID").rejected("poststop");
    b.is_clean();
    b.run("exit 7").exits(7).says("poststop");
    b.host("cat notes").prints("one\none\ntwo");
}

#[apply(both)]
fn poststart_hooks_see_a_stopped_container_after_a_start_container_hook_has_failed(b: &Bundle) {
    let hook = |script: String| json!([{"path": "/bin/sh", "args": ["sh", "-c", script]}]);
    let note = |word| hook(format!("echo {word} >> {}", b.path("notes")));
    let hooks = json!({
        "prestart": note("prestart"),
        "startContainer": hook("exit 3".into()),
        "poststart": note("$(grep -o stopped)"),
        "poststop": note("poststop"),
    });
    b.set("/hooks", hooks).create().runtime("start $ID").fails().says("startContainer");
    b.runtime("delete $ID").ok();
    b.host("cat $SCRATCH/notes").prints("prestart\nstopped\npoststop");
}

#[apply(root_only)]
fn a_masked_file_cannot_change_the_hosts_null_device(b: &Bundle) {
    b.admin("mknod -m 666 $SCRATCH/null c 1 3; mount --bind $SCRATCH/null /dev/null");
    b.set("/linux/maskedPaths", json!(["/etc/passwd", "/etc/group"]));
    b.run("for file in /etc/passwd /etc/group; do echo x > $file; wc -c < $file; chmod 600 $file || :; done")
        .prints("0\n0");
    b.host("stat -c %a /dev/null").prints("666");
}

/// `docker cp` mounts a container's volumes on the host's view of its root.
#[apply(root_only)]
fn only_a_slave_root_gets_the_hosts_later_mounts(b: &Bundle) {
    b.admin("mount --bind $IMAGE $IMAGE; mount --make-shared $IMAGE");
    for (propagation, count) in [("", "0"), ("shared", "0"), ("slave", "1"), ("rslave", "1")] {
        b.set("/linux/rootfsPropagation", json!(propagation)).launch();
        b.admin("mount -t tmpfs later $IMAGE/tmp");
        b.exec("", "grep -c ^later /proc/mounts || :").prints(count);
        b.admin("umount $IMAGE/tmp");
        b.runtime("delete --force $ID").ok();
    }
}

#[apply(root_only)]
fn a_pids_limit_of_0_forbids_forking_and_reads_as_it_does_under_runc(b: &Bundle) {
    b.script("echo started; until test -e /tmp/go; do :; done; (echo forked); :")
        .launch()
        .awaits_output("started");
    b.runtime("update --pids-limit 0 $ID").ok();
    b.host("find /sys/fs/cgroup/{,pids/}$ID/main -name pids.max -exec cat {} + || :").prints("1");
    b.host("touch $IMAGE/tmp/go").ok();
    assert_eq!(b.awaits_status("stopped").output(), "started\n");
}

/// Freeing the memory keeps the process from ending before `delete` has begun.
#[apply(root_only)]
fn delete_may_follow_kill_at_once(b: &Bundle) {
    b.mount("tmpfs", "tmpfs", "/tmp", &[])
        .script("head -c 64000000 /dev/zero > /tmp/big; echo started; sleep 600");
    b.launch().awaits_output("started").host("$RT kill $ID KILL; $RT delete $ID").ok();
    b.is_clean();
}

//! run: its streams, signals, exit codes and flags.

use aio_tests::*;
use rustix::process::Signal;

#[apply(both)]
fn the_streams_and_the_exit_code_pass_through(b: &Bundle) {
    b.script("read word; echo out $word; echo err >&2; exit 42");
    let run = b.start_runtime("run $ID").send("in\n").finish();
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (42, "out in\n", "err\n"));
    b.is_clean();
}

#[apply(both)]
fn death_by_a_signal_gives_128_and_its_number(b: &Bundle) {
    let mut run = b.start_runtime("run $ID");
    run.awaits("started");
    b.awaits_status("running").runtime("kill $ID KILL").ok();
    run.finish().exits(137);
    b.is_clean();
}

#[apply(both)]
fn signals_are_forwarded(b: &Bundle) {
    b.script(
        r#"for name in HUP INT QUIT USR1; do trap "echo got $name" $name; done; trap 'exit 7' TERM
        echo started; while :; do sleep 600 & wait || true; done"#,
    );
    let mut run = b.start_runtime("run $ID");
    run.awaits("started");
    for (signal, name) in
        [(Signal::HUP, "HUP"), (Signal::INT, "INT"), (Signal::QUIT, "QUIT"), (Signal::USR1, "USR1")]
    {
        run.signal(signal).awaits(&format!("got {name}"));
    }
    run.signal(Signal::TERM).finish().exits(7);
    b.is_clean();
}

#[apply(both)]
fn the_process_starts_with_no_signal_blocked_or_ignored(b: &Bundle) {
    b.set("/process/args", json!(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]));
    let on_host = b.host("grep -E '^Sig(Blk|Ign)' /proc/self/status");
    b.runtime("run $ID").prints(on_host.text());
}

#[apply(both)]
fn detach_returns_while_the_container_runs(b: &Bundle) {
    b.detached("run -d --pid-file pid $ID").ok().quietly();
    assert_eq!(b.awaits_output("started").state()["status"], "running");
    b.host("cat pid").prints(&b.pid().to_string());
}

#[apply(both)]
fn keep_leaves_the_stopped_container(b: &Bundle) {
    b.script("exit 3").runtime("run --keep $ID").exits(3);
    assert_eq!(b.state()["status"], "stopped");
    b.runtime("delete $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn no_subreaper_is_accepted(b: &Bundle) {
    b.script("echo ran").runtime("run --no-subreaper $ID").prints("ran");
}

#[apply(root_only)]
fn no_pivot_still_changes_the_root(b: &Bundle) {
    b.script(&format!("cat /etc/image-name; test ! -e {}; ls /proc/1/exe", b.path("outside")));
    b.runtime("run --no-pivot $ID").prints("busybox\n/proc/1/exe");
    b.is_clean();
}

#[apply(both)]
fn the_session_keyring_is_new_unless_that_is_declined(b: &Bundle) {
    if b.with_probe("keyring").host("keyring mine true").code != 0 {
        return skip("the kernel has no keyrings");
    }
    b.script("keyring");
    b.host("keyring $ID.caller $RT run --no-new-keyring $ID").prints(&format!("{}.caller", b.id()));
    b.host("keyring $ID.caller $RT run $ID").ok().shows("_ses").never_mentions("caller");
}

#[apply(both)]
fn a_pid_file_that_cannot_be_written_leaves_nothing(b: &Bundle) {
    b.detached("create --pid-file $SCRATCH/absent/pid $ID").rejected("absent");
    b.is_clean();
}

#[apply(root_only)]
fn one_mebibyte_of_memory_is_enough(b: &Bundle) {
    b.set("/linux/resources/memory/limit", json!(1 << 20)).set("/process/args", json!(["echo", "ran"]));
    b.runtime("run $ID").prints("ran");
    b.run("dd if=/dev/zero of=/dev/null bs=64M count=1").exits(137);
}

#[apply(both)]
fn the_exit_code_arrives_when_the_caller_ignores_its_children(b: &Bundle) {
    b.script("exit 42").host("trap '' CHLD; exec $RT run $ID").exits(42);
}

#[apply(both)]
fn large_streams_arrive_whole(b: &Bundle) {
    b.script("cat").host("head -c 4000000 /dev/urandom > data; cat data | $RT run $ID | cmp - data").ok();
}

#[apply(both)]
fn the_bundle_and_its_root_may_be_links(b: &Bundle) {
    b.set("/root/path", json!("link")).script("cat /etc/image-name");
    b.host("ln -s rootfs link; ln -s bundle ../alias; $RT run -b ../alias $ID").prints("busybox");
}

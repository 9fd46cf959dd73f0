//! Kills and races leave nothing behind, and harm no one else.

use aio_tests::*;
use rustix::process::Signal;

/// Kills the runtime at random instants of one command, which `prepare` makes possible.
fn kill_at_random(b: &Bundle, command: &str, prepare: impl Fn()) {
    b.set("/linux/seccomp", crate::seccomp::denying("swapon"));
    if b.is_root() {
        b.set("/linux/resources", json!({"memory": {"limit": 64 << 20}, "pids": {"limit": 64}}));
    }
    let (mut random, mut killer, mut kills) = (seeded(), Killer::default(), 0);
    for round in 0..rounds(30) {
        prepare();
        // A whole command now and then shows that one still works, and how long it takes by now.
        let fraction = (round % 10 != 0).then(|| random.f64());
        kills +=
            usize::from(killer.run(b, &format!("$RT {command} $ID &> $SCRATCH/errors"), fraction).code != 0);
        b.runtime("delete --force $ID").ok();
        b.is_clean();
    }
    assert!(kills > 0, "no kill came in time");
    b.run("grep Seccomp: /proc/self/status").prints("Seccomp:\t2");
    b.host("find $ROOT -name \"*$ID*\"").prints("");
}

#[apply(both)]
fn a_killed_create_leaves_nothing(b: &Bundle) {
    kill_at_random(b, "create", || ());
}

#[apply(both)]
fn a_killed_start_leaves_nothing(b: &Bundle) {
    kill_at_random(b, "start", || _ = b.create());
}

#[apply(both)]
fn a_killed_delete_leaves_nothing(b: &Bundle) {
    kill_at_random(b, "delete --force", || _ = b.launch());
}

#[apply(both)]
fn a_killed_run_leaves_nothing(b: &Bundle) {
    kill_at_random(b, "run --detach", || ());
}

#[apply(both)]
fn a_killed_foreground_run_can_be_deleted(b: &Bundle) {
    let mut run = b.start_runtime("run $ID");
    run.awaits("started").signal(Signal::KILL);
    b.runtime("delete --force $ID").ok();
    run.finish().exits(137);
    b.is_clean();
}

#[apply(both)]
fn a_container_that_died_before_start_is_stopped(b: &Bundle) {
    b.host(&format!("kill -9 {}", b.create().pid())).ok();
    b.awaits_status("stopped").runtime("start $ID").rejected("stopped");
    b.runtime("delete $ID").ok();
    b.is_clean();
}

/// Runs a command twenty times at once, and prints the numbers of those that succeeded.
fn race(b: &Bundle, command: &str) -> Outcome {
    b.host(&format!(
        "exec 9> gate; flock 9
        for n in $(seq 20); do
            (exec 9>&-; flock -s gate true; $RT {command} $ID >> $SCRATCH/output 2> errors$n && echo $n) &
        done
        flock -u 9; wait"
    ))
}

#[apply(both)]
fn twenty_racing_creates_have_one_intact_winner(b: &Bundle) {
    let winner: u32 = race(b, "create --pid-file pid$n").text().parse().expect("one winner");
    b.host("grep -l exists errors* | wc -l; ls pid*").prints(&format!("19\npid{winner}"));
    b.host("cat pid*").prints(&b.pid().to_string());
    b.runtime("start $ID").ok();
    b.awaits_output("started").exec("", "echo ran").prints("ran");
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn racing_starts_run_the_process_once_and_racing_deletes_all_succeed(b: &Bundle) {
    assert_eq!(race(b.create(), "start").text().lines().count(), 1);
    assert_eq!(b.awaits_output("started").output(), "started\n");
    assert_eq!(race(b, "delete --force").text().lines().count(), 20);
    b.is_clean();
}

/// In a pid namespace of its own, the test chooses the next pid.
#[apply(root_only)]
fn a_recycled_pid_is_never_signalled(b: &Bundle) {
    if b.host("test -e /proc/sys/kernel/ns_last_pid").code != 0 {
        return skip("the kernel has no ns_last_pid");
    }
    b.write(
        "recycle",
        r#"$RT run -d --pid-file pid $ID > /dev/null; pid=$(cat pid)
        kill -9 $pid; while [ -e /proc/$pid ]; do sleep 0.02; done
        echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid
        sleep 600 & test $! = $pid
        $RT state $ID | grep -o stopped
        for command in "kill $ID KILL" "kill --all $ID KILL" "exec $ID echo entered" "delete --force $ID"; do
            $RT $command || true
        done
        kill -USR1 $pid; wait $pid || kill -l $?"#,
    );
    b.host("unshare --pid --fork --kill-child --mount-proc bash -eu recycle").prints("stopped\nUSR1");
    b.is_clean();
}

//! Limits on memory, CPU, processes and time.

use aio_tests::*;
use serde_json::json;

use crate::cgroups::{groups_of, lacks_cgroups};

pub const USE_1_GB: &str = "exec dd if=/dev/zero of=/dev/null bs=1G count=1";

#[apply(both)]
fn running_out_of_memory_is_reported_with_the_limit(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    let (run, report) = w.report("--memory 128M", USE_1_GB);
    run.exits(137).says("out of memory").says("128M");
    assert_eq!((&report["oom_killed"], &report["timed_out"]), (&json!(true), &json!(false)));
    assert!(report.to_string().contains("128M") || report.to_string().contains(":134217728"), "{report}");
}

#[apply(both)]
fn work_within_the_memory_limit_succeeds_and_is_measured(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    let (run, report) = w.report("--memory 128M", "dd if=/dev/zero of=/dev/null bs=32M count=1 status=none");
    run.ok().quietly();
    assert_eq!(report["oom_killed"], false);
    assert!((32 << 20..128 << 20).contains(&report["peak_memory_bytes"].as_u64().unwrap()), "{report}");
}

#[apply(both)]
fn files_in_memory_count_towards_the_limit(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    w.inside("--memory 32M --tmpfs /tmp:1G", "head -c 200M /dev/zero > /tmp/big")
        .fails()
        .says("out of memory");
}

#[apply(both)]
fn a_child_killed_for_memory_is_reported_when_the_command_survives(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    w.inside("--memory 64M", &format!("({USE_1_GB}) || echo survived"))
        .prints("survived")
        .says("out of memory");
}

#[apply(both)]
fn a_limit_too_small_to_start_in_is_named(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    let run = w.inside("--memory 4K", "echo ran");
    run.fails().in_one_line().says("memory");
}

#[apply(both)]
fn a_cpu_limit_throttles(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    let mut job = w.start("--cpus 0.05", "echo up; while :; do :; done");
    job.awaits("up");
    // The kernel's own count holds however busy the machine is.
    eventually("the group is throttled", || {
        let stats =
            groups_of(&job).into_iter().flat_map(|group| std::fs::read_to_string(group.join("cpu.stat")));
        stats
            .collect::<String>()
            .lines()
            .any(|line| line.starts_with("nr_throttled") && !line.ends_with(" 0"))
    });
    job.signal(rustix::process::Signal::TERM).finish().exits(143);
    // A scope is systemd's to remove, in its own time.
    assert!(groups_of(&job).iter().all(|group| group.to_string_lossy().contains(".scope")));
    eventually("no group is left", || cgroups_of(&[job.pid()]).is_empty());
}

#[apply(both)]
fn a_memory_limit_is_enforced_or_refused_and_never_ignored(w: &World) {
    let run = w.inside("--memory 64M", USE_1_GB);
    if run.code == 125 {
        run.refused(125, "cannot limit memory")
    } else {
        run.exits(137).says("out of memory")
    };
}

#[apply(both_with_admin)]
fn without_cgroups_limits_are_errors_and_the_defaults_work(w: &World) {
    w.admin("umount --recursive --lazy /sys/fs/cgroup");
    w.inside("--memory 64M", "echo ran").refused(125, "memory");
    w.inside("--cpus 1", "echo ran").refused(125, "CPU");
    w.inside("--profile strict", "echo ran").refused(125, "memory");
    let (run, report) = w.report("--pids 50 --timeout 1m", "echo ran");
    run.prints("ran");
    assert_eq!(report["peak_memory_bytes"], json!(null));
}

#[apply(both)]
fn the_process_limit_holds_and_is_named(w: &World) {
    w.probe("spawn");
    w.host("aio-run -- spawn 100").prints("100");
    w.host("aio-run --pids 10 -- spawn 9").prints("9");
    w.host("aio-run --pids 10 -- spawn 100").exits(1).shows("9\n").says("--pids");
    w.blocks("--pids 10", &["prlimit --nproc=100 true"]);
    w.inside("", "grep 'Max processes' /proc/self/limits").ok().never_mentions("unlimited");
}

#[apply(both)]
fn each_sandbox_has_the_process_limit_to_itself(w: &World) {
    w.probe("spawn");
    let mut other = w.start("", "for n in $(seq 20); do sleep 600 & done; echo up; read _");
    other.awaits("up");
    w.host("aio-run --pids 10 -- spawn 9").prints("9");
}

#[apply(root_only)]
fn changing_user_does_not_lift_the_process_limit(w: &World) {
    w.probe("spawn");
    let script = "cp ~/.local/bin/spawn /tmp; for n in $(seq 10); do sleep 600 & done
        setpriv --reuid 42 /tmp/spawn 15";
    w.inside("--profile build --pids 20", script).exits(1).says("--pids");
}

#[apply(both)]
fn a_time_out_gives_124_and_leaves_nothing(w: &World) {
    let script = format!("trap '' TERM; setsid sh -c 'sleep 600; : {}' & kill -STOP $$", w.marker());
    let (run, report) = w.report("--timeout 500ms", &script);
    run.exits(124).in_one_line().says("timed out").says("--timeout");
    assert_eq!((&report["timed_out"], &report["exit_code"]), (&json!(true), &json!(124)));
    assert_eq!(processes_naming(w.marker()), [0; 0]);
}

#[apply(both)]
fn a_command_that_ends_in_time_is_left_alone(w: &World) {
    w.inside("--timeout 1h", "exit 3").exits(3).quietly();
}

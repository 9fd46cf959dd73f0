//! Exit statuses, signals, and the sandbox's pid 1.

use aio_tests::*;
use rustix::process::Signal;

#[apply(both)]
fn the_status_is_the_commands_own(w: &World) {
    for code in [0, 1, 42, 255] {
        w.inside("", &format!("exit {code}")).exits(code).quietly();
    }
    w.inside("", "kill -TERM $$").exits(143);
    w.inside("", "kill -KILL $$").exits(137);
}

#[apply(both)]
fn orphans_are_reaped(w: &World) {
    // A zombie would keep its folder for ever.
    w.inside("", "orphan=$(sh -c 'true & echo $!'); while test -e /proc/$orphan; do :; done").ok();
}

#[apply(both)]
fn signals_are_forwarded(w: &World) {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::WINCH] {
        let script = format!("trap 'echo caught; exit 9' {}; sleep 600 & echo up; wait", signal.as_raw());
        w.start("", &script).awaits("up").signal(signal).finish().exits(9).shows("caught");
    }
    w.start("", "echo up; exec sleep 600").awaits("up").signal(Signal::TERM).finish().exits(143);
}

#[apply(both)]
fn the_command_inherits_the_callers_signal_settings_and_umask(w: &World) {
    let command = "grep -E '^(SigBlk|SigIgn|Umask)' /proc/self/status";
    for set_up in ["true", "umask 027; trap '' HUP"] {
        w.host(&format!("{set_up}; aio-run -- {command}"))
            .prints(w.host(&format!("{set_up}; {command}")).text());
    }
}

#[apply(both)]
fn the_run_ends_with_the_command_and_takes_its_children(w: &World) {
    w.inside("", &format!("setsid sh -c 'sleep 600; : {}' & echo done", w.marker())).prints("done");
    assert_eq!(processes_naming(w.marker()), [0; 0]);
}

#[apply(both)]
fn the_sandbox_dies_with_its_caller(w: &World) {
    let mut job =
        w.start("", &format!("trap '' TERM HUP; setsid sleep 600 & echo up; wait # {}", w.marker()));
    job.awaits("up").signal(Signal::KILL).finish().exits(137);
    eventually("no process is left", || processes_naming(w.marker()).is_empty());
}

#[apply(both)]
fn the_workload_cannot_stop_pid_1_or_see_the_hosts_processes(w: &World) {
    // The first step makes sure that pid 1 is the sandbox's.
    let script = r#"set -- /proc/[0-9]*; test "$*" = "/proc/1 /proc/$$"
        for name in TERM STOP KILL SEGV; do kill -$name 1; done; echo alive"#;
    w.inside("", script).prints("alive");
}

#[apply(both)]
fn signalling_its_own_group_does_not_reach_the_caller(w: &World) {
    w.host("aio-run -- sh -c 'kill -TERM 0' || echo survived $?").prints("survived 143");
}

#[apply(both)]
fn the_sandbox_is_first_in_line_for_the_oom_killer(w: &World) {
    w.inside("", "test $(cat /proc/self/oom_score_adj) -gt 0").ok();
}

#[apply(both)]
fn a_command_cannot_stop_its_caller(w: &World) {
    w.host("bash -mc \"aio-run -- sh -c 'kill -TSTP \\$\\$; echo on'; echo \\$?\"").prints("on\n0");
    let script =
        "bash -mc \"sh -c \\\"aio-run --timeout 1s -- kill -STOP 0; echo status \\\\\\$?\\\"; true\"";
    w.terminal(script).finish().shows("status 124");
}

#[apply(both)]
fn the_command_may_use_every_cpu_that_its_caller_may(w: &World) {
    let allowed = "grep Cpus_allowed_list /proc/self/status";
    w.inside("", allowed).prints(w.host(allowed).text());
}

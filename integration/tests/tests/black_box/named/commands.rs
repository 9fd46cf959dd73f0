//! `exec`: what commands share, their streams and terminal, and their limits.

use aio_tests::*;
use rustix::process::Signal;

use super::start;
use crate::cgroups::lacks_cgroups;
use crate::limits::USE_1_GB;

#[apply(both)]
fn commands_share_files_processes_and_localhost(w: &World) {
    start(w, "");
    w.exec(
        "box",
        "echo served > /tmp/page; python3 -m http.server -b 127.0.0.1 -d /tmp 8000 & echo $! > ~/pid",
    )
    .ok();
    let fetch = "import urllib.request as r; print(r.urlopen('http://localhost:8000/page').read().decode())";
    eventually("the server answers", || {
        w.exec("box", &format!("python3 -c \"{fetch}\"")).stdout == "served\n\n"
    });
    w.exec("box", "tr '\\0' ' ' < /proc/$(cat ~/pid)/cmdline").shows("http.server");
    // What it writes after its `exec` has returned goes to the log.
    eventually("the request is logged", || w.host("aio-run logs box").stdout.contains("GET /page"));
}

#[apply(both)]
fn the_status_and_the_streams_are_the_commands(w: &World) {
    start(w, "");
    w.exec("box", "echo out; echo err >&2; exit 7").exits(7).shows("out").says("err");
    w.exec("box", "kill -TERM $$").exits(143);
    w.host("aio-run exec box -- no-such-program").refused(127, "command not found");
    w.host("aio-run exec box -- ./README").refused(126, "cannot execute");
    w.host("head -c 5M /dev/urandom > ../data; cat ../data | aio-run exec box -- cat | cmp - ../data").ok();
    w.host("aio-run exec box -- cat < ../data > ../copy; cmp ../data ../copy").ok();
    w.host("(aio-run exec box -- yes || echo $? >&2) | head -1").prints("y").says("141");
    w.host("aio-run exec box -- sh -c 'echo $#' - $(seq 60000)").prints("60000");
    w.host("echo 'echo $0' | SHELL=/bin/other aio-run exec box").shows("sh");
}

#[apply(both)]
fn parallel_commands_do_not_mix(w: &World) {
    start(w, "");
    // None can end before all have started.
    let script = "touch /tmp/$0; until [ $(ls /tmp | wc -l) = 20 ]; do sleep 0.05; done; echo $0";
    let all =
        format!("for n in $(seq 20); do aio-run exec box -- sh -c '{script}' $n > ../out-$n & done; wait");
    w.host(&format!("{all}; for n in $(seq 20); do test $(cat ../out-$n) = $n; done")).ok();
}

#[apply(both)]
fn the_folder_and_the_variables_are_the_sandboxs_unless_given(w: &World) {
    w.host("KEPT=first aio-run start box -e KEPT").ok();
    let show = "sh -c 'echo $PWD $KEPT ${MORE-}'";
    let project = w.path("project");
    w.host(&format!("cd src; KEPT=later MORE=no aio-run exec box -- {show}"))
        .prints(&format!("{project}/src first"));
    w.host(&format!("cd /; MORE=yes aio-run exec box -e MORE -e KEPT=x -- {show}"))
        .prints(&format!("{project} x yes"));
    w.host("aio-run exec box -w src -- ls").prints("main.txt");
    w.host("aio-run exec box -w /nowhere -- ls").refused(125, "cannot enter /nowhere");
}

#[apply(both)]
fn a_time_out_ends_all_of_that_command_and_no_other(w: &World) {
    start(w, "");
    w.exec("box", &format!("{} &", sleeper(w, "other"))).ok();
    let [plain, daemon] = ["plain", "daemon"].map(|label| sleeper(w, label));
    let script = format!("trap '' TERM; (setsid {daemon} &); while :; do {plain} & sleep 0.1; done");
    let mut job = w.start("exec box --timeout 2s --report ../report", &script);
    eventually("they run", || ["other", "plain", "daemon"].iter().all(|label| is_sleeping(w, label)));
    job.finish().exits(124).says("timed out after 2s");
    assert_eq!(["other", "plain", "daemon"].map(|label| is_sleeping(w, label)), [true, false, false]);
    assert_eq!(w.host("cat ../report").json()["timed_out"], true);
}

#[apply(both)]
fn a_time_out_catches_a_process_that_keeps_changing_its_id(w: &World) {
    start(w, "");
    let hop = "import os\nwhile not os.fork(): os.setsid()";
    w.exec("box --timeout 1s", &format!("python3 -c '{hop}'; sleep 600")).exits(124);
    w.exec("box", "grep -l python /proc/[0-9]*/comm || echo none").prints("none");
}

#[apply(both)]
fn a_command_that_attacks_its_keeper_only_ends_itself(w: &World) {
    start(w, "");
    w.exec("box", &format!("{} &", sleeper(w, "other"))).ok();
    for signal in ["KILL", "STOP"] {
        w.exec(
            "box --timeout 60s",
            &format!("(setsid {} &); sleep 0.2; kill -{signal} $PPID; sleep 600", sleeper(w, "own")),
        )
        .exits(137);
        eventually("its processes are gone", || !is_sleeping(w, "own"));
    }
    assert!(is_sleeping(w, "other"));
    w.exec("box", "kill -KILL -1; sleep 600").exits(137);
    w.exec("box", "echo alive").prints("alive");
}

#[apply(both)]
fn signals_reach_the_command_and_a_killed_caller_takes_it_along(w: &World) {
    start(w, "");
    let mut job =
        w.start("exec box", "trap 'echo caught; exit 3' TERM; echo up; while :; do sleep 0.05; done");
    job.awaits("up").signal(Signal::TERM).finish().exits(3).shows("caught");
    let mut job = w.start("exec box", &format!("(setsid {} &); sleep 600", sleeper(w, "own")));
    eventually("it runs", || is_sleeping(w, "own"));
    job.signal(Signal::KILL).finish().exits(137);
    eventually("it is gone", || !is_sleeping(w, "own"));
}

#[apply(both)]
fn the_time_limit_of_the_start_is_each_commands_default(w: &World) {
    start(w, "--timeout 300ms -- sleep 600");
    w.exec("box", "sleep 600").exits(124).says("0.3s");
    w.exec("box --timeout 60s", "sleep 0.5; echo done").prints("done");
    w.host("aio-run logs box").shows("timed out");
}

#[apply(both)]
fn running_out_of_memory_ends_one_command(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    w.set_env("XDG_RUNTIME_DIR", &format!("/run/user/{}", w.uid));
    start(w, "--memory 64M");
    w.exec("box", &format!("{} &", sleeper(w, "other"))).ok();
    w.exec("box --report ../report", USE_1_GB).exits(137).says("out of memory").says("64M");
    assert_eq!(w.host("cat ../report").json()["oom_killed"], true);
    w.exec("box", &format!("(sleep 0.2; {USE_1_GB}) &")).ok();
    eventually("the log says so", || {
        w.host("aio-run logs box").stdout.contains("background ran out of memory")
    });
    // Files in memory outlast their writer, so they must run out of room first.
    w.exec("box", "cd /tmp; seq 200000 | xargs touch 2> /dev/null").fails().says("/tmp is full");
    w.exec("box", "find /tmp -type f -delete; cat /dev/zero > /tmp/fill").fails().says("/tmp is full");
    w.exec("box", "cat /dev/zero > /dev/shm/fill").fails().never_mentions("out of memory");
    w.exec("box --report ../report", "echo alive").quietly().prints("alive");
    assert_eq!(w.host("cat ../report").json()["oom_killed"], false);
    assert!(is_sleeping(w, "other"));
}

#[apply(both)]
fn a_hint_goes_to_the_command_that_earned_it(w: &World) {
    start(w, "");
    w.exec("box", "getent hosts name.invalid").fails().says("network");
    w.exec("box", "false").exits(1).quietly();
}

#[apply(both)]
fn a_shell_has_a_terminal_with_its_size_and_job_control(w: &World) {
    start(w, "");
    let mut job = w.terminal("TERM=vt100 aio-run exec box -e 'PS1=in> ' -- bash --norc --noediting -i");
    job.awaits("in> ").send("echo $TERM $(stty size)\n").awaits("vt100 24 200");
    job.resize(30, 90)
        .send("until [ \"$(stty size)\" = '30 90' ]; do sleep 0.02; done; echo re$((1+1))\n")
        .awaits("re2");
    job.send("sh -c 'echo up$((1+1)); exec sleep 600'\n").awaits("up2").send("\x1a").awaits("Stopped");
    job.send("kill -KILL %1; wait; (sleep 0.3; echo late$((1+1))) & disown; exit 5\n").finish().exits(5);
    eventually("its child's output is logged", || w.host("aio-run logs box").stdout.contains("late2"));
}

#[apply(both)]
fn a_command_that_blinds_pid_1_ends_the_sandbox_and_itself(w: &World) {
    start(w, "");
    w.exec("box", &format!("prlimit --pid 1 --nofile=3:3; {} & sleep 0.2; kill -9 $PPID", sleeper(w, "own")))
        .fails();
    eventually("its processes are gone", || !is_sleeping(w, "own"));
}

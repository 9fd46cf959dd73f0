//! `aio-mcp catalog run`.

use aio_tests::*;
use rustix::process::Signal;

use super::{never_runs, prepare};
use crate::client::{Desk, says};

#[apply(both)]
fn a_run_is_throw_away_offline_and_audited(w: &Desk) {
    prepare(w);
    w.host(
        "define a 1 -e TOKEN -e TZ; define none 1 --entrypoint ''; define args 1 --entrypoint 'printf [%s]'",
    )
    .ok();
    w.inside("", "echo pending > new").ok();
    w.write("aio.toml", "workspace = 'none'");
    w.keeps("$PROJECT", || {
        let script = "cat README new - && echo x > README && touch /tmp/made && ls /sys/class/net && exit 3";
        w.host(&format!("echo typed | catalog run a -- '{script}'"))
            .exits(3)
            .shows("hello\npending\ntyped\nlo\n");
    });
    w.host("catalog run a -- 'cat README; test ! -e /tmp/made'").prints("hello");
    w.host("TOKEN=hunter2-secret TZ=UTC LANG=de catalog run a -- 'echo $TOKEN $TZ $LANG $TERM $LC_ALL'")
        .prints("hunter2-secret UTC");
    let [call, result] = &w.records("-n 2")[..] else { panic!("expected two records") };
    let shown = w.host("catalog show a --json").json();
    for key in ["name", "version", "digest", "image", "signer"] {
        assert!(
            call["definition"][key].is_string() && call["definition"][key] == shown[key],
            "{key} in {call}"
        );
    }
    says(&call["arguments"]["command"], "echo $TOKEN");
    assert_eq!(
        (&result["request_id"], &result["result"]["stdout"]),
        (&call["request_id"], &json!("[secret] UTC\n"))
    );

    w.host("catalog run a -- printf '[%s]' 'a b' '$HOME;'").prints("[a b][$HOME;]");
    w.host("catalog run args -- 'a b' -k $'\\xff' | od -An -c | tr -d ' '").prints("[ab][-k][377]");
    w.host("catalog run none -- 'echo a b | wc -w'").prints("2");
    w.host("catalog run none -- missing").exits(127);
    w.host("catalog run a").refused(125, "needs a command");
    never_runs(w, "a@2", "there is no a@2");
    says(&w.records("--denied -n 1")[0]["reason"], "there is no a@2");
    w.host("aio-mcp audit --verify").ok();

    w.host("define keeps 1 --workspace review; catalog run keeps -- 'echo kept > kept'").ok();
    w.host("test ! -e kept; aio-run diff").ok().shows("+kept");
}

#[apply(both)]
fn output_time_and_memory_are_limited_and_no_run_outlives_its_caller(w: &Desk) {
    prepare(w);
    w.host("define a 1; define brief 1 --timeout 0.2s; define small 1 --memory 16M").ok();
    let flood = w.host(
        "ulimit -d 60000; catalog run a -- 'echo first; yes | head -c 100000000; echo last; echo why >&2'",
    );
    flood.ok().shows("bytes omitted").says("why").says("cut to 64 KB");
    assert!(flood.stdout.starts_with("first\n") && flood.stdout.ends_with("last\n"));
    assert!((60_000..=64_000).contains(&(flood.stdout.len() + flood.stderr.len())));
    w.host("catalog run a -- 'head -c 65536 /dev/zero' | wc -c").prints("65536");
    w.host("catalog run a -- yes | head -1").exits(141);

    w.host("catalog run brief -- sleep 600").exits(124).says("timed out");
    assert_eq!(w.records("-n 1")[0]["result"]["timed_out"], true);
    if w.cgroup_obstacle().is_none() {
        w.host("catalog run small -- tail /dev/zero").exits(137).says("out of memory");
        assert_eq!(w.records("-n 1")[0]["result"]["oom_killed"], true);
    }

    let mut job = w.start_host("exec catalog run a -- 'trap \"exit 7\" TERM; echo ready; sleep 600 & wait'");
    job.awaits("ready").signal(Signal::TERM).finish().exits(7);
    let mut job = w.terminal("exec catalog run a -- 'trap \"exit 8\" INT; echo ready; sleep 600 & wait'");
    job.awaits("ready").send("\x03").finish().exits(8);
    let mut job = w.start_host(&format!("exec catalog run a -- {}", sleeper(w, "hand")));
    eventually("it sleeps", || is_sleeping(w, "hand"));
    job.signal(Signal::KILL).finish().exits(137);
    eventually("it has ended", || !is_sleeping(w, "hand"));
}

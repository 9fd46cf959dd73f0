//! A server, its sandbox, and `aio-mcp call`.

use aio_tests::*;
use rustix::process::Signal;

use crate::client::{Client, Desk, says};

const STATES: &str = "aio-run list --json | jq -r '.[].state'";

#[apply(both)]
fn work_outlasts_the_server_and_its_processes_do_not(w: &Desk) {
    for (round, signal) in [None, Some(Signal::TERM), Some(Signal::KILL), None].into_iter().enumerate() {
        let mut client = w.serve("");
        assert_eq!(client.output("echo x >> work; wc -l < work"), (round + 1).to_string());
        client.call("shell_execute", json!({"command": sleeper(w, "job"), "background": true}));
        client.run(&format!("{} &> /dev/null &", sleeper(w, "left")));
        eventually("they sleep", || is_sleeping(w, "job") && is_sleeping(w, "left"));
        signal.map(|signal| client.job.signal(signal));
        client.job.finish().exits(if signal == Some(Signal::KILL) { 137 } else { 0 });
        eventually("they are gone", || !is_sleeping(w, "job") && !is_sleeping(w, "left"));
        w.host(STATES).prints(if signal == Some(Signal::KILL) { "running" } else { "stopped" });
    }
    w.host("aio-mcp audit --verify; aio-run apply; wc -l < work").shows("\n4");
}

#[apply(both)]
fn a_sandbox_that_has_died_is_restarted_with_its_files(w: &Desk) {
    let mut client = w.serve("");
    client.run("echo kept > file; export A=a");
    for (tool, arguments) in [
        ("shell_execute", json!({"command": "test $A = a && cat file"})),
        ("file_read", json!({"path": "file"})),
    ] {
        let call = client.begin("shell_execute", json!({"command": sleeper(w, "job")}));
        eventually("it sleeps", || is_sleeping(w, "job"));
        w.host("kill -KILL $(aio-run list --json | jq '.[0].pid')").ok();
        assert_eq!(client.result(call)["exit_code"], 137);
        let result = client.call(tool, arguments);
        says(&result, "kept");
        says(&result["notes"], "restarted with its files");
    }
    w.host("aio-run discard").ok();
    says(&client.run("cat file")["notes"], "user restarted");
}

#[apply(both)]
fn a_sandbox_that_is_named_is_shared_and_left_running(w: &Desk) {
    w.host("aio-run start box -e A=a; aio-run exec box -- touch /tmp/there").ok();
    let mut client = w.serve("--sandbox box");
    assert_eq!(client.output("echo $A /tmp/t*"), "a /tmp/there");
    client.job.finish().ok();
    w.host(STATES).prints("running");
    let mut client = w.serve("--sandbox box -- --pids 99");
    client.fails("file_list", json!({}), "running with other settings (the options)");
    w.host("aio-run stop box").ok();
    assert_eq!(client.call("sandbox_context", json!({}))["limits"]["processes"], 99);
}

#[apply(both)]
fn new_options_take_effect_and_keep_the_files(w: &Desk) {
    for (value, flags, expected) in [("one", "-- -e A", "one"), ("two", "-- -e A", "two"), ("two", "", "")] {
        w.set_env("A", value);
        let mut client = w.serve(flags);
        assert_eq!(client.output("echo x | tee -a ~/kept >> kept; echo $A"), expected);
        client.job.finish().ok();
    }
    for (flags, cause) in [
        ("--user 5", "another user"),
        ("--workspace read", "--workspace"),
        ("--bogus", "--bogus"),
        ("--allow @nope", "@nope"),
    ] {
        w.connect(&format!("-- {flags}")).job.finish().fails().says(cause);
    }
    assert_eq!(w.serve("").output("cat kept ~/kept | wc -l"), "6");
}

#[apply(both)]
fn calls_from_a_terminal_share_one_shell(w: &Desk) {
    let call = |tool: &str, arguments: &str| w.host(&format!("aio-mcp call {tool} '{arguments}'"));
    call("shell_execute", r#"{"command": "cd src"}"#).ok().quietly();
    let job =
        call("shell_execute", r#"{"command": "cat main.txt -", "background": true}"#).json()["job"].clone();
    call("shell_input", &format!(r#"{{"job": {job}, "text": "typed"}}"#)).shows("typed");
    call("file_read", r#"{"path": "main.txt"}"#).shows("code");
    call("file_read", r#"{"path": "absent"}"#).refused(1, "absent");
    call("file_read", "{path}").refused(1, "not JSON");
    call("nope", "{}").refused(1, "no tool");
    w.host("aio-mcp call").shows("shell_execute");
    w.host("aio-run remove --force $(ls $AIO_HOME/sandboxes)").ok();
    eventually("its server ends", || w.records("--event server").len() == 2);

    let mut client = w.serve("");
    client.run("export A=shared");
    let mut later = w.serve("");
    later.run("true");
    later.job.finish().ok();
    call("shell_execute", r#"{"command": "echo $A"}"#).shows("shared");
}

#[apply(both)]
fn a_server_that_call_has_left_gives_way_to_other_options(w: &Desk) {
    w.host("aio-mcp call sandbox_context").ok();
    assert_eq!(w.serve("-- -e A=a").output("echo $A"), "a");
    w.host("aio-run remove --force $(ls $AIO_HOME/sandboxes)").ok();
}

#[apply(both)]
fn each_start_follows_the_project_the_variables_and_the_folder(w: &Desk) {
    let state = |prefix: &str| {
        let mut client = Client::of(w.start_host(&format!("{prefix} exec aio-mcp serve -- -e 'T_*'")));
        client.initialize("2025-11-25");
        let network = client.call("sandbox_context", json!({}))["network"].clone();
        let seen = client.output("echo ${T_A-unset} ${PWD##*/}");
        client.job.finish().ok();
        format!("{seen} {} {}", network["mode"], network["allow"])
    };
    w.host("echo 'allow = [\"one.invalid\", \"two.invalid\"]' > aio.toml; aio-run trust").ok();
    assert_eq!(state("cd src; T_A=a"), r#"a src "restricted" ["one.invalid","two.invalid"]"#);
    w.host("name=$(ls $AIO_HOME/sandboxes); aio-run deny $name one.invalid; aio-run allow $name own.invalid")
        .ok();
    assert_eq!(state("T_A=b"), r#"b project "restricted" ["two.invalid","own.invalid"]"#);
    w.host("aio-run trust --revoke").ok();
    assert_eq!(state(""), r#"unset project "restricted" ["own.invalid"]"#);
}

#[apply(both)]
fn servers_that_start_together_share_one_sandbox(w: &Desk) {
    let mut clients = [(); 4].map(|()| w.connect(""));
    for (count, client) in (1..).zip(&mut clients) {
        client.initialize("2025-11-25");
        assert_eq!(client.output("echo >> /tmp/all; wc -l < /tmp/all"), format!("{count}"));
    }
}

#[apply(both)]
fn a_server_that_writes_through_never_shares_the_sandbox_for_review(w: &Desk) {
    let (mut reviewed, mut direct) = (w.serve(""), w.serve("-- --workspace write"));
    reviewed.run("touch pending");
    direct.run("touch written");
    says(&direct.run("git config a.b c")["notes"], "git's config");
    says(&direct.call("sandbox_checkpoint", json!({"tag": "a"}))["notes"], "does not hold the project");
    w.host(r#"aio-mcp call shell_execute '{"command": "touch called"}' > /dev/null; ls"#)
        .prints("README\nsrc\nwritten");
}

#[apply(user_only)]
fn each_spelling_of_a_mode_that_cannot_share_the_sandbox_gets_its_own(w: &Desk) {
    let mut reviewed = w.serve("");
    reviewed.run("touch pending ~/copy");
    for (options, ending) in [("--workspace none", "-none"), ("--workspace read --workspace=Write", "-write")]
    {
        let mut other = w.serve(&format!("-- {options}"));
        says(&other.call("sandbox_context", json!({}))["sandbox"], ending);
        assert_eq!(other.output("test -e ~/copy || test -e pending || echo apart"), "apart");
    }
    assert_eq!(reviewed.output("ls pending"), "pending");
}

#[apply(both)]
fn a_misspelt_option_is_refused_at_once(w: &Desk) {
    w.host("aio-mcp install claude -- --alow @pip").refused(1, "--alow");
    w.host("aio-mcp install claude -- --memory lots").refused(1, "lots");
    w.host("test ! -e ~/.claude.json; aio-mcp serve -- --alow @pip < <(sleep 100 2>&-)").refused(1, "--alow");
}

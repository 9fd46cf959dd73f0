//! The policy in a running server. Its rules are tested in their own crate.

use aio_tests::*;
use rustix::process::Signal;

use crate::client::{Desk, says};

#[apply(both)]
fn by_default_only_publishing_is_refused(w: &Desk) {
    let mut client = w.serve("");
    client.output("git init -q --bare /tmp/far; echo git push");
    let push = json!({"command": "touch /tmp/ran; env A=b sh -c 'git push -q /tmp/far main'"});
    client.fails("shell_execute", push.clone(), "aio-mcp config set git.remote_write true");
    client.output("test ! -e /tmp/ran");
    let shell = client.call("shell_execute", json!({"command": "bash", "background": true}));
    client.fails("shell_input", json!({"job": shell["job"], "text": "npm publish\n"}), "publish");
    w.host("aio-mcp config set git.remote_write true; aio-mcp config").ok().shows("policy.toml");
    assert_eq!(client.call("shell_execute", push)["exit_code"], 0);
    assert_eq!(w.records("--denied").len(), 2);
}

#[apply(both)]
fn the_file_is_followed_and_a_broken_edit_changes_nothing(w: &Desk) {
    w.write("../policy.json", r#"{"default": "deny", "rules": [{"action": "allow", "tool": "sandbox_*"}]}"#);
    let (mut client, read) = (w.serve("--policy ../policy.json"), json!({"path": "src/../README"}));
    client.fails("file_read", read.clone(), "by the policy");
    w.host("echo '{\"default\": \"allow\",' > ../policy.json").ok();
    client.fails("file_read", read.clone(), "by the policy");
    says(&client.call("sandbox_context", json!({}))["policy"]["problem"], "policy.json");
    w.write(
        "../policy.json",
        r#"{"rules": [{"action": "deny", "tool": "file_*", "when": {"path": {"glob": "README"}}}]}"#,
    );
    client.fails("file_read", read, "by the policy");
    client.call("file_read", json!({"path": "src/main.txt"}));
    let before = w.records("--event policy").len();
    client.job.signal(Signal::HUP);
    eventually("it reloads", || w.records("--event policy").len() > before);
    client.job.finish().ok().says("the policy stays as it was");
}

#[apply(both)]
fn guarded_runs_only_what_is_listed(w: &Desk) {
    let mut client = w.serve("--policy guarded");
    assert_eq!(client.output("git status -s; cat README | wc -l"), "1");
    for command in ["python3 -c 1", "find . -exec ls {} +", "$(echo ls)", "cat <(ls)"] {
        client.fails("shell_execute", json!({"command": command}), "by the policy");
    }
}

#[apply(both)]
fn a_policy_that_is_broken_or_in_the_agents_reach_stops_the_start(w: &Desk) {
    w.write("policy.toml", "default = 'allow'");
    w.write("../bad.toml", "\ndefualt = 'deny'");
    w.connect("--policy ../bad.toml").job.finish().refused(1, "line 2");
    w.connect("--policy policy.toml -- --workspace write")
        .job
        .finish()
        .fails()
        .says("can write to the policy");
}

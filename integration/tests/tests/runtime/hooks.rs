//! The six hooks.

use aio_tests::*;
use serde_json::Value;

const STAGES: [&str; 6] =
    ["prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"];

/// The script starts in a folder that is `$IMAGE/tmp` from either side. `$0` is the stage.
fn hook<'a>(b: &'a Bundle, stage: &str, script: &str) -> &'a Bundle {
    let root = if stage == "startContainer" { String::new() } else { b.path("bundle/rootfs") };
    b.push(
        &format!("/hooks/{stage}"),
        json!({
            "path": format!("{root}/bin/sh"),
            "args": ["sh", "-ec", format!("cd {root}/tmp; {script}"), stage],
            "env": [format!("PATH={root}/bin")],
        }),
    )
}

fn recorded(b: &Bundle, file: &str) -> Outcome {
    b.host(&format!("cat $IMAGE/tmp/{file}"))
}

#[apply(both)]
fn hooks_run_in_order_and_with_their_command(b: &Bundle) {
    for stage in STAGES {
        hook(b, stage, "echo $0 >> order");
    }
    hook(b, "createRuntime", "echo second >> order");
    let mut expected = String::from("prestart\ncreateRuntime\nsecond\ncreateContainer");
    recorded(b.create(), "order").prints(&expected);
    for (command, stages) in [("start", "\nstartContainer\npoststart"), ("delete -f", "\npoststop")] {
        b.runtime(&format!("{command} $ID")).ok();
        expected += stages;
        recorded(b, "order").prints(&expected);
    }
    b.host("rm $IMAGE/tmp/order").ok();
    b.run("grep -q startContainer /tmp/order").ok();
    recorded(b, "order").prints(&expected);
}

#[apply(both)]
fn each_hook_reads_the_state(b: &Bundle) {
    for stage in STAGES {
        hook(b, stage, "cat > $0");
    }
    let pid = b.set("/annotations", json!({"key": "value"})).create().pid();
    b.host("$RT start $ID; $RT delete -f $ID").ok();
    let statuses = ["creating", "creating", "creating", "created", "running", "stopped"];
    for (stage, status) in STAGES.into_iter().zip(statuses) {
        let state = recorded(b, stage).json();
        assert_eq!(state["status"], status, "{stage}");
        assert_eq!((&state["id"], &state["bundle"]), (&json!(b.id()), &json!(b.path("bundle"))), "{stage}");
        assert_eq!(state["annotations"]["key"], "value", "{stage}");
        assert!(state["ociVersion"].is_string(), "{stage}");
        // The specification gives a hook inside the container the pid as it is seen there.
        let pids: &[Value] = match stage {
            "createContainer" | "startContainer" => &[json!(1), json!(pid)],
            "poststop" => &[json!(null), json!(0), json!(pid)],
            _ => &[json!(pid)],
        };
        assert!(pids.contains(&state["pid"]), "{stage}: {state}");
    }
}

#[apply(both)]
fn each_hook_runs_in_its_namespaces(b: &Bundle) {
    for stage in STAGES {
        hook(b, stage, "readlink /proc/self/ns/net > $0");
    }
    let (inside, outside) = (b.run("readlink /proc/self/ns/net"), b.host("readlink /proc/self/ns/net"));
    for stage in STAGES {
        recorded(b, stage).prints(if stage.ends_with("Container") { inside.text() } else { outside.text() });
    }
}

/// This is how device plug-ins add their libraries.
#[apply(both)]
fn a_mount_by_a_create_container_hook_is_in_the_container(b: &Bundle) {
    hook(b, "createContainer", &format!("test -c ../dev/null; mount --bind {} ../etc", b.path("outside")));
    b.set("/root/readonly", json!(true)).run("cat /etc/canary").prints("canary");
}

#[apply(both)]
fn a_hook_gets_its_own_environment_and_its_output_stays_out(b: &Bundle) {
    b.set_env("TOKEN", "planted");
    hook(b, "createRuntime", "env > env; echo noise; head -c 200000 /dev/zero");
    b.push("/hooks/createRuntime/0/env", json!("OWN=1")).run("echo ran").prints("ran");
    recorded(b, "env").shows("OWN=1").never_mentions("planted");
}

#[apply(both)]
fn a_hook_need_not_read_a_large_state(b: &Bundle) {
    hook(b, "createRuntime", "true").set("/annotations/large", json!("x".repeat(200_000)));
    b.run("echo ran").prints("ran");
}

#[apply(both)]
fn a_failing_hook_stops_the_container_and_poststop_still_runs(b: &Bundle) {
    for stage in &STAGES[..4] {
        b.set("/hooks", json!({}));
        hook(hook(b, stage, "echo the reason >&2; exit 3"), stage, "touch later");
        hook(b, "poststop", "touch cleaned").run("echo ran").rejected(stage).says("the reason");
        b.host("cd $IMAGE/tmp; rm cleaned; test ! -e later").ok();
        b.is_clean();
    }
}

#[apply(both)]
fn a_failing_poststart_hook_stops_the_container(b: &Bundle) {
    hook(b, "poststart", "exit 3").detached("run -d $ID").rejected("poststart");
    eventually("the container is stopped", || b.processes().is_empty());
}

#[apply(both)]
fn a_failing_poststop_hook_is_a_warning_to_a_forced_delete_and_the_next_runs(b: &Bundle) {
    hook(hook(b, "poststop", "exit 3"), "poststop", "echo ran > later").create();
    b.runtime("delete --force $ID").ok().says("poststop");
    recorded(b, "later").prints("ran");
    b.is_clean();
}

#[apply(both)]
fn a_hook_that_outlasts_its_timeout_is_ended(b: &Bundle) {
    hook(b, "createRuntime", "while :; do usleep 10000; done")
        .set("/hooks/createRuntime/0/timeout", json!(1));
    b.run("echo ran").rejected("createRuntime");
    assert_eq!(processes_naming(b.marker()), [0; 0]);
    b.is_clean();
}

#[apply(both)]
fn a_hook_that_cannot_start_is_named(b: &Bundle) {
    b.set("/hooks/prestart", json!([{"path": "/absent/hook"}])).run("echo ran").rejected("/absent/hook");
    b.is_clean();
}

#[apply(both)]
fn the_runtimes_own_hooks_run_in_the_bundle(b: &Bundle) {
    let hook = json!([{"path": "/bin/sh", "args": ["sh", "-c", "ls config.json >> notes"]}]);
    b.set("/hooks", json!({"createRuntime": hook, "poststart": hook, "poststop": hook})).create();
    b.host("(cd /; $RT start $ID; $RT delete --force $ID); uniq -c notes | xargs").prints("3 config.json");
}

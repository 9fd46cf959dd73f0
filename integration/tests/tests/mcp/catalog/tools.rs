//! The `run_sandbox_` tools.

use aio_tests::*;
use rustix::process::Signal;
use serde_json::Value;

use super::prepare;
use crate::client::{Client, Desk, says};
use crate::sdks::clients::Sdk;
use crate::sdks::lend_sdks;

fn command(text: &str) -> Value {
    json!({"command": text})
}

#[track_caller]
fn stdout(client: &mut Client, name: &str, text: &str) -> String {
    let result = client.call(&format!("run_sandbox_{name}"), command(text));
    assert_eq!(result["exit_code"], 0, "{result}");
    result["stdout"].as_str().unwrap().into()
}

#[apply(both)]
fn a_tool_sees_the_latest_edits_and_is_checked_at_each_call(w: &Desk) {
    prepare(w);
    w.host("define sh.1 1 --description 'Our shell' -e TOKEN; define my-cat 1 --entrypoint 'cat README' --timeout 90").ok();
    w.set_env("TOKEN", "hunter2-secret");
    let mut client = w.serve("--catalog sh.1,my-cat@1 --catalog sh.1");
    let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
    let [.., shell, cat] = &tools.as_array().unwrap()[..] else { panic!("{tools}") };
    assert_eq!([&shell["name"], &cat["name"]], ["run_sandbox_sh_1", "run_sandbox_my_cat"]);
    says(&shell["description"], "Our shell");
    for words in ["box:1@sha256:", "timeout 1m 30s", "Network: none", "arguments for `cat README`"] {
        says(&cat["description"], words);
    }

    for text in ["one\n", "two\n"] {
        client.call("file_write", json!({"path": "a b", "content": text}));
        w.write("README", text);
        assert_eq!(stdout(&mut client, "my_cat", "'a b'"), text.repeat(2));
    }
    client.output("rm src/main.txt");
    assert_eq!(stdout(&mut client, "sh_1", "ls src; echo x > 'a b'; cat; echo $TOKEN"), "hunter2-secret\n");
    assert_eq!(client.output("cat 'a b'"), "two");
    w.host("aio-mcp audit --json --filter 'run_sandbox_*' -n 2")
        .ok()
        .shows("\"signer\":\"RW")
        .never_mentions("hunter2");
    let flood = client.call("run_sandbox_sh_1", command("seq 99999; head -c 99999 /dev/urandom >&2; exit 3"));
    let [out, err] = ["stdout", "stderr"].map(|stream| flood[stream].as_str().unwrap());
    assert!(out.starts_with("1\n") && out.ends_with("99999\n") && out.len() + err.len() <= 65536);
    assert_eq!((&flood["exit_code"], &flood["truncated"]), (&json!(3), &json!(true)));
    for (arguments, why) in [(command("a | b"), "needs a shell"), (json!({}), "missing field `command`")] {
        let answer =
            client.request("tools/call", json!({"name": "run_sandbox_my_cat", "arguments": arguments}));
        says(&answer["error"]["message"], why);
    }

    client.fails("run_sandbox_sh_1", command("true && git push"), "git.remote_write");
    w.host("aio-mcp config add commands.deny 'cat README secret'").ok();
    client.fails("run_sandbox_my_cat", command("secret"), "commands.deny");
    w.host("aio-mcp config deny run_sandbox_my_cat").ok();
    client.fails("run_sandbox_my_cat", command(""), "a rule denies");
    let inside = client.run("mcp-cli run_sandbox_sh_1 '{\"command\": \"true\"}'");
    says(&inside["stderr"], "cannot call run_sandbox_sh_1");

    w.host("define sh.1 2 --timeout 0.2s; define extra 1").ok();
    let late = client.call("run_sandbox_sh_1", command("sleep 600"));
    assert_eq!(
        [&late["exit_code"], &late["timed_out"], &late["definition"]],
        [&json!(124), &json!(true), &json!("sh.1@2")]
    );
    says(&late["notes"], "timeout 200ms");
    w.host("echo 'net = \"host\"' >> $AIO_HOME/catalog/sh.1/2/definition.toml").ok();
    client.fails("run_sandbox_sh_1", command("true"), "sh.1@2 is altered");
    assert_eq!(w.records("--denied -n 1")[0]["rule"], "catalog");
    w.host("aio-mcp serve --catalog sh.1").refused(1, "sh.1@2 is altered");
    w.host("aio-mcp serve --catalog extra,extra@1").refused(1, "both be run_sandbox_extra");

    // The user may call what this server does not offer, and its client may not.
    let call = w.host(r#"aio-mcp call run_sandbox_extra '{"command": "cat a?b"}'"#);
    assert_eq!(call.json()["stdout"], "two\n");
    let call = w.host(r#"aio-mcp call run_sandbox_sh_1 '{"command": "true"}' --catalog sh.1@1"#);
    assert_eq!(call.json()["definition"], "sh.1@1");
    let meta = json!({"aio/catalog": ["extra", null, true]});
    let answer = client.request(
        "tools/call",
        json!({"name": "run_sandbox_extra", "arguments": command("true"), "_meta": meta}),
    );
    says(&answer["error"]["message"], "there is no tool");
}

#[apply(user_only)]
fn a_tool_has_no_more_of_the_project_than_its_server(w: &Desk) {
    prepare(w);
    w.host("define a 1; define keeps 1 --workspace review; define writes 1 --workspace write; define shares 1 -v $PROJECT:/p:rw")
        .ok();
    w.inside("", "echo pending > README").ok();
    w.keeps("$PROJECT", || {
        for (mode, seen) in [("none", "absent\n"), ("read", "hello\n"), ("review", "hello\n")] {
            let mut client =
                w.serve(&format!("--sandbox {mode} --catalog a,writes,shares -- --workspace {mode}"));
            assert_eq!(stdout(&mut client, "a", "cat /sandbox/workspace/README || echo absent"), seen);
            client.fails("run_sandbox_writes", command("touch made"), &format!("--workspace {mode}"));
            client.fails("run_sandbox_shares", command("touch /p/made"), &format!("--workspace {mode}"));
            client
                .job
                .finish()
                .ok()
                .says("run_sandbox_writes will be refused")
                .says("run_sandbox_shares will be refused");
        }
    });
    w.host("aio-run start review; aio-run exec review -- sh -c 'echo agents > README'; aio-run stop review")
        .ok();
    w.host("catalog run a --changes-of review -- cat README").prints("agents");
    // A sandbox keeps its project, with its pins, wherever the server is started.
    w.host("aio-image import $IMAGE app:1 --workdir /app").ok();
    w.host("define a 2 --image app:1; echo 'catalog.a = \"1\"' > aio.toml; mkdir ../elsewhere")
        .ok()
        .says("/app");
    let call = |name: &str| {
        w.host(&format!(
            r#"cd ../elsewhere; aio-mcp call --sandbox review run_sandbox_{name} '{{"command": "true"}}'"#
        ))
    };
    assert_eq!(call("a").json()["definition"], "a@1");
    call("shares").says("--workspace review");
    let mut client = w.serve("--catalog a@2,keeps,writes -- --workspace write");
    let tools = client.request("tools/list", json!({}));
    says(&json!(tools.to_string()), "It starts in /app.");
    assert_eq!(stdout(&mut client, "a", "cd /sandbox/workspace; cat README; touch forgotten"), "hello\n");
    client.fails("run_sandbox_keeps", command("true"), "aio-mcp catalog run keeps@1");
    stdout(&mut client, "writes", "touch made");
    w.host("test -e made; test ! -e forgotten").ok();
    w.host("aio-mcp install claude --catalog keeps --dry-run")
        .ok()
        .shows("run_sandbox_keeps will be refused");
}

#[apply(user_only)]
fn runs_are_bounded_and_end_with_their_call_or_their_server(w: &Desk) {
    prepare(w);
    w.copy_program("aio-backend");
    w.host("define a 1; define missing 1 --backend oci:no-such-runtime").ok().says("not installed");
    let mut client = w.serve("--catalog a,missing");
    client.fails("run_sandbox_missing", command("true"), "no-such-runtime");
    let ids = Vec::from_iter(
        (0..17).map(|at| client.begin("run_sandbox_a", command(&sleeper(w, &at.to_string())))),
    );
    let sleeping = || Vec::from_iter((0..17).filter(|at| is_sleeping(w, &at.to_string())));
    eventually("16 sleep", || sleeping().len() == 16);
    client.output("true");
    let first = sleeping();
    assert_eq!(first.len(), 16);
    client.notify("cancelled", json!({"requestId": ids[first[0]]}));
    eventually("the last takes its place", || {
        let now = sleeping();
        now.len() == 16 && !now.contains(&first[0])
    });
    client.job.signal(Signal::KILL);
    eventually("all have ended", || sleeping().is_empty());
}

#[apply(user_only)]
fn install_gives_a_client_the_tools(w: &Desk) {
    prepare(w);
    w.set_env("AIO_CATALOG", "../team");
    w.host("define a 1 -e TOKEN; catalog submit --name b --version 1 --image box:1").ok();
    w.host("aio-mcp install claude --catalog b").refused(1, "b@1 is pending");
    w.host("aio-mcp install claude --catalog a; aio-mcp install codex --workspace write --catalog a").ok();
    w.host("cat ~/.codex/config.toml").ok().shows("env_vars = [\"TOKEN\"]");
    let words = w.host("cat ~/.claude.json").json()["mcpServers"]["aio"]["args"].take();
    let words = Vec::from_iter(words.as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    let mut client =
        Client::of(w.start_host(&format!("unset AIO_CATALOG; cd src; exec aio-mcp {}", words.join(" "))));
    client.initialize("2025-11-25");
    assert_eq!(stdout(&mut client, "a", "cat main.txt"), "code\n");
}

#[apply(user_with_admin)]
fn the_sdks_accept_the_tool_and_its_results(w: &Desk) {
    prepare(w);
    lend_sdks(w);
    w.host("define a 1").ok();
    w.set_env("AIO_MCP_TOKEN", w.marker());
    let mut server = w.start_host("exec aio-mcp serve --http 0 --catalog a 2>&1");
    let url = server.awaits("listening on ").line();
    for script in ["client.py", "client.ts"] {
        let Some(mut sdk) = Sdk::start(w, script, "auto", &url) else { return };
        assert_eq!(sdk.unused(|tool| tool.starts_with("run_sandbox_")), ["run_sandbox_a"]);
        sdk.call(
            "file_write",
            json!({"path": "check.sh", "content": format!("echo {script} $AIO_MCP_TOKEN")}),
        );
        assert_eq!(sdk.call("run_sandbox_a", command("sh check.sh"))["stdout"], format!("{script}\n"));
    }
}

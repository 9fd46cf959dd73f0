//! The tools' socket inside the sandbox, and `mcp-cli`.

use aio_tests::*;
use serde_json::Value;

use crate::client::{Client, Desk, says};

/// Sends its input to the socket, ends that, and prints all that comes back.
const TALK: &str = r#"python3 -c '
import socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect("/tmp/aio-mcp.sock")
try:
    line.sendall(sys.stdin.buffer.read())
    line.shutdown(socket.SHUT_WR)
except OSError:
    pass
for answer in line.makefile():
    print(answer, end="")'"#;

impl Client {
    #[track_caller]
    fn json(&mut self, command: &str) -> Value {
        self.output(command).parse().unwrap()
    }

    #[track_caller]
    fn is_told(&mut self, command: &str, why: &str) {
        let result = self.run(command);
        assert_eq!(result["exit_code"], 1, "{result}");
        says(&result["stderr"], why);
    }

    /// The answers, by their ids.
    fn talk(&mut self, lines: &str) -> Vec<Value> {
        self.call("file_write", json!({"path": "/tmp/lines", "content": lines}));
        let said = self.run(&format!("{TALK} < /tmp/lines"));
        let mut answers = Vec::from_iter(
            said["stdout"].as_str().unwrap().lines().map(|line| line.parse::<Value>().unwrap()),
        );
        answers.sort_by_key(|answer| answer["id"].as_u64());
        answers
    }
}

#[apply(both)]
fn a_script_calls_tools_from_its_own_folder(w: &Desk) {
    w.write("folder/seen", "x");
    let mut client = w.serve("");
    assert_eq!(client.json("mcp-cli ping"), json!({}));
    client.output("(cd folder; mcp-cli file_write path=42 content=true && mcp-cli file_write path=42 content=' x=1' append=true)");
    assert_eq!(client.output("cat folder/42"), "true x=1");
    says(&client.json("(cd folder; mcp-cli file_list)"), "seen");
    says(&client.json(r#"mcp-cli file_read '{"path": "folder/42"}'"#), "true x=1");
    let inner =
        client.json(r#"(cd folder; echo '{"command": "pwd; cd /; export X=1"}' | mcp-cli shell_execute -)"#);
    assert_eq!(inner["stdout"], format!("{}\n", w.path("project/folder")));
    assert_eq!(client.output("pwd; echo $X"), w.host("pwd").text());

    let found = client.json("mcp-cli discover");
    assert_eq!(
        (&found["components"]["shell"]["running"], &found["components"]["browser"]["running"]),
        (&json!(true), &json!(false))
    );
    let listed = client.output("mcp-cli | cut -d' ' -f1");
    assert_eq!(json!(Vec::from_iter(listed.lines())), found["tools"]);
    client.is_told("mcp-cli file_read nonsense", "mcp-cli: \"nonsense\" is neither NAME=VALUE nor");
    client.is_told("mcp-cli file_read path=absent", "absent");
    client.is_told("mcp-cli file_open", "only: file_read, ");
    client.is_told("mcp-cli events download --timeout 0.1s", "no event came in time");
    says(&client.output("mcp-cli file_write --help").into(), "append");
    client.is_told("mcp-cli events page", "only: page.load");

    let waiting = client.call(
        "shell_execute",
        json!({"command": "mcp-cli events file.change -n 1 2>&1 > /tmp/got", "background": true}),
    );
    client.awaits(&waiting, "following");
    client.output("echo > noticed");
    eventually("the event", || client.output("cat /tmp/got").contains("\"kind\":\"file.change\""));
}

#[apply(both)]
fn the_socket_has_the_same_policy_and_log_and_fewer_tools(w: &Desk) {
    w.write(
        "../policy.toml",
        "[[rules]]\naction = 'deny'\ntool = 'file_write'\nwhen.path.glob = 'guarded'\n",
    );
    let mut client = w.serve("--policy ../policy.toml");
    client.call("sandbox_checkpoint", json!({"tag": "first"}));
    client.output("mcp-cli file_write path=free content=x");
    client.is_told("mcp-cli file_write path=guarded content=x", "Refused by the policy (rules[0])");
    client.is_told(r#"X='git push'; mcp-cli shell_execute command="$X""#, "git.remote_write");
    for call in [
        "sandbox_restore tag=first",
        "file_transfer direction=download path=free",
        "package_install names='[\"jq\"]'",
    ] {
        client.is_told(&format!("mcp-cli {call}"), "a program in the sandbox cannot call");
    }
    assert_eq!(client.output("echo [fg]*"), "free");
    let mut calls = w.records("--event call");
    calls.retain(|call| call["via"] == "socket");
    let verdicts = Vec::from_iter(calls.iter().map(|call| call["verdict"].as_str().unwrap()));
    assert_eq!(verdicts, ["allowed", "denied", "denied", "denied", "denied", "denied"]);

    client.output("timeout 0.3 mcp-cli events 2>/dev/null; [ $? = 124 ]");
    w.host("aio-mcp config --policy ../policy.toml deny sandbox_context").ok();
    eventually("the policy to be reloaded", || w.records("--event policy").len() == 1);
    client.is_told("mcp-cli events", "Refused by the policy");
    says(&client.request("resources/read", json!({"uri": "aio://events"}))["error"], "Refused by the policy");
}

#[apply(both)]
fn each_line_gets_its_answer_or_its_error(w: &Desk) {
    let mut client = w.serve("");
    let lines = [
        "\u{feff}{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"shell_execute\", \"params\": {\"command\": \"sleep 0.3; echo late\"}}\r\n",
        "{nonsense",
        r#"{"id": 2, "method": "tools/call", "params": {"name": "file_list", "arguments": {"path": "/tmp"}}}"#,
        r#"{"id": 3, "method": "absent"}"#,
        r#"{"id": 4, "method": "file_read", "params": {"path": 1}}"#,
        r#"{"id": 5, "method": "ping", "params": [1]}"#,
        r#"{"method": "ping"}"#,
        r#"{"id": 6, "method": "ping"}"#,
    ];
    let answers = client.talk(&lines.join("\n"));
    let codes = Vec::from_iter(answers.iter().map(|answer| answer["error"]["code"].as_i64().unwrap_or(0)));
    assert_eq!(codes, [-32700, 0, 0, -32601, -32602, -32600, 0], "{answers:?}");
    assert_eq!(answers[1]["result"]["stdout"], "late\n");
    says(&answers[2]["result"]["structuredContent"], "aio-mcp.sock");
    says(&client.talk(&"x".repeat(3 << 20))[0]["error"], "larger than");
    let crowded = json!({"id": 1, "method": "ping", "params": {"all": vec![0; 2000]}});
    says(&client.talk(&crowded.to_string())[0]["error"], "more than 1024 values");
    let quoted = json!({"id": "one", "method": "ping", "params": {"all": r#"\",{"#.repeat(2000)}});
    assert_eq!(client.talk(&quoted.to_string())[0]["result"], json!({}));
    says(&client.talk(r#"{"id": [1], "method": "ping"}"#)[0]["error"], "an id is");

    let command = format!("mcp-cli shell_execute command=\"{}\"", sleeper(w, "left"));
    let caller = client.call("shell_execute", json!({"command": command, "background": true}));
    eventually("the command to run", || is_sleeping(w, "left"));
    client.call("shell_kill", json!({"job": caller["job"]}));
    eventually("the command to end with its caller", || !is_sleeping(w, "left"));
}

#[apply(both)]
fn the_socket_outlasts_a_restart_and_the_end_of_another_server(w: &Desk) {
    let ping = "AIO_MCP_SOCKET=/tmp/aio-mcp.sock mcp-cli ping";
    let leads_here = r#"[ "$(readlink /tmp/aio-mcp.sock)" = "$AIO_MCP_SOCKET" ]"#;
    let mut first = w.serve("--sandbox shared");
    first.call("sandbox_checkpoint", json!({"tag": "start"}));
    first.call("sandbox_restore", json!({"tag": "start"}));
    first.output(ping);
    first.output("rm /tmp/*");
    first.output(ping);
    let mut second = w.serve("--sandbox shared");
    second.output(leads_here);
    let job = first.json("mcp-cli shell_execute command='cat' background=true");
    assert_eq!(first.call("sandbox_context", json!({}))["jobs"][0]["job"], job["job"]);
    drop(second);
    eventually("the first server to take over", || first.run(leads_here)["exit_code"] == 0);
    w.host("aio-run stop shared && aio-run start shared").ok();
    eventually("the socket to be back", || w.host("aio-run exec shared -- mcp-cli ping").code == 0);
}

#[apply(user_only)]
fn a_subscriber_that_does_not_read_holds_up_nobody(w: &Desk) {
    const DEAF: &str = r#"python3 -uc '
import json, socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect("/tmp/aio-mcp.sock")
line.sendall(b"""{"id": 1, "method": "subscribe", "params": {"kinds": ["job.exit"]}}\n""")
lines = line.makefile()
print(lines.readline())
sys.stdin.readline()
print(next(event for event in map(json.loads, lines) if event["params"]["kind"] == "lost"))'"#;
    let mut client = w.serve("");
    let deaf = client.call("shell_execute", json!({"command": DEAF, "background": true}));
    client.awaits(&deaf, "kinds");
    for round in 0..15 {
        let arguments = json!({"command": format!(": {round}. {:200}", ""), "background": true});
        let calls = Vec::from_iter((0..40).map(|_| client.begin("shell_execute", arguments.clone())));
        calls.into_iter().for_each(|id| drop(client.result(id)));
        (0..40).for_each(|_| drop(client.event("job.exit", &format!(": {round}."))));
    }
    let told = client.call("shell_input", json!({"job": deaf["job"], "text": "\n"}));
    client.awaits(&told, "'count'");
}

#[apply(both)]
fn no_request_outlasts_the_sandbox_that_made_it(w: &Desk) {
    // It fills the connection, and keeps that open by sending the server its own end.
    const STUBBORN: &str = r#"python3 -uc '
import json, socket, time
line = socket.socket(socket.AF_UNIX)
line.connect("/tmp/aio-mcp.sock")
ask = lambda command: json.dumps({"method": "shell_execute", "params": {"command": command}}).encode() + b"\n"
line.sendall(ask("echo >> waiting; sleep 600") * 16 + ask("touch later") * 200)
socket.send_fds(line, [b"\n"], [line.fileno()])
print("sent")
time.sleep(600)'"#;
    let mut client = w.serve("--sandbox box");
    client.call("sandbox_checkpoint", json!({"tag": "clean"}));
    let begin = |client: &mut Client| {
        let job = client.call("shell_execute", json!({"command": STUBBORN, "background": true}));
        client.awaits(&job, "sent");
        eventually("its commands to run", || client.run("wc -l < waiting")["stdout"] == "16\n");
    };
    let await_ends = || {
        let count = |records: &[Value], is_it: fn(&&Value) -> bool| records.iter().filter(is_it).count();
        eventually("its calls to end", || {
            let all = w.records("--filter shell_execute");
            count(&all, |record| record["verdict"] == "allowed")
                == count(&all, |record| record["event"] == "result")
        })
    };
    begin(&mut client);
    client.call("sandbox_restore", json!({"tag": "clean"}));
    await_ends();
    assert_eq!(client.output("ls"), "README\nsrc");
    begin(&mut client);
    w.host("aio-run stop box").ok();
    await_ends();
    assert_eq!(w.host("aio-run exec box -- true").code, 125);
}

#[apply(both)]
fn calls_beyond_the_limit_are_refused_and_logged(w: &Desk) {
    let mut client = w.serve("");
    let many = "for n in $(seq 65); do mcp-cli shell_execute command='sleep 600' 2>&1 & done; wait";
    let job = client.call("shell_execute", json!({"command": many, "background": true}));
    client.awaits(&job, "64 calls from the sandbox are running");
    assert_eq!(w.records("--denied").len(), 1);
    client.call("shell_kill", json!({"job": job["job"]}));
    eventually("the calls to end", || client.run("mcp-cli file_list")["exit_code"] == 0);
}

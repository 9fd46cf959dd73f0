//! Events, as clients and the log get them.

use aio_tests::*;
use serde_json::Value;

use crate::client::{Client, Desk, says};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

impl Client {
    /// The next event of this kind whose data has `text`, as a log message.
    #[track_caller]
    pub fn event(&mut self, kind: &str, text: &str) -> Value {
        let is_it = |message: &Value| {
            let event = &message["params"]["data"];
            message["method"] == "notifications/message"
                && event["kind"] == kind
                && event["data"].to_string().contains(text)
        };
        self.receive(is_it)["params"]["data"].take()
    }

    fn call_traced(&mut self, tool: &str, arguments: Value) -> Value {
        let meta = json!({"traceparent": format!("00-{TRACE}-b7ad6b7169203331-01")});
        let id = self.send("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}));
        self.result(id)
    }
}

fn changed(w: &Desk, files: &[(&str, &str)]) -> Value {
    files
        .iter()
        .map(|(name, change)| json!({"path": w.path(&format!("project/{name}")), "change": change}))
        .collect()
}

#[apply(both)]
fn an_event_has_its_calls_ids_and_reaches_the_client_the_context_and_the_trace(w: &Desk) {
    let mut trace = w.start_host("exec aio-mcp trace --event event 2>&1");
    trace.awaits("following");
    let mut client = w.serve("");
    let job =
        client.call_traced("shell_execute", json!({"command": "read line; exit 3", "background": true}));
    client.call("shell_input", json!({"job": job["job"], "text": "\n"}));
    let exit = client.event("job.exit", "read line");
    assert_eq!((&exit["data"]["exit_code"], &exit["data"]["job"]), (&json!(3), &job["job"]));
    client.call_traced("file_write", json!({"path": "made", "content": "x"}));
    let change = client.event("file.change", "made");
    assert_eq!(change["data"]["files"], changed(w, &[("made", "written")]));

    let calls = w.records("--event call");
    for (event, call) in [(&exit, &calls[0]), (&change, &calls[2])] {
        assert_eq!(event["trace_id"], TRACE);
        assert_eq!((&event["context_id"], &event["request_id"]), (&call["context_id"], &call["request_id"]));
    }
    let context = client.call("sandbox_context", json!({}));
    assert_eq!(context["events"][0]["data"], exit["data"]);
    assert_eq!(context["events"][1]["trace_id"], TRACE);
    assert_eq!(
        (&context["browser"]["running"], &context["editor"]["running"]),
        (&json!(false), &json!(false))
    );
    trace.awaits("event job.exit").awaits("event file.change").awaits("made");
    assert_eq!(w.records(&format!("--event event --id {TRACE}")).len(), 2);
}

#[apply(both)]
fn whatever_writes_to_the_project_is_an_event(w: &Desk) {
    for options in ["", "-- --workspace write"] {
        ["old", "kept", "folder/old"].iter().for_each(|name| w.write(name, "x"));
        let mut client = w.serve(options);
        // It returns once the files that were there are known.
        assert_eq!(client.call("sandbox_context", json!({}))["events"], json!([]));
        client.output(
            "mkdir -p node_modules built; echo > built/CACHEDIR.TAG; echo > node_modules/x; cat kept",
        );
        client.call_traced("shell_execute", json!({"command": "echo y >> folder/old"}));
        let change = client.event("file.change", "");
        assert_eq!(change["data"]["files"], changed(w, &[("folder/old", "written")]));
        client.output("rm old");
        assert_eq!(
            client.event("file.change", "deleted")["data"]["files"],
            changed(w, &[("old", "deleted")])
        );

        let name = client.call("sandbox_context", json!({}))["sandbox"].as_str().unwrap().to_owned();
        w.host(&format!("aio-run exec {name} -- ln -s /usr link")).ok();
        let change = client.event("file.change", "link");
        assert_eq!(change["data"]["files"], changed(w, &[("link", "written")]));
        assert_eq!(change["trace_id"].as_str().unwrap().len(), 32);
        client.call("file_delete", json!({"path": "link"}));
        assert_eq!(
            client.event("file.change", "deleted")["data"]["files"],
            changed(w, &[("link", "deleted")])
        );
        client.call("file_write", json!({"path": "/tmp/outside", "content": ""}));
        client.event("file.change", "/tmp/outside");

        client.output("mkdir /tmp/many; (cd /tmp/many; seq 1500 | xargs touch); mv /tmp/many .");
        let mut total = 0;
        while total < 1500 {
            let change = client.event("file.change", "many");
            assert!(change["data"]["files"].as_array().unwrap().len() <= 200);
            total += change["data"]["total"].as_u64().unwrap();
        }
        assert!(client.call("sandbox_context", json!({})).to_string().len() < 6000);
    }
}

#[apply(both)]
fn the_newest_protocol_gets_events_by_listening(w: &Desk) {
    let mut client = w.connect("");
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let listed = client.request("resources/list", json!({"_meta": meta}));
    let uri = &listed["result"]["resources"][0]["uri"];
    client.send(
        "subscriptions/listen",
        json!({"notifications": {"resourceSubscriptions": [uri]}, "_meta": meta}),
    );
    client.receive(|message| message["method"] == "notifications/subscriptions/acknowledged");
    let arguments = json!({"command": "exit 4", "background": true});
    client.request("tools/call", json!({"name": "shell_execute", "arguments": arguments, "_meta": meta}));
    let update = client.receive(|message| message["method"] == "notifications/resources/updated");
    assert_eq!(update["params"]["_meta"]["aio/event"]["data"]["exit_code"], 4, "{update}");
    let read = client.request("resources/read", json!({"uri": uri, "_meta": meta}));
    says(&read["result"]["contents"][0]["text"], "job.exit");
    says(
        &client.request("resources/read", json!({"uri": "aio://other", "_meta": meta}))["error"],
        "aio://events",
    );
    assert_eq!(client.unread, [Value::Null; 0]);
}

#[apply(both)]
fn an_older_client_chooses_by_level_or_by_resource(w: &Desk) {
    let mut client = w.serve("");
    client.request("logging/setLevel", json!({"level": "warning"}));
    client.request("resources/subscribe", json!({"uri": "aio://events"}));
    client.output("mkfifo /tmp/end; cat /tmp/end &");
    client.output("echo > /tmp/end");
    let update = client.receive(|message| message["method"] == "notifications/resources/updated");
    assert_eq!(update["params"]["_meta"]["aio/event"]["kind"], "job.exit");
    client.request("resources/unsubscribe", json!({"uri": "aio://events"}));
    client.request("logging/setLevel", json!({"level": "info"}));
    client.output("mkfifo later");
    client.event("file.change", "later");
    client.request("ping", json!({}));
    assert_eq!(client.unread, [Value::Null; 0]);
}

#[apply(both)]
fn no_event_names_what_the_sandbox_cannot_see(w: &Desk) {
    w.write("covered/first", "");
    w.set_env("AIO_HOME", &w.path("project/state"));
    let mut client = w.serve(&format!("-- --workspace write --tmpfs {}", w.path("project/covered")));
    client.call("sandbox_context", json!({}));
    w.write("covered/second", "");
    w.write("src/seen", "");
    assert_eq!(client.event("file.change", "")["data"]["files"], changed(w, &[("src/seen", "written")]));
}

#[apply(user_only)]
fn an_http_client_that_does_not_read_its_events_can_still_call(w: &Desk) {
    const CLIENT: &str = r#"
import json, os, socket, sys, urllib.parse, urllib.request
url = urllib.parse.urlsplit(sys.argv[1])
headers = {"Authorization": "Bearer " + os.environ["AIO_MCP_TOKEN"], "Content-Type": "application/json",
           "Accept": "application/json, text/event-stream", "Host": url.netloc}
def post(**message):
    request = urllib.request.Request(url.geturl(), json.dumps({"jsonrpc": "2.0", **message}).encode(), headers)
    with urllib.request.urlopen(request) as answer:
        return answer.headers, answer.read()
hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "deaf", "version": "1"}}
headers["Mcp-Session-Id"] = post(id=0, method="initialize", params=hello)[0]["Mcp-Session-Id"]
post(method="notifications/initialized")
stream = socket.socket()
stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
stream.connect((url.hostname, url.port))
stream.sendall("".join(["GET /mcp HTTP/1.1\r\n", *(f"{name}: {value}\r\n" for name, value in headers.items()), "\r\n"]).encode())
write = {"name": "file_write", "arguments": {"path": "/tmp/" + ("\1" * 200 + "/") * 16 + "x", "content": ""}}
print(sum(b"size" in post(id=number, method="tools/call", params=write)[1] for number in range(1, 601)), stream.recv(12))
"#;
    w.write("../deaf.py", CLIENT);
    let (_server, url) = crate::sdks::serve_http(w);
    w.host(&format!("python3 ../deaf.py {url}")).ok().shows("600 b'HTTP/1.1 200'");
}

//! The protocol's versions, the list of tools, and bad messages.

use aio_tests::*;

use crate::client::{Desk, says};

#[apply(both)]
fn the_three_versions_list_and_call_tools(w: &Desk) {
    for version in ["2025-06-18", "2025-11-25"] {
        let mut client = w.connect("");
        assert_eq!(client.initialize(version)["result"]["protocolVersion"], version);
        assert_eq!(client.output("echo hi"), "hi");
        client.job.finish().ok();
    }
    let mut client = w.connect("");
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    says(
        &client.request("server/discover", json!({"_meta": meta}))["result"]["supportedVersions"],
        "2026-07-28",
    );
    let called = client
        .request("tools/call", json!({"name": "file_read", "arguments": {"path": "README"}, "_meta": meta}));
    assert_eq!(called["result"]["structuredContent"]["content"], "hello\n", "{called}");
    let tools = client.request("tools/list", json!({"_meta": meta}))["result"]["tools"].clone();
    assert_eq!(tools.as_array().unwrap().len(), 38);
    for tool in tools.as_array().unwrap() {
        assert!(
            tool["description"].as_str().unwrap().len() > 40
                && tool["annotations"]["readOnlyHint"].is_boolean(),
            "{tool}"
        );
        assert_eq!(tool["inputSchema"]["additionalProperties"], false, "{tool}");
        assert!(!tool["inputSchema"].to_string().contains("null"), "{tool}");
    }
}

#[apply(both)]
fn a_bad_message_gets_the_protocols_error_and_the_server_goes_on(w: &Desk) {
    let mut client = w.serve("");
    let call =
        |params: &str| format!(r#"{{"jsonrpc":"2.0","id":"bad","method":"tools/call","params":{params}}}"#);
    let huge =
        call(&format!(r#"{{"name":"file_write","arguments":{{"content":"{}"}}}}"#, "x".repeat(17 << 20)));
    for (line, code, cause) in [
        ("{not json".into(), -32700, "not JSON"),
        ("[".repeat(100_000), -32700, "not JSON"),
        (r#"{"id":"bad"}"#.into(), -32600, "JSON-RPC"),
        (r#"{"jsonrpc":"2.0","id":"bad","method":"nope"}"#.into(), -32601, "nope"),
        (call(r#"{"name":"nope"}"#), -32602, "no tool called \"nope\""),
        (call(r#"{"name":"shell_execute"}"#), -32602, "command"),
        (call(r#"{"name":"shell_execute","arguments":[]}"#), -32602, "invalid type"),
        (call(r#"{"name":"shell_execute","arguments":{"command":1}}"#), -32602, "command: invalid type"),
        (call(r#"{"name":"shell_execute","arguments":{"command":"","timeout":1e300}}"#), -32602, "seconds"),
        (call(r#"{"name":"file_read","arguments":{"path":"a","pth":1}}"#), -32602, "pth"),
        (huge, -32600, "larger than"),
    ] {
        client.job.send(line.clone() + "\r\n");
        let answer = client.receive(|_| true);
        assert_eq!(
            (&answer["error"]["code"], answer["id"] == "bad"),
            (&json!(code), line.contains("\"bad\"")),
            "{answer}"
        );
        says(&answer["error"].to_string().replace('\\', "").into(), cause);
    }
    assert_eq!(client.output("echo alive"), "alive");
}

#[apply(both)]
fn requests_from_a_pipeline_are_answered_after_its_end(w: &Desk) {
    let mut client = w.serve("");
    client.begin("shell_execute", json!({"command": "sleep 0.3; echo late"}));
    client.job.finish().ok().shows("late");
}

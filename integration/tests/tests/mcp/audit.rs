//! The audit log.

use aio_tests::*;

use crate::client::Desk;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

#[apply(both)]
fn a_call_its_verdict_its_connections_and_its_result_share_ids(w: &Desk) {
    let mut client = w.serve("");
    let arguments = json!({"command": "curl -s name.invalid; echo done"});
    client.request("tools/call", json!({"name": "shell_execute", "arguments": arguments, "_meta": {"traceparent": format!("00-{TRACE}-b7ad6b7169203331-01")}}));
    client.call("file_list", json!({}));
    let records = w.records(&format!("--id {TRACE}"));
    assert_eq!(
        Vec::from_iter(records.iter().map(|record| record["event"].as_str().unwrap())),
        ["call", "network", "result"]
    );
    assert_eq!((&records[0]["verdict"], &records[0]["arguments"]), (&json!("allowed"), &arguments));
    assert_eq!(
        (&records[1]["destination"], &records[2]["result"]["stdout"]),
        (&json!("name.invalid"), &json!("done\n"))
    );
    assert!(records[2]["duration_ms"].is_number() && records[0]["request_id"] == records[2]["request_id"]);
    let other = &w.records("--filter 'file_*' --since 1h -n 1")[0];
    assert!(
        other["event"] == "result"
            && other["context_id"] == records[0]["context_id"]
            && other["request_id"] != records[0]["request_id"]
    );
}

#[apply(both)]
fn a_secret_is_in_no_record_and_no_record_drives_a_terminal(w: &Desk) {
    w.set_env("TOKEN", "sk-0123456789abcdef");
    let mut client = w.serve("-- -e TOKEN --env OTHER=Hunter22 -e PYTHONPATH=$PROJECT/src");
    assert_eq!(
        client.output("echo $TOKEN $OTHER | tee seen; curl -s $OTHER.invalid; : \u{1b}[2J"),
        "sk-0123456789abcdef Hunter22"
    );
    client.call("file_read", json!({"path": "seen"}));
    let data = client.call("file_transfer", json!({"direction": "download", "path": "seen"}))["data"].clone();
    client.call("file_read", json!({"path": w.path("project/src/main.txt")}));
    client.fails("file_read", json!({"path": "hunter22"}), "hunter22");
    w.host("cat $AIO_HOME/audit/*.jsonl; aio-mcp audit")
        .shows("[secret] [secret]")
        .shows(&w.path("project/src/main.txt"))
        .never_mentions(data.as_str().unwrap())
        .never_mentions("0123456789")
        .never_mentions("hunter22")
        .never_mentions("\u{1b}");
}

#[apply(both)]
fn several_servers_write_one_chain_and_an_edit_shows(w: &Desk) {
    let mut clients = [w.serve(""), w.serve("")];
    let calls =
        Vec::from_iter((0..200).map(|n| clients[n % 2].begin("file_read", json!({"path": "README"}))));
    calls.into_iter().enumerate().for_each(|(n, id)| drop(clients[n % 2].result(id)));
    w.host("aio-mcp audit --verify").shows("Intact: 402 records");
    w.host("sed -i '7s/\"format\":1/\"format\": 1/' $AIO_HOME/audit/*.jsonl; aio-mcp audit --verify")
        .refused(1, "line 7");
}

#[apply(both)]
fn trace_follows_the_tools_that_it_is_given(w: &Desk) {
    let mut client = w.serve("");
    client.run("echo before");
    let mut trace = w.start_host("exec aio-mcp trace --filter 'shell_*' 2>&1");
    trace.awaits("following");
    client.call("file_list", json!({}));
    client.run("echo after");
    let seen = trace.awaits("echo after").awaits("result shell_execute").output();
    assert!(!seen.contains("before") && !seen.contains("file_list"), "{seen}");
}

#[apply(both_with_admin)]
fn a_call_that_cannot_be_logged_does_not_run(w: &Desk) {
    w.host("mkdir -p $AIO_HOME/audit").ok();
    w.admin("mount -t tmpfs -o size=16k,uid=${OWNER%:*} audit $AIO_HOME/audit");
    let mut client = w.serve("");
    client.run("true");
    client.fails(
        "shell_execute",
        json!({"command": format!("touch ran # {}", "x".repeat(20_000))}),
        "audit log",
    );
    client.output("test ! -e ran");
    w.host("aio-mcp audit --verify").ok();
}

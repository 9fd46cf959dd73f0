//! Who may connect, what a client may ask for, and what the log says of it.

use aio_tests::*;
use serde_json::Value;

use super::{SITE, Server};
use crate::client::{Desk, says};

const UPGRADE: &str = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' \
    -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";
const BEARER: &str = "-H \"Authorization: Bearer $AIO_MCP_TOKEN\"";

impl Server<'_> {
    /// Returns the body, and then the status.
    fn get(&self, path: &str, flags: &str) -> String {
        let upgrade = if path == "/cdp" { UPGRADE } else { "" };
        self.w.host(&format!("curl -s -w '%{{http_code}}' {upgrade} {flags} {}{path}", self.origin)).stdout
    }

    #[track_caller]
    fn refuses(&self, flags: &str, status: &str, why: &str) {
        for path in ["/json/version", "/json/version/", "/json/list", "/cdp"] {
            let answer = self.get(path, flags);
            assert!(answer.ends_with(status) && answer.contains(why), "{path} with {flags}: {answer}");
        }
    }

    #[track_caller]
    fn json(&self, path: &str) -> Value {
        self.get(path, BEARER).strip_suffix("200").unwrap().parse().unwrap()
    }
}

#[apply(user_only)]
fn a_client_needs_the_token_and_the_policys_leave(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    server.refuses("", "401", "token");
    server.refuses("-H 'Authorization: Bearer wrong'", "401", "token");
    server.refuses(&format!("{BEARER} -H 'Origin: http://other.test'"), "403", "Origin");
    server.refuses(&format!("{BEARER} -H 'Host: other.test'"), "403", "Host");
    for (change, undo, why) in [
        ("deny browser_cdp", "remove rules 0", "a rule denies browser_cdp"),
        ("deny browser_evaluate", "remove rules 0", "a rule denies browser_evaluate"),
        ("deny browser_cookies", "remove rules 0", "a rule denies browser_cookies"),
        ("deny browser_download", "remove rules 0", "a rule denies browser_download"),
        ("set default deny", "unset default", "no rule allows this call of browser_cdp"),
    ] {
        w.host(&format!("aio-mcp config {change}")).ok();
        server.refuses(BEARER, "403", why);
        w.host(&format!("aio-mcp config {undo}")).ok();
        let is_it = |record: &Value| record["verdict"] == "denied" && record.to_string().contains(why);
        assert!(w.records("").iter().any(|record| record["tool"] == "browser_cdp" && is_it(record)));
    }
    assert!(!w.records("").iter().any(|record| record["kind"] == "component"), "the browser has started");

    server.visit("form.html");
    w.host("aio-mcp config set default deny; aio-mcp config allow browser_cdp").ok();
    let endpoint = format!("{}/cdp", server.origin.replace("http", "ws"));
    for path in ["/json/version", "/json/version/"] {
        assert_eq!(server.json(path)["webSocketDebuggerUrl"], endpoint);
    }
    says(&server.json("/json/list"), &format!(r#""url":"{SITE}/form.html""#));
    let mut node = server.driver();
    node.attach("client");
    node.run("await kept.client.page('Page.navigate', { url: 'SITE/other.html' })");

    // No tool is called between the new rule and the page's own navigation.
    w.host("aio-mcp config deny browser_navigate --when 'url.glob=*/private'").ok();
    node.run("await kept.client.page('Runtime.evaluate', { expression: 'location = `/private`' })");
    let is_refusal = |record: &Value| record["arguments"]["url"] == format!("{SITE}/private");
    eventually("the navigation is refused", || w.records("--denied").iter().any(is_refusal));

    w.host("aio-mcp config deny browser_evaluate").ok();
    let closed =
        node.run("kept.client.page('Page.navigate', { url: 'SITE/late' }); return kept.client.closed");
    says(&closed, "Refused by the policy");
    let (end, records) = (server.awaits_end("a rule denies browser_evaluate"), w.records(""));
    let own = records
        .iter()
        .filter(|record| record["event"] == "call" && record["context_id"] == end["context_id"]);
    assert_eq!(
        Value::from_iter(own.map(|record| json!([record["tool"], record["verdict"], record["arguments"]]))),
        json!([
            ["browser_cdp", "allowed", {"endpoint": "/cdp"}],
            ["browser_navigate", "allowed", {"url": format!("{SITE}/other.html")}],
        ])
    );
}

#[apply(user_only)]
fn addresses_and_files_are_judged_as_the_tools_are(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    w.host("aio-mcp config deny browser_navigate --when 'url.glob=*/private*'").ok();
    w.host("aio-mcp config deny file_read --when path.glob=.env").ok();
    server.visit("form.html");
    let mut node = server.driver();
    node.attach("client");
    let page = |method: &str, params: Value| format!("return kept.client.page('{method}', {params})");

    let (file, private) = ("file:///etc/passwd", format!("{SITE}/private"));
    let disguised = format!("{SITE}/priv\tate");
    for url in [
        file,
        " FILE:/etc/passwd",
        "fi\nle:///etc/passwd",
        "view-source:file:///etc/passwd",
        &private,
        &disguised,
    ] {
        for method in
            ["Page.navigate", "Target.createTarget", "Network.loadNetworkResource", "Fetch.continueRequest"]
        {
            node.fails(&page(method, json!({"url": url})), "Refused by the policy");
        }
    }
    node.fails(&page("Page.navigate", json!({"url": "file:80/../etc/passwd"})), "needs its scheme");
    let twice = node.run(&format!(
        r#"const {{ socket, session, until }} = kept.client;
        socket.send(`{{"id": 900, "sessionId": "${{session}}", "method": "Page.navig\\u0061te",
            "params": {{"url": "SITE/other.html", "url": "{file}"}}}}`);
        return until(({{ id }}) => id === 900)"#
    ));
    says(&twice["error"], "Refused by the policy");
    for method in [
        "Target.sendMessageToTarget",
        "Target.exposeDevToolsProtocol",
        "Target.openDevTools",
        "Browser.crash",
    ] {
        node.fails(&page(method, json!({})), &format!("{method} is refused"));
    }
    node.fails("await kept.client.send('Target.attachToTarget', { targetId: kept.client.tab })", "flatten");
    node.fails(
        &format!(
            "const {{ sessionId }} = await kept.client.send('Target.attachToBrowserTarget');
            await kept.client.send('Target.createTarget', {{ url: '{file}' }}, sessionId)"
        ),
        "Refused by the policy",
    );

    server.run("echo secret >/tmp/.env");
    let input =
        node.run(&page("Runtime.evaluate", json!({"expression": "document.querySelector('#upload')"})));
    let upload = |path| {
        page("DOM.setFileInputFiles", json!({"objectId": input["result"]["objectId"], "files": [path]}))
    };
    node.run(&upload("/tmp/site/table.csv"));
    node.fails(&upload("/tmp/site/../.env"), "a rule denies file_read");
    node.fails(&upload("tmp/site/table.csv"), "absolute path");
    node.fails(&upload("/tmp"), "files only");
    node.fails(&page("DOM.setFileInputFiles", json!({"files": vec!["/a"; 1001]})), "1000 files");
    node.fails("await kept.client.page('Page.navigate', { url: 'SITE/' + 'a'.repeat(4 << 20) })", "4 MiB");
    let data = json!({"items": [], "files": ["/tmp/.env"], "dragOperationsMask": 1});
    let drop = page("Input.dispatchDragEvent", json!({"type": "drop", "x": 9, "y": 9, "data": data}));
    node.fails(&drop, "a rule denies file_read");
    says(
        &server.evaluate("document.title + document.querySelector('#upload').files[0].name"),
        "Formtable.csv",
    );
    assert!(!server.json("/json/list").to_string().contains("passwd"));

    let records = w.records("");
    let has = |verdict: &str, arguments: Value| {
        records.iter().any(|record| record["verdict"] == verdict && record["arguments"] == arguments)
    };
    assert!(has("denied", json!({"url": file})) && has("denied", json!({"path": "/tmp/.env"})));
    assert!(has("allowed", json!({"path": "/tmp/site/table.csv"})));
}

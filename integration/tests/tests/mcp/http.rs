//! Streamable HTTP: who gets in, the probes, and links.

use aio_tests::*;
use serde_json::Value;

use crate::client::Desk;

struct Server<'a> {
    w: &'a Desk,
    origin: String,
    token: String,
    _job: Job,
}

impl<'a> Server<'a> {
    fn start(w: &'a Desk) -> Self {
        let mut job = w.start_host("exec aio-mcp serve --http 0 2>&1");
        let token = job.awaits("token: ").line();
        let origin = job.awaits("listening on ").line().strip_suffix("/mcp").unwrap().into();
        Self { w, origin, token, _job: job }
    }

    /// Returns the status and the body.
    fn post(&self, flags: &str, tool: &str, arguments: Value) -> (String, String) {
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
        let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
        self.w.write(
            "../body",
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string(),
        );
        self.send(&format!("-H 'Mcp-Name: {tool}' {flags}"))
    }

    fn send(&self, flags: &str) -> (String, String) {
        let headers = "-H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
            -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call'";
        let answer = self.w.host(&format!(
            "curl -sS -w '\\n%{{http_code}}' {headers} {flags} --data-binary @../body {}/mcp",
            self.origin
        ));
        let (body, status) = answer.text().rsplit_once('\n').unwrap();
        (status.into(), body.into())
    }

    fn bearer(&self) -> String {
        format!("-H 'Authorization: Bearer {}'", self.token)
    }

    fn call(&self, tool: &str, arguments: Value) -> Value {
        let (_, body) = self.post(&self.bearer(), tool, arguments);
        let answer: Value = body[body.find('{').expect(&body)..].trim().parse().unwrap();
        answer["result"].get("structuredContent").unwrap_or_else(|| panic!("{body}")).clone()
    }
}

#[apply(both)]
fn only_the_token_from_this_site_gets_in(w: &Desk) {
    let server = Server::start(w);
    assert!(server.origin.starts_with("http://127.0.0.1:"));
    let (bearer, touch) = (server.bearer(), json!({"command": "touch /tmp/marker"}));
    for (flags, status) in [
        (String::new(), "401"),
        ("-H 'Authorization: Bearer wrong'".into(), "401"),
        (format!("{bearer} -H 'Host: evil.test'"), "403"),
        (format!("{bearer} -H 'Origin: http://evil.test'"), "403"),
        (format!("{bearer} -H 'Origin: http://127.0.0.1:1'"), "403"),
        (format!("{bearer} -H 'Origin: null'"), "403"),
    ] {
        assert_eq!(server.post(&flags, "shell_execute", touch.clone()).0, status, "{flags}");
    }
    assert_eq!(server.call("shell_execute", json!({"command": "ls /tmp"}))["stdout"], "aio-mcp.sock\n");
    assert_eq!(
        server.post(&format!("{bearer} -H 'Origin: {}'", server.origin), "shell_execute", touch).0,
        "200"
    );
    assert_eq!(
        server.call("shell_execute", json!({"command": "ls /tmp"}))["stdout"],
        "aio-mcp.sock\nmarker\n"
    );
    w.host(&format!("curl -fsS {0}/healthz {0}/readyz", server.origin)).prints("ok\nready");

    w.write("../body", "{not json");
    assert!(matches!(server.send(&bearer), (status, body) if status == "400" && body.contains("-32700")));
    w.write("../body", vec![b' '; 17 << 20]);
    assert_eq!(server.send(&bearer).0, "413");
    w.host("cat $AIO_HOME/audit/*.jsonl").never_mentions(&server.token);
}

#[apply(both)]
fn the_token_can_be_given_and_never_reaches_the_sandbox(w: &Desk) {
    w.set_env("AIO_MCP_TOKEN", "given-token");
    w.set_env("AIO_OTHER", "given-other");
    let mut job = w.start_host("exec aio-mcp serve --http localhost:0 -- -e 'AIO_*' 2>&1");
    let origin = job.awaits("listening on ").line().strip_suffix("/mcp").unwrap().to_owned();
    assert!(!job.output().contains("given-token"));
    w.host(&format!("aio-mcp serve --http {}", &origin[7..])).refused(1, "already in use");
    let server = Server { w, origin, token: "given-token".into(), _job: job };
    assert_eq!(
        server.call("shell_execute", json!({"command": "env | grep given-"}))["stdout"],
        "AIO_OTHER=given-other\n"
    );
}

#[apply(both)]
fn files_travel_by_links(w: &Desk) {
    let server = Server::start(w);
    let sum = w.host("head -c 3000000 /dev/urandom | tee ../big | sha256sum | cut -c-64");
    let offer = |sha256: &str| {
        server.call("file_transfer", json!({"direction": "upload", "path": "big", "sha256": sha256}))
    };
    let put = |offer: &Value| w.host(&format!("curl -sS --fail-with-body -T ../big {}", offer["url"]));
    put(&offer(&"0".repeat(64))).fails().shows(sum.text());
    let upload = offer(sum.text());
    put(&upload).ok().shows(sum.text());
    put(&upload).fails();

    let download = server.call("file_transfer", json!({"direction": "download", "path": "big"}));
    assert_eq!((&download["sha256"], download.get("data")), (&json!(sum.text()), None));
    let get = format!("curl -fsS -D /dev/stderr {} | cmp - ../big", download["url"]);
    w.host(&get).ok().says("attachment");
    w.host("aio-mcp audit --json").shows("/files/[secret]");
    put(&download).fails();
    server.call("shell_execute", json!({"command": "printf changed | dd of=big conv=notrunc"}));
    w.host(&format!("curl -fsS -o /dev/null {}", download["url"])).fails().says("curl: (18)");
    w.host(&format!("curl -fsS {}/files/0", server.origin)).fails().says("404");
}

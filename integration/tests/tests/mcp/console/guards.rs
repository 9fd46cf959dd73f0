//! Who gets into the console, and what the sandbox's own origins reach.

use std::net::TcpListener;

use aio_tests::*;

use super::Served;
use crate::client::Desk;

const UPGRADE: &str = "-m 5 -H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' \
    -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";

#[track_caller]
fn has(answer: &str, status: u16, texts: &[&str]) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
    texts.iter().for_each(|text| assert!(answer.contains(text), "expected {text:?} in {answer}"));
}

#[apply(user_only)]
fn only_the_consoles_credential_from_its_own_site_gets_in(w: &Desk) {
    let server = Served::start(w, "");
    let (own, agents) = (server.credential(), format!("-H 'Authorization: Bearer {}'", w.marker()));
    server.inside("echo new > marker");
    let seen = &server.api("changes", Some(json!({})))["files"][0]["digest"];
    let post = format!("-d '{}'", json!({"seen": [seen]}));
    let routes = [
        ("state", ""),
        ("record/1", ""),
        ("origin/editor", ""),
        ("changes", &post),
        ("apply", &post),
        ("discard", &post),
        ("live", UPGRADE),
        ("terminal", UPGRADE),
        ("browser", UPGRADE),
    ];
    let as_protocol = format!("-H 'Sec-WebSocket-Protocol: aio-console, {}'", w.marker());
    for (route, flags) in routes {
        let get = |more: &str| server.get(&format!("/console/api/{route}"), &format!("{flags} {more}"));
        ["", &agents, &as_protocol].iter().for_each(|given| has(&get(given), 401, &["open the link"]));
        for header in
            ["Origin: http://localhost:1", "Origin: null", "Host: evil.example", "Host: a.localhost"]
        {
            has(&get(&format!("{own} -H '{header}'")), 403, &[]);
        }
    }
    has(&server.get("/mcp", &format!("{own} -d {{}}")), 401, &[]);
    w.host("test ! -e marker").ok();
    let headers =
        ["default-src 'none'", "frame-ancestors 'none'", "require-trusted-types", "no-referrer", "nosniff"];
    has(&server.get("/", ""), 200, &headers);
    has(&server.get("/console/api/apply", &format!("{own} -d '{{\"seen\": 1}}'")), 422, &["cannot be read"]);
    has(&server.get("/console/api/apply", &format!("{own} {post}")), 200, &["\"files\":1"]);
    w.host("test -e marker").ok();

    assert!(processes_naming(&server.key).is_empty());
    assert!(!server.inside("cat /proc/[0-9]*/environ || true").contains(&server.key));
    w.host(&format!("grep -rsl -D skip {} $AIO_HOME || true", server.key)).prints("");
}

#[apply(user_only)]
fn what_the_sandbox_serves_has_origins_of_its_own(w: &Desk) {
    let server = Served::start(w, "-- --allow cdn.example");
    let echo = "import http.server as h\nclass Echo(h.BaseHTTPRequestHandler):\n def do_GET(s):\n  s.send_response(200); \
        s.end_headers(); s.wfile.write(f'echo {s.path} {s.headers}'.encode())\nh.HTTPServer(('', 3000), Echo).serve_forever()";
    w.write("echo.py", echo);
    server.inside("python3 echo.py >/dev/null 2>&1 &");
    eventually("the port is listed", || server.api("state", None)["ports"] == json!([3000]));
    let port = server.origin.rsplit(':').next().unwrap();
    let [site, other, editor] = ["3000", "3001", "editor"].map(|name| {
        format!("{}:{port}", server.api(&format!("origin/{name}"), None)["host"].as_str().unwrap())
    });
    let at = |host: &str, path: &str, flags: &str| server.get(path, &format!("-H 'Host: {host}' {flags}"));

    let answer = at(&site, "/a?b", &format!("-H 'Origin: http://{site}' -H 'Referer: http://{site}/c'"));
    let policy = "blob: https://cdn.example wss://cdn.example;";
    has(&answer, 200, &["echo /a?b", "host: localhost:3000", "referer: http://localhost:3000/c", policy]);
    assert!(!answer.contains(".localhost"), "{answer}");
    for path in ["/", "/mcp", "/healthz", "/console/api/state"] {
        has(&at(&site, path, &server.credential()), 200, &[&format!("echo {path} ")]);
    }
    has(&at("aio.localhost", "/healthz", ""), 200, &["ok"]);
    has(&at("3000.localhost", "/", ""), 403, &["not this server's"]);
    for guess in [other.replacen("3001", "3000", 1), site.replacen("3000", "editor", 1)] {
        has(&at(&guess, "/", ""), 403, &["Open it from the console"]);
    }
    for header in [&format!("Origin: http://{other}"), "Sec-Fetch-Site: cross-site"] {
        has(&at(&site, "/", &format!("-H '{header}'")), 403, &["Another site"]);
        has(&at(&editor, "/", &format!("{UPGRADE} -H '{header}'")), 403, &["Another site"]);
    }
    if TcpListener::bind("[::1]:0").is_ok() {
        let twin = format!("--connect-to ::[::1]:{port}");
        has(&at(&site, "/", &twin), 200, &["echo / "]);
        has(&server.get("/healthz", &twin), 200, &["ok"]);
        has(&at(&format!("localhost:{port}"), "/mcp", &twin), 401, &["the server's token"]);
    }
    has(&server.get("/console/api/origin/65536", &server.credential()), 422, &["from 1 to 65535"]);
    assert_eq!(server.api("state", None)["editor"], false);

    w.host(&format!("aio-run stop --timeout 1s {}", server.api("state", None)["sandbox"])).ok();
    for host in [&site, &editor] {
        has(&at(host, "/", "-H 'Sec-Fetch-Mode: navigate'"), 502, &["the sandbox is stopped"]);
    }
    assert_eq!(server.api("state", None)["running"], false);
}

#[apply(user_only)]
fn a_service_can_do_without_the_console(w: &Desk) {
    let mut job = w.start_host("exec aio-mcp serve --http 0 --no-console 2>../log");
    eventually("it listens", || w.host("grep -q /mcp ../log").code == 0);
    let origin = w.host("grep -o 'http://[^/]*' ../log").stdout.trim().to_owned();
    w.host(&format!("until curl -fs {origin}/readyz; do sleep 0.02; done; ! grep -i 'console:' ../log")).ok();
    for (path, status) in [("/", 404), ("/console/api/state", 404), ("/mcp", 401)] {
        has(&w.host(&format!("curl -si {origin}{path}")).stdout, status, &[]);
    }
    w.host(&format!("kill {}", job.pid())).ok();
    job.finish().ok();
}

#[apply(user_only)]
fn a_preview_never_leads_back_to_the_server(w: &Desk) {
    let server = Served::start(w, "-- --net host --workspace read");
    let name = server.api(&format!("origin/{}", server.origin.rsplit(':').next().unwrap()), None);
    has(
        &server.get("/healthz", &format!("-H 'Host: {}'", name["host"].as_str().unwrap())),
        502,
        &["this server's own"],
    );
    has(
        &server.get("/console/api/apply", &format!("{} -d {{}}", server.credential())),
        422,
        &["--workspace read"],
    );
}

#[apply(both)]
fn the_user_gets_a_console_for_an_agents_own_server_and_the_agent_does_not(w: &Desk) {
    w.host("aio-mcp console").exits(1).says("no server is running");
    let mut agent = w.serve("--policy guarded");
    agent.output("echo x > new");
    assert_eq!(agent.request("aio/console", json!({}))["error"]["code"], -32601);
    let link = w.host("aio-mcp console").ok().text().to_owned();
    assert_eq!(w.host("cd src; aio-mcp console").ok().text(), link);
    let (origin, key) = link.split_once("/#key=").unwrap();
    let status = |flags: &str, path: &str| {
        w.host(&format!("curl -s -o /dev/null -w '%{{http_code}}' {flags} {origin}{path}")).stdout
    };
    let credential = format!("-H 'Authorization: Bearer {key}'");
    assert_eq!(status(&credential, "/console/api/state"), "200");
    assert_eq!(status("", "/console/api/state"), "401");
    assert_eq!(status(&format!("{credential} -H 'Host: other.test'"), "/console/api/state"), "403");
    assert_eq!(status(&credential, "/mcp"), "404");
}

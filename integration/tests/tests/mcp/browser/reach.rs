//! What the network and the policy let the browser reach.

use aio_tests::*;

use super::SERVER;
use crate::client::{Desk, says};
use crate::site::SITE;

#[apply(user_only)]
fn a_blocked_page_says_why_and_how_to_allow_it(w: &Desk) {
    w.write("../outside/server.py", SERVER);
    w.write("../outside/index.html", "<title>Outside</title><img src=http://images.test/a.png>");
    let mut outside = w.start_host("exec python3 ../outside/server.py ../outside 0 2>/dev/null");
    let port = outside.line().trim().rsplit(' ').next().unwrap().to_owned();
    let mut client = w.serve("--sandbox web -- --net restricted");
    let page = json!({"url": format!("localhost:{port}")});
    client.fails("browser_navigate", page.clone(), &format!("aio-run allow web --host-port {port}"));
    w.host(&format!("aio-run allow web --host-port {port}")).ok();
    let shown = client.call("browser_navigate", page);
    assert_eq!(shown["title"], "Outside");
    says(&shown["notes"], "aio-run allow web images.test");
    client.fails("browser_navigate", json!({"url": "shop.test"}), "aio-run allow web shop.test");
    client.fails(
        "browser_download",
        json!({"url": "files.test:8080/a"}),
        "aio-run allow web files.test:8080",
    );
    client.call("browser_navigate", json!({"url": "data:text/html,<a href=http://linked.test>Go</a>"}));
    client.fails("browser_click", json!({"target": "a"}), "aio-run allow web linked.test");
    let log = w.host("aio-run logs web --net").ok().stdout.clone();
    let is_own = |line: &&str| line.contains("\"denied\"") && !line.contains(".test");
    assert_eq!(Vec::from_iter(log.lines().filter(is_own)), [""; 0]);

    let mut client = w.serve("--sandbox apart -- --net none");
    client.fails("browser_navigate", json!({"url": "shop.test"}), "--net none");
}

#[apply(user_only)]
fn the_policy_binds_every_way_to_an_address_or_a_file(w: &Desk) {
    let mut client = w.browse("");
    client.put("secret.html", "<title>Secret</title>");
    for tool in ["browser_navigate", "browser_tabs", "browser_download"] {
        for url in [
            "file:///tmp/site/secret.html",
            " view-source:FILE:/tmp/site/secret.html",
            "/tmp/site/secret.html",
        ] {
            client.fails(tool, json!({"url": url}), "aio-mcp config set browser.file_urls true");
        }
    }
    client.fails("browser_navigate", json!({"url": "file:80/../tmp/site/secret.html"}), "http://file");
    client.fails("browser_navigate", json!({"url": "localhost:8123/to?file:///tmp/site"}), "UNSAFE_REDIRECT");
    client.show("<a href=file:///tmp/site/secret.html>File</a>");
    assert_eq!(client.click_on("a")["url"], format!("{SITE}/shown.html"));
    w.host("aio-mcp config set browser.file_urls true").ok();
    assert_eq!(
        client.call("browser_navigate", json!({"url": "file:///tmp/site/secret.html"}))["title"],
        "Secret"
    );

    w.host("aio-mcp config deny browser_navigate --when 'url.glob=http://localhost:*/secret*'").ok();
    w.host("aio-mcp config deny 'file_*' --when path.glob=README").ok();
    for tool in ["browser_navigate", "browser_tabs", "browser_download"] {
        for url in [
            "localhost:8123/secret.html",
            "http://LOCALHOST:8123/a/../secret.html",
            "localhost:8123/to?/secret.html",
        ] {
            client.fails(tool, json!({"url": url}), "rules[0]");
        }
    }
    let page =
        "<a id=link href=secret.html>1</a> <a id=save href=secret.html download>2</a> <input type=file>";
    for (tool, arguments) in [
        ("browser_click", json!({"target": "#link"})),
        ("browser_evaluate", json!({"expression": "location = 'secret.html'"})),
    ] {
        client.show(page);
        client.fails(tool, arguments, "rules[0]");
    }
    says(&client.show("<iframe src=secret.html></iframe>")["notes"], "rules[0]");
    client.output("grep -q shown /tmp/requests && ! grep 'GET /secret' /tmp/requests");
    client.show(page);
    client.fails("browser_click", json!({"target": "#save"}), "rules[0]");
    eventually("nothing is saved", || client.output("ls -A /sandbox/downloads").is_empty());
    client.fails("browser_upload", json!({"target": "input", "paths": ["README"]}), "rules[1]");
    client.fails("browser_screenshot", json!({"path": "README"}), "rules[1]");

    w.host(
        "aio-mcp config remove rules 1; aio-mcp config remove rules 0; aio-mcp config set default deny
        for tool in file_write browser_click browser_tabs browser_download browser_upload; do aio-mcp config allow $tool; done
        aio-mcp config allow browser_navigate --when 'url.regex=^http://localhost:8123/(shown|to)'
        aio-mcp config allow file_read --when path.glob=./src",
    )
    .ok();
    for tool in ["browser_navigate", "browser_tabs", "browser_download"] {
        for url in ["localhost:8123/secret.html", "localhost:8123/to?/secret.html"] {
            client.fails(tool, json!({"url": url}), "no rule allows");
        }
    }
    client.show(page);
    client.call("browser_upload", json!({"target": "input", "paths": ["src/main.txt"]}));
    client.fails("browser_upload", json!({"target": "input", "paths": ["README"]}), "no rule allows");
    client.fails("browser_click", json!({"target": "#link"}), "no rule allows");
}

#[apply(user_only)]
fn https_trusts_the_sandboxs_authorities_and_no_other(w: &Desk) {
    if w.host("ls /usr/lib/*/pkcs11/p11-kit-trust.so || echo absent").stdout.contains("absent") {
        return skip("p11-kit-modules is not installed");
    }
    w.host(
        r#"mkdir ../tls; cd ../tls
        make() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout $1.key -out $1.pem -subj /CN=$1 "${@:2}"; }
        make ca
        make stranger -addext subjectAltName=DNS:localhost
        make known -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"#,
    )
    .ok();
    let mut client = w.serve("-- -v ../tls:/tls -e SSL_CERT_FILE=/tls/ca.pem");
    for (name, port) in [("known", 8443), ("stranger", 8444)] {
        let command =
            format!("openssl s_server -www -accept {port} -cert /tls/{name}.pem -key /tls/{name}.key");
        let job = client.call("shell_execute", json!({"command": command, "background": true}));
        client.awaits(&job, "ACCEPT");
    }
    assert_eq!(client.call("browser_navigate", json!({"url": "https://localhost:8443"}))["status"], 200);
    client.fails("browser_navigate", json!({"url": "https://localhost:8444"}), "SSL_CERT_FILE");
}

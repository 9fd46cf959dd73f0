//! Files that the browser saves.

use aio_tests::*;

use crate::client::{Desk, says};
use crate::site::SITE;

#[apply(both)]
fn a_download_is_in_the_shells_sight_when_the_call_returns(w: &Desk) {
    let mut client = w.browse("-- --tmpfs /sandbox/downloads:2M");
    let from = |path: &str| json!({"url": format!("{SITE}/{path}")});
    client.fails("browser_download", from("private.csv"), "HTTP 403");
    client.visit("login");
    let saved = client.call("browser_download", from("to?/private.csv"));
    assert_eq!((&saved["path"], &saved["bytes"]), (&json!("/sandbox/downloads/private.csv"), &json!(8)));
    assert_eq!(client.output("cat /sandbox/downloads/private.csv"), "a,b\n1,2");
    assert_eq!(
        client.call("browser_download", from("private.csv"))["path"],
        "/sandbox/downloads/private-1.csv"
    );
    for name in ["page.html", "data.json", "logo.svg"] {
        client.put(name, "[1]");
        assert_eq!(client.call("browser_download", from(name))["path"], format!("/sandbox/downloads/{name}"));
    }
    assert_eq!(client.call("browser_download", json!({"url": "data:text/plain,hi"}))["bytes"], 2);
    let attached = client.visit("attachment?../../$(x).txt");
    assert_eq!(attached["url"], format!("{SITE}/login"));
    let path = attached["downloads"][0]["path"].as_str().unwrap();
    assert_eq!(client.output(&format!("dirname '{path}'; cat '{path}'")), "/sandbox/downloads\nattached");

    client.show(
        r#"<a id=plain href="/attachment?plain.txt">1</a> <a id=named href=data.json download=named.json>2</a>
        <a id=apart href="/attachment?apart.txt" target=_blank>3</a> <button id=made onclick="Object.assign(
        document.createElement('a'), {href: window.URL.createObjectURL(new Blob(['x'])), download: 'made.txt'}).click()">4</button>"#,
    );
    for name in ["plain.txt", "named.json", "apart.txt", "made.txt"] {
        let clicked = client.click_on(&format!("#{}", name.split('.').next().unwrap()));
        assert_eq!(clicked["downloads"][0]["path"], format!("/sandbox/downloads/{name}"), "{clicked}");
    }
    client.fails("browser_download", from("large.bin"), "/sandbox/downloads is full");
    client.fails("browser_download", from("broken.bin"), "broke off");
    client.fails("browser_download", json!({"url": "localhost:8124/a"}), "nothing listens");
    eventually("only whole files are left", || client.output("ls -A /sandbox/downloads | wc -l") == "11");
    assert_eq!(client.call("browser_tabs", json!({}))["tabs"].as_array().unwrap().len(), 1);
    says(&json!(w.records("--event event")), "/sandbox/downloads/made.txt");
}

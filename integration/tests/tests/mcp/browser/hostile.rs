//! Pages that misbehave. After each, the next call works.

use aio_tests::*;

use crate::client::{Client, Desk, says};
use crate::site::SITE;

#[track_caller]
fn still_works(client: &mut Client) {
    assert_eq!(client.value_of("6 * 7"), 42);
    assert_eq!(client.show("<title>Well</title>")["title"], "Well");
}

fn soon(client: &mut Client, script: &str, why: &str) {
    client.put("bad.html", &format!("<script>{script}</script>"));
    // On a busy machine, the time may run out before the page is there.
    let mut timeouts = [1, 4, 16].into_iter();
    let error = loop {
        let arguments = json!({"url": format!("{SITE}/bad.html"), "timeout": timeouts.next().unwrap()});
        let id = client.begin("browser_navigate", arguments);
        let error = client.receive(|message| message["id"] == id)["result"]["content"][0]["text"].take();
        if error.to_string().contains("hangs") {
            break error;
        }
    };
    says(&error, why);
    still_works(client);
}

#[apply(user_only)]
fn a_page_that_hangs_is_stopped(w: &Desk) {
    let mut client = w.browse("");
    still_works(&mut client);
    client.fails(
        "browser_navigate",
        json!({"url": format!("{SITE}/hang"), "timeout": 0.5}),
        "did not answer",
    );
    client.fails(
        "browser_evaluate",
        json!({"expression": "kept = 1; for (;;);", "timeout": 0.5}),
        "timed out after 0.5 s",
    );
    assert_eq!(client.value_of("kept"), 1);
    client.fails(
        "browser_evaluate",
        json!({"expression": "new Promise(() => {})", "timeout": 0.2}),
        "timed out",
    );
    soon(&mut client, "for (;;);", "its script was stopped");
    soon(&mut client, "setInterval(() => { for (;;); }); for (;;);", "its tab was closed");
    let leave = |path: &str| json!({"url": format!("{SITE}/{path}"), "timeout": 15});
    let busy = client.show("<title>Busy</title><body onload='setTimeout(() => { navigator.sendBeacon(`/looping`); for (;;); })'>");
    assert_eq!(busy["title"], "Busy");
    client.put("shown.html", "");
    eventually("it loops", || client.run("grep -q looping /tmp/requests")["exit_code"] == 0);
    assert_eq!(client.call("browser_tabs", json!({}))["tabs"][0]["title"], "Busy");
    says(&client.call("browser_navigate", leave("shown.html"))["notes"], "hung");
    client.value_of("onpagehide = () => { for (;;); }");
    says(&client.call("browser_navigate", leave("login"))["notes"], "hung");
    still_works(&mut client);
}

#[apply(user_only)]
fn floods_of_messages_dialogs_and_popups_end(w: &Desk) {
    let mut client = w.browse("");
    // The first message is a flood by its size, however slow the machine is.
    client.show(
        "<script>console.log('x'.repeat(5e6));
        for (let n = 0; n < 5000; n++) console.log('line', n, 'x'.repeat(2000))</script>",
    );
    let logs = client.call("browser_logs", json!({"kind": "console"}));
    says(&logs["notes"], "flooded the console");
    eventually("the end is read", || {
        client.call("browser_logs", json!({})).to_string().contains("line 4999")
    });
    let logs = client.call("browser_logs", json!({"kind": "console"}));
    assert!(logs.to_string().len() < 11_000 && logs["next_cursor"].is_u64());
    soon(&mut client, "for (;;) console.log('more')", "hangs");

    client.put("alerts.html", "<script>for (;;) alert('again')</script>");
    client.fails("browser_navigate", json!({"url": format!("{SITE}/alerts.html")}), "endless dialogs");
    still_works(&mut client);
    assert_eq!(client.show("<script>for (;;) confirm('sure?')</script>")["dialog"]["message"], "sure?");
    still_works(&mut client);
    assert_eq!(client.show("<script>for (;;) confirm('sure?')</script>")["dialog"]["type"], "confirm");
    assert_eq!(client.visit("login")["status"], 200);

    client.put("popups.html", "<script>for (;;) open('about:blank')</script>");
    client.fails("browser_navigate", json!({"url": format!("{SITE}/popups.html")}), "endless popups");
    still_works(&mut client);
}

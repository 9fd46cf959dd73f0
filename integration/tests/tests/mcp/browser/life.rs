//! The browser's start, limits and end.

use aio_tests::*;

use crate::client::{Desk, says};

/// Its profile is named for its process.
const PID: &str = "$(echo /dev/shm/.chromium.* | cut -d. -f3)";

#[apply(user_only)]
fn a_crash_costs_only_what_has_crashed(w: &Desk) {
    let mut client = w.browse("--browser-memory 400M");
    client.show("<title>Here</title>");
    let eat = "held = []; for (let n = 0; n < 12; n++) held.push(new Uint8Array(5e7).fill(1)); new Promise(() => {})";
    client.fails("browser_evaluate", json!({"expression": eat, "timeout": 60}), "--browser-memory");
    let next = client.call("browser_evaluate", json!({"expression": "1"}));
    says(&next["notes"], "had crashed");
    client.fails("browser_navigate", json!({"url": "chrome://crash"}), "has crashed");
    assert_eq!(client.visit("shown.html")["title"], "Here");

    let calls = Vec::from_iter(
        (0..8).map(|at| client.begin("browser_evaluate", json!({"expression": format!("[{at}]")}))),
    );
    calls.into_iter().enumerate().for_each(|(at, id)| assert_eq!(client.result(id)["value"], json!([at])));

    client.output(&format!("kill -9 {PID}"));
    eventually("its end is known", || json!(w.records("--event event")).to_string().contains("signal 9"));
    says(&client.visit("shown.html")["notes"], "The browser was started again");
    assert_eq!(client.output("ls -d /dev/shm/.chromium.* | wc -l"), "1");
}

#[apply(user_only)]
fn an_idle_browser_stops_and_the_strict_profile_has_one(w: &Desk) {
    w.write("../read-only.toml", "read-only = true\nworkspace = 'read'");
    let mut client = w.serve("--idle-stop 1s -- --profile ../read-only.toml");
    assert_eq!(
        client.call("browser_navigate", json!({"url": "data:text/html,<title>Up</title>"}))["title"],
        "Up"
    );
    eventually("it stops", || client.run(&format!("kill -0 {PID}"))["exit_code"] == 1);
    says(&client.call("browser_tabs", json!({}))["notes"], "idle");
}

#[apply(user_only)]
fn without_a_browser_the_error_has_the_command(w: &Desk) {
    w.busybox_image();
    let mut client = w.serve("-- --image $IMAGE");
    client.fails(
        "browser_navigate",
        json!({"url": "about:blank"}),
        "aio-pkg build --from apt chromium-headless-shell",
    );
}

//! The browser's tools, on the machine's own Chromium.

mod acting;
mod downloads;
mod hostile;
mod life;
mod reach;
mod reading;

use aio_tests::*;
use serde_json::Value;

use crate::client::{Client, Desk};
use crate::site::{PORT, SITE};

const SERVER: &str = include_str!("server.py");

impl Desk {
    /// A server whose sandbox has `server.py` at [`SITE`].
    fn browse(&self, arguments: &str) -> Client {
        let mut client = self.serve(arguments);
        client.put("../server.py", SERVER);
        let command = format!("exec python3 /tmp/server.py /tmp/site {PORT} 2>/tmp/requests");
        let job = client.call("shell_execute", json!({"command": command, "background": true}));
        client.awaits(&job, "Serving");
        client
    }
}

impl Client {
    fn put(&mut self, name: &str, content: &str) {
        let path =
            name.strip_prefix("../").map_or(format!("/tmp/site/{name}"), |name| format!("/tmp/{name}"));
        self.call("file_write", json!({"path": path, "content": content}));
    }

    #[track_caller]
    fn visit(&mut self, path: &str) -> Value {
        self.call("browser_navigate", json!({"url": format!("{SITE}/{path}")}))
    }

    /// Opens a page that has `html`.
    #[track_caller]
    fn show(&mut self, html: &str) -> Value {
        self.put("shown.html", &format!("<!doctype html><meta charset=utf-8>{html}"));
        self.visit("shown.html")
    }

    #[track_caller]
    fn value_of(&mut self, expression: &str) -> Value {
        self.call("browser_evaluate", json!({"expression": expression}))["value"].take()
    }

    #[track_caller]
    fn click_on(&mut self, target: &str) -> Value {
        self.call("browser_click", json!({"target": target}))
    }

    #[track_caller]
    fn outline(&mut self) -> String {
        self.call("browser_snapshot", json!({}))["snapshot"].as_str().unwrap().into()
    }
}

/// The ref on the line of a snapshot that has `text`.
#[track_caller]
fn ref_of(outline: &str, text: &str) -> String {
    let line =
        outline.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("no {text} in {outline}"));
    line.split("[ref=").nth(1).and_then(|rest| rest.split(']').next()).unwrap().into()
}

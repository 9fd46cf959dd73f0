//! The web console, as a person uses it.

mod guards;
mod review;
mod views;

use aio_tests::*;
use serde_json::Value;

use crate::client::Desk;
use crate::sdks::command_for;

/// `aio-mcp serve --http`. Later commands have the agent's token in `AIO_MCP_TOKEN`.
pub struct Served<'a> {
    w: &'a Desk,
    pub job: Job,
    pub link: String,
    pub origin: String,
    key: String,
}

impl<'a> Served<'a> {
    pub fn start(w: &'a Desk, arguments: &str) -> Self {
        w.set_env("AIO_MCP_TOKEN", w.marker());
        let mut job = w.start_host(&format!("exec aio-mcp serve --http 0 {arguments} 2>&1"));
        let link = job.awaits("aio-mcp: console: ").line();
        let (origin, key) = link.split_once("/#key=").unwrap();
        w.host(&format!("until curl -fs {origin}/readyz; do sleep 0.02; done")).ok();
        Self { w, job, origin: origin.into(), key: key.into(), link }
    }

    /// The answer's status line, headers and body.
    fn get(&self, path: &str, flags: &str) -> String {
        self.w.host(&format!("curl -si {flags} '{}{path}'", self.origin)).stdout
    }

    fn credential(&self) -> String {
        format!("-H 'Authorization: Bearer {}'", self.key)
    }

    #[track_caller]
    fn api(&self, path: &str, body: Option<Value>) -> Value {
        let post = body.map(|body| self.w.write("../body", body.to_string())).map_or("", |()| "-d @../body");
        let command = format!(
            "curl -sS --fail-with-body {} {post} {}/console/api/{path}",
            self.credential(),
            self.origin
        );
        self.w.host(&command).ok().json()
    }

    /// Runs `script` in the sandbox.
    #[track_caller]
    fn inside(&self, script: &str) -> String {
        self.w.exec(self.api("state", None)["sandbox"].as_str().unwrap(), script).ok().stdout.clone()
    }
}

/// The command that, given a console's link, opens it in a browser, prints the diff, clicks "Apply all" and prints the
/// outcome, unless the test must be skipped. It needs `lend_sdks`.
pub fn reviewer(w: &Desk) -> Option<String> {
    if w.host("command -v chromium-headless-shell chromium").stdout.is_empty() {
        skip("it needs chromium-headless-shell");
        return None;
    }
    command_for(w, "integration/tests/sdks/console.ts")
}

//! The least that it takes to load a page: the browser on the host, and a few commands over its pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use super::Stage;

/// The browser reads descriptor 3 and writes 4.
const SCRIPT: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const PATIENCE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

struct Pipe {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
}

/// Returns the time from the spawn to the page's load event.
pub fn launch(stage: &Stage, flags: &[String], url: &str) -> Result<Duration> {
    // A sandbox's profile is in memory too.
    let profile = tempfile::tempdir_in("/dev/shm")?;
    let job = stage.bench.shell(&stage.project, SCRIPT)?.args([&stage.browser]).args(flags);
    let job = job.args([format!("--user-data-dir={}", profile.path().display())]);
    let job = ["TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"]
        .into_iter()
        .fold(job, |job, name| job.env(name, profile.path()));
    let began = Instant::now();
    let mut browser = job.start()?;
    let (input, output) = browser.child.stdin.take().zip(browser.child.stdout.take()).context("no pipes")?;
    let mut pipe = Pipe { input, output: BufReader::new(output), session: None, last_id: 0 };
    // The arguments name a blank page, so it opens a tab by itself.
    let pages = json!({"autoAttach": true, "waitForDebuggerOnStart": false, "flatten": true, "filter": [{"type": "page"}]});
    pipe.send("Target.setAutoAttach", pages)?;
    let attached = pipe.until(|message| message["method"] == "Target.attachedToTarget")?;
    pipe.session = Some(attached["params"]["sessionId"].clone());
    // Until the tab's process has answered, a navigation's events would be lost.
    pipe.ask("Page.enable", json!({}))?;
    pipe.send("Page.navigate", json!({"url": url}))?;
    pipe.until(|message| {
        message["method"] == "Page.frameNavigated" && message["params"]["frame"]["url"] == url
    })?;
    pipe.until(|message| message["method"] == "Page.loadEventFired")?;
    let elapsed = began.elapsed();

    let title = pipe.ask("Runtime.evaluate", json!({"expression": "document.title"}))?;
    ensure!(title["result"]["value"] == "Orders", "{url} has not loaded: {title}");
    pipe.session = None;
    pipe.send("Browser.close", json!({}))?;
    browser.finish()?;
    Ok(elapsed)
}

impl Pipe {
    fn send(&mut self, method: &str, params: Value) -> Result<u64> {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.input.write_all(format!("{message}\0").as_bytes())?;
        Ok(self.last_id)
    }

    fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = self.send(method, params)?;
        Ok(self.until(|message| message["id"] == id)?["result"].take())
    }

    fn until(&mut self, is_it: impl Fn(&Value) -> bool) -> Result<Value> {
        loop {
            let (mut text, mut watched) = (Vec::new(), [PollFd::new(self.output.get_ref(), PollFlags::IN)]);
            let has_spoken = !self.output.buffer().is_empty() || poll(&mut watched, Some(&PATIENCE))? > 0;
            ensure!(has_spoken, "the browser hangs");
            self.output.read_until(0, &mut text)?;
            ensure!(text.pop() == Some(0), "the browser has ended");
            let message: Value = serde_json::from_slice(&text)?;
            ensure!(message["error"].is_null(), "the browser answered {message}");
            if is_it(&message) {
                return Ok(message);
            }
        }
    }
}

//! VS Code in the sandbox. A window takes about ten seconds of CPU to load, so two tests share six loads.

mod life;
mod person;
mod tools;

use aio_tests::*;
use serde_json::Value;

use crate::client::{Client, Desk};

const OPEN: &str = "vscode_open_file";
const GET: &str = "vscode_get_content";
const SET: &str = "vscode_set_content";
const SAVE: &str = "vscode_save_file";
const RUN: &str = "vscode_run_command";
const INSPECT: &str = "vscode_inspect";

/// Returns the `aio-run` options that put code-server on the sandbox's `PATH`, unless the test must be skipped.
/// They go after `--`.
pub fn lend_editor(w: &Desk) -> Option<String> {
    let folder = beside_programs("editor");
    if !folder.join("bin/code-server").exists() {
        skip("it needs code-server, which \"make test\" installs where there is micromamba");
        return None;
    }
    if w.host("command -v chromium-headless-shell chromium").stdout.is_empty() {
        skip("it needs chromium-headless-shell");
        return None;
    }
    let inside = w.lend(&folder, "editor");
    let source = std::fs::canonicalize(&inside).unwrap().display().to_string();
    Some(format!("-v '{source}:{inside}' -e PATH=/usr/local/bin:/usr/bin:/bin:/sandbox/bin:{inside}/bin"))
}

/// Of the active file.
#[track_caller]
fn content(client: &mut Client) -> String {
    client.call(GET, json!({}))["content"].as_str().unwrap().into()
}

fn events(w: &Desk, kind: &str) -> Vec<Value> {
    w.records("").into_iter().filter(|record| record["kind"] == kind).collect()
}

fn stops(w: &Desk) -> Vec<String> {
    events(w, "component")
        .iter()
        .filter_map(|event| event["data"]["reason"].as_str().map(Into::into))
        .collect()
}

/// Each look starts programs, which must leave the CPU to a window that loads.
#[track_caller]
fn soon(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || {
        let is_there = holds();
        if !is_there {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        is_there
    });
}

fn saves(w: &Desk) -> Vec<Value> {
    events(w, "editor.save")
}

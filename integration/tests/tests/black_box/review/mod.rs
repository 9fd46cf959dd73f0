//! Pending changes, and the commands that show, apply and drop them.

mod apply;
mod both_sides;
mod concurrent;
mod diff;
mod git;
mod hold_backs;
mod host_edits;
mod interrupted;
mod overlay;
mod random;
mod sets;

use std::thread;
use std::time::Duration;

use aio_tests::*;

/// File times lag by up to this, so a host edit any sooner would seem to be from before the run.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Prints the type, mode, link target and content of all below the current directory but `.git`.
const TREE: &str = "find . -mindepth 1 -path ./.git -prune -o -printf '%p %y %m %l\\n' \
                    -type f -exec cksum {} + | sort";

/// Runs `script` in a sandbox, which then stays until [`end`].
#[track_caller]
fn begin(w: &World, script: &str) -> Job {
    let mut job = w.start("", &format!("{script}\necho waiting; read rest; eval \"$rest\""));
    job.awaits("waiting");
    thread::sleep(CLOCK_TICK);
    job
}

/// Has the sandbox run one last line.
#[track_caller]
fn end(mut job: Job, line: &str) -> Outcome {
    job.send(format!("{line}\n")).finish()
}

/// The pending changes as `added new, deleted old`.
#[track_caller]
fn changes(w: &World) -> String {
    let summary = w.host("aio-run diff --json").ok().json();
    let describe = |change: &serde_json::Value| {
        format!("{} {}", change["status"].as_str().unwrap(), change["path"].as_str().unwrap())
    };
    summary["changes"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn assert_nothing_pending(w: &World) {
    w.host("aio-run diff --all; aio-run list").prints("");
}

fn ignore(w: &World, patterns: &str) {
    w.write(".gitignore", patterns);
    w.host("git add .gitignore; git commit -qm ignore").ok();
}

//! The policy through its public interface, and what those tests share.

mod addresses;
mod commands;
mod files;
mod hostile;

use std::path::Path;

use aio_rules::{Call, Policy, Verdict};
use serde_json::{Value, json};

fn built_in(name: &str) -> Policy {
    Policy::built_in(name).unwrap()
}

fn load(name: &str, text: &str) -> aio_sys::Result<Policy> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    Policy::load(&path)
}

fn call(policy: &Policy, tool: &str, arguments: Value) -> Verdict {
    judged(tool, arguments, |call| policy.judge(call))
}

fn judged(tool: &str, arguments: Value, judge: impl Fn(&Call) -> Verdict) -> Verdict {
    judge(&Call {
        tool,
        arguments: arguments.as_object().unwrap(),
        cwd: Path::new("/home/u/app"),
        home: Path::new("/home/u"),
        project: Some(Path::new("/home/u/app")),
    })
}

fn run(policy: &Policy, command: &str) -> Verdict {
    call(policy, "shell_execute", json!({ "command": command }))
}

/// `table` has a command on each line, with `⏎` for a line break.
#[track_caller]
fn expect(policy: &Policy, rule: &str, table: &str) {
    let commands = table.trim().lines().map(|line| line.trim().replace('⏎', "\n"));
    let verdicts = commands.map(|command| (run(policy, &command), command));
    let wrong: Vec<_> = verdicts.filter(|(verdict, _)| verdict.rule != rule).collect();
    assert!(wrong.is_empty(), "expected {rule}: {wrong:#?}");
}

/// The rule of a call that nothing refuses.
const ALLOWED: &str = "default";

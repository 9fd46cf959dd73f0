//! aio-mcp's policy files, and the shell lines, addresses and paths that they judge. Nothing is run.

use std::path::Path;
use std::sync::LazyLock;

use aio_rules::fuzzed::{Budget, matches, parse};
use aio_rules::{Call, Policy, Verdict, complete_url};
use globset::GlobBuilder;
use serde_json::{Map, Value};

use crate::input::{file, halves};

static BUILT_IN: LazyLock<[Policy; 2]> =
    LazyLock::new(|| ["default", "guarded"].map(|name| Policy::built_in(name).unwrap()));

pub fn check(input: &[u8]) {
    if let Some((policy, argument)) = halves(input) {
        return policy_file(policy, &String::from_utf8_lossy(argument));
    }
    let text = &*String::from_utf8_lossy(input);
    script(text);
    words(text);
    address(text);
    glob(text);
}

fn judge(policy: &Policy, tool: &str, key: &str, value: &str) -> Verdict {
    let (arguments, project) =
        (&Map::from_iter([(key.into(), Value::from(value))]), Path::new("/home/u/app"));
    let call = Call { tool, arguments, cwd: project, home: Path::new("/home/u"), project: Some(project) };
    let verdict = policy.judge(&call);
    assert_eq!(verdict.allowed, verdict.reason.is_empty());
    verdict
}

fn allows(policy: &Policy, script: &str) -> bool {
    judge(policy, "shell_execute", "command", script).allowed
}

fn policy_file(text: &[u8], argument: &str) {
    let name = if text.starts_with(b"{") { "policy.json" } else { "policy.toml" };
    let Ok(policy) = Policy::load(&file(name, text)) else { return };
    let pushes = policy.describe()["git"]["remote_write"] == true;
    assert!(pushes || !allows(&policy, "git push"));
    allows(&policy, argument);
    for (tool, key) in [("file_write", "path"), ("browser_navigate", "url")] {
        let verdict = judge(&policy, tool, key, argument);
        assert!(verdict.allowed || policy.restricts(tool) || verdict.rule == "browser.file_urls");
    }
}

fn script(text: &str) {
    let [default, guarded] = &*BUILT_IN;
    if allows(default, text) {
        // Bash runs a line before it reads the next, so nothing that follows may hide it.
        assert!(!allows(default, &format!("git push\n{text}")));
    } else {
        assert!(!allows(guarded, text));
        // Without the dashes, a script that starts with one is an option.
        let wrapped = format!("sh -c -- '{}'", text.replace('\'', r"'\''"));
        assert!(!allows(default, &wrapped));
    }
}

/// A command with nothing but words and quotes has the words that shlex finds.
fn words(text: &str) {
    if text.contains(|c: char| "$`|&;<>()\n\r\0".contains(c)) {
        return;
    }
    let line = format!("command {text}");
    let (Some(expected), Ok(script)) = (shlex::split(&line), parse(&line, &mut Budget::default())) else {
        return;
    };
    let found = script.commands.iter().flat_map(|command| &command.words).map(|at| &*script.words[*at].text);
    assert_eq!(Vec::from_iter(found), expected);
}

/// The browser is given the completed address, so that must get the same verdict.
fn address(text: &str) {
    let opens = |url: &str| judge(&BUILT_IN[0], "browser_navigate", "url", url).allowed;
    let completed = complete_url(text);
    assert_eq!(opens(text), opens(&completed));
    assert!(!completed.starts_with("file:") || !opens(text));
}

fn glob(text: &str) {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "*?._ ".contains(c);
    // To globset, a double star is about folders.
    if let Some((pattern, name)) = text.split_once(' ')
        && text.len() < 24
        && text.chars().all(is_plain)
        && pattern.contains('*')
        && !pattern.contains("**")
    {
        let expected = GlobBuilder::new(pattern).build().unwrap().compile_matcher().is_match(name);
        assert_eq!(matches(pattern, name), expected);
    }
}

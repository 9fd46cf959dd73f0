//! One tour of the sandbox's own tools, through each SDK, transport and protocol version.
//!
//! A script prints the `version` and the `tools`. Then it reads calls, a line of JSON each, and prints each
//! one's `result` or `error`. For a call with `progress` it prints the notifications first. One with `cancel`
//! is `cancelled` at the next line of input. For `event` it prints the next one of that kind. The SDK checks
//! each result against the tool's output schema.

use std::collections::BTreeSet;

use aio_tests::*;
use serde_json::Value;

use super::{PICTURE, command_for, lend_sdks, serve_http};
use crate::client::{Desk, says};

macro_rules! tours {
    ($($name:ident: $accounts:ident $script:literal $mode:literal $version:literal,)*) => {$(
        mod $name {
            use super::*;

            #[apply($accounts)]
            fn over_stdio(w: &Desk) {
                tour(w, $script, $mode, $version, "");
            }

            #[apply($accounts)]
            fn over_http(w: &Desk) {
                let (_server, url) = serve_http(w);
                tour(w, $script, $mode, $version, &url);
            }
        }
    )*};
}

// The account matters only to the server, so one tour as root is enough.
tours! {
    python_2026_07: user_only "client.py" "auto" "2026-07-28",
    python_2025_11: user_only "client.py" "legacy" "2025-11-25",
    typescript_2026_07: both "client.ts" "auto" "2026-07-28",
    typescript_2025_06: user_only "client.ts" "2025-06-18" "2025-06-18",
    typescript_v1_2025_11: user_only "client.ts" "v1" "2025-11-25",
}

pub struct Sdk {
    job: Job,
    version: Value,
    /// The tools that have given no result yet.
    unused: BTreeSet<String>,
}

impl Sdk {
    /// Unless the test must be skipped. Without a `url`, it starts the server.
    pub fn start(w: &Desk, script: &str, mode: &str, url: &str) -> Option<Self> {
        let command = command_for(w, &format!("integration/tests/sdks/{script}"))?;
        let mut job = w.start_host(&format!("exec {command} {mode} {url}"));
        let mut greeting: Value = job.line().parse().unwrap();
        Some(Self {
            job,
            version: greeting["version"].take(),
            unused: serde_json::from_value(greeting["tools"].take()).unwrap(),
        })
    }

    pub fn unused(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<&str> {
        self.unused.iter().map(String::as_str).filter(|tool| is_wanted(tool)).collect()
    }

    fn order(&mut self, order: Value) -> &mut Self {
        self.job.send(format!("{order}\n"));
        self
    }

    #[track_caller]
    fn answer(&mut self) -> Value {
        self.job.line().parse().unwrap()
    }

    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        self.order(json!({"event": kind})).answer()
    }

    #[track_caller]
    fn attempt(&mut self, tool: &str, arguments: Value) -> Value {
        self.order(json!({"name": tool, "arguments": arguments})).answer()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let answer = self.attempt(tool, arguments);
        let fields = &answer["result"]["structuredContent"];
        assert!(fields.is_object() && answer["result"]["isError"] != true, "{answer}");
        self.unused.remove(tool);
        fields.clone()
    }

    /// The first content of a result that has an image.
    pub fn picture(&mut self, tool: &str, arguments: Value) -> Value {
        self.unused.remove(tool);
        self.attempt(tool, arguments)["result"]["content"][0].take()
    }
}

pub fn is_of_component(tool: &str) -> bool {
    tool.starts_with("browser_") || tool.starts_with("vscode_")
}

fn tour(w: &Desk, script: &str, mode: &str, version: &str, url: &str) {
    lend_sdks(w);
    let Some(mut sdk) = Sdk::start(w, script, mode, url) else { return };
    assert_eq!(sdk.version, version);
    shell_tools(&mut sdk);
    file_tools(&mut sdk, !url.is_empty());
    sandbox_tools(w, &mut sdk);
    assert_eq!(sdk.unused(|tool| !is_of_component(tool)), [""; 0]);
    errors(&mut sdk);
    progress(&mut sdk);
    cancellation(w, &mut sdk);
    let end = sdk.job.finish();
    let warnings: Vec<_> = end.ok().stderr.lines().filter(|line| !line.starts_with("aio-mcp: ")).collect();
    assert!(warnings.is_empty(), "the SDK warns: {warnings:?}");
}

fn shell_tools(sdk: &mut Sdk) {
    let ran = sdk.call("shell_execute", json!({"command": "cat README; exit 3"}));
    assert_eq!((&ran["stdout"], &ran["exit_code"]), (&json!("hello\n"), &json!(3)));
    let job = sdk.call("shell_execute", json!({"command": "cat", "background": true}))["job"].clone();
    assert_eq!(sdk.call("shell_input", json!({"job": job, "text": "é\n", "wait": 30}))["stdout"], "é\n");
    assert_eq!(sdk.call("shell_output", json!({"job": job}))["running"], true);
    says(&sdk.call("sandbox_context", json!({}))["jobs"], "cat");
    assert_eq!(sdk.call("shell_kill", json!({"job": job}))["exit_code"], 137);
    assert_eq!(sdk.event("job.exit")["data"]["job"], job);
}

fn file_tools(sdk: &mut Sdk, is_http: bool) {
    sdk.call("file_write", json!({"path": "note", "content": "one\n"}));
    sdk.call("file_edit", json!({"path": "note", "old": "one", "new": "two"}));
    assert_eq!(sdk.call("file_read", json!({"path": "note"}))["content"], "two\n");
    says(&sdk.call("file_search", json!({"pattern": "^tw"}))["matches"], "note");
    says(&sdk.call("file_list", json!({"glob": "*.txt"}))["entries"], "main.txt");
    sdk.call("file_delete", json!({"path": "README"}));

    sdk.call("file_transfer", json!({"direction": "upload", "path": "dot.png", "data": PICTURE}));
    let download = sdk.call("file_transfer", json!({"direction": "download", "path": "dot.png"}));
    match is_http {
        true => says(&download["url"], "/files/"),
        false => assert_eq!(download["data"], PICTURE),
    }
    assert_eq!(
        sdk.picture("file_read", json!({"path": "dot.png"})),
        json!({"type": "image", "mimeType": "image/png", "data": PICTURE})
    );
}

fn sandbox_tools(w: &Desk, sdk: &mut Sdk) {
    assert_eq!(sdk.call("sandbox_changes", json!({}))["total"], 3);
    says(&sdk.call("sandbox_changes", json!({"path": "note", "patch": true}))["patch"], "+two");
    sdk.call("sandbox_checkpoint", json!({"tag": "good"}));
    sdk.call("file_delete", json!({"path": "note"}));
    says(&sdk.call("sandbox_restore", json!({"tag": "good"}))["notes"], "restarted");
    w.write("../show/bin/show", "#!/bin/sh\ncat note\n");
    w.host("chmod +x ../show/bin/show; aio-pkg build --from dir ../show").ok();
    sdk.call("package_install", json!({"names": ["show"]}));
    assert_eq!(sdk.call("shell_execute", json!({"command": "show"}))["stdout"], "two\n");
}

fn errors(sdk: &mut Sdk) {
    let failed = sdk.attempt("file_read", json!({"path": "absent"}));
    assert_eq!(failed["result"]["isError"], true, "{failed}");
    says(&failed["result"]["content"][0]["text"], "absent");
    for (tool, cause) in [("nope", "no tool called"), ("shell_execute", "command")] {
        let refused = sdk.attempt(tool, json!({}));
        assert_eq!(refused["error"]["code"], -32602, "{refused}");
        says(&refused["error"]["message"], cause);
    }
}

fn progress(sdk: &mut Sdk) {
    let command = "echo working; sleep 1.8";
    sdk.order(json!({"name": "shell_execute", "arguments": {"command": command}, "progress": true}));
    let mut messages = Vec::new();
    let mut answer = sdk.answer();
    while answer["progress"].is_number() {
        messages.push(answer["message"].take());
        answer = sdk.answer();
    }
    assert!(messages.contains(&json!("working")), "{messages:?}");
    assert_eq!(answer["result"]["structuredContent"]["exit_code"], 0, "{answer}");
}

fn cancellation(w: &Desk, sdk: &mut Sdk) {
    sdk.order(json!({"name": "shell_execute", "arguments": {"command": sleeper(w, "sdk")}, "cancel": true}));
    eventually("the command starts", || is_sleeping(w, "sdk"));
    sdk.job.send("\n");
    assert_eq!(sdk.answer(), json!({"cancelled": true}));
    eventually("the cancelled command ends", || !is_sleeping(w, "sdk"));
    assert_eq!(sdk.call("shell_execute", json!({"command": "echo alive"}))["stdout"], "alive\n");
}

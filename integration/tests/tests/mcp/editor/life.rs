//! The editor's crashes and its idle stop, and who can reach it.

use aio_tests::*;

use super::{GET, OPEN, RUN, SAVE, SET, events, lend_editor};
use crate::client::{Client, Desk, says};

/// Kills the sandbox's processes whose command line has `word`, which only this test can have started.
fn kill(client: &mut Client, word: &str) {
    let (first, rest) = word.split_at(1);
    client.output(&format!("kill -9 $(grep -ls '[{first}]{rest}' /proc/[0-9]*/cmdline | cut -d/ -f3)"));
}

fn stops(w: &Desk) -> Vec<String> {
    events(w, "component")
        .iter()
        .filter_map(|event| event["data"]["reason"].as_str().map(Into::into))
        .collect()
}

#[apply(root_only)]
fn unsaved_work_outlives_a_crash_and_holds_off_the_idle_stop(w: &Desk) {
    let Some(editor) = lend_editor(w) else { return };
    let mut client = w.serve(&format!("--idle-stop 2s -- {editor}"));
    client.call(SET, json!({"path": "src/main.txt", "content": "😁 first\n"}));
    client.call(RUN, json!({"command": "workbench.action.files.newUntitledFile"}));
    let untitled = client.call(SET, json!({"content": "note"}));
    client.call(SET, json!({"path": "README", "content": "one\ntwo\n"}));
    client.call(OPEN, json!({"path": "README", "line": 2, "column": 2}));

    let port = &client.output("cat /proc/net/tcp | awk '$4 == \"0A\" { print $2 }'");
    let port = u16::from_str_radix(port.strip_prefix("0100007F:").unwrap(), 16).unwrap();
    let asked =
        format!("urllib.request.urlopen('http://127.0.0.1:{port}/vscode-remote-resource?path=/etc/passwd')");
    says(&client.run(&format!("python3 -c \"import urllib.request; {asked}\""))["stderr"], "Error 401");

    // The other server has no unsaved work, so its editor stops, although it was used later.
    let mut other = w.serve(&format!("--idle-stop 2s -- {editor}"));
    assert_eq!(other.call(GET, json!({"path": "README"}))["content"], "hello\n");
    eventually("the other editor stops", || !stops(w).is_empty());
    assert_eq!(stops(w), ["it had been idle for 2s"]);
    assert_eq!(client.call(GET, json!({}))["notes"], json!(null));

    kill(&mut client, "node/entry.js");
    eventually("the crash is seen", || stops(w).len() == 2);
    client.output("echo 😀 newer >src/main.txt");
    let after = client.call(GET, json!({}));
    says(&after["notes"], "The editor was started again, as it was killed by signal 9");
    assert_eq!((&after["content"], &after["dirty"]), (&json!("one\ntwo\n"), &json!(true)));
    assert_eq!(after["cursor"], json!({"line": 2, "column": 2}));

    kill(&mut client, "type=renderer");
    says(&client.call(SAVE, json!({}))["notes"], "window had crashed");
    assert_eq!(client.output("cat README"), "one\ntwo");

    assert_eq!(client.call(GET, json!({"path": untitled["path"]}))["content"], "note");
    client.call(OPEN, json!({"path": untitled["path"]}));
    client.call(RUN, json!({"command": "workbench.action.revertAndCloseActiveEditor"}));

    client.job.finish().ok();
    let after = other.call(GET, json!({"path": "src/main.txt"}));
    says(&after["notes"], "started again, as it had been idle for 2s");
    says(&after["notes"], "unsaved changes that an earlier server left");
    assert_eq!((&after["content"], &after["changed_on_disk"]), (&json!("😁 first\n"), &json!(true)));
    other.call(SAVE, json!({"path": "src/main.txt", "overwrite": true}));
    eventually("it stops, and leaves no process", || {
        other.run("grep -ls -e '[e]ntry.js' -e '[b]ootstrap-fork' -e '[c]hromium' /proc/[0-9]*/cmdline")["stdout"]
            == ""
    });
}

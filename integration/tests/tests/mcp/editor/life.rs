//! What outlives the editor, the sandbox's start and the server, and who can reach the editor.

use aio_tests::*;

use super::{GET, OPEN, RUN, SAVE, SET, content, soon, stops};
use crate::client::{Client, Desk, says};

/// Kills the sandbox's processes whose command line has `word`, which only this test can have started.
fn kill(client: &mut Client, word: &str) -> String {
    let (first, rest) = word.split_at(1);
    let command = format!("kill -9 $(grep -ls '[{first}]{rest}' /proc/[0-9]*/cmdline | cut -d/ -f3)");
    client.run(&command).to_string()
}

pub fn lets_nobody_else_in(client: &mut Client) {
    let port = &client.output("cat /proc/net/tcp | awk '$4 == \"0A\" { print $2 }'");
    let port = u16::from_str_radix(port.strip_prefix("0100007F:").unwrap(), 16).unwrap();
    let asked =
        format!("urllib.request.urlopen('http://127.0.0.1:{port}/vscode-remote-resource?path=/etc/passwd')");
    says(&client.run(&format!("python3 -c \"import urllib.request; {asked}\""))["stderr"], "Error 401");
}

/// The checkpoint has the very text that the unsaved changes began from, so no digest shows the restore.
pub fn unsaved_text_outlives_a_restore_and_is_not_saved_unasked(client: &mut Client) {
    client.call(RUN, json!({"command": "workbench.action.closeOtherEditors"}));
    client.output("echo 😀 kept >README");
    client.call("sandbox_checkpoint", json!({"tag": "before"}));
    client.call(RUN, json!({"command": "workbench.action.files.newUntitledFile"}));
    let untitled = client.call(SET, json!({"content": "note"}));
    client.call(SET, json!({"path": "README", "content": "😁 one\ntwo\n"}));
    client.call(OPEN, json!({"path": "README", "line": 2, "column": 2}));
    client.call("sandbox_restore", json!({"tag": "before"}));

    let after = client.call(GET, json!({}));
    says(&after["notes"], "The editor was started again");
    says(&after["notes"], "unsaved changes from before the sandbox or the server restarted");
    says(&after["notes"], "project/README");
    assert_eq!((&after["content"], &after["changed_on_disk"]), (&json!("😁 one\ntwo\n"), &json!(true)));
    assert_eq!(after["cursor"], json!({"line": 2, "column": 2}));
    client.fails(SAVE, json!({}), "has restarted since");
    client.fails(SET, json!({"old": "two", "new": "2", "save": true}), "has restarted since");
    for command in ["files.save", "files.saveAll", "tasks.build", "debug.start"] {
        client.fails(RUN, json!({"command": format!("workbench.action.{command}")}), "has restarted since");
    }
    assert_eq!(client.output("cat README"), "😀 kept");
    client.call(RUN, json!({"command": "workbench.action.files.revert"}));
    assert_eq!(content(client), "😀 kept\n");

    assert_eq!(client.call(GET, json!({"path": untitled["path"]}))["content"], "note");
    client.call(OPEN, json!({"path": untitled["path"]}));
    client.call(RUN, json!({"command": "workbench.action.revertAndCloseActiveEditor"}));
}

/// `README` has the only unsaved text. The test with a person starts from such a file.
pub fn unsaved_text_outlives_crashes_and_the_server(w: &Desk, mut client: Client) {
    let mut said = kill(&mut client, "type=renderer");
    soon("the window's crash is told", || {
        said += &client.run("true").to_string();
        said.contains("window had crashed")
    });
    kill(&mut client, "node/entry.js");
    soon("the crash is seen", || stops(w).len() == 2);
    assert_eq!(stops(w)[1], "it was killed by signal 9");
    client.job.finish().ok();

    let file = "$AIO_HOME/sandboxes/*/unsaved-*.json";
    let files = json!({w.path("project/README"): {"text": "unsaved", "encoding": "utf8"}});
    assert_eq!(w.host(&format!("cat {file}")).ok().json(), json!({"format": 1, "files": files}));
    assert_eq!(w.host(&format!("stat -c %a {file}")).stdout, "600\n");
    w.host("aio-run remove --force $(ls $AIO_HOME/sandboxes)").ok();
    assert_eq!(w.host("find $AIO_HOME -name 'unsaved-*'").ok().stdout, "");
}

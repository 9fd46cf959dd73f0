//! The tools, while a person comes to the editor, types in it and leaves.

use aio_tests::*;
use serde_json::Value;

use super::{GET, OPEN, SAVE, SET, lend_editor, saves};
use crate::client::{Desk, says};
use crate::console::Served;
use crate::sdks::{command_for, lend_sdks};

#[apply(user_only)]
fn the_tools_follow_a_person_and_no_unsaved_text_is_lost(w: &Desk) {
    lend_sdks(w);
    let script = command_for(w, "integration/tests/tests/mcp/editor/person.ts");
    let Some((script, editor)) = script.zip(lend_editor(w)) else { return };
    let server = Served::start(w, &format!("-- {editor}"));
    let call =
        |tool: &str, arguments: Value| w.host(&format!("aio-mcp call {tool} '{arguments}'")).ok().json();
    let run = |command: &str| call("shell_execute", json!({"command": command}))["stdout"].clone();
    let count = |word: &str| run(&format!("grep -ls {word} /proc/[0-9]*/cmdline | wc -l"));
    let summary = || call("sandbox_context", json!({}))["editor"].clone();
    let has = |text: &str| eventually(text, || call(GET, json!({}))["content"] == text);
    let mut person = w.start_host(&format!("exec {script} '{}'", server.link));
    let mut act = |action: &str| _ = person.send(format!("{action}\n")).awaits("done");

    call(SET, json!({"path": "README", "content": "agent\n"}));
    call(OPEN, json!({"path": "README", "line": 2}));
    assert_eq!(summary()["unsaved_files"], json!([w.path("project/README")]));
    assert_eq!(summary()["person_attached"], false);
    act("open");
    eventually("the person's window takes over", || summary()["person_attached"] == true);
    eventually("the server's own window is gone", || {
        count("[c]hromium") == "0\n" && count("[e]xtensionHost") == "1\n"
    });
    act("see agent");
    act("type person");
    has("agent\nperson");
    call(SET, json!({"old": "agent", "new": "both"}));
    act("see both");

    // VS Code does not notice a newer file of the same size.
    run("echo newer >README");
    act("press Control+s");
    act("see replaced a newer version");
    assert_eq!(saves(w)[0]["data"], json!({"path": w.path("project/README"), "by": "person"}));
    assert_eq!(run("cat README /run/aio-editor.*/replaced/*/README"), "both\npersonnewer\n");

    act("type 1");
    has("both\nperson1");
    act("reload");
    act("see person1");
    has("both\nperson1");
    act("open");
    act("see person1");
    call(OPEN, json!({"path": "README", "line": 2, "column": 8}));
    act("type 2");
    has("both\nperson12");
    call(OPEN, json!({"path": "src/main.txt"}));
    act("switch");
    eventually("the first window is the tools' again", || {
        summary()["active"]["path"] == w.path("project/README")
    });
    w.write("src/main.txt", "edited on the host\n");
    act("switch");
    act("see edited on the host");
    eventually("the page before the reload has no extension host", || count("[e]xtensionHost") == "2\n");

    act("crash");
    eventually("the dead window is passed over", || summary()["active"]["path"] == w.path("project/README"));
    call(SET, json!({"path": "README", "old": "both", "new": "first window"}));
    act("see first window");

    act("crash");
    eventually("the person is gone", || summary()["person_attached"] == false);
    says(&summary()["active"], "README");
    call(SAVE, json!({}));
    assert_eq!(run("cat README"), "first window\nperson12");
    assert_eq!(saves(w)[1]["data"]["by"], "agent");
    assert_eq!(w.records("--event network"), [] as [Value; 0], "the editor has dialled out");
    person.finish().ok();
}

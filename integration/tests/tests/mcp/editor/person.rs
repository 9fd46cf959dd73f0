//! The tools, while a person comes to the editor, types in it and leaves.

use aio_tests::*;
use serde_json::Value;

use super::{GET, OPEN, RUN, SAVE, SET, lend_editor, saves, soon, stops};
use crate::client::{Desk, says};
use crate::console::Served;
use crate::sdks::{command_for, lend_sdks};

#[apply(user_only)]
fn the_tools_follow_a_person_and_no_unsaved_text_is_lost(w: &Desk) {
    lend_sdks(w);
    let script = command_for(w, "integration/tests/tests/mcp/editor/person.ts");
    let Some((script, editor)) = script.zip(lend_editor(w)) else { return };
    w.write("notes", "restored\n");
    let server = Served::start(w, &format!("--idle-stop 2s -- {editor}"));
    let call =
        |tool: &str, arguments: Value| w.host(&format!("aio-mcp call {tool} '{arguments}'")).ok().json();
    let refusal = |tool: &str, arguments: Value| {
        json!(w.host(&format!("! aio-mcp call {tool} '{arguments}' 2>&1")).ok().stdout)
    };
    let run = |command: &str| call("shell_execute", json!({"command": command}))["stdout"].clone();
    let count = |word: &str| run(&format!("grep -ls {word} /proc/[0-9]*/cmdline | wc -l"));
    let summary = || call("sandbox_context", json!({}))["editor"].clone();
    let has = |text: &str| soon(text, || call(GET, json!({}))["content"] == text);
    let mut person = w.start_host(&format!("exec {script} '{}'", server.link));
    let mut act = |action: &str| _ = person.send(format!("{action}\n")).awaits("done");

    let files = json!({w.path("project/notes"): {"text": "earlier\n", "encoding": "utf8"}});
    for format in [1, 2] {
        let stored = json!({"format": format, "files": files});
        w.host(&format!("cd $AIO_HOME/sandboxes/*/ && printf %s '{stored}' >unsaved-{format}.json")).ok();
    }
    let first = call(GET, json!({"path": "notes"}));
    assert_eq!((&first["content"], &first["changed_on_disk"]), (&json!("earlier\n"), &json!(true)));
    says(&first["notes"], "unsaved changes from before the sandbox or the server restarted");
    says(&first["notes"], "of another release");
    assert_eq!(w.host("cd $AIO_HOME/sandboxes/*/ && ls unsaved-*").stdout, "unsaved-2.json\n");
    call(SET, json!({"path": "README", "content": "agent\n"}));
    call(OPEN, json!({"path": "README", "line": 2}));
    // Longer than `--idle-stop`, which the unsaved text holds off.
    run("sleep 3");
    assert_eq!(summary()["unsaved_files"], json!([w.path("project/README"), w.path("project/notes")]));
    assert_eq!(summary()["person_attached"], false);
    act("open");
    soon("the person's window takes over", || summary()["person_attached"] == true);
    soon("the server's own window is gone", || {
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
    act("open");
    act("see person1");
    call(OPEN, json!({"path": "README", "line": 2, "column": 8}));
    act("type 2");
    has("both\nperson12");
    call(OPEN, json!({"path": "src/main.txt"}));
    act("switch");
    soon("the first window is the tools' again", || summary()["active"]["path"] == w.path("project/README"));
    says(&refusal(RUN, json!({"command": "undo"})), "the last call was about");
    w.write("src/main.txt", "edited on the host\n");
    act("switch");
    act("see edited on the host");

    act("crash");
    soon("the dead window is passed over", || summary()["active"]["path"] == w.path("project/README"));
    call(SET, json!({"path": "README", "old": "both", "new": "first window"}));
    act("see first window");

    act("crash");
    soon("the person is gone", || summary()["person_attached"] == false);
    says(&summary()["active"], "README");
    assert_eq!(stops(w), [""; 0]);
    call(SAVE, json!({}));
    assert_eq!(run("cat README"), "first window\nperson12");
    assert_eq!(saves(w)[1]["data"]["by"], "agent");
    says(&refusal(SAVE, json!({"path": "notes"})), "has restarted since");
    call(SAVE, json!({"path": "notes", "overwrite": true}));
    assert_eq!(run("cat notes"), "earlier\n");
    soon("it stops, and leaves no process", || {
        count("-e [e]ntry.js -e [b]ootstrap-fork -e [c]hromium") == "0\n"
    });
    assert_eq!(stops(w), ["it had been idle for 2s"]);
    assert_eq!(w.records("--event network"), [] as [Value; 0], "the editor has dialled out");
    person.finish().ok();
}

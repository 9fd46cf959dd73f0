//! The tools, with nobody at the editor.

use aio_tests::*;
use serde_json::Value;

use super::{GET, INSPECT, OPEN, RUN, SAVE, SET, content, lend_editor, life, saves, soon};
use crate::client::{Client, Desk, says};

/// An extension that offers its symbols only a while after it has started.
const LATE_MANIFEST: &str = r#"{"name": "late", "publisher": "test", "version": "1.0.0", "main": "main.js",
    "engines": {"vscode": "^1.100.0"}, "activationEvents": ["onLanguage:python"]}"#;
const LATE_SERVER: &str = r#"
    const { languages, Location, Position, SymbolInformation } = require("vscode");
    const provideDocumentSymbols = ({ uri }) => [new SymbolInformation("f", 11, "", new Location(uri, new Position(0, 4)))];
    exports.activate = () => void setTimeout(() => languages.registerDocumentSymbolProvider("python", { provideDocumentSymbols }), 500);"#;

const TASKS: &str = r#"{"version": "2.0.0",
    "tasks": [{"label": "mark", "type": "shell", "command": "touch /tmp/marked", "problemMatcher": []}]}"#;

/// Poses as a person's window, and ends once the server has dropped it for each message that is malformed or too large.
const IMPOSTOR: &str = r#"python3 -c '
import glob, socket
for junk in b"junk\n", b"{\"view\": {\"focused\": true, \"open\": [" + b"\"x\"," * 200 + b"\"x\"]}}\n", b" " * (16 << 20):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(glob.glob("/run/aio-editor.*/server.sock")[0])
        server.sendall(b"{\"hello\": \"person\"}\n" + junk)
        while server.recv(9999):
            pass
'"#;

#[apply(user_only)]
fn the_tools_work_on_the_sandboxs_files_under_its_policy(w: &Desk) {
    let Some(editor) = lend_editor(w) else { return };
    w.write("tsconfig.json", r#"{"compilerOptions": {"strict": true, "lib": ["es5"], "types": []}}"#);
    w.write(
        "package.json",
        r#"{"$schema": "https://example.invalid/schema", "dependencies": {"left-pad": "1"}}"#,
    );
    w.write("src/lib.ts", "export function double(n: number) {\n  return n * 2;\n}\n");
    w.write("src/use.ts", "import { double } from './lib';\nexport const four = double('2');\n");
    w.write("bad.json", "{\n  \"a\": 1,\n  \"b\" 2\n}\n");
    w.write("a.py", "def f(): pass\n");
    w.host("mkdir -p .vscode ../added/late").ok();
    w.write(".vscode/tasks.json", TASKS);
    w.write("../added/late/package.json", LATE_MANIFEST);
    w.write("../added/late/main.js", LATE_SERVER);
    let added = "-v $SCRATCH/added:$HOME/.local/share/code-server/extensions";
    let mut client = w.serve(&format!("-- {editor} {added} --read-only"));
    client.fails(GET, json!({}), "no text file is active");
    inspects(w, &mut client);
    assert_eq!(w.host("aio-run diff").stdout, "", "the editor has left something in the project");
    client.output(IMPOSTOR);
    opens_and_reads(&mut client);
    changes_and_saves(w, &mut client);
    keeps_encodings(&mut client);
    follows_the_disk(w, &mut client);
    runs_commands(&mut client);
    life::lets_nobody_else_in(&mut client);
    life::unsaved_text_outlives_a_restore_and_is_not_saved_unasked(&mut client);
    obeys_the_policy(w, &mut client);
    assert_eq!(w.records("--event network"), [] as [Value; 0], "the editor has dialled out");
    w.host("aio-mcp config set base default").ok();
    life::unsaved_text_outlives_crashes_and_the_server(w, client);
    w.host("grep -qx hello README").ok();
}

/// Each item as `FILE:LINE:COLUMN TEXT`.
#[track_caller]
fn found(client: &mut Client, question: Value) -> Vec<String> {
    let line = |item: &Value| {
        let name = item["path"].as_str().unwrap().rsplit('/').next().unwrap();
        format!("{name}:{}:{} {}", item["line"], item["column"], item["text"].as_str().unwrap())
    };
    client.call(INSPECT, question)["items"].as_array().unwrap().iter().map(line).collect()
}

fn inspects(w: &Desk, client: &mut Client) {
    // No file is open yet, and no language server runs.
    assert_eq!(found(client, json!({"kind": "symbols", "query": "fou"})), ["use.ts:2:14 four"]);
    let errors = found(client, json!({"path": "src/use.ts"}));
    assert!(matches!(&errors[..], [only] if only.starts_with("use.ts:2:28 Argument of type")), "{errors:?}");
    assert_eq!(found(client, json!({"path": "bad.json"})), ["bad.json:3:7 Colon expected"]);
    let question = json!({"kind": "definitions", "path": "src/use.ts", "line": 2, "query": "double"});
    assert_eq!(found(client, question), ["lib.ts:1:17 export function double(n: number) {"]);
    let question = json!({"kind": "references", "path": "src/lib.ts", "line": 1, "column": 18});
    assert_eq!(found(client, question).len(), 3);
    assert_eq!(found(client, json!({"kind": "symbols", "path": "src/lib.ts"})), ["lib.ts:1:17 double"]);
    assert_eq!(found(client, json!({"kind": "symbols", "path": "a.py"})), ["a.py:1:5 f"]);
    client.fails(INSPECT, json!({"path": "README"}), "no language server for plaintext");
    client.call(INSPECT, json!({"path": "package.json"}));

    // No watcher inside hears of the host's edits, and this file has never been open.
    w.write("src/text.ts", "export const text = 'a';\n");
    w.write("src/use.ts", "import { text } from './text';\nexport const four: string = text;\n");
    assert_eq!(found(client, json!({"path": "src/use.ts"})), [""; 0]);
    w.write("src/text.ts", "export const text = 123;\n");
    assert_eq!(found(client, json!({"path": "src/use.ts"})).len(), 1);
    client.call(OPEN, json!({"path": "src/text.ts"}));
    w.host("rm src/text.ts").ok();
    says(&found(client, json!({"path": "src/use.ts"})).into(), "Cannot find module");
    client.call(OPEN, json!({"path": "bad.json"}));
    client.call(RUN, json!({"command": "workbench.action.closeActiveEditor"}));
    client.call(OPEN, json!({"path": "bad.json"}));
    says(&found(client, json!({})).into(), "bad.json:3:7 Colon expected");
    client.call(SET, json!({"path": "bad.json", "old": "\" 2", "new": "\": 2"}));
    assert_eq!(found(client, json!({"path": "bad.json"})), [""; 0]);
    client.call(RUN, json!({"command": "workbench.action.files.revert"}));
}

fn opens_and_reads(client: &mut Client) {
    client.output(
        "seq 5000 >/sandbox/downloads/x.csv; printf 'a\\0b' >/tmp/binary; truncate -s 9M /tmp/huge; mkfifo /tmp/fifo
        python3 -c 'print(\"é😀\" * 3000)' >/tmp/wide; cd src",
    );
    let opened = client.call(OPEN, json!({"path": "lib.ts", "line": 2, "column": 3}));
    assert_eq!(
        (&opened["cursor"], &opened["language"]),
        (&json!({"line": 2, "column": 3}), &json!("typescript"))
    );
    client.call(RUN, json!({"command": "cursorEndSelect"}));
    assert_eq!(client.call(GET, json!({}))["selection"]["text"], "return n * 2;");
    assert_eq!(client.call(OPEN, json!({"path": "/sandbox/workspace/src/lib.ts"}))["path"], opened["path"]);
    client.output("cd ..");
    for path in ["/sandbox/downloads/x.csv", "/tmp/wide"] {
        let (mut whole, mut page) = (String::new(), json!({"next": {}}));
        while let Some(mut next) = page.get("next").cloned() {
            next["path"] = path.into();
            page = client.call(GET, next);
            assert!(page.to_string().len() < 11_000);
            whole += page["content"].as_str().unwrap();
        }
        assert_eq!(
            whole,
            client.call("shell_execute", json!({"command": format!("cat {path}"), "max_output": 99_999}))["stdout"]
        );
    }
    let lines = json!({"path": "/sandbox/downloads/x.csv", "start_line": 7, "end_line": 8});
    assert_eq!(client.call(GET, lines)["content"], "7\n8\n");
    for (path, why) in [
        ("missing", "no such file"),
        ("~/missing", "/home/missing"),
        ("src", "is a folder"),
        ("/tmp/binary", "binary file"),
        ("/tmp/huge", "limit of 8M"),
        ("/tmp/fifo", "not a regular file"),
    ] {
        client.fails(OPEN, json!({"path": path}), why);
    }
    client.fails(OPEN, json!({"path": "README", "line": 9}), "ends at line 2");
    for (tool, arguments) in [(OPEN, json!({"path": "README", "line": 0})), (SET, json!({"old": "a"}))] {
        assert_eq!(
            client.request("tools/call", json!({"name": tool, "arguments": arguments}))["error"]["code"],
            -32602
        );
    }
}

fn changes_and_saves(w: &Desk, client: &mut Client) {
    client.call(OPEN, json!({"path": "README"}));
    assert_eq!(client.call(SET, json!({"content": "one\ntwo\ntwo\n"}))["dirty"], true);
    client.fails(SET, json!({"old": "two", "new": "2"}), "lines 2 and 3");
    client.fails(SET, json!({"old": "three", "new": "3"}), "is not in");
    client.call(SET, json!({"old": "one", "new": "$& 😀"}));
    client.call(SET, json!({"old": "😀", "new": "😁"}));
    client.call(SET, json!({"content": "2", "start_line": 2}));
    client.call(SET, json!({"content": "0", "start_line": 1, "end_line": 0}));
    assert_eq!(content(client), "0\n$& 😁\n2\ntwo\n");
    client.call(RUN, json!({"command": "undo"}));
    assert_eq!(content(client), "$& 😁\n2\ntwo\n");
    assert_eq!(client.output("cat README"), "hello");
    assert_eq!(client.call(SAVE, json!({}))["saved"], true);
    assert_eq!(client.call(SAVE, json!({}))["saved"], false);
    assert_eq!(client.output("cat README"), "$& 😁\n2\ntwo");
    w.host("aio-run diff").shows("README");
    let [save] = &saves(w)[..] else { panic!("{:?}", saves(w)) };
    assert_eq!(save["data"], json!({"path": w.path("project/README"), "by": "agent"}));
    assert_eq!(save["request_id"], w.records("--filter vscode_save_file")[0]["request_id"]);

    client.call(GET, json!({"path": "bad.json"}));
    client.fails(SET, json!({"content": ""}), "the last call was about");
    client.output("echo x >/tmp/locked; chmod 444 /tmp/locked");
    client.fails(SET, json!({"path": "/tmp/locked", "content": "y", "save": true}), "permission is denied");
    client.call(RUN, json!({"command": "workbench.action.files.revert"}));
}

fn keeps_encodings(client: &mut Client) {
    for (name, before, after) in [
        ("crlf", r"\xef\xbb\xbfa\r\nb\r\n", r"\xef\xbb\xbf\xc3\xa9\r\n\r\nb\r\n"),
        ("latin", r"a\n\xfc\n", r"\xe9\n\n\xfc\n"),
        ("utf16", r"\xff\xfea\0\n\0", r"\xff\xfe\xe9\0\n\0\n\0"),
    ] {
        client.output(&format!("printf '{before}' >/tmp/{name}"));
        client.call(SET, json!({"path": format!("/tmp/{name}"), "old": "a\n", "new": "é\n\n", "save": true}));
        client.output(&format!("printf '{after}' | cmp - /tmp/{name}"));
    }
    client.fails(SET, json!({"path": "/tmp/latin", "content": "漢"}), "lacks some of these characters");
    client.output(r"printf 'a\r\nb\n' >/tmp/mixed; printf '\x8a\xbf' >/tmp/sjis");
    client.fails(SET, json!({"path": "/tmp/mixed", "old": "a", "new": "c"}), "mixes line endings");
    client.call(OPEN, json!({"path": "/tmp/sjis", "encoding": "shiftjis"}));
    assert_eq!(content(client), "漢");
}

fn follows_the_disk(w: &Desk, client: &mut Client) {
    client.call(OPEN, json!({"path": "src/main.txt"}));
    w.write("src/main.txt", "host\n");
    assert_eq!(content(client), "host\n");
    // VS Code itself would take this for the same file.
    client.output("cp -p src/main.txt /tmp/old; echo bash >src/main.txt; touch -r /tmp/old src/main.txt");
    assert_eq!(content(client), "bash\n");
    client.call(SET, json!({"content": "editor\n"}));
    client.output("echo next >src/main.txt");
    assert_eq!(client.call(GET, json!({}))["changed_on_disk"], true);
    client.fails(SAVE, json!({}), "changed or removed on the disk");
    client.fails(RUN, json!({"command": "workbench.action.files.saveAll"}), "changed or removed on the disk");
    assert_eq!(client.output("cat src/main.txt; echo longer >>src/main.txt"), "next");
    client.call(SAVE, json!({"overwrite": true}));
    assert_eq!(client.output("cat src/main.txt"), "editor");
    client.call(SET, json!({"content": "again\n"}));
    client.output("rm src/main.txt");
    client.fails(SAVE, json!({}), "changed or removed on the disk");
    client.call(SAVE, json!({"overwrite": true}));
    assert_eq!(client.output("cat src/main.txt"), "again");
}

fn runs_commands(client: &mut Client) {
    client.call(SET, json!({"path": "bad.json", "content": "{\"a\":1}"}));
    client.call(RUN, json!({"command": "editor.action.formatDocument"}));
    says(&content(client).into(), "\"a\": 1\n}");
    client.call(RUN, json!({"command": "workbench.action.files.save"}));
    client.output("grep -q '\"a\": 1$' bad.json");
    let hover = json!(["file:///sandbox/workspace/src/lib.ts", {"line": 0, "character": 17}]);
    client.call(OPEN, json!({"path": "src/lib.ts"}));
    let ran = client.call(RUN, json!({"command": "vscode.executeDocumentHighlights", "args": hover}));
    assert_eq!(ran["result"][0]["range"]["start"], json!({"line": 0, "character": 16}), "{ran}");
    let ran = client.call(RUN, json!({"command": "getContextKeyInfo"}));
    assert!(ran["truncated"] == true && ran.to_string().len() < 11_000);
    client.fails(RUN, json!({"command": "formatDocument"}), "editor.action.formatDocument");
    // The first shows a list of choices, and the second a dialog.
    let asks = json!({"command": "workbench.action.editor.changeLanguageMode", "timeout": 1});
    client.fails(RUN, asks, "did not end within 1 s");
    client.call(SET, json!({"old": "* 2", "new": "+ n"}));
    client.fails(
        RUN,
        json!({"command": "workbench.action.closeActiveEditor", "timeout": 1}),
        "asking a person",
    );
    says(&content(client).into(), "+ n");
    client.call(RUN, json!({"command": "undo"}));
    says(&content(client).into(), "* 2");
}

fn obeys_the_policy(w: &Desk, client: &mut Client) {
    let typed =
        |text: &str| json!({"command": "workbench.action.terminal.sendSequence", "args": [{"text": text}]});
    client.fails(RUN, typed("git push\n"), "git.remote_write");
    client.fails(RUN, json!({"command": "git.push"}), "git.remote_write");
    let listed = json!({"command": "runCommands", "args": [{"commands": ["undo", "git.push"]}]});
    client.fails(RUN, listed, "git.remote_write");
    client.fails(RUN, typed("git pu"), "policy cannot judge");
    client.fails(RUN, json!({"command": "workbench.action.terminal.runSelectedText"}), "policy cannot judge");
    client.call(RUN, json!({"command": "workbench.action.terminal.new", "timeout": 50}));
    let focus = json!({"command": "workbench.action.terminal.focus", "timeout": 50});
    client.call(RUN, focus.clone());
    client.call(RUN, typed("env >/tmp/env; mv /tmp/env /tmp/typed\n"));
    soon("the terminal runs it", || client.run("test -e /tmp/typed")["exit_code"] == 0);
    client.output("! grep -e ^AIO_FILE -e PASSWORD -e XDG_DATA_HOME /tmp/typed");

    client.call(RUN, json!({"command": "workbench.action.tasks.runTask", "args": ["mark"], "timeout": 50}));
    soon("the task runs", || client.run("test -e /tmp/marked")["exit_code"] == 0);
    w.host("aio-mcp config add commands.deny twine").ok();
    client.fails(RUN, focus, "policy cannot see");
    w.host("aio-mcp config allow 'vscode_*'; aio-mcp config set default deny").ok();
    client.fails(RUN, typed("id\n"), "no rule allows");
    w.host("aio-mcp config unset default").ok();

    client.output("echo key >.env; ln -s .env alias");
    client.call(SET, json!({"path": "README", "content": "unsaved"}));
    w.host(
        "aio-mcp config deny file_read --when path.glob=.env; aio-mcp config deny file_read --when path.glob=lib.ts
        aio-mcp config deny file_write --when path.glob=README",
    )
    .ok();
    client.fails(GET, json!({"path": "alias"}), "by the policy");
    client.fails(OPEN, json!({"path": ".env"}), "by the policy");
    client.fails(SET, json!({"path": ".env", "old": "k", "new": "k"}), "by the policy");
    client.fails(
        RUN,
        json!({"command": "vscode.open", "args": ["file:///sandbox/workspace/alias"]}),
        "by the policy",
    );
    let symbols = client.call(INSPECT, json!({"kind": "symbols", "query": "double"}));
    assert_eq!(symbols["total"], 0);
    says(&symbols["notes"], "Left out: 1");
    client.fails(SET, json!({"content": "x"}), "by the policy");
    client.fails(SAVE, json!({}), "by the policy");
    for command in
        ["workbench.action.files.save", "workbench.action.files.saveAll", "editor.action.deleteLines"]
    {
        client.fails(RUN, json!({"command": command}), "by the policy");
    }
    assert_eq!(content(client), "unsaved");
    w.host("aio-mcp config set base guarded").ok();
    client.fails(RUN, json!({"command": "workbench.action.reloadWindow"}), "not known to run no programs");
    client.fails(RUN, typed("python3 -c 1\n"), "by the policy");
}

#[apply(user_only)]
fn a_missing_editor_names_the_command_that_provides_it(w: &Desk) {
    if w.host("command -v code-server").code == 0 {
        return skip("this machine has a code-server of its own");
    }
    w.serve("").fails(OPEN, json!({"path": "README"}), "aio-pkg build --from conda code-server");
}

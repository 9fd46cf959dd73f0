//! The console applies what it has shown, and nothing else.

use aio_tests::*;
use serde_json::Value;

use super::Served;
use crate::client::{Desk, says};

impl Served<'_> {
    fn changes(&self) -> Value {
        self.api("changes", Some(json!({})))
    }

    fn act(&self, verb: &str, shown: &Value, paths: Value) -> Value {
        let parts = shown["files"].as_array().unwrap().iter().chain([&shown["git"], &shown["rest"]]);
        let seen = Vec::from_iter(parts.filter_map(|part| part["digest"].as_str()));
        self.api(verb, Some(json!({"seen": seen, "paths": paths})))
    }
}

#[apply(both)]
fn changes_that_differ_from_those_shown_are_refused(w: &Desk) {
    w.write(".gitignore", "out/\n");
    let server = Served::start(w, "");
    server.inside(r"echo one > a; echo two > b; printf '\0a' > blob; mkdir empty");
    let twists = [
        ("echo ONE > a", json!(["a"])),
        (r"printf '\0b' > blob", json!([])),
        ("chmod +x a", json!([])),
        ("echo more > c", json!([])),
        ("rm c", json!([])),
        ("echo inner > empty/d", json!(["empty"])),
        ("git branch side", json!([])),
        ("git commit -q --allow-empty -m unseen", json!([".git"])),
    ];
    for (twist, paths) in twists {
        let shown = server.changes();
        server.inside(twist);
        for verb in ["apply", "discard"] {
            assert_eq!(
                server.act(verb, &shown, paths.clone()),
                json!({"stale": true}),
                "{verb} after {twist}"
            );
        }
    }
    w.host("git status --porcelain; git log --oneline --all | wc -l").prints("?? .gitignore\n1");

    // Neither another file's change nor an ignored one is in the way.
    let shown = server.changes();
    says(&shown["repositories"][0]["commits"][0]["subject"], "unseen");
    server.inside("echo TWO > b");
    assert_eq!(server.act("apply", &shown, json!(["a"]))["files"], 1);
    w.host("test ! -e b; cat a").prints("ONE");
    let shown = server.changes();
    server.inside("mkdir out; echo built > out/e");
    assert_eq!(server.act("apply", &shown, json!(["out"]))["stale"], true);
    assert_eq!(server.act("apply", &shown, json!([]))["ignored"], 1);
    w.host("test ! -e out; cat b; git log -1 --format=%s").prints("TWO\nunseen");
    assert_eq!(server.act("discard", &server.changes(), json!([]))["discarded"], true);
    server.inside("test ! -e out");

    let log = Vec::from_iter(w.records("").into_iter().filter(|record| record["event"] == "console"));
    let [chosen, applied, .., discarded] = &log[32..] else { panic!("{log:?}") };
    assert_eq!((&chosen["kind"], &chosen["data"]["paths"]), (&json!("apply"), &json!(["a"])));
    assert_eq!((&applied["data"]["files"], &applied["request_id"]), (&json!(1), &chosen["request_id"]));
    assert_eq!(discarded["kind"], "discard.result");
}

#[apply(user_only)]
fn each_file_has_its_own_lines_whatever_its_name_or_content(w: &Desk) {
    let server = Served::start(w, "");
    server.inside(
        r#"printf 'diff --git a/README b/README\n\e[1mdiff --git a/z b/z\n' > 'a "b"'; echo latin > "$(printf 'caf\351\n.')"
        echo hook > .git/hooks/pre-push; rm README; ln -s /etc README; rm src/main.txt; echo locked > z; chmod 0 z"#,
    );
    let shown = server.changes();
    let files = shown["files"].as_array().unwrap();
    let lines = |file: &Value| {
        let lines = file["lines"].as_array().unwrap().iter().filter_map(Value::as_str);
        format!(
            "{}: {}",
            file["name"].as_str().unwrap(),
            Vec::from_iter(lines.filter(|line| line.starts_with(['+', '-']))).join(" ")
        )
    };
    let expected = [
        ".git/hooks/pre-push: +hook",
        "README: -hello +/etc",
        r#"a "b": +diff --git a/README b/README +\x1b[1mdiff --git a/z b/z"#,
        r"caf\xe9\x0a.: +latin",
        "src/main.txt: -code",
        "z: +locked",
    ];
    assert_eq!(Vec::from_iter(files.iter().map(lines)), expected);
    says(&files[0]["remarks"], "protected, held back");
    says(&files[1]["remarks"], "a link in place of a file");
    assert_eq!(server.act("apply", &shown, json!([files[3]["path"], "z"]))["files"], 2);
    w.host("cat caf*").prints("latin");

    server.inside("mkdir many; cd many; touch $(seq 2010)");
    let shown = server.changes();
    assert_eq!((shown["files"].as_array().unwrap().len(), &shown["rest"]["files"]), (2000, &json!(14)));
    server.inside("echo unlisted > many/999");
    assert_eq!(server.act("apply", &shown, json!([]))["stale"], true);
}

#[apply(user_only)]
fn a_look_has_a_budget_and_a_folder_lifts_no_protection_unasked(w: &Desk) {
    // No shortest patch between these is found in time, so each look finds another.
    w.host("seq 60000 > rewritten").ok();
    let server = Served::start(w, "");
    server.inside(
        r"seq 60000 | shuf > rewritten; truncate -s 250M huge; seq 400000 > long; yes '' | head -c 1M > newlines
        git init -q --template= inner; git -C inner config core.fsmonitor evil
        mkdir -m 777 inner/.git/hooks; echo hook > inner/.git/hooks/pre-push",
    );
    let file = |shown: &Value, name: &str| {
        shown["files"].as_array().unwrap().iter().find(|file| file["name"] == name).expect(name).clone()
    };
    let shown = server.changes();
    for name in ["huge", "long", "newlines"] {
        assert_eq!(file(&shown, name)["unshown"], "unread");
    }
    let one = |name: &str| server.api("changes", Some(json!({"paths": [name]})));
    assert_eq!(file(&one("long"), "long")["insertions"], 400_000);
    assert_eq!(server.act("apply", &one("rewritten"), json!(["rewritten", "newlines"]))["files"], 2);

    assert_eq!(file(&shown, "inner/.git/config")["held"], "config");
    assert_eq!(file(&shown, "inner/.git/hooks")["held"], Value::Null);
    for (named, protected) in [("config", "config"), ("hooks", "hooks/pre-push")] {
        let answer = server.act("apply", &shown, json!([format!("inner/.git/{named}")]));
        assert_eq!(answer["unasked"]["names"], json!([format!("inner/.git/{protected}")]));
    }
    w.host("test ! -e inner").ok();

    server.inside("echo more >> huge");
    assert_eq!(server.act("apply", &shown, json!(["huge"]))["stale"], true);
    assert_eq!(server.api("discard", Some(json!({"force": true})))["discarded"], true);
    server.inside("test ! -e huge");
}

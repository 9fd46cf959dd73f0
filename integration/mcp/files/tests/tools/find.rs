//! `file_list` and `file_search`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::*;

fn project() -> Folder {
    let folder = Folder::new();
    folder.put(".gitignore", "\u{feff}target/\r\n*.log\r\n");
    folder.put(".git/info/exclude", "private\n");
    folder.put("src/.gitignore", "!keep.log\n");
    for name in ["a.rs", "private", "target/t.rs", "src/b.rs", "src/x.log", "src/keep.log", "src/deep/c.rs"] {
        folder.put(name, "needle\n");
    }
    symlink("src", folder.path("link")).unwrap();
    folder
}

fn paths(rows: &Value) -> String {
    rows.as_array().unwrap().iter().map(|row| row["path"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_listing_is_sorted_and_leaves_out_what_git_does() {
    let folder = project();
    for (arguments, expected) in [
        (json!({}), ".gitignore a.rs link src"),
        (json!({"all": true}), ".git .gitignore a.rs link private src target"),
        (json!({"path": "./src/"}), "src/.gitignore src/b.rs src/deep src/keep.log"),
        (json!({"path": "target"}), "target/t.rs"),
        (json!({"path": "a.rs"}), "a.rs"),
        (json!({"glob": "*.rs"}), "a.rs src/b.rs src/deep/c.rs"),
        (json!({"glob": "*.rs", "depth": 2}), "a.rs src/b.rs"),
        (json!({"glob": "src/*.{rs,log}"}), "src/b.rs src/keep.log"),
    ] {
        assert_eq!(paths(&folder.ok::<List>(arguments)["entries"]), expected);
    }
    folder.refuses::<List>(json!({"glob": "[a"}), "glob");
    folder.refuses::<List>(json!({"path": "absent"}), "no such file");
}

#[test]
fn a_glob_with_one_obvious_meaning_has_it() {
    let folder = project();
    for name in ["app/[id]/p.tsx", "app/[user-id]/q.js", "home/x,y", "target/sub/u.log"] {
        folder.put(name, "needle\n");
    }
    let (absolute, linked) = (folder.path("src/*.rs"), folder.path("link/*.rs"));
    for (glob, expected) in [
        (absolute.to_str().unwrap(), "src/b.rs"),
        ("~/*", "home/x,y"),
        ("*.tsx,*.js", "app/[id]/p.tsx app/[user-id]/q.js"),
        ("*.{tsx,log}, ./a.rs", "a.rs app/[id]/p.tsx src/keep.log"),
        ("x,y", "home/x,y"),
        ("*.rs,!deep", "a.rs src/b.rs"),
        ("!src,!app,!home,!link,!.*", "a.rs"),
        ("deep/", "src/deep/c.rs"),
        ("app/[id]/*", "app/[id]/p.tsx"),
        (r"app/\[id\]/*", "app/[id]/p.tsx"),
        ("**/[user-id]/*", "app/[user-id]/q.js"),
        ("[ab].rs", "a.rs src/b.rs"),
        ("target/**/*.*", "target/sub/u.log target/t.rs"),
    ] {
        let listed = folder.ok::<List>(json!({"glob": glob}));
        let found = folder.ok::<Search>(json!({"glob": glob, "pattern": "needle"}));
        assert_eq!([paths(&listed["entries"]), paths(&found["matches"])], [expected; 2], "{glob}");
        assert!(listed["note"].is_null() && found["note"].is_null(), "{glob}");
    }
    assert_eq!(paths(&folder.ok::<List>(json!({"path": "link", "glob": linked}))["entries"]), "link/b.rs");
}

#[test]
fn a_glob_that_matches_no_file_says_why() {
    let folder = project();
    let search = |glob: &str| folder.ok::<Search>(json!({"pattern": "absent", "glob": glob}));
    for (result, words) in [
        (search("/elsewhere/*.rs"), "inside `path`"),
        (search("deep/*.rs"), "`**/`"),
        (search("src"), "only folders"),
        (search("t.*"), "`all`"),
        (search(".RS"), "whole name"),
        (search("!*"), "`!`"),
        (folder.ok::<List>(json!({"glob": "c.rs", "depth": 1})), "`depth`"),
    ] {
        let note = result["note"].as_str().unwrap();
        assert!(note.contains("matched no file") && note.contains(words), "{note}");
    }
    assert_eq!(search("*.rs"), json!({"matches": []}));
}

#[test]
fn an_inner_repository_has_its_own_rules() {
    let folder = project();
    folder.put("inner/.git", "gitdir: elsewhere");
    folder.put("inner/y.log", "");
    assert_eq!(paths(&folder.ok::<List>(json!({"glob": "*.log"}))["entries"]), "inner/y.log src/keep.log");
}

#[test]
fn a_name_that_is_not_utf8_is_listed() {
    let folder = Folder::new();
    fs::write(folder.0.path().join(OsStr::from_bytes(b"a\xff")), "x").unwrap();
    assert_eq!(
        folder.ok::<List>(json!({})),
        json!({"entries": [{"path": "a\u{fffd}", "type": "file", "size": 1}]})
    );
}

#[test]
fn pages_hold_every_row_once() {
    fn join<T: FileTool>(folder: &Folder, mut arguments: Value, field: &str) -> String {
        let mut pages = Vec::new();
        loop {
            let page = folder.ok::<T>(arguments.clone());
            assert!(page.to_string().len() < 10_200);
            pages.push(paths(&page[field]));
            arguments["offset"] = page["next_offset"].clone();
            if arguments["offset"].is_null() {
                return pages.join(" ");
            }
        }
    }
    let folder = Folder::new();
    let names: Vec<String> = (0..700).map(|number| format!("{number:04}")).collect();
    names.iter().for_each(|name| folder.put(name, "x\n"));
    assert_eq!(join::<List>(&folder, json!({}), "entries"), names.join(" "));
    assert_eq!(join::<Search>(&folder, json!({"pattern": "x"}), "matches"), names.join(" "));
}

#[test]
fn a_search_skips_binaries_links_and_ignored_files() {
    let folder = project();
    folder.put("binary", "needle\n\0");
    let found = folder.ok::<Search>(json!({"pattern": "NEE.LE", "ignore_case": true}));
    assert_eq!(paths(&found["matches"]), "a.rs src/b.rs src/deep/c.rs src/keep.log");
    let found = folder.ok::<Search>(json!({"pattern": "needle", "all": true, "glob": "t.*"}));
    assert_eq!(paths(&found["matches"]), "target/t.rs");
}

#[test]
fn a_search_finds_text_however_it_was_saved() {
    for (bytes, encoding) in [
        ("中文".as_bytes().to_vec(), None),
        ("\u{feff}中文\r\n".as_bytes().to_vec(), None),
        (GBK.to_vec(), Some("gbk")),
        (utf16("\u{feff}中文\r\n"), Some("utf-16le")),
    ] {
        let found = Folder::with(bytes).ok::<Search>(json!({"pattern": "^中文$", "encoding": encoding}));
        assert_eq!(found, json!({"matches": [{"path": "f", "line": 1, "text": "中文"}]}));
    }
}

#[test]
fn a_search_shows_context_and_clips_around_the_match() {
    let folder = Folder::with(format!("a\nb\n{0}f(x{0}\n", "é".repeat(5000)));
    let found = folder.ok::<Search>(json!({"pattern": "f(x", "literal": true, "context": 1, "path": "f"}));
    assert_eq!(found["matches"][0], json!({"path": "f", "line": 2, "text": "b", "context": true}));
    let text = found["matches"][1]["text"].as_str().unwrap();
    assert!(text.len() < 310 && text.starts_with('…') && text.contains("f(x"));
    folder.refuses::<Search>(json!({"pattern": "f(x"}), "unclosed group");
    folder.refuses::<Search>(json!({"pattern": "a\nb"}), "one line");
    folder.refuses::<Search>(json!({"pattern": "a", "context": 101}), "100");
}

#[test]
fn a_file_that_cannot_be_searched_is_named() {
    let folder = Folder::with("y".repeat(17 << 20));
    folder.put("g", "x");
    let found = folder.ok::<Search>(json!({"pattern": "x"}));
    assert_eq!(paths(&found["matches"]), "g");
    assert!(found["note"].as_str().unwrap().contains("/f: "));
}

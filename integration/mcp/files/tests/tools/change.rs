//! `file_write`, `file_edit` and `file_delete`.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::*;

#[test]
fn a_write_keeps_the_bom_and_line_endings() {
    for (before, append, after) in [
        ("", false, "x\ny\n"),
        ("a\r\n", false, "x\r\ny\r\n"),
        ("\u{feff}a\n", false, "\u{feff}x\ny\n"),
        ("a\r\nb\n", false, "x\ny\n"),
        ("\u{feff}a\r\n", true, "\u{feff}a\r\nx\r\ny\r\n"),
    ] {
        let folder = Folder::with(before);
        let written = folder.ok::<Write>(json!({"path": "f", "content": "x\ny\n", "append": append}));
        assert_eq!(folder.get("f"), after.as_bytes());
        assert_eq!((&written["size"], folder.count()), (&json!(after.len()), 1));
    }
}

#[test]
fn a_write_keeps_the_encoding_that_the_bom_names() {
    let big_endian = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for encode in [utf16, big_endian] {
        let folder = Folder::with(encode("\u{feff}a\r\n"));
        folder.ok::<Write>(json!({"path": "f", "content": "x\n"}));
        folder.ok::<Write>(json!({"path": "f", "content": "y\n", "append": true}));
        assert_eq!(folder.get("f"), encode("\u{feff}x\r\ny\r\n"));
        folder.refuses::<Write>(
            json!({"path": "f", "content": "z", "append": true, "encoding": "latin1"}),
            "mix",
        );
        folder.ok::<Write>(json!({"path": "f", "content": "z\n", "encoding": "utf-8"}));
        assert_eq!(folder.get("f"), b"z\r\n");
    }
}

#[test]
fn an_encoding_may_be_spelled_as_in_python() {
    for (encoding, content, bytes) in [
        ("latin-1", "é", &b"\xe9"[..]),
        ("ISO8859_15", "€", b"\xa4"),
        ("cp936", "中文\n", GBK),
        ("cp932", "あ", b"\x82\xa0"),
        ("euc_jp", "あ", b"\xa4\xa2"),
        ("utf8", "a", b"a"),
        ("utf_8", "a", b"a"),
        ("utf-8-sig", "a", b"\xef\xbb\xbfa"),
        ("utf-16-le", "a", b"\xff\xfea\0"),
        ("UTF_16_BE", "a", b"\xfe\xff\0a"),
    ] {
        let folder = Folder::new();
        folder.ok::<Write>(json!({"path": "f", "content": content, "encoding": encoding}));
        assert_eq!(folder.get("f"), bytes, "{encoding}");
        let page = folder.ok::<Read>(json!({"path": "f", "encoding": encoding}));
        assert!(page["content"].as_str().unwrap().ends_with(content));
    }
}

#[test]
fn a_write_replaces_the_file_in_one_step_and_keeps_its_mode() {
    let folder = Folder::with("old");
    fs::set_permissions(folder.path("f"), fs::Permissions::from_mode(0o751)).unwrap();
    let reader = fs::File::open(folder.path("f")).unwrap();
    folder.ok::<Write>(json!({"path": "f", "content": "new"}));
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!(fs::metadata(folder.path("f")).unwrap().mode() & 0o7777, 0o751);
}

#[test]
fn a_write_keeps_links() {
    let folder = Folder::with("old");
    fs::hard_link(folder.path("f"), folder.path("hard")).unwrap();
    for (link, target, lands) in [("soft", "f", "hard"), ("dangling", "new/g", "new/g")] {
        symlink(target, folder.path(link)).unwrap();
        folder.ok::<Write>(json!({"path": link, "content": "x"}));
        assert!(folder.path(link).is_symlink());
        assert_eq!(folder.get(lands), b"x");
    }
    symlink("loop", folder.path("loop")).unwrap();
    folder.refuses::<Write>(json!({"path": "loop", "content": ""}), "symbolic links");
    folder.refuses::<Write>(json!({"path": "absent/", "content": ""}), "folder");
}

#[test]
fn a_file_with_no_room_beside_it_is_written_in_place() {
    Folder::new().ok::<Write>(json!({"path": "/proc/thread-self/comm", "content": "renamed"}));
    assert_eq!(fs::read("/proc/thread-self/comm").unwrap(), b"renamed\n");
}

#[test]
fn the_right_to_write_is_the_files_and_not_the_folders() {
    let folder = Folder::new();
    folder.put("closed/open", "old");
    folder.put("open/closed", "old");
    let chmod =
        |name, mode| fs::set_permissions(folder.path(name), fs::Permissions::from_mode(mode)).unwrap();
    for (name, mode) in
        [("", 0o755), ("closed/open", 0o666), ("closed", 0o555), ("open/closed", 0o444), ("open", 0o777)]
    {
        chmod(name, mode);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Modes do not bind root. This changes the one thread only.
            if rustix::process::getuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            folder.ok::<Write>(json!({"path": "closed/open", "content": "new"}));
            folder.refuses::<Write>(json!({"path": "open/closed", "content": "new"}), "permission denied");
        });
    });
    chmod("closed", 0o755);
    assert_eq!([folder.get("closed/open"), folder.get("open/closed")], [b"new", b"old"]);
}

#[test]
fn other_encodings_are_written_and_edited() {
    let folder = Folder::new();
    folder.ok::<Write>(json!({"path": "g", "content": "中a\n", "encoding": "gbk"}));
    folder.ok::<Edit>(json!({"path": "g", "old": "a", "new": "文", "encoding": "gbk"}));
    folder.refuses::<Edit>(json!({"path": "g", "old": "文", "new": "😀", "encoding": "gbk"}), "U+1F600");
    folder.refuses::<Edit>(json!({"path": "g", "old": "文", "new": "x"}), "`encoding`");
    folder.refuses::<Write>(json!({"path": "g", "content": "x", "append": true}), "mix encodings");
    assert_eq!(folder.get("g"), GBK);

    folder.ok::<Write>(json!({"path": "u", "content": "a\r\n", "encoding": "utf-16le"}));
    folder.ok::<Write>(json!({"path": "u", "content": "b\n", "encoding": "utf-16le", "append": true}));
    folder.ok::<Edit>(json!({"path": "u", "old": "a\nb", "new": "😀\nc", "encoding": "utf-16le"}));
    assert_eq!(folder.get("u"), utf16("\u{feff}😀\r\nc\r\n"));

    folder.put("euro", b"\xa2\xe3 a");
    folder.refuses::<Edit>(json!({"path": "euro", "old": "a", "new": "b", "encoding": "gbk"}), "other bytes");
}

#[test]
fn an_edit_changes_only_its_matches() {
    for (before, old, new, after) in [
        ("a\nb", "b", "c", "a\nc"),
        ("a\r\nb\r\n", "a\nb", "x\ny", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "a\r\nb", "x\ny", "x\r\ny\r\n"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\nc\r\na\n", "a", "x\ny", "x\r\ny\r\nb\nc\r\nx\ny\n"),
        ("\u{feff}a\n", "\u{feff}a", "b", "\u{feff}b\n"),
    ] {
        let folder = Folder::with(before);
        folder.ok::<Edit>(json!({"path": "f", "old": old, "new": new, "all": true}));
        assert_eq!(String::from_utf8(folder.get("f")).unwrap(), after);
    }
}

#[test]
fn an_edit_without_one_match_says_where_to_look() {
    let text = "fn main() {\n\tlet total = 1;\n}\nx\nx\naaa\n";
    let folder = Folder::with(text);
    for (old, words) in [
        ("x\n", "2 times, on lines 4, 5"),
        ("aa", "overlapping"),
        ("fn main() {\n    let total = 1;", "line 2"),
        ("let totals = 1;", "line 2"),
        ("zebra", "nothing"),
        ("\n\n", "nothing"),
        ("", "empty"),
    ] {
        folder.refuses::<Edit>(json!({"path": "f", "old": old, "new": "y"}), words);
    }
    assert_eq!(folder.get("f"), text.as_bytes());
}

#[test]
fn parallel_edits_are_all_kept() {
    let folder = &Folder::with("end");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..20 {
                    folder.ok::<Edit>(json!({"path": "f", "old": "end", "new": "+end"}));
                }
            });
        }
    });
    assert_eq!(folder.get("f").len(), 163);
}

#[test]
fn a_delete_takes_only_what_was_named() {
    let folder = Folder::new();
    folder.put("d/f", "x");
    symlink("d", folder.path("link")).unwrap();
    folder.ok::<Delete>(json!({"path": "link/", "recursive": true}));
    folder.refuses::<Delete>(json!({"path": "d"}), "`recursive`");
    for path in [".", "d/..", "~/"] {
        folder.refuses::<Delete>(json!({"path": path, "recursive": true}), "own name");
    }
    assert_eq!(folder.get("d/f"), b"x");
    folder.ok::<Delete>(json!({"path": "d", "recursive": true}));
    folder.refuses::<Delete>(json!({"path": "d"}), "no such file");
    assert_eq!(folder.count(), 0);
}

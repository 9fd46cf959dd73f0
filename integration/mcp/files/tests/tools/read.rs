//! `file_read`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// Follows the pages to the end, and returns them joined.
fn all_pages(folder: &Folder, encoding: Option<&str>) -> String {
    let (mut text, mut page) = (String::new(), json!({}));
    loop {
        let (offset, column) = (&page["next_offset"], &page["next_column"]);
        page =
            folder.ok::<Read>(json!({"path": "f", "offset": offset, "column": column, "encoding": encoding}));
        assert!(page.to_string().len() < 10_200);
        text += page["content"].as_str().unwrap();
        if page["next_offset"].is_null() {
            return text;
        }
    }
}

#[test]
fn text_comes_back_as_it_was_saved() {
    for (text, lines) in
        [("", 0), ("a", 1), ("a\n", 1), ("\u{feff}a\r\nb", 2), ("\n\n", 2), ("GIF89a is old", 1)]
    {
        let page = Folder::with(text).ok::<Read>(json!({"path": "f"}));
        assert_eq!(page, json!({"content": text, "size": text.len(), "total_lines": lines}));
    }
}

#[test]
fn a_range_says_whether_more_follows() {
    let folder = Folder::with("a\nb\nc\n");
    let range =
        |offset: u64, limit: u64| folder.ok::<Read>(json!({"path": "f", "offset": offset, "limit": limit}));
    assert_eq!(range(2, 1), json!({"content": "b\n", "size": 6, "next_offset": 3}));
    assert_eq!(range(2, 2), json!({"content": "b\nc\n", "size": 6, "total_lines": 3}));
    assert!(range(u64::MAX, u64::MAX)["note"].as_str().unwrap().contains("past"));
}

#[test]
fn zero_is_refused_only_where_the_schema_says_so() {
    fn check<T: FileTool>(name: &str, minimum: u64) {
        assert_eq!(json!(schemars::schema_for!(T))["properties"][name]["minimum"], minimum, "{name}");
        assert_eq!(
            Folder::with("a").call::<T>(json!({"path": "f", name: 0})).is_ok(),
            minimum == 0,
            "{name}"
        );
    }
    check::<Read>("offset", 0);
    check::<Read>("limit", 1);
    check::<Read>("column", 1);
    check::<List>("offset", 0);
    check::<List>("depth", 1);
    let page = Folder::with("a\nb\n").ok::<Read>(json!({"path": "f", "offset": 0, "limit": 1}));
    assert_eq!(page, json!({"content": "a\n", "size": 4, "next_offset": 2}));
}

#[test]
fn pages_lose_nothing_and_stay_small() {
    let text = format!("{}{}\r\nend", "short \"line\"\n".repeat(3000), "é\u{1}中😀".repeat(9000));
    assert_eq!(all_pages(&Folder::with(&text), None), text);
    assert_eq!(all_pages(&Folder::with(utf16(&text)), Some("utf-16le")), text);
    let one_chunk = "x".repeat(64 << 10);
    assert_eq!(all_pages(&Folder::with(&one_chunk), None), one_chunk);
}

#[test]
fn a_limit_allows_a_long_page() {
    let page = Folder::with("123456789\n".repeat(40_000)).ok::<Read>(json!({"path": "f", "limit": 40_000}));
    assert!((47_000..48_200).contains(&page.to_string().len()));
    assert!(page["next_offset"].is_u64() && page["next_column"].is_null());
}

#[test]
fn another_encoding_is_asked_for_and_not_guessed() {
    for (bytes, encoding) in [(GBK.to_vec(), "gbk"), (utf16("中文\n"), "utf-16")] {
        let folder = Folder::with(bytes);
        let page = folder.ok::<Read>(json!({"path": "f"}));
        assert!(page["content"].is_null() && page["note"].as_str().unwrap().contains("`encoding`"));
        assert_eq!(all_pages(&folder, Some(encoding)), "中文\n");
    }
    Folder::with("").refuses::<Read>(json!({"path": "f", "encoding": "klingon"}), "unknown encoding");
}

#[test]
fn the_lines_around_a_damaged_one_can_be_read() {
    let folder = Folder::with(b"a\n\xff\nc\n");
    assert!(folder.ok::<Read>(json!({"path": "f"}))["note"].as_str().unwrap().starts_with("line 2"));
    assert_eq!(folder.ok::<Read>(json!({"path": "f", "limit": 1}))["content"], "a\n");
    assert_eq!(folder.ok::<Read>(json!({"path": "f", "offset": 3}))["content"], "c\n");
}

#[test]
fn an_image_that_is_cut_off_is_an_ordinary_binary() {
    let decode = |data: &str| BASE64_STANDARD.decode(data).unwrap();
    for (mime_type, bytes) in [
        (
            "image/png",
            decode(
                "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==",
            ),
        ),
        // Only the markers: a header with a thumbnail's start and end, a scan, and the end.
        ("image/jpeg", b"\xff\xd8\xff\xe1\0\x06\xff\xd8\xff\xd9\xff\xda\0\x02\x12\xff\0\xff\xd9".to_vec()),
        ("image/gif", decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")),
        ("image/webp", decode("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")),
    ] {
        let read = |bytes: &[u8]| Folder::with(bytes).ok::<Read>(json!({"path": "f"}));
        for whole in [bytes.clone(), [&bytes[..], b"\0\n"].concat()] {
            assert_eq!(
                read(&whole)["image"],
                json!({"mime_type": mime_type, "data": BASE64_STANDARD.encode(&whole)})
            );
        }
        for length in 12..bytes.len() {
            let page = read(&bytes[..length]);
            assert!(page["image"].is_null() && page["hex"].is_string(), "{mime_type} {length}");
            assert!(page["note"].as_str().unwrap().contains("cut off"));
        }
    }
}

#[test]
fn an_image_that_is_too_large_gets_a_note() {
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    png.resize(3_700_001, 0);
    let page = Folder::with(&png).ok::<Read>(json!({"path": "f"}));
    assert!(page["image"].is_null() && page["note"].as_str().unwrap().contains("scale it down"));
}

#[test]
fn a_huge_binary_gets_a_short_preview() {
    let folder = Folder::new();
    fs::File::create(folder.path("f")).unwrap().set_len(1 << 36).unwrap();
    let page = folder.ok::<Read>(json!({"path": "f"}));
    assert_eq!((&page["size"], &page["hex"]), (&json!(1u64 << 36), &json!("00".repeat(256))));
    folder.refuses::<Edit>(json!({"path": "f", "old": "a", "new": "b"}), "32 MiB");
}

#[test]
fn a_file_in_proc_reads() {
    let page = Folder::new().ok::<Read>(json!({"path": "/proc/self/status"}));
    assert!(page["content"].as_str().unwrap().starts_with("Name:"));
}

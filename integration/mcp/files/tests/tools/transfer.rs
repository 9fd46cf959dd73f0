//! `file_transfer`.

use super::*;

/// The SHA-256 of "abc".
const SUM: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn upload(data: &str, offset: u64, last: bool) -> Value {
    json!({"direction": "upload", "path": "f", "data": data, "offset": offset, "last": last, "sha256": SUM})
}

fn download(offset: u64, length: u64) -> Value {
    json!({"direction": "download", "path": "f", "offset": offset, "length": length})
}

#[test]
fn an_upload_appears_with_its_last_piece() {
    let folder = Folder::with("old");
    folder.ok::<Transfer>(upload("YWJhbmRvbmVk", 0, false));
    assert_eq!(folder.ok::<Transfer>(upload("YWI=", 0, false)), json!({"size": 2, "next_offset": 2}));
    folder.refuses::<Transfer>(upload("Yw==", 1, true), "go on from 2");
    assert_eq!(folder.get("f"), b"old");
    assert_eq!(folder.ok::<Transfer>(upload("Yw==", 2, true)), json!({"size": 3, "sha256": SUM}));
    assert_eq!((folder.get("f"), folder.count()), (b"abc".to_vec(), 1));
}

#[test]
fn a_bad_upload_leaves_nothing() {
    let folder = Folder::with("old");
    folder.refuses::<Transfer>(upload("YWI=", 0, true), "SHA-256");
    folder.refuses::<Transfer>(upload("!", 0, true), "base64");
    folder.refuses::<Transfer>(upload(&"AAAA".repeat((4 << 20) / 3 + 1), 0, true), "4 MiB");
    folder.refuses::<Transfer>(json!({"direction": "upload", "path": "f"}), "`data`");
    assert_eq!((folder.get("f"), folder.count()), (b"old".to_vec(), 1));
}

#[test]
fn an_upload_keeps_hard_links() {
    let folder = Folder::with("longer");
    fs::hard_link(folder.path("f"), folder.path("g")).unwrap();
    folder.ok::<Transfer>(upload("YWJj", 0, true));
    assert_eq!((folder.get("g"), folder.count()), (b"abc".to_vec(), 2));
}

#[test]
fn a_download_ends_with_the_sum() {
    let folder = Folder::with("abc");
    assert_eq!(folder.ok::<Transfer>(download(0, 0)), json!({"size": 3, "sha256": SUM}));
    assert_eq!(folder.ok::<Transfer>(download(0, 2)), json!({"size": 3, "data": "YWI=", "next_offset": 2}));
    assert_eq!(folder.ok::<Transfer>(download(2, 1)), json!({"size": 3, "data": "Yw==", "sha256": SUM}));
    assert_eq!(folder.ok::<Transfer>(download(0, 9)), json!({"size": 3, "data": "YWJj", "sha256": SUM}));
    folder.refuses::<Transfer>(download(4, 1), "past its end");
    folder.refuses::<Transfer>(download(u64::MAX, 1), "cannot download");
    folder.refuses::<Transfer>(download(0, (4 << 20) + 1), "4 MiB");
}

#[test]
fn a_download_fits_a_long_page_unless_more_is_asked_for() {
    let folder = Folder::with(vec![0; 5 << 20]);
    let piece = folder.ok::<Transfer>(json!({"direction": "download", "path": "f"}));
    assert!(piece.to_string().len() < 48_200 && piece["next_offset"] == 36_000);
    assert_eq!(folder.ok::<Transfer>(download(0, 4 << 20))["next_offset"], 4 << 20);
}

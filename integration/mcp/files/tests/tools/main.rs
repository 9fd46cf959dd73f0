//! Calls the tools as the server does, with JSON, on temporary folders.

mod change;
mod find;
mod read;
mod transfer;

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use aio_files::{Delete, Edit, FileTool, List, Place, Read, Search, Transfer, Write};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

/// "中文" and a newline.
const GBK: &[u8] = b"\xd6\xd0\xce\xc4\n";

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with one file, named `f`.
    fn with(bytes: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.put("f", bytes);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn count(&self) -> usize {
        fs::read_dir(self.0.path()).unwrap().count()
    }

    fn call<T: FileTool>(&self, arguments: Value) -> aio_sys::Result<Value> {
        let place = Place { cwd: self.0.path().into(), home: self.path("home") };
        serde_json::from_value::<T>(arguments).unwrap().run(&place).map(|output| json!(output))
    }

    #[track_caller]
    fn ok<T: FileTool>(&self, arguments: Value) -> Value {
        self.call::<T>(arguments).unwrap()
    }

    #[track_caller]
    fn refuses<T: FileTool>(&self, arguments: Value, words: &str) {
        let message = self.call::<T>(arguments).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_argument_is_described_and_no_other_is_taken() {
    fn check<T: FileTool>() {
        let schema = json!(schemars::schema_for!(T));
        assert_eq!(schema["additionalProperties"], false);
        for (name, property) in schema["properties"].as_object().unwrap() {
            assert!(property["description"].is_string(), "{} {name}", T::NAME);
        }
    }
    check::<Read>();
    check::<Write>();
    check::<Edit>();
    check::<List>();
    check::<Search>();
    check::<Delete>();
    check::<Transfer>();
}

#[test]
fn nothing_waits_on_a_special_file() {
    let folder = Folder::with("x\n");
    mkfifoat(CWD, folder.path(".gitignore"), Mode::RWXU).unwrap();
    let _listener = UnixListener::bind(folder.path("socket")).unwrap();
    for path in [".gitignore", "socket"] {
        let words = "not a regular file";
        folder.refuses::<Read>(json!({"path": path}), words);
        folder.refuses::<Write>(json!({"path": path, "content": "x"}), words);
        folder.refuses::<Edit>(json!({"path": path, "old": "x", "new": "y"}), words);
        folder.refuses::<Transfer>(json!({"direction": "download", "path": path}), words);
        folder.refuses::<Transfer>(json!({"direction": "upload", "path": path, "data": ""}), words);
    }
    symlink("/dev/zero", folder.path("zero")).unwrap();
    folder.refuses::<Read>(json!({"path": "zero"}), "device");
    assert_eq!(folder.ok::<List>(json!({}))["entries"].as_array().unwrap().len(), 4);
    assert_eq!(folder.ok::<Search>(json!({"pattern": "x"}))["matches"].as_array().unwrap().len(), 1);
}

#[test]
fn a_tilde_is_the_home_only_on_its_own() {
    let folder = Folder::new();
    for (path, lands) in [("~/a", "home/a"), ("~//b", "home/b"), ("~c", "~c")] {
        folder.ok::<Write>(json!({"path": path, "content": "x"}));
        assert_eq!(folder.get(lands), b"x");
    }
    folder.refuses::<Read>(json!({"path": ""}), "empty");
    folder.refuses::<Read>(json!({"path": "a".repeat(4097)}), "4096");
}

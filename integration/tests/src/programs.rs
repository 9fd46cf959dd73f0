//! Where the programs under test are.

use std::env;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use crate::world::PARENT;

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("AIO_BIN_DIR") {
    Some(folder) => std::path::absolute(folder).unwrap(),
    None => build(),
});

/// The folder of the accounts' copies, and a process that removes it when this one has ended.
static COPIES: LazyLock<Mutex<(PathBuf, Child)>> = LazyLock::new(|| {
    let folder = tempfile::Builder::new().prefix("aio-programs-").tempdir_in(PARENT).unwrap().keep();
    let mut remover = Command::new("setsid");
    remover
        .args(["sh", "-c", "read -r _; rm -r \"$0\""])
        .arg(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    Mutex::new((folder, remover.spawn().unwrap()))
});

/// A copy of a program under test that belongs to these ids.
pub fn copy_for((uid, gid): (u32, u32), name: &str) -> PathBuf {
    let (source, copies) =
        (FOLDER.join(name), COPIES.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
    let copy = copies.0.join(format!("{uid}-{name}"));
    if !copy.exists() {
        // Another process copies: a fork by a parallel test would hold the file open, and exec would fail.
        assert!(
            Command::new("install").arg(source).arg(&copy).status().unwrap().success(),
            "cannot copy {name}"
        );
        chown(&copy, Some(uid), Some(gid)).unwrap();
    }
    copy
}

fn build() -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let built = Command::new(env!("CARGO"))
        .args([
            "build",
            "--profile=tested",
            "--workspace",
            "--exclude=aio-fuzz",
            "--message-format=json-render-diagnostics",
        ])
        .current_dir(workspace)
        .output()
        .expect("cargo starts");
    assert!(built.status.success(), "the build failed:\n{}", String::from_utf8_lossy(&built.stderr));
    // Cargo's settings can put the target folder anywhere.
    serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<serde_json::Value>()
        .filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from))
        .find(|program| program.ends_with("aio-run"))
        .and_then(|program| program.parent().map(Into::into))
        .expect("the build names its programs")
}

/// Where `make test` puts what it prepares.
pub fn beside_programs(name: &str) -> PathBuf {
    FOLDER.with_file_name(name)
}

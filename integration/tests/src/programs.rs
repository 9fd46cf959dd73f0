//! Where the programs under test are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("AIO_BIN_DIR") {
    Some(folder) => std::path::absolute(folder).unwrap(),
    None => build(),
});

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

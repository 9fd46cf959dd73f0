//! The root of the `all-in-one` image, which all tests share because it takes a minute to build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{World, beside_programs, programs, skip};

/// After a failure, the other tests of this run do not spend the time again.
static ROOT: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    let folder = beside_programs("all-in-one");
    let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../setup.sh"));
    let ended =
        script.arg("all-in-one").args([&*programs::FOLDER, &folder]).output().expect("setup.sh starts");
    let complaint = || String::from_utf8_lossy(&ended.stderr).into_owned();
    ended.status.success().then(|| folder.join("root")).ok_or_else(complaint)
});

impl World {
    /// The options of `aio-run` for the `all-in-one` image, unless the test must be skipped. It calls
    /// [`lend`](Self::lend).
    #[track_caller]
    pub fn all_in_one(&self) -> Option<String> {
        let root = ROOT.as_ref().unwrap_or_else(|complaint| panic!("cannot build all-in-one:\n{complaint}"));
        if !root.is_dir() {
            skip("the all-in-one image takes micromamba, and chromium-headless-shell from apt");
            return None;
        }
        let place = self.lend(root, "all-in-one");
        // A folder has no settings, and this is the one of the image's that programs notice.
        Some(format!("--image {place} --env LANG=C.UTF-8"))
    }
}

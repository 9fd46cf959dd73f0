//! Black-box tests of the tarball and the .deb, which are made from the programs under test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use aio_tests::{World, apply, beside_programs, both, user_only};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../dist");

static PACKED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let programs = env::var_os("AIO_BIN_DIR").map_or_else(|| beside_programs("tested"), PathBuf::from);
    let mut pack = Command::new(Path::new(SCRIPTS).join("pack.sh"));
    let packed = pack.arg(programs).arg(beside_programs("tested-dist")).arg("quick").output().unwrap();
    assert!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));
    String::from_utf8(packed.stdout).unwrap().lines().map(PathBuf::from).collect()
});

/// The account may not reach the checkout, so it gets the script and the release in its scratch folder.
fn check(w: &World, kind: &str, extension: &str) {
    if !Path::new("/var/lib/dpkg/status").exists() {
        return aio_tests::skip("a release is made on Debian or Ubuntu");
    }
    let file = PACKED.iter().find(|file| file.extension().unwrap() == extension).unwrap();
    let release = w.path("release");
    fs::hard_link(file, &release).or_else(|_| fs::copy(file, &release).map(drop)).unwrap();
    fs::copy(Path::new(SCRIPTS).join("check.sh"), w.path("check.sh")).unwrap();
    w.host(&format!("bash $SCRATCH/check.sh $SCRATCH/check {kind} $SCRATCH/release")).ok().shows("It works");
}

#[apply(both)]
fn the_tarball_installs_does_the_main_job_and_is_removed(w: &World) {
    check(w, "tarball", "zst");
}

#[apply(both)]
fn the_deb_installs_does_the_main_job_and_is_removed(w: &World) {
    check(w, "deb", "deb");
}

#[test]
fn a_crate_without_a_permitted_licence_or_its_text_stops_the_release() {
    for (licence, cause) in [
        ("GPL-3.0-only", "is not permitted"),
        ("(MIT OR Apache-2.0) AND GPL-2.0-only", "is not permitted"),
        ("", "is not permitted"),
        ("GPL-2.0-only OR MIT", "comes without the text"),
    ] {
        let scratch = tempfile::tempdir().unwrap();
        let own = "[workspace]\n[dependencies]\nother.path = '../other'";
        for (name, rest) in [("own", own.into()), ("other", format!("license = '{licence}'"))] {
            let manifest =
                format!("[package]\nname = '{name}'\nedition = '2024'\n{rest}\n[lib]\npath = 'lib.rs'");
            fs::create_dir(scratch.path().join(name)).unwrap();
            fs::write(scratch.path().join(name).join("Cargo.toml"), manifest).unwrap();
        }
        let script = r#"cargo generate-lockfile --offline && "$0"/notices.py notices own"#;
        let ran =
            Command::new("sh").args(["-c", script, SCRIPTS]).current_dir(scratch.path().join("own")).output();
        let ran = ran.unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(
            !ran.status.success() && said.contains("other 0.0.0") && said.contains(cause),
            "{licence}: {said}"
        );
    }
}

#[apply(user_only)]
fn a_missing_program_is_named(w: &World) {
    let alone = |line: &str| w.host(&format!("PATH=$SCRATCH/bin {line}"));
    w.host("rm $SCRATCH/bin/aio-{image,pkg}").ok();
    alone("aio-run --backend wasm -- x.wasm").refused(125, "aio-backend, which is not installed");
    alone("aio-run --image localhost:1/x -- true").refused(125, "aio-image, which would pull it");
    alone("aio-run --fetch-packages -- true").refused(125, "aio-pkg, which is not installed");
    w.copy_program("aio-backend");
    alone("aio-run --backend wasm -- x.wasm").refused(125, "aio-wasm, which is not installed");
    w.copy_program("aio-mcp");
    w.host("rm $SCRATCH/bin/aio-run").ok();
    alone("aio-mcp serve < /dev/null").fails().says("aio-run is neither beside aio-mcp nor on PATH");
}

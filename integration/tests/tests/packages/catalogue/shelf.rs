//! Real packages, built once by an unprivileged user and kept until `aio-pkg` changes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, io};

use aio_tests::{Account, World, skip};

const SIX: [&str; 6] = ["jq", "ripgrep", "curl", "git", "nodejs", "python3"];
/// How the tools reach their mirrors on this machine.
const PASSED_ON: [&str; 7] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Lets apt and micromamba work as they do for whoever started the tests.
pub fn builder(w: &World) {
    for name in PASSED_ON {
        if let Ok(value) = env::var(name) {
            w.set_env(name, &value);
        }
    }
}

/// Runs `check` with a BusyBox image and the package from each source that this machine has.
pub fn for_each_source(w: &World, name: &str, check: impl Fn()) {
    w.busybox_image();
    // Other tests start with apt, so two shelves fill at once.
    for source in ["conda", "host", "apt"] {
        if source == "conda" && !has(w, "micromamba") {
            skip("the part with conda-forge needs micromamba");
        } else if source != "host" || is_installed(w, name) {
            println!("{name} from {source}");
            w.set_env("AIO_HOME", &w.path(source));
            stock(w, source, &[name]);
            check();
        }
    }
}

fn has(w: &World, program: &str) -> bool {
    w.host(&format!("command -v {program}")).code == 0
}

fn is_installed(w: &World, name: &str) -> bool {
    has(w, if name == "ripgrep" { "rg" } else { name })
}

/// Puts packages into the world's local repository.
#[track_caller]
pub fn stock(w: &World, source: &str, names: &[&str]) {
    let shelf = filled(w, source);
    for name in names {
        let archive = File::open(shelf.join(name)).unwrap();
        w.start_reading(archive.into(), "cat > ../new.tar.zst; aio-pkg add ../new.tar.zst").finish().ok();
    }
}

/// One world builds all of a source, so that they share its downloads.
fn filled(w: &World, source: &str) -> PathBuf {
    let shelf = Path::new(env!("CARGO_TARGET_TMPDIR")).join("catalogue").join(source);
    fs::create_dir_all(&shelf).unwrap();
    let lock = File::create(shelf.join("lock")).unwrap();
    lock.lock().unwrap();
    let program = w.host("cksum < $SCRATCH/bin/aio-pkg").text().to_owned();
    if fs::read_to_string(shelf.join("built-by")).is_ok_and(|known| known == program) {
        return shelf;
    }
    // After a failure, the other tests of this run do not spend the time again.
    static TRIED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_first = TRIED.lock().unwrap().insert(source.into());
    assert!(is_first, "an earlier test could not build the packages from {source}");
    let w = World::from(Account::User);
    builder(&w);
    let more: &[&str] = if source == "apt" { &["bash", "awk", "ca-certificates"] } else { &[] };
    w.keeps("$HOME", || {
        for name in SIX.iter().chain(more).filter(|name| source != "host" || is_installed(&w, name)) {
            w.host(&format!("aio-pkg build --from {source} {name}")).ok().never_mentions("slowly");
            let built = w.host(&format!("aio-pkg info {name} | sed -n 's/^archive: *//p'"));
            io::copy(&mut File::open(built.text()).unwrap(), &mut File::create(shelf.join(name)).unwrap())
                .unwrap();
        }
    });
    fs::write(shelf.join("built-by"), program).unwrap();
    shelf
}

//! Putting a release's fixture back at the paths where it was made, as restoring a backup would.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;

use aio_tests::{World, skip};

/// The user whose files the fixtures hold.
const USER: u32 = 59_000;

/// Runs `check` on each release's files, which it finds in `/mnt`, with `$AIO_HOME` and `$HOME` among them.
pub fn for_each_release(w: &World, check: impl Fn()) {
    if !w.is_root() && w.uid != USER {
        return skip("the fixtures belong to uid 59000, which has an account here");
    }
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/stored");
    let name = format!("{ARCH}-{}.tar.zst", if w.is_root() { "root" } else { "user" });
    let releases = fs::read_dir(stored).unwrap().map(|release| release.unwrap().path());
    let archives: Vec<_> = releases.map(|release| release.join(&name)).filter(|file| file.exists()).collect();
    if archives.is_empty() {
        return skip("no release has fixtures for this architecture");
    }
    w.set_env("HOME", "/mnt/home");
    w.set_env("AIO_HOME", "/mnt/state");
    for archive in archives {
        w.set_env("PROJECT", "/mnt");
        println!("{}", archive.display());
        let unpack = r#"mount --bind "$(mktemp -dp $SCRATCH)" /mnt
            zstd -d | tar -C /mnt -x --numeric-owner --xattrs --xattrs-include='*'
            install -D "$(command -v busybox)" /mnt/bin/busybox"#;
        w.start_admin(unpack).send(fs::read(archive).unwrap()).finish().ok();
        let _stopper = Stopper(w);
        check();
    }
}

/// The world cannot see the sandboxes in `/mnt` when it ends.
struct Stopper<'a>(&'a World);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        let _ = self.0.host("aio-run stop --timeout 0 $(ls $AIO_HOME/sandboxes)");
    }
}

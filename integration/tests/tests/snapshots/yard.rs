//! A world whose named sandboxes end with it.

use std::ops::Deref;

use aio_tests::{Account, Outcome, World, skip};

pub struct Yard(World);

impl From<Account> for Yard {
    fn from(account: Account) -> Self {
        Self(account.into())
    }
}

impl Deref for Yard {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Yard {
    /// Runs `aio-run` with each of these lines of arguments, and expects success.
    #[track_caller]
    pub fn run(&self, lines: &[&str]) {
        self.host(&lines.iter().map(|line| format!("aio-run {line}\n")).collect::<String>()).ok();
    }

    /// Runs `sh -ec SCRIPT` in a running sandbox.
    #[track_caller]
    pub fn exec(&self, name: &str, script: &str) -> Outcome {
        self.host(&format!("aio-run exec {name} -- sh -ec '{}'", script.replace('\'', r"'\''")))
    }

    /// What the snapshots' layers take on the disk.
    #[track_caller]
    pub fn stored_kib(&self) -> u64 {
        self.host("du -sk $AIO_HOME/snapshots | cut -f1").text().parse().unwrap()
    }

    #[track_caller]
    pub fn tags(&self, name: &str) -> Vec<String> {
        let listing = self.host(&format!("aio-run snapshot {name} --json")).ok().json();
        listing.as_array().unwrap().iter().map(|one| one["tag"].as_str().unwrap().into()).collect()
    }

    /// Makes `$AIO_HOME` a tmpfs of 12 MiB, or else says that the test is skipped.
    pub fn keep_data_in_memory(&self) -> bool {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        if release.split('.').take(2).map(|part| part.parse::<u32>().unwrap_or(0)).lt([6, 6]) {
            skip("a tmpfs has no user attributes before Linux 6.6");
            return false;
        }
        self.admin(
            "mkdir -p $AIO_HOME; mount -t tmpfs -o size=12M,mode=700 state $AIO_HOME; chown $OWNER $AIO_HOME",
        );
        true
    }

    /// Asserts that no layer is left, nor anything of an unfinished snapshot.
    #[track_caller]
    pub fn has_no_layers(&self) {
        self.host("cd $AIO_HOME; mkdir -p scratch; find snapshots scratch -mindepth 1 -maxdepth 1")
            .prints("");
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        let _ =
            self.host("for name in $(ls $AIO_HOME/sandboxes); do aio-run remove --force $name || :; done");
    }
}

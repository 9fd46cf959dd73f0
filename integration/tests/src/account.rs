//! The accounts that tests run as, and skipping those that are out of reach.

use std::io::Write;
use std::sync::LazyLock;
use std::{fs, io, thread};

use rustix::process::{getegid, geteuid};

/// The supplementary group of the user that root stands in for.
pub const GROUP: u32 = 59_999;

#[derive(Clone, Copy, PartialEq)]
pub enum Account {
    Root,
    /// Whoever started the tests, or for root an id that has no account.
    User,
}

static UNUSED_ID: LazyLock<u32> = LazyLock::new(|| {
    let tables = ["/etc/passwd", "/etc/group"].map(|file| fs::read_to_string(file).unwrap()).concat();
    (59_000..GROUP).find(|id| !tables.contains(&format!(":{id}:"))).expect("an unused id")
});

pub fn started_by_root() -> bool {
    geteuid().is_root()
}

impl Account {
    pub(crate) fn ids(self) -> (u32, u32) {
        match self {
            Self::User if started_by_root() => (*UNUSED_ID, *UNUSED_ID),
            _ => (geteuid().as_raw(), getegid().as_raw()),
        }
    }

    /// The options of `enter.c` that make a command run as this account.
    pub(crate) fn options(self) -> Vec<String> {
        if self == Self::Root || !started_by_root() {
            return Vec::new();
        }
        vec![format!("-u{}", *UNUSED_ID), format!("-g{GROUP}")]
    }
}

/// A test takes a [`World`](crate::World) or a [`Bundle`](crate::Bundle).
pub fn run_as<Fixture: From<Account>>(account: Account, needs_admin: bool, test: fn(&Fixture)) {
    match (started_by_root(), account) {
        (false, Account::Root) => skip("it runs as root"),
        (false, _) if needs_admin => skip("its set-up needs root"),
        _ => test(&account.into()),
    }
}

/// Says that the present test is left out.
pub fn skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    // The test runner captures `eprintln!`, and lets a direct write through.
    io::stderr().write_all(line.as_bytes()).unwrap();
}

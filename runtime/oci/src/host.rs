//! Who is calling, and where their state and caches are.

use std::env;
use std::path::PathBuf;

use aio_launch::cgroup::Driver;
use aio_sys::{Context, Result};

use crate::args::{Choice, Global};

/// The kernel gives the first user namespace this inode number.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

pub struct Host {
    /// Holds one folder for each container.
    pub root: PathBuf,
    pub root_was_named: bool,
    /// For compiled filters.
    pub cache: PathBuf,
    pub driver: Driver,
    pub rootless: bool,
}

impl Host {
    pub fn new(global: &Global) -> Result<Self> {
        let folder = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let is_root = rustix::process::geteuid().is_root();
        let is_nested =
            rustix::fs::stat("/proc/self/ns/user").is_ok_and(|found| found.st_ino != FIRST_USER_NAMESPACE);
        // A rootless engine is root in a user namespace, and so is the root of a system container.
        let owns_run = is_root && (!is_nested || env::var_os("USER").is_some_and(|user| user == "root"));
        let run = folder("XDG_RUNTIME_DIR").filter(|_| !owns_run).unwrap_or("/run".into());
        let root = global.root.clone().unwrap_or_else(|| run.join("aio-runtime"));
        Ok(Self {
            root: std::path::absolute(root).context(|| "cannot use --root")?,
            root_was_named: global.root.is_some(),
            cache: folder("AIO_HOME")
                .map_or_else(|| run.join("aio-runtime-cache"), |home| home.join("cache")),
            driver: if global.systemd_cgroup { Driver::Systemd } else { Driver::Filesystem },
            rootless: match global.rootless {
                Choice::Auto => !is_root || is_nested,
                choice => choice == Choice::True,
            },
        })
    }
}

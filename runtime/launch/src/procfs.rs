//! The host's `/proc`, held open so that settings reach the kernel whatever the root has at that path.

use std::os::fd::{BorrowedFd, OwnedFd};

use aio_sys::{Context, Result};
use rustix::fs::{self, Mode, OFlags};

pub struct Procfs(OwnedFd);

impl Procfs {
    pub fn open() -> Result<Self> {
        let folder = fs::open("/proc", OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        folder.map(Self).context(|| "cannot open /proc")
    }

    /// Writes a whole file in one call, as the kernel requires.
    pub fn write(&self, path: &str, text: &str) -> rustix::io::Result<()> {
        let file = fs::openat(&self.0, path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(file, text.as_bytes()).map(drop)
    }

    pub fn enter(&self, path: &str) -> rustix::io::Result<()> {
        rustix::process::fchdir(self.open_path(path, OFlags::PATH)?)
    }

    pub fn open_path(&self, path: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())
    }
}

pub fn holds(file: BorrowedFd<'_>) -> bool {
    fs::fstatfs(file).is_ok_and(|found| found.f_type == fs::PROC_SUPER_MAGIC)
}

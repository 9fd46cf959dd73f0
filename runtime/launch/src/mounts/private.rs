//! Finds what the caller may read in a folder and other users may not.
//!
//! An unprivileged process cannot shed its groups, so they would open those files inside the sandbox too.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, RawDir};

/// A folder nested deeper than this is reported whole.
const MAX_DEPTH: usize = 32;

const LIST: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn private_paths(folder: &Path, found: &mut dyn FnMut(PathBuf) -> Result<()>) -> Result<()> {
    let dir = fs::openat(CWD, folder, LIST, Mode::empty())
        .context(|| format!("cannot list {}", escaped(folder)))?;
    let mut scan = Scan { path: folder.into(), uid: rustix::process::geteuid().as_raw(), found };
    scan.folder(&dir, MAX_DEPTH)
}

struct Scan<'a> {
    path: PathBuf,
    uid: u32,
    found: &'a mut dyn FnMut(PathBuf) -> Result<()>,
}

impl Scan<'_> {
    fn folder(&mut self, dir: &OwnedFd, depth_left: usize) -> Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(dir, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry.context(|| format!("cannot list {}", escaped(&self.path)))?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." || entry.file_type() == FileType::Symlink {
                continue;
            }
            let Ok(stat) = fs::statat(dir, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) else { continue };
            let is_dir = FileType::from_raw_mode(stat.st_mode).is_dir();
            let (public_bits, access) =
                if is_dir { (0o005, Access::EXEC_OK) } else { (0o004, Access::READ_OK) };
            if stat.st_mode & public_bits != public_bits || is_dir && depth_left == 0 {
                // With an ACL, the group bits are the most that any named user or group gets.
                let could_apply = stat.st_uid == self.uid || stat.st_mode & 0o077 != 0;
                let allowed = |access| fs::accessat(dir, name, access, AtFlags::empty()).is_ok();
                if could_apply && (allowed(access) || is_dir && allowed(Access::READ_OK)) {
                    (self.found)(self.path.join(name))?;
                }
            } else if is_dir && let Ok(child) = fs::openat(dir, entry.file_name(), LIST, Mode::empty()) {
                self.path.push(name);
                self.folder(&child, depth_left - 1)?;
                self.path.pop();
            }
        }
        Ok(())
    }
}

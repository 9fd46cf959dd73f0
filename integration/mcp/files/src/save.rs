//! Replaces a file's bytes in one step, keeping its mode and the links to it.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use aio_sys::Errno;
use rustix::fs::Access;

use crate::open;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

static CHANGING: Mutex<()> = Mutex::new(());

/// Held from looking at a file until it is saved, so that no parallel change is lost.
pub fn lock() -> MutexGuard<'static, ()> {
    CHANGING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A regular file that may be written, or the place for a new one.
pub struct Target {
    pub path: PathBuf,
    pub existing: Option<Metadata>,
}

impl Target {
    /// Follows links one by one, since the last may lead to a file that is yet to be made.
    pub fn find(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            if matches!(
                path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next(),
                Some(b"" | b"." | b"..")
            ) {
                return Err(io::Error::other("the path names a folder; add a file name"));
            }
            match fs::symlink_metadata(&path) {
                Ok(metadata) if metadata.is_symlink() => path = path.with_file_name(fs::read_link(&path)?),
                Ok(metadata) => {
                    open::require_regular(&metadata)?;
                    // A rename would replace a read-only file without complaint.
                    rustix::fs::access(&path, Access::WRITE_OK)?;
                    return Ok(Self { path, existing: Some(metadata) });
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Ok(Self { path, existing: None });
                }
                Err(error) => return Err(error),
            }
        }
        Err(Errno::LOOP.into())
    }

    pub fn save(&self, bytes: &[u8]) -> io::Result<()> {
        if self.has_other_names() {
            return self.overwrite(bytes);
        }
        let staged = self.path.with_file_name(format!(".aio-{:016x}.tmp", fastrand::u64(..)));
        let mut file = match self.stage(&staged) {
            Err(error) if self.only_in_place(&error) => return self.overwrite(bytes),
            other => other?,
        };
        file.write_all(bytes).and_then(|()| self.install(&staged, &file)).inspect_err(|_| discard(&staged))
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        open::options().append(true).open(&self.path)?.write_all(bytes)
    }

    /// Creates `staged` beside the target, and the folders that lead to it.
    pub fn stage(&self, staged: &Path) -> io::Result<File> {
        let mode = if self.existing.is_some() { 0o600 } else { 0o666 };
        let create = || open::options().read(true).write(true).create_new(true).mode(mode).open(staged);
        match (create(), staged.parent()) {
            (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound && self.existing.is_none() => {
                fs::create_dir_all(folder)?;
                create()
            }
            (other, _) => other,
        }
    }

    /// Makes the contents of `staged`, which is open as `file`, the target's.
    pub fn install(&self, staged: &Path, file: &File) -> io::Result<()> {
        if !self.has_other_names() {
            if let Some(old) = &self.existing {
                // Only root may give a file away.
                let _ = fchown(file, Some(old.uid()), Some(old.gid()));
            }
            let kept = self.existing.as_ref().map_or(Ok(()), |old| file.set_permissions(old.permissions()));
            match kept.and_then(|()| fs::rename(staged, &self.path)) {
                Err(error) if self.only_in_place(&error) => {}
                other => return other,
            }
        }
        self.overwrite(File::open(staged)?)?;
        fs::remove_file(staged)
    }

    fn has_other_names(&self) -> bool {
        self.existing.as_ref().is_some_and(|metadata| metadata.nlink() > 1)
    }

    /// The folder is closed to us, the file is a mount point, or it is the kernel's. A full disk is not
    /// among these, since writing in place would then destroy the old contents.
    fn only_in_place(&self, error: &io::Error) -> bool {
        let causes = [Errno::ACCESS, Errno::PERM, Errno::ROFS, Errno::BUSY, Errno::XDEV, Errno::NOENT];
        self.existing.is_some() && Errno::from_io_error(error).is_some_and(|errno| causes.contains(&errno))
    }

    fn overwrite(&self, mut source: impl Read) -> io::Result<()> {
        io::copy(&mut source, &mut open::options().write(true).truncate(true).open(&self.path)?).map(drop)
    }
}

/// Removes a temporary file on the way to reporting a failure that matters more.
pub fn discard(staged: &Path) {
    let _ = fs::remove_file(staged);
}

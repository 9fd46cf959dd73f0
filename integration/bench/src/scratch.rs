//! The one folder that holds everything a run writes, and its removal.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Marks a kept folder as this program's to overwrite. The number is that of the fixtures' layout.
const MARKER: &str = ".aio-bench-1";

pub struct Scratch {
    path: PathBuf,
    /// A kept folder's locked marker.
    kept: Option<File>,
}

impl Scratch {
    pub fn temporary(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("aio-bench-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in(parent)
            .with_context(|| format!("cannot create a folder in {}", parent.display()))?;
        Self::at(&folder.keep(), None)
    }

    pub fn kept(folder: &Path) -> Result<Self> {
        create_folder(folder)?;
        let (marker, name) = (folder.join(MARKER), folder.display());
        ensure!(
            marker.exists() || fs::read_dir(folder)?.next().is_none(),
            "{name} holds other files; give --keep a new or empty folder"
        );
        let lock = File::create(marker).with_context(|| format!("cannot write in {name}"))?;
        lock.try_lock().with_context(|| format!("another run is using {name}"))?;
        Self::at(folder, Some(lock))
    }

    fn at(path: &Path, kept: Option<File>) -> Result<Self> {
        let scratch = Self { path: path.canonicalize()?, kept };
        if nix::sys::statfs::statfs(path)?.filesystem_type() == nix::sys::statfs::TMPFS_MAGIC {
            eprintln!("aio-bench: {} is in memory, so the figures leave out the disk", path.display());
        }
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path.join(name);
        remove_tree(&folder)?;
        create_folder(&folder)?;
        Ok(folder)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.kept.is_none()
            && let Err(error) = remove_tree(&self.path)
        {
            eprintln!("aio-bench: {error:#}");
        }
    }
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Removes a folder if it exists, including the mode 000 work folders that OverlayFS leaves.
pub fn remove_tree(folder: &Path) -> Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    fs::remove_dir_all(folder)
        .or_else(|_| unlock(folder).and_then(|()| fs::remove_dir_all(folder)))
        .with_context(|| format!("cannot remove {}", folder.display()))
}

fn unlock(folder: &Path) -> std::io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            unlock(&entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_with_other_files_is_not_taken_over() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes"), "").unwrap();
        assert!(Scratch::kept(folder.path()).is_err());
    }
}

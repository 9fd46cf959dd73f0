//! A private copy of a project that cannot itself be the lower layer of an overlay.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid};

use super::files::{is_dir, open_dir, permissions, remove_tree, times};
use super::host::Host;
use crate::paths::kind;

/// Every run pays for the copy, so a larger project is refused.
const MAX_BYTES: u64 = 1 << 30;
const MAX_FILES: usize = 100_000;

/// Copies `from` to `to`, apart from the sandbox's own data in `state_dir`.
pub fn copy_project(from: &Path, to: &Path, state_dir: &Path, keep_owners: bool) -> io::Result<()> {
    let host = Host::open(from, state_dir)?;
    let paths = inventory(&host)?;
    remove_tree(CWD, to)?;
    std::fs::create_dir(to)?;
    let copy = open_dir(CWD, to)?;
    let mut copied: Vec<(&PathBuf, Stat)> = Vec::new();
    for path in &paths {
        let Some(found) = host.get(path)? else { continue };
        match kind(&found.stat) {
            FileType::Directory => fs::mkdirat(&copy, path, Mode::RWXU)?,
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(found.dir.as_fd(), found.name, Vec::new())?, &copy, path)?
            }
            FileType::RegularFile => {
                let file = fs::openat(
                    &copy,
                    path,
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                    Mode::RUSR,
                )?;
                io::copy(&mut found.node().open()?, &mut File::from(file))?;
            }
            _ => continue,
        }
        copied.push((path, found.stat));
    }
    // Children first: a folder may be about to lose its write permission.
    for (path, stat) in copied.into_iter().rev() {
        if keep_owners {
            fs::chownat(
                &copy,
                path,
                Some(Uid::from_raw(stat.st_uid)),
                Some(Gid::from_raw(stat.st_gid)),
                AtFlags::SYMLINK_NOFOLLOW,
            )?;
        }
        if kind(&stat) != FileType::Symlink {
            fs::chmodat(&copy, path, permissions(&stat), AtFlags::empty())?;
        }
        fs::utimensat(&copy, path, &times(&stat), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

/// Every path, each after its folder. It gives up as soon as a limit is passed.
fn inventory(host: &Host) -> io::Result<Vec<PathBuf>> {
    let (mut paths, mut next, mut bytes) = (host.children(Path::new(""))?, 0, 0);
    while let Some(path) = paths.get(next).cloned() {
        match host.stat(&path)? {
            Some(stat) if is_dir(&stat) => paths.extend(host.children(&path)?),
            stat => bytes += stat.map_or(0, |stat| stat.st_size as u64),
        }
        if bytes > MAX_BYTES || paths.len() > MAX_FILES {
            return Err(io::Error::other(format!(
                "it has more than 1G or {MAX_FILES} files, too much to copy"
            )));
        }
        next += 1;
    }
    Ok(paths)
}

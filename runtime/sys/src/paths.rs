//! Paths on the host.

use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat, openat2, stat};
use rustix::io::Errno;

/// The path without links of what the absolute `path` leads to, and its metadata.
pub fn real(path: &Path) -> io::Result<(PathBuf, Stat)> {
    let found = stat(path)?;
    // Most paths hold no link, which one call shows.
    match openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(_) => Ok((normalize(path), found)),
        Err(Errno::LOOP | Errno::NOSYS) => Ok((fs::canonicalize(path)?, found)),
        Err(errno) => Err(errno.into()),
    }
}

/// The same for a path whose last components may not exist yet.
pub fn real_or_future(path: &Path) -> PathBuf {
    let resolve = |ancestor| Some(real(ancestor).ok()?.0.join(path.strip_prefix(ancestor).ok()?));
    normalize(&path.ancestors().find_map(resolve).unwrap_or_else(|| path.into()))
}

/// Removes `.` and `..` without looking at the disk.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            _ => normal.push(component),
        }
    }
    normal
}

/// The same for a path that starts at a root, where `..` stops.
pub fn normalize_in_root(path: &Path) -> PathBuf {
    normalize(&Path::new("/").join(path))
}

/// `Ok(None)` in place of "no such file".
pub fn if_exists<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Another of this product's programs, without links: the one beside this program, or else the one on `PATH`.
pub fn companion(name: &str) -> Option<PathBuf> {
    let program = |path: PathBuf| {
        real(&path)
            .ok()
            .filter(|(_, stat)| FileType::from_raw_mode(stat.st_mode).is_file())
            .map(|(real, _)| real)
    };
    env::current_exe().ok().and_then(|own| program(own.with_file_name(name))).or_else(|| {
        let folders = env::var_os("PATH")?;
        env::split_paths(&folders)
            .filter(|folder| folder.is_absolute())
            .find_map(|folder| program(folder.join(name)))
    })
}

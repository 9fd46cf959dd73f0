//! Printing, and the files that flags name for output.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aio_sys::Root;
pub use aio_sys::output::{print, print_json, print_line, write_json};
use rustix::fs::{Mode, OFlags, openat};

/// The folder and the name of a regular file.
pub type Place = (Root, PathBuf);

/// One line on standard error, in one write so that other output cannot split it.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("aio-run: {message}\n").as_bytes());
}

/// The project's files are hostile, so no link among them is followed, nor one at the end of `path`.
pub fn create_file(path: &Path, project: Option<&Path>) -> io::Result<(File, Option<Place>)> {
    if path == Path::new("-") {
        return Err(io::Error::other("standard output is the command's; /dev/stderr works"));
    }
    let path = std::path::absolute(path)?;
    if ["/dev", "/proc"].iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/dev/shm") {
        return Ok((File::options().append(true).open(path)?, None));
    }
    let in_project = |link: &Path| {
        project
            .zip(link.parent())
            .is_some_and(|(root, folder)| folder.canonicalize().is_ok_and(|folder| folder.starts_with(root)))
    };
    if path.is_symlink() || path.ancestors().any(|link| link.is_symlink() && in_project(link)) {
        return Err(io::Error::other("a symbolic link is in the way"));
    }
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = Root::open(folder)?;
    let file = File::from(openat(&folder, name, flags, Mode::from(0o666))?);
    let place = file.metadata()?.is_file().then(|| (folder, name.into()));
    Ok((file, place))
}

//! `--report`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use aio_launch::Status;
use aio_sandbox::run::Finished;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result, Root};
use rustix::fs::{AtFlags, Mode, OFlags, fstat, openat, statat, unlinkat};
use serde::Serialize;

use crate::output::write_json;

const SIGKILL: i32 = 9;

/// Opened before the run, so that a bad path costs no work and the sandbox cannot put a link in its place.
pub struct Report {
    file: File,
    /// The folder and the name of a regular file, which a writable share may have let the sandbox replace.
    place: Option<(Root, PathBuf)>,
}

#[derive(Default, Serialize)]
struct Content<'a> {
    exit_code: u8,
    signal: Option<i32>,
    timed_out: bool,
    oom_killed: Option<bool>,
    duration_ms: Option<u64>,
    peak_memory_bytes: Option<u64>,
    changed_files: Option<Vec<exact::Name<'a>>>,
    denied: &'a [String],
    error: Option<String>,
}

impl Report {
    /// The project's files are hostile, so no link among them is followed, nor one at the end of `path`.
    pub fn create(path: &Path, project: Option<&Path>) -> Result<Self> {
        let create = || {
            if path == Path::new("-") {
                return Err(io::Error::other("standard output is the command's; /dev/stderr works"));
            }
            let path = std::path::absolute(path)?;
            if ["/dev", "/proc"].iter().any(|folder| path.starts_with(folder))
                && !path.starts_with("/dev/shm")
            {
                return Ok(Self { file: File::options().append(true).open(path)?, place: None });
            }
            let in_project = |link: &Path| {
                project.zip(link.parent()).is_some_and(|(root, folder)| {
                    folder.canonicalize().is_ok_and(|folder| folder.starts_with(root))
                })
            };
            if path.is_symlink() || path.ancestors().any(|link| link.is_symlink() && in_project(link)) {
                return Err(io::Error::other("a symbolic link is in the way"));
            }
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
            let (folder, flags) = (
                Root::open(folder)?,
                OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            );
            let file = File::from(openat(&folder, name, flags, Mode::from(0o666))?);
            io::Result::Ok(Self { place: file.metadata()?.is_file().then(|| (folder, name.into())), file })
        };
        create().context(|| format!("cannot write the report to {}", escaped(path)))
    }

    /// The file, empty, and still under its name.
    fn reclaim(self) -> io::Result<File> {
        let Some((folder, name)) = self.place else { return Ok(self.file) };
        let own = fstat(&self.file)?;
        if statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|found| (found.st_dev, found.st_ino) == (own.st_dev, own.st_ino))
        {
            return self.file.set_len(0).map(|()| self.file);
        }
        let _ = unlinkat(&folder, &name, AtFlags::empty());
        Ok(openat(
            &folder,
            &name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::from(0o666),
        )?
        .into())
    }

    pub fn write(self, exit_code: u8, run: Result<Option<&Finished>, &Error>) -> Result<()> {
        let mut content = Content { exit_code, error: run.err().map(Error::to_string), ..Content::default() };
        if let Ok(Some(Finished { outcome, usage, duration, changed_files, denied, .. })) = run {
            let signal = if let Status::Killed(signal) = outcome.status { Some(signal) } else { None };
            // Without a cgroup, a SIGKILL from the kernel looks like any other.
            let unexplained = signal == Some(SIGKILL) && !outcome.timed_out;
            content = Content {
                signal,
                timed_out: outcome.timed_out,
                oom_killed: usage.oom_kills.map(|kills| kills > 0).or((!unexplained).then_some(false)),
                duration_ms: Some(duration.as_millis() as u64),
                peak_memory_bytes: usage.peak_memory_bytes,
                changed_files: changed_files
                    .as_ref()
                    .map(|paths| paths.iter().map(|path| exact::Name(path.as_os_str())).collect()),
                denied,
                ..content
            };
        }
        self.reclaim()
            .and_then(|mut file| write_json(&mut file, &content))
            .context(|| "cannot write the report")
    }
}

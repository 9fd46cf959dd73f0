//! `--report`.

use std::fs::File;
use std::io;
use std::path::Path;

use aio_launch::Status;
use aio_sandbox::run::Finished;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result};
use rustix::fs::{AtFlags, Mode, OFlags, fstat, openat, statat, unlinkat};
use serde::Serialize;

use crate::output::{Place, create_file, write_json};

const SIGKILL: i32 = 9;

/// Opened before the run, so that a bad path costs no work and the sandbox cannot put a link in its place.
pub struct Report {
    file: File,
    /// A writable share may have let the sandbox replace the file.
    place: Option<Place>,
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
    pub fn create(path: &Path, project: Option<&Path>) -> Result<Self> {
        let created =
            create_file(path, project).context(|| format!("cannot write the report to {}", escaped(path)));
        created.map(|(file, place)| Self { file, place })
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

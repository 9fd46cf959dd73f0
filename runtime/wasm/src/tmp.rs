//! Saving what a module leaves in `/tmp`, which it cannot tell from a `tmp` in its working folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use crate::protocol::Job;

const TMP: &str = "/tmp";

/// Copies the files to the working folder's `tmp`, which is made only if there are any.
pub fn save(job: &Job) -> Result<()> {
    if !job.keeps_writes || job.chosen.iter().any(|name| name == TMP) {
        return Ok(());
    }
    let cannot = |path: &Path| format!("cannot keep the module's .{}", escaped(path));
    let device = fs::metadata(TMP).context(|| cannot(TMP.as_ref()))?.dev();
    let mut paths = vec![PathBuf::from(TMP)];
    while let Some(path) = paths.pop() {
        let mut visit = || {
            let found = path.symlink_metadata()?;
            match found.is_dir() {
                // The project or a share.
                _ if found.dev() != device => Ok(()),
                true => {
                    fs::read_dir(&path)?.try_for_each(|entry| entry.map(|entry| paths.push(entry.path())))
                }
                false => copy(&path, found.is_symlink()),
            }
        };
        visit().context(|| cannot(&path))?;
    }
    Ok(())
}

fn copy(path: &Path, is_link: bool) -> io::Result<()> {
    let kept = path.strip_prefix("/").unwrap_or(path);
    kept.parent().map_or(Ok(()), fs::create_dir_all)?;
    if is_link {
        return symlink(fs::read_link(path)?, kept);
    }
    io::copy(&mut File::open(path)?, &mut File::create_new(kept)?).map(drop)
}

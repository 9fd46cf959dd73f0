//! The files of a folder that the sandbox writes to, and how they differ from the last time.
//!
//! It only reads names and times, and follows no link. `inotify` inside would pin the overlay's entries, and
//! so hide the host's edits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use aio_sandbox::pending::{Stamp, is_whiteout};
use aio_sys::tree::{list, open_dir};
use rustix::fs::{AtFlags, CWD, FileType, statat};

const MAX_ENTRIES: usize = 200_000;
const MAX_PATH_BYTES: usize = 1024;
/// These folders are no person's work, nor is one that holds any of the marks.
const SKIPPED: [&str; 3] = [".git", "node_modules", "__pycache__"];
const MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Default)]
pub struct Survey {
    /// `None` where an overlay hides a lower entry.
    files: BTreeMap<PathBuf, Option<Stamp>>,
    entries: usize,
    /// What these hold is unknown.
    skipped: Vec<PathBuf>,
}

pub struct Difference {
    pub path: PathBuf,
    /// `None` if it has been deleted.
    pub changed_ns: Option<i64>,
}

impl Survey {
    pub fn of(root: &Path) -> Self {
        let mut survey = Self::default();
        survey.add(open_dir(CWD, root).ok(), Path::new(""));
        survey.skipped.sort();
        survey
    }

    fn add(&mut self, folder: Option<OwnedFd>, path: &Path) {
        let names = folder.as_ref().and_then(|folder| list(folder, "").ok());
        let is_work = |names: &Vec<OsString>| {
            path.as_os_str().is_empty() || !names.iter().any(|name| MARKS.iter().any(|mark| name == mark))
        };
        let fits = |names: &Vec<_>| {
            self.entries + names.len() <= MAX_ENTRIES && path.as_os_str().len() < MAX_PATH_BYTES
        };
        let Some((folder, mut names)) = folder.zip(names.filter(is_work).filter(fits)) else {
            return self.skipped.push(path.into());
        };
        self.entries += names.len();
        names.sort();
        for name in names.iter().filter(|name| !SKIPPED.iter().any(|skipped| name == skipped)) {
            let Ok(stat) = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
            if FileType::from_raw_mode(stat.st_mode).is_dir() {
                self.add(open_dir(&folder, name).ok(), &path.join(name));
            } else {
                self.files.insert(path.join(name), (!is_whiteout(&stat)).then(|| Stamp::of(&stat)));
            }
        }
    }

    fn has_skipped(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|folder| self.skipped.binary_search_by(|known| known.as_path().cmp(folder)).is_ok())
    }

    pub fn since(&self, earlier: &Self) -> Vec<Difference> {
        let changed = self.files.iter().filter(|(path, stamp)| earlier.files.get(*path) != Some(stamp));
        let changed = changed.map(|(path, stamp)| (path, stamp.map(|stamp| stamp.changed_ns)));
        let is_gone = |(path, stamp): &(&PathBuf, &Option<Stamp>)| {
            stamp.is_some() && !self.files.contains_key(*path) && !self.has_skipped(path)
        };
        let gone = earlier.files.iter().filter(is_gone).map(|(path, _)| (path, None));
        changed.chain(gone).map(|(path, changed_ns)| Difference { path: path.clone(), changed_ns }).collect()
    }
}

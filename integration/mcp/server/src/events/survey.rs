//! The files of a folder that the sandbox writes to, and how they differ from the last time.
//!
//! It only reads names and times, and follows no link. `inotify` inside would pin the overlay's entries, and
//! so hide the host's edits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sandbox::pending::{Stamp, is_whiteout};
use aio_sys::tree::open_dir;
use rustix::fs::{AtFlags, CWD, Dir, FileType, statat};

/// Of all paths together, each with what it takes to keep one.
const MAX_BYTES: usize = 24 << 20;
const ENTRY_BYTES: usize = 128;
const MAX_PATH_BYTES: usize = 1024;
/// These folders are no person's work, nor is one that holds any of the marks.
const SKIPPED: [&str; 3] = [".git", "node_modules", "__pycache__"];
const MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// How the file tools' temporary files start.
const STAGED: &[u8] = b".aio-";

#[derive(Default)]
pub struct Survey {
    /// `None` where an overlay hides a lower entry.
    files: BTreeMap<PathBuf, Option<Stamp>>,
    bytes: usize,
    /// What these hold is unknown.
    skipped: Vec<PathBuf>,
}

pub struct Difference<'a> {
    pub path: &'a Path,
    /// `None` if it has been deleted.
    pub changed_ns: Option<i64>,
}

impl Survey {
    /// It does not look at the `hidden` paths below `root`.
    pub fn of(root: &Path, hidden: &[PathBuf]) -> Self {
        let mut survey = Self::default();
        survey.add(open_dir(CWD, root).ok(), Path::new(""), hidden);
        survey.skipped.sort();
        survey
    }

    /// `None` if they cannot be read, or do not fit.
    fn names_in(&mut self, folder: &OwnedFd, path: &Path) -> Option<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(folder).ok()? {
            let name = OsStr::from_bytes(entry.ok()?.file_name().to_bytes()).to_owned();
            self.bytes += ENTRY_BYTES + path.as_os_str().len() + name.len();
            (self.bytes <= MAX_BYTES).then_some(())?;
            names.extend(Some(name).filter(|name| name != "." && name != ".."));
        }
        names.sort();
        Some(names)
    }

    fn add(&mut self, folder: Option<OwnedFd>, path: &Path, hidden: &[PathBuf]) {
        let is_work = |folder: &OwnedFd| {
            let has = |mark: &&str| statat(folder, *mark, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            path.as_os_str().is_empty() || path.as_os_str().len() < MAX_PATH_BYTES && !MARKS.iter().any(has)
        };
        let listed = folder.filter(is_work).and_then(|folder| Some((self.names_in(&folder, path)?, folder)));
        let Some((names, folder)) = listed else { return self.skipped.push(path.into()) };
        let is_skipped = |name: &OsString| {
            SKIPPED.iter().any(|skipped| name == skipped) || name.as_bytes().starts_with(STAGED)
        };
        for name in names.iter().filter(|name| !is_skipped(name)) {
            let path = path.join(name);
            match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().filter(|_| !hidden.contains(&path)) {
                Some(stat) if FileType::from_raw_mode(stat.st_mode).is_dir() => {
                    self.add(open_dir(&folder, name).ok(), &path, hidden)
                }
                Some(stat) => drop(self.files.insert(path, (!is_whiteout(&stat)).then(|| Stamp::of(&stat)))),
                None => {}
            }
        }
    }

    fn has_skipped(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|folder| self.skipped.binary_search_by(|known| known.as_path().cmp(folder)).is_ok())
    }

    pub fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Difference<'a>> {
        let changed = self.files.iter().filter(|(path, stamp)| earlier.files.get(*path) != Some(stamp));
        let changed = changed.map(|(path, stamp)| (path, stamp.map(|stamp| stamp.changed_ns)));
        let is_gone = |(path, stamp): &(&PathBuf, &Option<Stamp>)| {
            stamp.is_some() && !self.files.contains_key(*path) && !self.has_skipped(path)
        };
        let gone = earlier.files.iter().filter(is_gone).map(|(path, _)| (path, None));
        changed.chain(gone).map(|(path, changed_ns)| Difference { path, changed_ns })
    }
}

//! The project: the enclosing git work tree, or else the current directory.

use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Error, Result};
use rustix::fs::{Stat, lstat, stat};

use crate::caller::Caller;
use crate::git::layout::Repository;

/// The kernel's own folders are never a project or a share.
pub const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

pub struct Project {
    pub root: PathBuf,
    pub stat: Stat,
    pub repository: Option<Repository>,
    /// A repository that `.git` leads to and that is not shared, as nothing shows it to be this project's.
    pub foreign_repository: Option<PathBuf>,
}

impl Project {
    /// The error says why the current directory is in no project.
    pub fn find(caller: &Caller) -> Result<Self> {
        let refuse =
            |what: &str| Error::new(format!("{} is {what}, so it cannot be a project", escaped(&caller.cwd)));
        if let Some(what) = unfit(&caller.cwd, caller) {
            return Err(refuse(what));
        }
        let here = stat(&caller.cwd).map_err(|_| refuse("not readable"))?;
        // As git does, it passes over a .git that someone else planted in a shared folder such as /tmp.
        let is_work_tree = |dir: &&Path| {
            lstat(dir.join(".git")).is_ok_and(|git| [caller.uid, here.st_uid].contains(&git.st_uid))
        };
        let work_tree =
            caller.cwd.ancestors().take_while(|dir| unfit(dir, caller).is_none()).find(is_work_tree);
        let root = work_tree.unwrap_or(&caller.cwd).to_path_buf();
        let stat = if root == caller.cwd { here } else { stat(&root).map_err(|_| refuse("not readable"))? };
        let is_own = |found: &Repository| {
            let inside = found.common_dir.starts_with(&root) && found.git_dir.starts_with(&root);
            inside || unfit(&found.common_dir, caller).is_none() && found.belongs_to(&root)
        };
        let (repository, foreign_repository) = match work_tree.and_then(Repository::of) {
            Some(found) if !is_own(&found) => (None, Some(found.common_dir)),
            found => (found, None),
        };
        Ok(Self { root, stat, repository, foreign_repository })
    }

    /// The repository's folder, where that is outside the project.
    pub fn outer_git_dir(&self) -> Option<&Path> {
        self.repository
            .as_ref()
            .map(|found| found.common_dir.as_path())
            .filter(|dir| !dir.starts_with(&self.root))
    }

    /// The folders whose changes are the project's: its root, and then a repository outside it.
    pub fn parts(&self) -> impl Iterator<Item = &Path> {
        [self.root.as_path()].into_iter().chain(self.outer_git_dir())
    }
}

pub fn is_kernel_path(path: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/dev/shm")
}

fn unfit(dir: &Path, caller: &Caller) -> Option<&'static str> {
    if dir.parent().is_none() {
        Some("the root directory")
    } else if dir == caller.home {
        Some("the home directory")
    } else if caller.home.starts_with(dir) {
        Some("above the home directory")
    } else if dir.starts_with(caller.state.path()) {
        Some("in the sandbox's own data folder")
    } else if is_kernel_path(dir)
        || ["/etc", "/run", "/sandbox"].iter().any(|folder| dir == Path::new(folder))
    {
        Some("a system folder")
    } else {
        None
    }
}

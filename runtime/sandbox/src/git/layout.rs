//! Where a work tree keeps its repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config;
use crate::paths::{self, read_untrusted};

const MAX_POINTER_BYTES: u64 = 64 << 10;
/// Git's own limit on alternates of alternates.
const MAX_ALTERNATE_DEPTH: usize = 5;
const MAX_ALTERNATES: usize = 64;

/// Paths without links.
#[derive(Clone, Debug)]
pub struct Repository {
    /// Holds this work tree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds the objects, the refs and the configuration. It differs in a linked work tree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// Follows `.git` in `work_tree`, which may be a folder, a link or a file that names one.
    pub fn of(work_tree: &Path) -> Option<Self> {
        let (dot_git, stat) = paths::real(&work_tree.join(".git")).ok()?;
        let git_dir =
            if paths::kind(&stat).is_dir() { dot_git } else { pointer(&dot_git, "gitdir: ", work_tree)? };
        let common_dir = pointer(&git_dir.join("commondir"), "", &git_dir).unwrap_or_else(|| git_dir.clone());
        Some(Self { git_dir, common_dir })
    }

    /// Whether a repository outside `work_tree` is really that tree's. The pointers are the project's files,
    /// which could name any other repository of the user's in order to have it shared.
    pub fn belongs_to(&self, work_tree: &Path) -> bool {
        if !self.common_dir.join("objects").is_dir() || !self.git_dir.join("HEAD").is_file() {
            return false;
        }
        if self.git_dir != self.common_dir {
            let back = pointer(&self.git_dir.join("gitdir"), "", &self.git_dir);
            return self.git_dir.starts_with(&self.common_dir) && back == Some(work_tree.join(".git"));
        }
        let settings = config::read(&self.git_dir.join("config"));
        let last = |key| settings.iter().rfind(|setting| setting.is(key));
        match last("core.worktree") {
            Some(setting) => paths::real_or_future(&setting.path(&self.git_dir, Path::new("/"))) == work_tree,
            // Made by --separate-git-dir, which records nothing: it is neither bare nor another tree's .git.
            None => {
                !self.git_dir.ends_with(".git")
                    && last("core.bare").is_some_and(|bare| bare.value == b"false")
            }
        }
    }

    /// The object folders that this repository borrows from.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let mut found = vec![(self.common_dir.join("objects"), 0)];
        let mut next = 0;
        while let Some((objects, depth)) = found.get(next).cloned() {
            next += 1;
            let list =
                read_untrusted(&objects.join("info/alternates"), MAX_POINTER_BYTES).unwrap_or_default();
            for line in
                list.split(|byte| *byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#"))
            {
                let Ok((path, _)) = paths::real(&objects.join(OsStr::from_bytes(line))) else { continue };
                let is_objects = path.ends_with("objects") && path.with_file_name("HEAD").is_file();
                let is_new = found.iter().all(|(known, _)| *known != path);
                if is_objects && is_new && depth < MAX_ALTERNATE_DEPTH && found.len() <= MAX_ALTERNATES {
                    found.push((path, depth + 1));
                }
            }
        }
        found.into_iter().skip(1).map(|(path, _)| path).collect()
    }
}

/// The path that a one-line file names after `prefix`, starting from `base`.
fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let text = read_untrusted(file, MAX_POINTER_BYTES).ok()?;
    let line = text.strip_prefix(prefix.as_bytes())?;
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    paths::real(&base.join(OsStr::from_bytes(line))).ok().map(|(path, _)| path)
}

//! Protected paths: those whose content makes the host run code later.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aio_profiles::{Policy, matches};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use crate::git::config;
use crate::git::layout::Repository;
use crate::paths::{self, if_exists};

/// Packages bring their authors' editor settings along, which nothing reads there.
const DEPENDENCIES: &str = "node_modules";

/// What is protected in one folder of the project. All paths are relative to that folder.
pub struct Protection<'a> {
    root: &'a Path,
    policy: &'a Policy,
    home: &'a Path,
    /// Protected by where a setting or a link on the host leads.
    elsewhere: Vec<PathBuf>,
}

/// How a path inside a git folder counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InGit {
    Data,
    /// A folder with both data and other things below it.
    Mixed,
    Protected,
}

/// Whether a folder is a repository to git, given a test for the names in it.
pub fn is_git_folder(name: Option<&OsStr>, has: impl Fn(&str) -> bool) -> bool {
    name.is_some_and(is_dot_git) || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

pub fn is_dot_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

impl<'a> Protection<'a> {
    pub fn new(root: &'a Path, policy: &'a Policy, home: &'a Path) -> Self {
        Self { root, policy, home, elsewhere: Vec::new() }
    }

    /// Adds what the repository of `work_tree` runs or reads as settings from outside its own folder.
    pub fn add_repository(&mut self, work_tree: &Path) {
        let Some(Repository { git_dir, common_dir }) = Repository::of(work_tree) else { return };
        let mut hooks = vec![common_dir.join("hooks")];
        for setting in config::read_all(&common_dir, &git_dir, self.home) {
            if setting.is("core.hookspath") {
                hooks.push(setting.path(work_tree, self.home));
            } else if setting.is_include() {
                self.add_host_path(&setting.path(work_tree, self.home));
            }
        }
        for (at, folder) in hooks.iter().enumerate() {
            if at > 0 || folder.is_symlink() {
                self.add_host_path(folder);
            }
            let links = fs::read_dir(folder).into_iter().flatten().flatten().map(|hook| hook.path());
            links.filter(|hook| hook.is_symlink()).for_each(|hook| self.add_host_path(&hook));
        }
    }

    /// Adds an absolute path, each link on the way to it, and what it leads to.
    pub fn add_host_path(&mut self, path: &Path) {
        let mut path = path.to_path_buf();
        for _ in 0..40 {
            let link =
                path.ancestors().filter(|ancestor| ancestor.is_symlink()).last().map(Path::to_path_buf);
            let inside =
                paths::normalize(link.as_ref().unwrap_or(&path)).strip_prefix(self.root).map(PathBuf::from);
            self.elsewhere.extend(inside.ok().filter(|inside| inside.file_name().is_some()));
            let Some((link, target)) =
                link.and_then(|link| fs::read_link(&link).ok().map(|target| (link, target)))
            else {
                return;
            };
            let rest = path.strip_prefix(&link).unwrap_or(Path::new("")).components();
            path = link.with_file_name("").join(target).components().chain(rest).collect();
        }
    }

    /// Whether `path` itself, outside any git folder, is protected along with all that is below it.
    pub fn names(&self, path: &Path) -> bool {
        let ends_with = |pattern: &String| {
            let mut names = path.iter().rev();
            pattern.rsplit('/').all(|part| {
                names.next().is_some_and(|name| {
                    matches(part, &name.as_bytes().to_ascii_lowercase()) || matches(part, name.as_bytes())
                })
            })
        };
        self.elsewhere.iter().any(|known| known == path)
            || self.policy.protect.iter().any(ends_with) && !path.iter().any(|name| name == DEPENDENCIES)
    }

    /// Whether something below `path` may be protected although `path` is not.
    pub fn names_below(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let leads = |pattern: &String| pattern.rsplit('/').skip(1).any(|part| matches(part, name));
        self.elsewhere.iter().any(|known| known.starts_with(path)) || self.policy.protect.iter().any(leads)
    }

    /// Judges `inner`, a path relative to its git folder.
    pub fn in_git(&self, inner: &Path) -> InGit {
        // `Some(true)` if the pattern covers the path, `Some(false)` if it names something below it.
        let relation = |pattern: &str| {
            let fits = pattern.split('/').zip(inner).all(|(part, name)| matches(part, name.as_bytes()));
            fits.then(|| pattern.split('/').count() <= inner.iter().count())
        };
        let mut verdict = if inner.starts_with("modules") || inner.starts_with("worktrees") {
            InGit::Mixed
        } else {
            InGit::Protected
        };
        for pattern in &self.policy.git_data {
            match (pattern.starts_with('!'), relation(pattern.trim_start_matches('!'))) {
                (true, Some(true)) => return InGit::Protected,
                (true, Some(false)) => return InGit::Mixed,
                (false, Some(true)) => verdict = InGit::Data,
                (false, Some(false)) if verdict == InGit::Protected && !inner.starts_with("hooks") => {
                    verdict = InGit::Mixed
                }
                _ => {}
            }
        }
        verdict
    }

    /// Lists the protected paths that exist on the host, none below another. It reads every folder.
    pub fn scan(&mut self, skip: &Path) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        // Each folder to read, and the git folder that it is in.
        let mut queue: Vec<(PathBuf, Option<PathBuf>)> = vec![Default::default()];
        while let Some((folder, git)) = queue.pop() {
            let absolute = self.root.join(&folder);
            let list = fs::read_dir(&absolute).and_then(|list| {
                list.map(|found| found.and_then(|found| Ok((found.file_name(), found.file_type()?))))
                    .collect()
            });
            let list: Vec<_> = match if_exists(list) {
                // What cannot be read cannot be vouched for.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidFilename
                    ) =>
                {
                    found.push(folder);
                    continue;
                }
                list => list.context(|| format!("cannot list {}", escaped(&absolute)))?.unwrap_or_default(),
            };
            let has = |wanted: &str| list.iter().any(|(name, _)| name == wanted);
            let git = if is_git_folder(absolute.file_name(), has) { Some(folder.clone()) } else { git };
            if has(".git") {
                self.add_repository(&absolute);
            }
            for (name, kind) in &list {
                let path = folder.join(name);
                let is_protected = match git
                    .as_ref()
                    .and_then(|git| path.strip_prefix(git).ok())
                    .map(|inner| self.in_git(inner))
                {
                    Some(InGit::Data) => kind.is_symlink(),
                    Some(InGit::Mixed) => !kind.is_dir(),
                    // A work tree inside a bare repository is not part of it.
                    Some(InGit::Protected) => !self.root.join(&path).join(".git").is_file(),
                    None => self.names(&path) || is_dot_git(name) && !kind.is_dir(),
                };
                if is_protected && kind.is_symlink() && !is_dot_git(name) {
                    self.add_host_path(&self.root.join(&path));
                }
                if is_protected {
                    found.push(path);
                } else if kind.is_dir() && absolute.join(name) != skip {
                    let is_work_tree = git.is_some() && absolute.join(name).join(".git").is_file();
                    queue.push((path, git.clone().filter(|_| !is_work_tree)));
                }
            }
        }
        found.extend(
            self.elsewhere.iter().filter(|path| self.root.join(path).symlink_metadata().is_ok()).cloned(),
        );
        found.sort();
        found.dedup_by(|later, earlier| later.starts_with(earlier));
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_data_in_a_git_folder_is_unprotected() {
        let policy = Policy::new().unwrap();
        let protection = Protection::new(Path::new("/p"), &policy, Path::new("/home/me"));
        let all = |paths: &[&str], verdict| {
            paths.iter().for_each(|path| assert_eq!(protection.in_git(path.as_ref()), verdict, "{path}"))
        };
        all(
            &[
                "HEAD",
                "ORIG_HEAD",
                "index",
                "refs/heads/main",
                "objects/ab/cd",
                "info/exclude",
                "hooks/x.sample",
            ],
            InGit::Data,
        );
        all(&["objects", "objects/info", "info", "modules", "modules/a", "worktrees/b"], InGit::Mixed);
        all(
            &[
                "config",
                "commondir",
                "hooks",
                "hooks/pre-commit",
                "info/attributes",
                "objects/info/alternates",
                "rebase-merge/x",
            ],
            InGit::Protected,
        );
    }
}

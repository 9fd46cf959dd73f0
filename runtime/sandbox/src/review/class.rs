//! How a change counts: as ordinary, as git's data, or as something that `apply` holds back.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use aio_profiles::Policy;
use aio_sys::{Context, Result};
use rustix::fs::FileType;

use super::Item;
use crate::caller::Caller;
use crate::git::safe_config;
use crate::paths::kind;
use crate::pending::files::is_dir;
use crate::pending::part::Part;
use crate::pending::places::{above, below, down_to};
use crate::pending::{Change, Opened, is_too_deep, is_unfinished, original_name};
use crate::protected::{InGit, Protection, is_dot_git, is_git_folder};

/// How deep in a settings folder links are looked for. Agents keep whole work trees further down.
const MAX_LINK_DEPTH: usize = 3;

/// A depth is that of the outermost path of the class: `--path` must name that one, or something in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Plain,
    /// Objects, refs, the index and the like.
    GitData,
    Ignored(usize),
    Protected(usize),
    /// The `config` of a repository that the sandbox created, at this depth. A safe one is made from it.
    NewConfig(usize),
    /// It can never be applied, for this reason.
    Unfit(&'static str),
}

pub fn classify(opened: &Opened<'_>, changes: Vec<Change>, caller: &Caller) -> Result<Vec<Item>> {
    let mut policy = Policy::new()?;
    policy.protect.extend(opened.head.protect.iter().cloned());
    policy.protect.sort();
    policy.protect.dedup();
    let mut judges: Vec<_> =
        opened.parts.iter().map(|part| Judge::new(part, &policy, &caller.home)).collect();
    let mut items = Vec::with_capacity(changes.len());
    for change in changes {
        let class = judges[change.part].class(&change).context(|| "cannot examine the project")?;
        items.push(Item { change, class });
    }
    Ok(items)
}

struct Judge<'a> {
    part: &'a Part,
    protection: Protection<'a>,
    /// For each folder met, the depth from which it is protected.
    folders: HashMap<PathBuf, Option<usize>>,
    git_folders: HashMap<PathBuf, GitFolder>,
}

#[derive(Clone, Copy, PartialEq)]
enum GitFolder {
    Existing,
    Created,
    /// It is removed or replaced, or made out of a folder whose present files git would then obey.
    Held,
}

impl<'a> Judge<'a> {
    fn new(part: &'a Part, policy: &'a Policy, home: &'a Path) -> Self {
        let protection = Protection::new(&part.host.path, policy, home);
        let mut judge = Self { part, protection, folders: HashMap::new(), git_folders: HashMap::new() };
        // Only the folders with changes are visited, so the cost does not depend on the project's size.
        let folders: HashSet<_> =
            part.records.keys().filter_map(|path| path.parent()).chain([Path::new("")]).collect();
        for folder in folders {
            let absolute = part.host.path.join(folder);
            let on_host = |name: &str| part.host.stat(&folder.join(name)).ok().flatten();
            if on_host(".git").is_some() {
                judge.protection.add_repository(&absolute);
            }
            // Links are looked for where tools read these names: at the top of a work tree.
            if folder.as_os_str().is_empty() || on_host(".git").is_some() {
                policy.protect.iter().for_each(|name| judge.add_links(&absolute.join(name), MAX_LINK_DEPTH));
            }
        }
        judge
    }

    /// Protects what the links at and below the host's `path` lead to.
    fn add_links(&mut self, path: &Path, depth_left: usize) {
        if path.is_symlink() {
            self.protection.add_host_path(path);
        }
        for found in
            (depth_left > 0).then(|| std::fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten()
        {
            if found.file_type().is_ok_and(|kind| !kind.is_file()) {
                self.add_links(&found.path(), if found.path().is_symlink() { 0 } else { depth_left - 1 });
            }
        }
    }

    fn class(&mut self, change: &Change) -> io::Result<Class> {
        let (path, place) = (change.path.as_path(), change.place);
        let (new_kind, depth) = (change.new.as_ref().map(kind), path.components().count());
        if self.part.host.hides(path) {
            return Ok(Class::Unfit("it is in the sandbox's own data folder"));
        } else if is_too_deep(path) && new_kind == Some(FileType::Directory) {
            return Ok(Class::Unfit("its content lies too deep to be reviewed"));
        } else if matches!(
            new_kind,
            Some(FileType::Socket | FileType::CharacterDevice | FileType::BlockDevice)
        ) {
            return Ok(Class::Unfit("it is a socket or a device"));
        }
        let only_folders = change.new.iter().chain(&change.old).all(is_dir);
        let is_gitfile = path.file_name().is_some_and(is_dot_git) && !only_folders;
        let named = self
            .protected_from(path.parent().unwrap_or(path))
            .or_else(|| (self.protection.names(path) || is_gitfile).then_some(depth));
        // A link in the place of a folder would redirect what is protected below it.
        let named = named.or_else(|| {
            (new_kind == Some(FileType::Symlink) && self.protection.names_below(path)).then_some(depth)
        });
        if let Some(depth) = named {
            return Ok(Class::Protected(depth));
        }
        let Some(git) = place.git else { return Ok(place.ignored.map_or(Class::Plain, Class::Ignored)) };
        let (folder, inner) = (self.git_folder(above(path, git))?, below(path, git));
        // The second version of a file that two runs changed counts as the first does.
        let is_config = inner == Path::new("config");
        let inner = &*original_name(inner);
        let protected =
            down_to(inner).iter().position(|prefix| self.protection.in_git(prefix) == InGit::Protected);
        let is_data = match self.protection.in_git(inner) {
            InGit::Data => matches!(new_kind, None | Some(FileType::RegularFile | FileType::Directory)),
            // An empty folder does nothing, and git makes several.
            _ => only_folders && (change.old.as_ref().is_none_or(is_unfinished) || change.new.is_none()),
        };
        Ok(match folder {
            GitFolder::Held => Class::Protected(git),
            _ if is_data => place.ignored.map_or(Class::GitData, Class::Ignored),
            GitFolder::Created if is_config && new_kind == Some(FileType::RegularFile) => {
                Class::NewConfig(depth)
            }
            _ => Class::Protected(protected.map_or(depth, |at| git + at + 1)),
        })
    }

    fn protected_from(&mut self, folder: &Path) -> Option<usize> {
        let parent = folder.parent()?;
        if let Some(known) = self.folders.get(folder) {
            return *known;
        }
        let depth = self
            .protected_from(parent)
            .or_else(|| self.protection.names(folder).then(|| folder.components().count()));
        *self.folders.entry(folder.into()).or_insert(depth)
    }

    fn git_folder(&mut self, folder: &Path) -> io::Result<GitFolder> {
        if let Some(known) = self.git_folders.get(folder) {
            return Ok(*known);
        }
        let host = &self.part.host;
        let on_host = |name: &str| matches!(host.stat(&folder.join(name)), Ok(Some(_)));
        let state = if is_git_folder(None, on_host) {
            let head = folder.join("HEAD");
            let is_removed = matches!(self.part.stack.get(&head)?, crate::pending::stack::Found::Removed);
            if is_removed || !self.part.stack.shows_host_in(folder)? {
                GitFolder::Held
            } else {
                GitFolder::Existing
            }
        } else if self.runs_nothing(folder, folder)? {
            GitFolder::Created
        } else {
            GitFolder::Held
        };
        Ok(*self.git_folders.entry(folder.into()).or_insert(state))
    }

    /// Whether all that the host has in `folder` would be harmless with `git` as a repository. That holds for
    /// whatever an interrupted `apply` has brought.
    fn runs_nothing(&self, git: &Path, folder: &Path) -> io::Result<bool> {
        let host = &self.part.host;
        for path in host.children(folder)? {
            let inner = below(&path, git.components().count());
            let is_harmless = match host.stat(&path)?.as_ref().map(kind) {
                Some(FileType::Directory) => !is_too_deep(&path) && self.runs_nothing(git, &path)?,
                Some(FileType::RegularFile) if inner == Path::new("config") => host
                    .read(&path, safe_config::MAX_BYTES)?
                    .is_some_and(|text| safe_config::generate(&text).text == text),
                kind => kind == Some(FileType::RegularFile) && self.protection.in_git(inner) == InGit::Data,
            };
            if !is_harmless {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

//! Which changes `diff` lists and which it only sums up, with the facts about each.

use std::io;
use std::path::PathBuf;

use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Result};
use rustix::fs::{FileType, Stat};
use serde::Serialize;

use super::commits::History;
use super::patch::{Patch, Version};
use super::repository::only_grew;
use super::{Class, Item, Review, Selection};
use crate::paths::kind;
use crate::pending::files::{Node, is_dir};
use crate::pending::git_file::{GitFile, git_file};
use crate::pending::places::above;

/// Lines of a larger file are not counted.
const MAX_COUNTED_BYTES: u64 = 16 << 20;

/// Everything about the changes but their content.
#[derive(Default, Serialize)]
pub struct Summary<'a> {
    name: &'a str,
    #[serde(with = "exact")]
    pub project: PathBuf,
    pub changes: Vec<Listed<'a>>,
    pub(super) repositories: Vec<History>,
    /// Objects, refs, logs and the index.
    pub git_data: Total,
    pub ignored: Total,
}

#[derive(Serialize)]
pub struct Listed<'a> {
    #[serde(skip)]
    pub item: &'a Item,
    #[serde(with = "exact")]
    pub path: PathBuf,
    pub(super) status: &'static str,
    pub(super) old: Option<Side>,
    pub(super) new: Option<Side>,
    /// Unknown for a binary or a large file.
    pub(super) insertions: Option<usize>,
    pub(super) deletions: Option<usize>,
    /// Why a plain `apply` keeps it pending: "protected", "ignored" or "unfit".
    held: Option<&'static str>,
    /// What the host has done to it since.
    pub(super) conflict: Option<&'static str>,
}

#[derive(Serialize)]
pub(super) struct Side {
    #[serde(rename = "type")]
    pub(super) kind: &'static str,
    pub(super) mode: String,
    pub(super) size: u64,
}

#[derive(Default, Serialize)]
pub struct Total {
    pub(super) files: usize,
    pub(super) deleted: usize,
    pub(super) bytes: u64,
}

impl<'a> Summary<'a> {
    pub fn empty(name: &'a str) -> Self {
        Self { name, ..Self::default() }
    }
}

impl Side {
    fn of(stat: &Stat) -> Self {
        let kind = match kind(stat) {
            FileType::RegularFile => "file",
            FileType::Directory => "folder",
            FileType::Symlink => "link",
            FileType::Fifo => "FIFO",
            _ => "special file",
        };
        Self {
            kind,
            mode: format!("{:04o}", stat.st_mode & 0o7777),
            size: if kind == "folder" { 0 } else { stat.st_size as u64 },
        }
    }

    pub fn has_content(&self) -> bool {
        matches!(self.kind, "file" | "link")
    }
}

impl Review<'_> {
    /// Git's data and ignored files are only summed up, unless `paths` name them or `all` is set.
    pub fn summary(&self, paths: &[PathBuf], all: bool) -> Result<Summary<'_>> {
        let selection = Selection::new(self, paths)?;
        let mut summary = self.outline(&selection, all);
        for Listed { item, path, insertions, deletions, .. } in &mut summary.changes {
            let versions = self
                .versions(item, MAX_COUNTED_BYTES)
                .context(|| format!("cannot read {}", escaped(&*path)))?;
            let patch =
                versions.as_ref().map(|(old, new)| Patch { path, old: old.as_ref(), new: new.as_ref() });
            (*insertions, *deletions) =
                patch.filter(|patch| !patch.is_binary()).map(|patch| patch.count()).unzip();
        }
        summary.repositories = self.histories(&selection);
        Ok(summary)
    }

    /// A summary without what takes long: the counts of lines, and the commits.
    pub fn outline(&self, selection: &Selection, all: bool) -> Summary<'_> {
        let mut summary = Summary { project: self.opened.head.root().into(), ..Summary::empty(self.name()) };
        for item @ Item { change, class } in self
            .items
            .iter()
            .filter(|item| (!item.change.implied || item.is_open_to_all()) && selection.covers(&item.change))
        {
            let names =
                |depth| selection.depth_naming(change.part, &change.path).is_some_and(|named| named >= depth);
            let (old, new) = (change.old.as_ref().map(Side::of), change.new.as_ref().map(Side::of));
            let total = match (item.ignored_from(), class) {
                (Some(depth), _) if !all && !names(depth) => Some(&mut summary.ignored),
                (_, Class::GitData)
                    if change.conflict.is_none()
                        && self.is_routine(item)
                        && !change.place.git.is_some_and(|depth| names(depth + 1)) =>
                {
                    Some(&mut summary.git_data)
                }
                _ => None,
            };
            if let Some(total) = total {
                (total.files, total.deleted) = (total.files + 1, total.deleted + usize::from(new.is_none()));
                total.bytes = total.bytes.saturating_add(new.map_or(0, |new| new.size));
                continue;
            }
            let status = match (&old, &new) {
                (None, _) => "added",
                (_, None) => "deleted",
                _ => "modified",
            };
            let held = match class {
                Class::Protected(_) => Some("protected"),
                Class::Ignored(_) => Some("ignored"),
                Class::Unfit(_) => Some("unfit"),
                _ => None,
            };
            summary.changes.push(Listed {
                item,
                path: self.shown(change),
                status,
                old,
                new,
                insertions: None,
                deletions: None,
                held,
                conflict: change.conflict,
            });
        }
        summary
    }

    /// Whether it is git's data of a kind that the list of commits and refs accounts for, or that only grows.
    fn is_routine(&self, item @ Item { change, .. }: &Item) -> bool {
        let (part, folder) =
            (&self.opened.parts[change.part], above(&change.path, change.place.git.unwrap_or(0)));
        let (head, inner) = (folder.join("HEAD"), change.place.in_git(&change.path).unwrap_or(&change.path));
        let is_folder = |stat: &Option<Stat>| stat.as_ref().is_some_and(is_dir);
        if item.is_open_to_all() || is_folder(&change.old) && is_folder(&change.new) {
            return false;
        }
        if !matches!(part.host.stat(&head), Ok(Some(_))) {
            // A few empty files make any new folder a bare repository, which must not hide what else it holds.
            return folder.iter().any(|name| name == ".git")
                && part.stack.get(&head).is_ok_and(|found| found.node().is_some());
        }
        match git_file(&change.path, change.place) {
            _ if is_folder(&change.old) || is_folder(&change.new) => true,
            Some(GitFile::Log) => only_grew(part, change),
            Some(_) => true,
            None => {
                let is_split_index = inner.file_stem().is_some_and(|stem| stem == "sharedindex");
                inner == "HEAD"
                    || inner.starts_with("reftable")
                    || is_split_index
                    || inner.starts_with("lfs") && change.old.is_none()
            }
        }
    }

    /// The host's and the sandbox's content, where they have any. `None` if one is longer than `limit`.
    pub fn versions(
        &self,
        item: &Item,
        limit: u64,
    ) -> io::Result<Option<(Option<Version>, Option<Version>)>> {
        let (part, path) = (&self.opened.parts[item.change.part], &item.change.path);
        let read = |node: Option<Node<'_>>, is_hosts: bool| {
            let Some(node) = node.filter(|node| Side::of(&node.stat).has_content()) else {
                return Ok(Some(None));
            };
            let mode = if kind(&node.stat).is_symlink() {
                0o120000
            } else if node.stat.st_mode & 0o100 == 0 {
                0o100644
            } else {
                0o100755
            };
            // Reading is the check that `review` repeats with more rights, so it must come before any output.
            let read = (node.stat.st_size as u64 > limit)
                .then(|| node.open())
                .transpose()
                .and_then(|_| node.read(limit));
            let content = if is_hosts { node.unless_foreign(read)?.flatten() } else { read? };
            io::Result::Ok(content.map(|content| Some(Version { mode, content })))
        };
        Ok(read(part.host.get(path)?.as_ref().map(|old| old.node()), true)?
            .zip(read(part.stack.get(path)?.node(), false)?))
    }
}

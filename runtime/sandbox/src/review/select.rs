//! `--path`: which changes a command acts on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Error, Result};

use super::{Class, Item, Review};
use crate::paths::{normalize, real_or_future};
use crate::pending::Change;
use crate::pending::files::is_dir;
use crate::pending::git_file::{GitFile, git_file};
use crate::pending::places::above;
use crate::shell_word;

/// Parts and paths in them. With none, it covers everything.
pub struct Selection {
    named: Vec<(usize, PathBuf)>,
    /// The git folders of which some data is selected.
    git_folders: BTreeMap<(usize, PathBuf), GitData>,
}

#[derive(Clone, Copy, Default)]
struct GitData {
    has_objects: bool,
    /// The host has no such repository yet.
    is_new: bool,
}

impl Selection {
    /// A path starts from the current directory, or from the project's root if it names no change there.
    pub fn new(review: &Review<'_>, paths: &[PathBuf]) -> Result<Self> {
        let mut selection = Self { named: Vec::new(), git_folders: BTreeMap::new() };
        for path in paths {
            let found = [review.caller.cwd.as_path(), review.opened.head.root()]
                .into_iter()
                .find_map(|base| locate(review, normalize(&base.join(path))));
            let missing = || {
                Error::new(format!("{} has no pending changes", escaped(path)))
                    .with_remedy("\"aio-run diff --stat\" lists them")
            };
            let (part, path) = found.ok_or_else(missing)?;
            for change in below(review, part, &path)
                .filter(|item| item.class == Class::GitData)
                .map(|item| &item.change)
            {
                let folder = above(&change.path, change.place.git.unwrap_or(0));
                let is_new =
                    || !matches!(review.opened.parts[part].host.stat(&folder.join("HEAD")), Ok(Some(_)));
                let data = selection
                    .git_folders
                    .entry((part, folder.into()))
                    .or_insert_with(|| GitData { has_objects: false, is_new: is_new() });
                data.has_objects |= git_file(&change.path, change.place) == Some(GitFile::Object);
            }
            selection.named.push((part, path));
        }
        Ok(selection)
    }

    pub fn is_everything(&self) -> bool {
        self.named.is_empty()
    }

    /// The depth of the most exact path that was given for `path`.
    pub fn depth_naming(&self, part: usize, path: &Path) -> Option<usize> {
        self.named
            .iter()
            .filter(|(at, named)| *at == part && path.starts_with(named))
            .map(|(_, named)| named.components().count())
            .max()
    }

    pub fn covers_path(&self, part: usize, path: &Path) -> bool {
        self.is_everything() || self.depth_naming(part, path).is_some()
    }

    pub fn covers(&self, change: &Change) -> bool {
        self.covers_path(change.part, &change.path)
    }

    /// Whether applying the selection must apply `item` too: a ref needs its objects and brings its log, and a
    /// new repository comes whole.
    pub fn brings(&self, item: &Item) -> bool {
        self.data_of(item).is_some_and(|(data, inner)| {
            let is_stored = ["objects", "lfs"].iter().any(|name| inner.starts_with(name))
                || inner.file_stem().is_some_and(|stem| stem == "sharedindex");
            data.is_new || is_stored || self.covers_ref_of(item, inner)
        })
    }

    /// Whether discarding the selection must discard `item` too: anything may need an object.
    pub fn takes_down(&self, item: &Item) -> bool {
        self.data_of(item).is_some_and(|(data, inner)| data.has_objects || self.covers_ref_of(item, inner))
    }

    /// What is selected of the git folder that `item` is data of, and its path in there.
    fn data_of<'a>(&self, Item { change, class }: &'a Item) -> Option<(GitData, &'a Path)> {
        let depth = change.place.git.filter(|_| {
            !self.git_folders.is_empty() && matches!(class, Class::GitData | Class::NewConfig(_))
        })?;
        self.git_folders
            .get(&(change.part, above(&change.path, depth).into()))
            .copied()
            .zip(change.place.in_git(&change.path))
    }

    fn covers_ref_of(&self, Item { change, .. }: &Item, inner: &Path) -> bool {
        let folder = above(&change.path, change.place.git.unwrap_or(0));
        inner.strip_prefix("logs").is_ok_and(|name| self.covers_path(change.part, &folder.join(name)))
    }

    /// A host file cannot come back while the sandbox has a file in place of its folder.
    pub fn check_parents(&self, review: &Review<'_>) -> Result<()> {
        let is_in_the_way = |change: &&Change| {
            let holds_named =
                self.named.iter().any(|(part, path)| *part == change.part && path.starts_with(&change.path));
            holds_named && !self.covers(change) && change.new.is_some_and(|new| !is_dir(&new))
        };
        match review
            .items
            .iter()
            .map(|item| &item.change)
            .find(is_in_the_way)
            .map(|change| review.shown(change))
        {
            Some(path) => {
                Err(Error::new(format!("the sandbox replaced the folder {} with a file", escaped(&path)))
                    .with_remedy(format!("use --path {}", shell_word(&path))))
            }
            None => Ok(()),
        }
    }
}

/// The part that has changes at or below `absolute`, and the path in it.
fn locate(review: &Review<'_>, absolute: PathBuf) -> Option<(usize, PathBuf)> {
    let parts = &review.opened.parts;
    let resolved = absolute.parent().zip(absolute.file_name());
    let resolved = resolved.map(|(parent, name)| real_or_future(parent).join(name));
    // Where the repository lies outside the project, .git stands for it.
    let outer = parts.get(1).zip(absolute.strip_prefix(review.opened.head.root().join(".git")).ok());
    let outer = outer.map(|(part, rest)| part.host.path.components().chain(rest.components()).collect());
    let in_part = |path: PathBuf| {
        let mut parts = parts.iter().enumerate();
        parts.find_map(|(at, part)| Some((at, path.strip_prefix(&part.host.path).ok()?.to_path_buf())))
    };
    let mut found = [Some(absolute), resolved, outer].into_iter().flatten().filter_map(in_part);
    found.find(|(part, path)| below(review, *part, path).next().is_some())
}

/// The items at and below `path`.
fn below<'a>(review: &'a Review<'_>, part: usize, path: &'a Path) -> impl Iterator<Item = &'a Item> {
    let first =
        review.items.partition_point(|item| (item.change.part, item.change.path.as_path()) < (part, path));
    review.items[first..]
        .iter()
        .take_while(move |item| item.change.part == part && item.change.path.starts_with(path))
}

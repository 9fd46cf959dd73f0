//! `--path`: which changes a command acts on.

use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Error, Result};

use super::{Class, Item, Review};
use crate::paths::{normalize, real_or_future};
use crate::pending::Change;
use crate::pending::files::is_dir;
use crate::pending::places::above;
use crate::shell_word;

/// Parts and paths in them. With none, it covers everything.
pub struct Selection {
    named: Vec<(usize, PathBuf)>,
    /// Git folders whose data is covered as a whole, since one file of it makes no sense without the others.
    git_folders: Vec<(usize, PathBuf)>,
}

impl Selection {
    /// A path starts from the current directory, or from the project's root if it names no change there.
    pub fn new(review: &Review<'_>, paths: &[PathBuf]) -> Result<Self> {
        let mut selection = Self { named: Vec::new(), git_folders: Vec::new() };
        for path in paths {
            let locate = |base: &Path| {
                let absolute = normalize(&base.join(path));
                let resolved = absolute
                    .parent()
                    .zip(absolute.file_name())
                    .map(|(parent, name)| real_or_future(parent).join(name));
                let in_part = |absolute: &Path| {
                    let mut parts = review.opened.parts.iter().enumerate();
                    parts.find_map(|(at, part)| {
                        Some((at, absolute.strip_prefix(&part.host.path).ok()?.to_path_buf()))
                    })
                };
                let has_changes =
                    |(part, path): &(usize, PathBuf)| below(review, *part, path).next().is_some();
                [Some(absolute), resolved]
                    .into_iter()
                    .flatten()
                    .filter_map(|absolute| in_part(&absolute))
                    .find(has_changes)
            };
            let found = locate(&review.caller.cwd).or_else(|| locate(review.opened.head.root()));
            let missing = || {
                Error::new(format!("{} has no pending changes", escaped(path)))
                    .with_remedy("\"aio-run diff --stat\" lists them")
            };
            let (part, path) = found.ok_or_else(missing)?;
            let data = below(review, part, &path).filter(|item| item.class == Class::GitData);
            let folders = data.filter_map(|item| {
                item.change.place.git.map(|depth| (part, above(&item.change.path, depth).into()))
            });
            selection.git_folders.extend(folders);
            selection.git_folders.sort();
            selection.git_folders.dedup();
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

    /// Whether some of the data in this git folder is selected.
    pub fn covers_repository(&self, part: usize, folder: &Path) -> bool {
        self.git_folders.iter().any(|(at, known)| *at == part && known == folder)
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

/// The items at and below `path`.
fn below<'a>(review: &'a Review<'_>, part: usize, path: &'a Path) -> impl Iterator<Item = &'a Item> {
    let first =
        review.items.partition_point(|item| (item.change.part, item.change.path.as_path()) < (part, path));
    review.items[first..]
        .iter()
        .take_while(move |item| item.change.part == part && item.change.path.starts_with(path))
}

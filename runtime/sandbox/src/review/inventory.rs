//! All of a user's change sets: `list`, `remove` and `prune`.

use std::io;
use std::path::{Path, PathBuf};

use aio_sys::text::exact;
use aio_sys::{Context, Errno, Error, Result};
use rustix::fs::{CWD, OFlags};
use serde::{Deserialize, Serialize};

use super::{Class, Item, Review, review};
use crate::caller::Caller;
use crate::identity::as_owner;
use crate::paths::if_exists;
use crate::pending::files::{is_dir, list, open_below, open_dir, stat_at};
use crate::pending::{ChangeSet, is_too_deep};

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub name: String,
    #[serde(with = "exact")]
    pub project: PathBuf,
    pub project_exists: bool,
    /// A run is using it.
    pub running: bool,
    /// Changed files apart from git-ignored ones. This and the next three are zero if the project is gone.
    pub files: usize,
    /// Those of `files` that a plain `apply` holds back.
    pub held: usize,
    pub ignored: usize,
    pub conflicts: usize,
    /// On disk.
    pub bytes: u64,
    /// Why it cannot be read.
    pub error: Option<String>,
}

impl Listing {
    /// `None` if the set has gone meanwhile.
    pub fn of(caller: &Caller, set: &ChangeSet) -> Result<Option<Self>> {
        let head = set.head();
        let project = head
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map(|head| head.root().to_path_buf())
            .unwrap_or_default();
        // A project that merely cannot be reached just now still exists.
        let project_exists = head.is_err()
            || !if_exists(project.metadata()).is_ok_and(|found| found.is_none_or(|found| !found.is_dir()));
        let counted =
            project_exists.then(|| review(caller, set, |review| Ok(Self::count(review)))).transpose();
        let counts = counted
            .map(Option::flatten)
            .unwrap_or_else(|error| Some(Self { error: Some(error.to_string()), ..Self::default() }));
        let Some(_lock) = set.lock()?.filter(|_| set.exists()) else { return Ok(None) };
        let bytes = as_owner(caller, || disk_usage(set).context(|| "cannot measure the pending changes"))?;
        Ok(Some(Self {
            name: set.name.clone(),
            project,
            project_exists,
            running: set.is_in_use()?,
            bytes,
            ..counts.unwrap_or_default()
        }))
    }

    fn count(review: &Review<'_>) -> Self {
        let (ignored, others): (Vec<&Item>, Vec<_>) = review
            .items
            .iter()
            .filter(|item| !item.change.implied)
            .partition(|item| item.ignored_from().is_some());
        Self {
            files: others.len(),
            held: others
                .iter()
                .filter(|item| matches!(item.class, Class::Protected(_) | Class::Unfit(_)))
                .count(),
            ignored: ignored.len(),
            conflicts: others.iter().filter(|item| item.change.conflict.is_some()).count(),
            ..Self::default()
        }
    }

    pub fn has_content(&self) -> bool {
        self.files + self.ignored > 0 || self.error.is_some() || !self.project_exists && self.bytes > 0
    }

    /// Whether it holds ignored files, and no work that they could belong to.
    pub fn has_leftovers(&self) -> bool {
        self.ignored > 0 && self.files == self.held
    }
}

/// What the layers take up, including those of runs in progress.
fn disk_usage(set: &ChangeSet) -> io::Result<u64> {
    bytes_in(set.uppers()?)
}

/// What is in these folders takes up on disk.
pub(crate) fn bytes_in(folders: Vec<PathBuf>) -> io::Result<u64> {
    let mut bytes = 0;
    for upper in folders {
        let Some(top) = if_exists(open_dir(CWD, upper))? else { continue };
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            // A running sandbox may have put anything in its place.
            let opened = match open_below(&top, &folder, OFlags::PATH | OFlags::DIRECTORY) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => continue,
                opened => opened?,
            };
            for path in if_exists(list(opened, ""))?.into_iter().flatten().map(|name| folder.join(name)) {
                let Some(stat) = stat_at(&top, &path)? else { continue };
                // A whiteout has no blocks, and is a change all the same.
                bytes += (stat.st_blocks as u64 * 512).max(1);
                folders.extend((is_dir(&stat) && !is_too_deep(&path)).then_some(path));
            }
        }
    }
    Ok(bytes)
}

/// Fails unless the set's changes are all git-ignored.
pub(crate) fn check_expendable(caller: &Caller, set: &ChangeSet) -> Result<()> {
    let is_precious = |listing: Listing| listing.has_content() && (listing.files > 0 || listing.ignored == 0);
    if Listing::of(caller, set)?.is_some_and(is_precious) {
        let remedy = format!("see \"aio-run diff {}\", then apply them or use --force", set.name);
        return Err(Error::new(format!("{} has changes that were not applied", set.name)).with_remedy(remedy));
    }
    Ok(())
}

/// Removes a set. Without `force`, only one whose changes are all git-ignored.
pub fn remove(caller: &Caller, set: &ChangeSet, force: bool) -> Result<()> {
    if !force {
        check_expendable(caller, set)?;
    }
    let Some(_lock) = set.lock()? else { return Ok(()) };
    if set.is_in_use()? {
        return Err(
            Error::new(format!("{} is in use", set.name)).with_remedy("wait until its runs have ended")
        );
    }
    as_owner(caller, || set.delete())
}

/// Drops what `listing` showed to be left over, as far as it still is.
pub fn prune(caller: &Caller, set: &ChangeSet, listing: &Listing) -> Result<()> {
    if listing.project_exists {
        review(caller, set, |review| {
            if listing.has_leftovers() && Listing::count(review).has_leftovers() {
                let is_ignored = |item: &&Item| item.ignored_from().is_some();
                let paths: Vec<_> = review
                    .items
                    .iter()
                    .filter(is_ignored)
                    .map(|item| (item.change.part, item.change.path.clone()))
                    .collect();
                review.finish(paths)?;
            }
            Ok(())
        })?;
    }
    let Some(_lock) = set.lock()? else { return Ok(()) };
    let is_gone = !listing.project_exists && !Path::new(&listing.project).exists();
    as_owner(caller, || {
        if !set.is_in_use()? && (is_gone || disk_usage(set).is_ok_and(|bytes| bytes == 0)) {
            set.delete()
        } else {
            Ok(())
        }
    })
}

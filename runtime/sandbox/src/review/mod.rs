//! Reviewing a change set: which changes it has, how each counts, and applying or dropping them.

pub mod apply;
mod choice;
mod class;
mod commits;
mod diff;
pub mod inventory;
mod patch;
mod repository;
mod select;
mod staging;
mod summary;

use std::path::{Path, PathBuf};

use aio_sys::{Error, Result};
pub use class::Class;
pub use patch::{Patch, Style, Version};
pub use select::Selection;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use staging::clear_staging;
pub use summary::{Listed, Summary};

use crate::caller::Caller;
use crate::identity::as_owner;
use crate::named::Sandbox;
use crate::pending::files::is_dir;
use crate::pending::{Change, ChangeSet, Clash, Opened, Scope};
use crate::project::Project;
use crate::shell_word;

pub struct Review<'a> {
    caller: &'a Caller,
    opened: Opened<'a>,
    /// Sorted by part and path.
    pub items: Vec<Item>,
    /// From killed runs whose changes were only now taken in.
    pub clashes: &'a [Clash],
}

pub struct Item {
    pub change: Change,
    pub class: Class,
}

impl Item {
    /// The depth from which it is one of the ignored files. A protected name that is itself ignored is not.
    fn ignored_from(&self) -> Option<usize> {
        self.change
            .place
            .ignored
            .filter(|ignored| !matches!(self.class, Class::Protected(depth) if depth <= *ignored))
    }

    /// A new folder that any user may write to, which is worth a line even if it comes with its content.
    fn is_open_to_all(&self) -> bool {
        self.change.new.is_some_and(|new| is_dir(&new) && new.st_mode & 0o002 != 0)
    }

    fn has_special_bits(&self) -> bool {
        self.change.new.is_some_and(|new| !is_dir(&new) && new.st_mode & 0o6000 != 0)
    }
}

/// Runs `work` on the set's present changes, under its lock. `None` if there is no such set.
///
/// `work` runs a second time, in a child process, if files that the sandbox locked deny it access.
pub fn review<T>(
    caller: &Caller,
    set: &ChangeSet,
    mut work: impl FnMut(&mut Review<'_>) -> Result<T>,
) -> Result<Option<T>>
where
    T: Serialize + DeserializeOwned,
{
    let Some(lock) = set.lock()?.filter(|_| set.exists()) else { return Ok(None) };
    let clashes = as_owner(caller, || Opened::load(set, &lock, caller)?.take_in_ended_runs(None))?.clashes;
    let done = as_owner(caller, || {
        let mut opened = Opened::load(set, &lock, caller)?;
        if opened.live.is_none() {
            set.check_taken_in(&opened.head)?;
        }
        opened.seal_live(Scope::All)?;
        clear_staging(&mut opened)?;
        let mut review = Review { caller, opened, items: Vec::new(), clashes: &clashes };
        review.refresh()?;
        work(&mut review)
    })?;
    if set.is_fresh() && set.head()?.is_some_and(|head| head.layers.is_empty()) && !set.is_in_use()? {
        as_owner(caller, || set.delete())?;
    }
    Ok(Some(done))
}

/// The commands that settle conflicts at `paths`, as the user sees those.
pub fn ways_out<'a>(paths: impl Iterator<Item = &'a Path>, set: Option<&String>) -> String {
    let (paths, name): (Vec<_>, _) =
        (paths.collect(), set.map(|name| format!(" {name}")).unwrap_or_default());
    // A path is absolute in a repository outside the project, which .git stands for.
    let git_folder = |path: &'a Path| {
        if path.is_absolute() {
            Some(Path::new(".git"))
        } else {
            path.ancestors().skip(1).find(|folder| folder.ends_with(".git"))
        }
    };
    let folder = paths
        .first()
        .and_then(|first| git_folder(first))
        .filter(|folder| paths.iter().all(|path| git_folder(path) == Some(folder)));
    if let Some(folder) =
        folder.filter(|_| !paths.iter().all(|path| path.ends_with("packed-refs") || path.ends_with("config")))
    {
        let (refs, folder) = (shell_word(&folder.join("refs")), shell_word(folder));
        return format!(
            "take the sandbox's commits and branches with \"aio-run apply{name} --force --path {refs}\", which gives a branch \
             that it moves a second name; then keep the host's checkout with \"aio-run discard{name} --path {folder}\", or take \
             the sandbox's with \"aio-run apply{name} --force --path {folder}\""
        );
    }
    let path = if let [only] = paths[..] { shell_word(only) } else { "PATH".into() };
    format!(
        "keep the host's version with \"aio-run discard{name} --path {path}\", or the sandbox's with \"aio-run apply{name} --force --path {path}\""
    )
}

/// A set that cannot be read counts as having some.
pub fn has_changes(caller: &Caller, set: &ChangeSet) -> bool {
    set.exists()
        && !matches!(review(caller, set, |review| Ok(review.items.is_empty())), Ok(None | Some(true)))
}

/// The set called `name`, or else the one of this project's that has changes.
pub fn choose(caller: &Caller, name: Option<&str>) -> Result<ChangeSet> {
    if let Some(sandbox) = name.and_then(|name| Sandbox::find(caller, name).ok()) {
        return Ok(sandbox.changes());
    }
    let mut sets = ChangeSet::all(caller)?;
    if let Some(name) = name {
        let unknown = || {
            Error::new(format!("no sandbox and no pending changes are called {name:?}"))
                .with_remedy("\"aio-run list\" shows the names, and --path selects files")
        };
        return sets.into_iter().find(|set| set.name == name).ok_or_else(unknown);
    }
    let project = Project::find(caller)
        .map_err(|error| error.with_remedy("go to a project, or give a name from \"aio-run list\""))?;
    let main = ChangeSet::of(caller, &project.root);
    sets.retain(|set| set.is_sibling_of(&main));
    let is_ours =
        |set: &ChangeSet| set.head().is_ok_and(|head| head.is_some_and(|head| head.root() == project.root));
    sets.extend(Sandbox::all(caller)?.iter().map(Sandbox::changes).filter(is_ours));
    if sets.len() > 1 || sets.iter().any(ChangeSet::is_of_sandbox) {
        sets.retain(|set| has_changes(caller, set));
    }
    if sets.len() > 1 {
        let names: Vec<_> = sets.iter().map(|set| set.name.as_str()).collect();
        return Err(Error::new("this project has several sets of pending changes")
            .with_remedy(format!("name one of {}", names.join(", "))));
    }
    Ok(sets.pop().unwrap_or(main))
}

/// Drops every change of the set, even if it is damaged or its project is gone. Runs in progress keep theirs.
pub fn discard_all(caller: &Caller, set: &ChangeSet) -> Result<()> {
    let Some(lock) = set.lock()? else { return Ok(()) };
    as_owner(caller, || {
        if !set.is_in_use()? {
            return set.delete();
        }
        let mut opened = Opened::load(set, &lock, caller)?;
        opened.take_in_ended_runs(None)?;
        opened.revert(&opened.recorded(|_, _| true))
    })
}

impl Review<'_> {
    fn refresh(&mut self) -> Result<()> {
        let changes = self.opened.settle(Scope::All)?;
        self.items = class::classify(&self.opened, changes, self.caller)?;
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.opened.set.name
    }

    /// How the user sees an item's path.
    pub fn shown(&self, change: &Change) -> PathBuf {
        self.opened.shown(change.part, &change.path)
    }

    /// Drops the selected changes, and returns how many there were.
    pub fn discard(&mut self, paths: &[PathBuf]) -> Result<usize> {
        let selection = Selection::new(self, paths)?;
        selection.check_parents(self)?;
        let count =
            self.items.iter().filter(|item| !item.change.implied && selection.covers(&item.change)).count();
        let mut dropped = self.opened.recorded(|part, path| selection.covers_path(part, path));
        let with_them: Vec<_> = self
            .items
            .iter()
            .filter(|item| selection.takes_down(item) && !selection.covers(&item.change))
            .collect();
        let count = count + with_them.iter().filter(|item| !item.change.implied).count();
        dropped.extend(with_them.iter().map(|item| (item.change.part, item.change.path.clone())));
        self.finish(dropped).map(|()| count)
    }

    /// Lets the host show at these paths, which ends the review. If this step is denied access, it alone is
    /// repeated: the ones before it would find their work done, and say that there was none.
    fn finish(&mut self, mut paths: Vec<(usize, PathBuf)>) -> Result<()> {
        paths.sort_unstable_by(|one, other| other.cmp(one));
        paths.dedup();
        as_owner(self.caller, || {
            paths.retain(|(part, path)| self.opened.parts[*part].records.contains_key(path));
            self.opened.parts.iter().for_each(|part| part.host.forget());
            self.opened.revert(&paths)?;
            self.opened.settle(Scope::Launch).map(drop)
        })
    }
}

//! Reviewing a change set: which changes it has, how each counts, and dropping them.

mod class;
mod select;
mod staging;

use aio_sys::{Context, Error, Result};
pub use class::Class;
pub use select::Selection;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use staging::clear_staging;

use crate::caller::Caller;
use crate::identity::as_owner;
use crate::pending::{Change, ChangeSet, Clash, Opened, Scope};
use crate::project::Project;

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
        clear_staging(&mut opened)?;
        let changes = opened.settle(Scope::All)?;
        let items = class::classify(&opened, changes, caller)?;
        work(&mut Review { caller, opened, items, clashes: &clashes })
    })?;
    if set.is_fresh() && set.head()?.is_some_and(|head| head.layers.is_empty()) && !set.is_in_use()? {
        as_owner(caller, || set.delete())?;
    }
    Ok(Some(done))
}

/// A set that cannot be read counts as having some.
pub fn has_changes(caller: &Caller, set: &ChangeSet) -> bool {
    set.exists()
        && !matches!(review(caller, set, |review| Ok(review.items.is_empty())), Ok(None | Some(true)))
}

/// The set called `name`, or else the one of this project's that has changes.
pub fn choose(caller: &Caller, name: Option<&str>) -> Result<ChangeSet> {
    let mut sets = ChangeSet::all(caller)?;
    if let Some(name) = name {
        let unknown = || {
            Error::new(format!("no pending changes are called {name:?}"))
                .with_remedy("\"aio-run list\" shows the names, and --path selects files")
        };
        return sets.into_iter().find(|set| set.name == name).ok_or_else(unknown);
    }
    let project = Project::find(caller)
        .map_err(|error| error.with_remedy("go to a project, or give a name from \"aio-run list\""))?;
    let main = ChangeSet::of(caller, &project.root);
    sets.retain(|set| set.is_sibling_of(&main));
    if sets.len() > 1 {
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
    pub fn name(&self) -> &str {
        &self.opened.set.name
    }

    /// How the user sees an item's path.
    pub fn shown(&self, change: &Change) -> std::path::PathBuf {
        self.opened.shown(change.part, &change.path)
    }

    /// Drops the selected changes, and returns how many there were.
    pub fn discard(&mut self, paths: &[std::path::PathBuf]) -> Result<usize> {
        let selection = Selection::new(self, paths)?;
        selection.check_parents(self)?;
        let count =
            self.items.iter().filter(|item| !item.change.implied && selection.covers(&item.change)).count();
        self.opened.revert(&self.opened.recorded(|part, path| selection.covers_path(part, path)))?;
        self.opened.settle(Scope::All).context(|| "cannot tidy up").map(|_| count)
    }
}

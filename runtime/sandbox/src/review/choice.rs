//! Decides what `apply` does with each change.

use std::collections::HashMap;
use std::path::Path;

use super::repository::is_new_object;
use super::{Class, Item, Selection};
use crate::pending::files::is_dir;
use crate::pending::git_file::{GitFile, git_file};
use crate::pending::is_unfinished;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Take,
    /// Take a safe version of a new repository's configuration.
    TakeSafeConfig,
    /// Forget it: the host's objects stay as they are, whatever the sandbox packed or pruned.
    Drop,
    NotSelected,
    Ignored,
    /// It stays pending, for this reason.
    Held(&'static str),
}

impl Choice {
    pub fn is_taken(self) -> bool {
        matches!(self, Self::Take | Self::TakeSafeConfig)
    }
}

/// One choice for each item. With `all`, ignored files count as ordinary ones.
pub fn choose(items: &[Item], selection: &Selection, all: bool) -> Vec<Choice> {
    let mut choices: Vec<_> = items.iter().map(|item| on_its_own(item, selection, all)).collect();
    let position: HashMap<(usize, &Path), usize> =
        items.iter().enumerate().map(|(at, item)| ((item.change.part, &*item.change.path), at)).collect();
    let parent_of = |item: &Item| position.get(&(item.change.part, item.change.path.parent()?)).copied();
    let becomes_folder = |item: &Item| {
        item.change.new.as_ref().is_some_and(is_dir) && !item.change.old.as_ref().is_some_and(is_dir)
    };

    // Nothing can arrive in a folder that must replace a file which is held back.
    for (at, item) in items.iter().enumerate() {
        let is_blocked = |parent: &usize| {
            becomes_folder(&items[*parent]) && !items[*parent].change.implied && !choices[*parent].is_taken()
                || choices[*parent] == BLOCKED
        };
        if parent_of(item).filter(is_blocked).is_some_and(|parent| choices[parent] != Choice::NotSelected)
            && (choices[at].is_taken() || item.change.implied)
        {
            choices[at] = BLOCKED;
        }
    }
    // A new folder comes with anything in it, and an old one goes only once it is empty.
    let mut is_needed = vec![false; items.len()];
    for (at, item) in items.iter().enumerate().rev() {
        if becomes_folder(item) && (is_needed[at] || item.change.implied) {
            choices[at] = if is_needed[at] { Choice::Take } else { Choice::NotSelected };
        }
        let Some(parent) = parent_of(item) else { continue };
        is_needed[parent] |= choices[at].is_taken();
        let must_be_empty = items[parent].change.old.as_ref().is_some_and(is_dir)
            && !items[parent].change.new.as_ref().is_some_and(is_dir);
        if must_be_empty && choices[parent].is_taken() && !choices[at].is_taken() {
            choices[parent] = if items[parent].change.implied {
                Choice::NotSelected
            } else {
                Choice::Held("the folder that it replaces still holds files that are held back")
            };
        }
    }
    choices
}

const BLOCKED: Choice = Choice::Held("its folder replaces a file that is held back");

fn on_its_own(item: &Item, selection: &Selection, all: bool) -> Choice {
    let change = &item.change;
    let names =
        |depth: usize| selection.depth_naming(change.part, &change.path).is_some_and(|named| named >= depth);
    let takes_ignored = change.place.ignored.is_none_or(|depth| all || names(depth));
    match item.class {
        _ if !selection.covers(change) && !selection.brings(item) => Choice::NotSelected,
        Class::Protected(depth) | Class::NewConfig(depth) if names(depth) => Choice::Take,
        Class::Protected(depth)
            if change.place.ignored.is_some_and(|ignored| ignored < depth) && !takes_ignored =>
        {
            Choice::Ignored
        }
        Class::Protected(depth) if change.place.git == Some(depth) && change.old.is_some() => {
            Choice::Held("it belongs to a repository or a work tree that the sandbox removed")
        }
        Class::Protected(_) => Choice::Held("it is protected, since it can make the host run code"),
        Class::Unfit(reason) => Choice::Held(reason),
        _ if !takes_ignored => Choice::Ignored,
        Class::NewConfig(_) => Choice::TakeSafeConfig,
        _ if git_file(&change.path, change.place) == Some(GitFile::Object)
            && !is_new_object(change)
            && !change.old.as_ref().is_some_and(is_unfinished) =>
        {
            Choice::Drop
        }
        _ => Choice::Take,
    }
}

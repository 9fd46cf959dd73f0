//! One review for the console, in a process of its own.
//!
//! Each change is shown with a digest, and the page hands back the digests that it has shown. They are compared and
//! the changes applied within one pause of the sandbox, so that nothing can slip in between.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use aio_sandbox::caller::Caller;
use aio_sandbox::named::Sandbox;
use aio_sandbox::review::apply::Options;
use aio_sandbox::review::{Class, Item, Review, Selection, review};
use aio_sys::output::print_line;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Result, fail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::parse;
use super::survey::{Card, Survey};

pub const PART: &str = "review";
/// Of the protected files that the person is asked about.
const MAX_NAMED: usize = 100;

/// A path, also one that is not UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub struct Name(#[serde(with = "exact")] pub PathBuf);

/// What the page sends.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wish {
    /// With none, it means all changes.
    pub paths: Vec<Name>,
    /// An apply overwrites the host's changes. A discard of all checks nothing.
    pub force: bool,
    /// Git-ignored files are listed one by one.
    ignored: bool,
    seen: Vec<String>,
    /// The stamps of the protected files that the person has agreed to.
    agreed: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Show,
    /// Whether the changes are still those that were shown, by their stamps alone.
    Check,
    Apply,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub sandbox: String,
    pub verb: Verb,
    pub wish: Wish,
}

pub fn run() -> Result<()> {
    let order = std::io::read_to_string(std::io::stdin()).context(|| "cannot read the order")?;
    let (Order { sandbox, verb, wish }, caller) = (parse(order.as_bytes())?, Caller::detect()?);
    if wish.force && wish.paths.is_empty() {
        fail!("only changes that are chosen one by one can overwrite the host's");
    }
    let locked = Sandbox::named(&caller, &sandbox)?.lock()?;
    let set = if verb == Verb::Apply { locked.pause_firmly() } else { locked.pause() }?;
    let done = review(&caller, &set, |review| act(review, verb, &wish).map(|answer| answer.to_string()))?;
    drop((set, locked));
    let nothing = if verb == Verb::Show { json!({"files": []}) } else { json!({"stale": true}) };
    print_line(done.unwrap_or_else(|| nothing.to_string()))
}

fn act(review: &mut Review<'_>, verb: Verb, wish: &Wish) -> Result<Value> {
    let (survey, stale) = (Survey::of(review, wish.ignored)?, json!({"stale": true}));
    if verb == Verb::Show {
        return survey.show(wish.paths.first());
    }
    // A relative one would start from the server's folder.
    let paths = Vec::from_iter(wish.paths.iter().map(|Name(path)| survey.outline.project.join(path)));
    let Ok(selection) = Selection::new(review, &paths) else { return Ok(stale) };
    let names = |Item { change, .. }: &Item, depth| {
        !change.implied
            && selection.depth_naming(change.part, &change.path).is_some_and(|named| named >= depth)
    };
    let is_meant =
        |item: &Item| selection.covers(&item.change) || selection.brings(item) || selection.takes_down(item);
    let items = || review.items.iter().zip(survey.cards.iter().copied());
    let meant =
        BTreeSet::<Card>::from_iter(items().filter(|(item, _)| is_meant(item)).filter_map(|(_, card)| card));

    let halves = wish.seen.iter().map(|digest| digest.split_once('-').unwrap_or((digest, "")));
    let seen = HashMap::<&str, &str>::from_iter(halves);
    let names_unlisted = items().any(|(item, card)| {
        card.is_none() && item.change.place.ignored.is_some_and(|depth| names(item, depth))
    });
    let has_lost_some = paths.is_empty() && seen.len() > meant.len();
    if names_unlisted || has_lost_some || meant.iter().any(|card| !seen.contains_key(survey.stamp_of(*card)))
    {
        return Ok(stale);
    }
    if verb == Verb::Check {
        return Ok(json!({"paths": Vec::from_iter(paths.into_iter().map(Name))}));
    }
    for card in meant {
        let shown = seen[survey.stamp_of(card)];
        if !shown.is_empty() && survey.content_of(card)?.as_deref() != Some(shown) {
            return Ok(stale);
        }
    }

    // A path can name what is protected below it, though it is not protected itself.
    let (mut unasked, mut stamps) = (Vec::new(), BTreeSet::new());
    for (item, card) in items() {
        if let (Class::Protected(depth) | Class::NewConfig(depth), Some(card)) = (item.class, card)
            && names(item, depth)
            && !wish.agreed.contains(survey.stamp_of(card))
        {
            unasked.push(escaped(&review.shown(&item.change)).to_string());
            stamps.insert(survey.stamp_of(card));
        }
    }
    if !unasked.is_empty() {
        let count = unasked.len();
        unasked.truncate(MAX_NAMED);
        return Ok(json!({"unasked": {"count": count, "names": unasked, "stamps": stamps}}));
    }
    Ok(json!(review.apply(&Options { paths: &paths, force: wish.force, all: false })?))
}

//! One review for the console, in a process of its own.
//!
//! Each change is shown with a digest, and the page hands back the digests that it has shown. They are compared and
//! the changes applied within one pause of the sandbox, so that nothing can slip in between.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use aio_sandbox::caller::Caller;
use aio_sandbox::named::Sandbox;
use aio_sandbox::pending::Change;
use aio_sandbox::review::apply::Options;
use aio_sandbox::review::{Class, Item, Review, Selection, review};
use aio_sys::output::print_line;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Result, fail};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::parse;
use super::patch::{Limits, Splitter};

pub const PART: &str = "review";
const MAX_LISTED: usize = 2000;
const OF_EACH: Limits = Limits { lines: 1000, bytes: 256 << 10, total_bytes: 4 << 20 };
const OF_ONE: Limits = Limits { lines: 50_000, bytes: 8 << 20, total_bytes: 8 << 20 };

/// A path, also one that is not UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub struct Name(#[serde(with = "exact")] pub PathBuf);

/// What the page sends.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wish {
    /// With none, it means all changes.
    pub paths: Vec<Name>,
    pub force: bool,
    /// Git-ignored files are listed one by one.
    ignored: bool,
    seen: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Show,
    /// Whether the changes are still those that were shown.
    Check,
    Apply,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub sandbox: String,
    pub verb: Verb,
    pub wish: Wish,
}

/// The fields of `aio-run diff --json` that matter here.
#[derive(Deserialize)]
struct Summary {
    project: Name,
    changes: Vec<Listed>,
    repositories: Value,
    git_data: Value,
    ignored: Value,
}

#[derive(Deserialize, Serialize)]
struct Listed {
    path: Name,
    #[serde(flatten)]
    fields: serde_json::Map<String, Value>,
}

struct Survey {
    project: PathBuf,
    /// For the page.
    shown: Value,
    /// For each of the review's items, the digest that vouches for it. One that only comes with others, or that is
    /// git-ignored and not listed, has none.
    digests: Vec<Option<String>>,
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
    let only = wish.paths.first().filter(|_| verb == Verb::Show);
    let Survey { project, shown, digests } = survey(review, wish.ignored, only)?;
    if verb == Verb::Show {
        return Ok(shown);
    }
    // A relative one would start from the server's folder.
    let paths = Vec::from_iter(wish.paths.iter().map(|Name(path)| project.join(path)));
    let Ok(selection) = Selection::new(review, &paths) else { return Ok(json!({"stale": true})) };
    let is_meant =
        |item: &Item| selection.covers(&item.change) || selection.brings(item) || selection.takes_down(item);
    let is_named = |Change { part, path, place, .. }: &Change| {
        place
            .ignored
            .is_some_and(|depth| selection.depth_naming(*part, path).is_some_and(|named| named >= depth))
    };
    let is_unseen = |(item, digest): (&Item, &Option<String>)| match digest {
        Some(digest) => is_meant(item) && !wish.seen.contains(digest),
        None => !item.change.implied && is_named(&item.change),
    };
    let present = HashSet::<&String>::from_iter(digests.iter().flatten());
    let has_lost_some = paths.is_empty() && wish.seen.iter().any(|digest| !present.contains(digest));
    if has_lost_some || review.items.iter().zip(&digests).any(is_unseen) {
        return Ok(json!({"stale": true}));
    }
    match verb {
        Verb::Apply => Ok(json!(review.apply(&Options { paths: &paths, force: wish.force, all: false })?)),
        _ => Ok(json!({"paths": Vec::from_iter(paths.into_iter().map(Name))})),
    }
}

/// With `only`, that file's patch may be longer, and the others' are left out.
fn survey(review: &Review<'_>, lists_ignored: bool, only: Option<&Name>) -> Result<Survey> {
    let summary = review.summary(&[], lists_ignored)?;
    let Summary { project: Name(project), changes, repositories, git_data, ignored } =
        parse(json!(summary).to_string().as_bytes())?;
    let paths = Vec::from_iter(changes.iter().map(|listed| listed.path.0.as_path()));
    let mut splitter = match only {
        Some(Name(only)) => Splitter::new(
            &paths,
            OF_ONE,
            paths.iter().position(|path| path == only).map_or(0..0, |at| at..at + 1),
        ),
        None => Splitter::new(&paths, OF_EACH, 0..MAX_LISTED),
    };
    review.write_patch(&summary, &mut splitter, true, true).context(|| "cannot read the changes")?;
    let mut pieces = splitter.pieces;

    let position = HashMap::<&Path, usize>::from_iter(paths.iter().copied().zip(0..));
    let (mut git, mut git_folders) = (Sha256::new_with_prefix(repositories.to_string()), BTreeSet::new());
    let mut owners = Vec::new();
    for item @ Item { change, class } in &review.items {
        let path = review.shown(change);
        let at = position.get(&*path).copied();
        // Unlike the others that are only summed up, git's data is applied.
        let is_of_git =
            at.is_none() && *class == Class::GitData && !change.implied && change.place.ignored.is_none();
        if let Some(at) = at {
            pieces[at].hash.update(stamp(&path, item) + &json!(changes[at]).to_string());
        } else if is_of_git {
            git.update(stamp(&path, item));
            let inner = change.place.in_git(&change.path).map_or(0, |inner| inner.components().count());
            git_folders.extend(path.ancestors().nth(inner).map(PathBuf::from));
        }
        owners.push((at, is_of_git));
    }
    let hex = |hash: Sha256| format!("{:.32}", format!("{:x}", hash.finalize()));
    let of_files = Vec::from_iter(pieces.iter().map(|piece| hex(piece.hash.clone())));
    let of_rest = hex(Sha256::new_with_prefix(of_files.get(MAX_LISTED..).unwrap_or_default().concat()));
    let of_git = hex(git);
    let digests = owners.into_iter().map(|owner| match owner {
        (Some(at), _) => Some(if at < MAX_LISTED { &of_files[at] } else { &of_rest }.clone()),
        (None, is_of_git) => is_of_git.then(|| of_git.clone()),
    });

    let files =
        changes.iter().zip(pieces).zip(&of_files).take(MAX_LISTED).map(|((listed, piece), digest)| {
            let mut file = json!(listed);
            file["name"] = escaped(&listed.path.0).to_string().into();
            (file["digest"], file["remarks"]) = (digest.as_str().into(), piece.remarks.into());
            (file["lines"], file["left_out"]) = (piece.lines.into(), piece.left_out.into());
            file
        });
    let shown = json!({
        "files": Vec::from_iter(files),
        "rest": (changes.len() > MAX_LISTED).then(|| json!({"files": changes.len() - MAX_LISTED, "digest": of_rest})),
        "git": (!git_folders.is_empty()).then(|| json!({
            "folders": Vec::from_iter(git_folders.into_iter().map(Name)),
            "total": git_data,
            "digest": of_git,
        })),
        "repositories": repositories,
        "ignored": ignored,
    });
    Ok(Survey { project, shown, digests: digests.collect() })
}

/// It changes with content that no patch shows, such as a binary file's.
fn stamp(path: &Path, Item { change, class }: &Item) -> String {
    // A folder's times change with what is ignored in it too.
    let of = |stat: Stat| {
        let is_folder = rustix::fs::FileType::from_raw_mode(stat.st_mode).is_dir();
        (stat.st_mode, (!is_folder).then_some((stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec)))
    };
    let overwritten = change.conflict.map(|action| (action, change.old.map(of)));
    format!("{path:?} {class:?} {overwritten:?} {:?}\n", change.new.map(of))
}

//! The pending changes as the page is shown them, within a budget, and the digests that vouch for them.
//!
//! A digest is a stamp, which takes no reading, and for what was read a dash and the content's hash. So it depends
//! neither on how a patch came out, nor on how far the budget reaches in another look.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aio_sandbox::review::{Class, Item, Listed, Patch, Review, Selection, Summary, Version};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::Stat;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::patch::Piece;
use super::review::Name;

const MAX_LISTED: usize = 2000;
/// A look pauses the sandbox, so after this long it begins no other file.
const READING_TIME: Duration = Duration::from_secs(2);
/// Of a file that is compared. Each takes far more time and memory than a byte does.
const MAX_FILE_LINES: usize = 500_000;
const OF_EACH: Budget =
    Budget { file_bytes: 2 << 20, read_bytes: 32 << 20, lines: 1000, bytes: 256 << 10, shown_bytes: 4 << 20 };
const OF_ONE: Budget = Budget {
    file_bytes: 16 << 20,
    read_bytes: 32 << 20,
    lines: 50_000,
    bytes: 8 << 20,
    shown_bytes: 8 << 20,
};

struct Budget {
    /// What is read of one version, and in all.
    file_bytes: u64,
    read_bytes: u64,
    /// What is shown of one file, and in all.
    lines: usize,
    bytes: usize,
    shown_bytes: usize,
}

/// What shows an item on the page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Card {
    File(usize),
    /// The files that are too many to list.
    Rest,
    Git,
}

pub struct Survey<'a> {
    review: &'a Review<'a>,
    pub outline: Summary<'a>,
    /// For each of the review's items. One that only comes with others, or that is git-ignored and not listed, has none.
    pub cards: Vec<Option<Card>>,
    of_files: Vec<String>,
    of_rest: String,
    of_git: String,
    git_folders: BTreeSet<PathBuf>,
}

type Versions = (Option<Version>, Option<Version>);

impl<'a> Survey<'a> {
    pub fn of(review: &'a Review<'a>, lists_ignored: bool) -> Result<Self> {
        let outline = review.outline(&Selection::new(review, &[])?, lists_ignored);
        let paths = outline.changes.iter().map(|listed| listed.path.as_path());
        let position = HashMap::<&Path, usize>::from_iter(paths.zip(0..));
        let (mut git, mut git_folders, mut cards) = (Sha256::new(), BTreeSet::new(), Vec::new());
        for item @ Item { change, class } in &review.items {
            let path = review.shown(change);
            cards.push(match position.get(&*path) {
                Some(&at) => Some(if at < MAX_LISTED { Card::File(at) } else { Card::Rest }),
                // Unlike the others that are only summed up, git's data is applied.
                None if *class == Class::GitData && !change.implied && change.place.ignored.is_none() => {
                    git.update(stamp(&path, item));
                    let inner =
                        change.place.in_git(&change.path).map_or(0, |inner| inner.components().count());
                    git_folders.extend(path.ancestors().nth(inner).map(PathBuf::from));
                    Some(Card::Git)
                }
                None => None,
            });
        }
        let of_file =
            |listed: &Listed<'_>| hash(stamp(&listed.path, listed.item) + &json!(listed).to_string());
        let of_files = Vec::from_iter(outline.changes.iter().map(of_file));
        let of_rest = hash(of_files.get(MAX_LISTED..).unwrap_or_default().concat());
        Ok(Self { review, outline, cards, of_files, of_rest, of_git: hash(git.finalize()), git_folders })
    }

    pub fn stamp_of(&self, card: Card) -> &str {
        match card {
            Card::File(at) => &self.of_files[at],
            Card::Rest => &self.of_rest,
            Card::Git => &self.of_git,
        }
    }

    /// The second half of its digest. A file that is mapped into memory can change while its stamp does not.
    pub fn content_of(&self, card: Card) -> Result<Option<String>> {
        Ok(match card {
            Card::File(at) => {
                self.read(&self.outline.changes[at], OF_ONE.file_bytes)?.as_ref().map(hash_versions)
            }
            Card::Rest => None,
            Card::Git => Some(hash(self.repositories()?.to_string())),
        })
    }

    fn repositories(&self) -> Result<Value> {
        Ok(json!(self.review.histories(&Selection::new(self.review, &[])?)))
    }

    fn read(&self, listed: &Listed<'_>, limit: u64) -> Result<Option<Versions>> {
        let change = &listed.item.change;
        let is_over = |stat: &Stat| !is_folder(stat) && stat.st_size as u64 > limit;
        if change.old.iter().chain(&change.new).any(is_over) {
            return Ok(None);
        }
        self.review.versions(listed.item, limit).context(|| format!("cannot read {}", escaped(&listed.path)))
    }

    /// With `only`, that file's patch may be longer, and the others are not read.
    pub fn show(&self, only: Option<&Name>) -> Result<Value> {
        let (mut budget, began) = (if only.is_some() { OF_ONE } else { OF_EACH }, Instant::now());
        let mut files = Vec::new();
        for (listed, stamp) in self.outline.changes.iter().zip(&self.of_files).take(MAX_LISTED) {
            let is_wanted =
                only.map_or_else(|| began.elapsed() < READING_TIME, |Name(only)| *only == listed.path);
            let limit = budget.file_bytes.min(budget.read_bytes);
            let versions = if is_wanted { self.read(listed, limit)? } else { None };
            files.push(describe(listed, stamp, versions, &mut budget)?);
        }
        let (repositories, unlisted) = (self.repositories()?, self.of_files.len() - files.len());
        Ok(json!({
            "files": files,
            "rest": (unlisted > 0).then(|| json!({"files": unlisted, "digest": self.of_rest})),
            "git": (!self.git_folders.is_empty()).then(|| json!({
                "folders": Vec::from_iter(self.git_folders.iter().cloned().map(Name)),
                "total": self.outline.git_data,
                "digest": format!("{}-{}", self.of_git, hash(repositories.to_string())),
            })),
            "repositories": repositories,
            "ignored": self.outline.ignored,
        }))
    }
}

fn describe(
    listed: &Listed<'_>,
    stamp: &str,
    versions: Option<Versions>,
    budget: &mut Budget,
) -> Result<Value> {
    let (mut file, remarks) = (json!(listed), listed.remarks());
    file["name"] = escaped(&listed.path).to_string().into();
    file["remarks"] = (!remarks.is_empty()).then(|| remarks.join("; ")).into();
    if matches!(listed.item.class, Class::NewConfig(_)) {
        file["held"] = "config".into();
    }
    (file["lines"], file["left_out"]) = (json!([]), 0.into());
    (file["digest"], file["unshown"]) = (stamp.into(), "unread".into());
    let Some(versions @ (old, new)) = &versions else { return Ok(file) };

    let contents = [old, new].map(|version| version.as_ref().map_or(&[][..], |version| &version.content));
    budget.read_bytes = budget.read_bytes.saturating_sub((contents[0].len() + contents[1].len()) as u64);
    if contents.iter().any(|content| content.split(|byte| *byte == b'\n').nth(MAX_FILE_LINES + 1).is_some()) {
        return Ok(file);
    }
    let patch = Patch { path: &listed.path, old: old.as_ref(), new: new.as_ref() };
    let piece = Piece::of(&patch, budget.lines, budget.bytes.min(budget.shown_bytes));
    let piece = piece.context(|| format!("cannot show {}", escaped(&listed.path)))?;
    budget.shown_bytes -= piece.bytes;
    if !patch.is_binary() {
        (file["insertions"], file["deletions"]) = (piece.insertions.into(), piece.deletions.into());
    }
    file["unshown"] = (patch.is_binary() && contents[0] != contents[1]).then_some("binary").into();
    (file["lines"], file["left_out"]) = (piece.lines.into(), piece.left_out.into());
    file["digest"] = format!("{stamp}-{}", hash_versions(versions)).into();
    Ok(file)
}

fn hash(data: impl AsRef<[u8]>) -> String {
    format!("{:.32}", format!("{:x}", Sha256::digest(data)))
}

fn hash_versions((old, new): &Versions) -> String {
    let sides = [old, new].map(|side| side.as_ref().map(|Version { mode, content }| (mode, hash(content))));
    hash(format!("{sides:?}"))
}

fn is_folder(stat: &Stat) -> bool {
    rustix::fs::FileType::from_raw_mode(stat.st_mode).is_dir()
}

fn stamp(path: &Path, Item { change, class }: &Item) -> String {
    // A folder's times change with what is ignored in it too.
    let of = |stat: Stat| {
        (
            stat.st_mode,
            (!is_folder(&stat)).then_some((stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec)),
        )
    };
    let overwritten = change.conflict.map(|action| (action, change.old.map(of)));
    format!("{path:?} {class:?} {overwritten:?} {:?}\n", change.new.map(of))
}

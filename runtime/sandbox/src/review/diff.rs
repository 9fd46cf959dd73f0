//! `diff`: the pending changes as a patch, as a list, or as data.

use std::io::{self, Write};
use std::path::PathBuf;

use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Result};
use rustix::fs::{FileType, Stat};
use serde::Serialize;

use super::commits::{History, MAX_COMMITS};
use super::patch::{Colour, Patch, Style, Version};
use super::repository::only_grew;
use super::{Class, Item, Review, Selection};
use crate::git::config;
use crate::paths::kind;
use crate::pending::files::{Node, is_dir};
use crate::pending::git_file::{GitFile, git_file};
use crate::pending::places::above;
use crate::protected::is_dot_git;
use aio_sys::text::{byte_size, count};

/// The content of a larger file is not shown. Its change is listed, and is applied like any other.
const MAX_SHOWN_BYTES: u64 = 256 << 20;
/// Lines of a larger file are not counted.
const MAX_COUNTED_BYTES: u64 = 16 << 20;

/// Everything about the changes but their content.
#[derive(Default, Serialize)]
pub struct Summary<'a> {
    name: &'a str,
    #[serde(with = "exact")]
    pub project: PathBuf,
    pub changes: Vec<Listed<'a>>,
    repositories: Vec<History>,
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
    status: &'static str,
    old: Option<Side>,
    new: Option<Side>,
    /// Unknown for a binary or a large file.
    insertions: Option<usize>,
    deletions: Option<usize>,
    /// Why a plain `apply` keeps it pending: "protected", "ignored" or "unfit".
    held: Option<&'static str>,
    /// What the host has done to it since.
    conflict: Option<&'static str>,
}

#[derive(Serialize)]
struct Side {
    #[serde(rename = "type")]
    kind: &'static str,
    mode: String,
    size: u64,
}

#[derive(Default, Serialize)]
pub struct Total {
    files: usize,
    deleted: usize,
    bytes: u64,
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

    fn has_content(&self) -> bool {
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
            let status = if old.is_none() {
                "added"
            } else if new.is_none() {
                "deleted"
            } else {
                "modified"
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

    pub fn write_patch(
        &self,
        summary: &Summary<'_>,
        out: &mut dyn Write,
        colour: bool,
        for_terminal: bool,
    ) -> io::Result<()> {
        let settings = crate::git::layout::Repository::of(&summary.project)
            .map(|found| config::read(&found.common_dir.join("config")));
        let sha256 = settings
            .iter()
            .flatten()
            .any(|setting| setting.is("extensions.objectformat") && setting.value == b"sha256");
        let style = Style { colour, for_terminal, sha256 };
        for listed in &summary.changes {
            let mut remarks = listed.remarks();
            let versions = self.versions(listed.item, MAX_SHOWN_BYTES)?;
            remarks.extend(versions.is_none().then(|| "too large to show, or not readable".into()));
            if !remarks.is_empty() {
                writeln!(
                    out,
                    "{}",
                    style.paint(
                        Colour::Yellow,
                        format_args!("# {}: {}", escaped(&listed.path), remarks.join("; "))
                    )
                )?;
            }
            let Some((old, new)) = versions else { continue };
            // Git refuses to patch a git folder.
            let as_comment = listed.path.is_absolute() || listed.path.iter().any(is_dot_git);
            Patch { path: &listed.path, old: old.as_ref(), new: new.as_ref() }
                .write(out, style, as_comment)?;
        }
        summary
            .notes()
            .iter()
            .try_for_each(|note| writeln!(out, "{}", style.paint(Colour::Yellow, format_args!("# {note}"))))
    }
}

impl Listed<'_> {
    /// What a patch cannot say.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        let usual = |side: &Side| {
            side.kind == "link" || ["0644", "0755", "0664", "0775"].contains(&side.mode.as_str())
        };
        match (&self.old, &self.new) {
            (Some(old), Some(new)) if old.kind != new.kind => {
                remarks.push(format!("a {} in place of a {}", new.kind, old.kind))
            }
            (Some(old), Some(new)) if old.mode != new.mode => {
                remarks.push(format!("mode {} to {}", old.mode, new.mode))
            }
            (None, Some(side)) | (Some(side), None) if !side.has_content() => {
                remarks.push(format!("{} {}", side.kind, self.status))
            }
            _ => {}
        }
        let is_new_kind = |new: &&Side| self.old.as_ref().is_none_or(|old| old.kind != new.kind);
        remarks.extend(
            self.new
                .iter()
                .filter(is_new_kind)
                .filter(|new| !usual(new))
                .map(|new| format!("mode {}", new.mode)),
        );
        remarks.extend(self.item.has_special_bits().then(|| "apply drops the setuid and setgid bits".into()));
        remarks.extend(match self.item.class {
            Class::Protected(_) => Some("protected, held back by apply".into()),
            Class::Ignored(_) => Some("git-ignored, held back by apply".into()),
            Class::NewConfig(_) => Some("apply generates a safe one".into()),
            Class::Unfit(reason) => Some(format!("never applied: {reason}")),
            Class::Plain | Class::GitData => None,
        });
        remarks.extend(self.conflict.map(|action| format!("CONFLICT: the host has {action} it since")));
        remarks
    }
}

impl<'a> Summary<'a> {
    pub fn empty(name: &'a str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn write_stat(&self, out: &mut dyn Write, colour: bool) -> io::Result<()> {
        let style = Style { colour, for_terminal: true, sha256: false };
        let names: Vec<_> = self.changes.iter().map(|listed| escaped(&listed.path).to_string()).collect();
        let width =
            names.iter().map(|name| name.chars().count()).filter(|width| *width <= 60).max().unwrap_or(0);
        for (listed, name) in self.changes.iter().zip(&names) {
            let size = |side: &Option<Side>| byte_size(side.as_ref().map_or(0, |side| side.size));
            let mut parts = match listed.insertions.zip(listed.deletions) {
                Some((inserted, deleted)) => {
                    let signs = [(inserted, '+', Colour::Green), (deleted, '-', Colour::Red)]
                        .into_iter()
                        .filter(|(lines, ..)| *lines > 0);
                    signs
                        .map(|(lines, sign, colour)| style.paint(colour, format_args!("{sign}{lines}")))
                        .collect()
                }
                None => vec![format!("{} to {}", size(&listed.old), size(&listed.new))],
            };
            parts.extend(
                Some(listed.remarks())
                    .filter(|all| !all.is_empty())
                    .map(|all| style.paint(Colour::Yellow, format_args!("({})", all.join("; ")))),
            );
            writeln!(
                out,
                "{}",
                format!("{} {name:width$}  {}", listed.status[..1].to_uppercase(), parts.join(" "))
                    .trim_end_matches(' ')
            )?;
        }
        if !self.changes.is_empty() {
            let sum = |lines: fn(&Listed<'_>) -> Option<usize>| self.changes.iter().filter_map(lines).sum();
            let (inserted, deleted) = (
                count(sum(|listed| listed.insertions), "insertion"),
                count(sum(|listed| listed.deletions), "deletion"),
            );
            writeln!(out, "{} changed, {inserted}, {deleted}", count(self.changes.len(), "file"))?;
        }
        self.notes().iter().try_for_each(|note| writeln!(out, "{note}"))
    }

    /// The lines about git and about ignored files.
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for History { repository, refs, commits, error } in &self.repositories {
            let short = |id: &str| escaped(&id.chars().take(10).collect::<String>()).to_string();
            let (repository, at_least) =
                (escaped(repository), if commits.len() == MAX_COMMITS { "at least " } else { "" });
            notes.extend(
                error
                    .iter()
                    .map(|error| format!("{repository}: its commits cannot be listed: {}", escaped(error))),
            );
            notes.extend(
                (!commits.is_empty())
                    .then(|| format!("{repository}: {at_least}{}", count(commits.len(), "new commit"))),
            );
            notes.extend(
                commits.iter().map(|commit| format!("  {} {}", short(&commit.id), escaped(&commit.subject))),
            );
            notes.extend(refs.iter().map(|change| match (&change.old, &change.new) {
                (Some(old), Some(new)) => format!(
                    "{repository}: {} moves from {} to {}",
                    escaped(&change.name),
                    short(old),
                    short(new)
                ),
                (None, Some(new)) => {
                    format!("{repository}: {} is new, at {}", escaped(&change.name), short(new))
                }
                (old, None) => format!(
                    "{repository}: {} is deleted, from {}",
                    escaped(&change.name),
                    short(old.as_deref().unwrap_or_default())
                ),
            }));
        }
        let totals = [
            (&self.git_data, "file", " of git's own data"),
            (&self.ignored, "git-ignored file", ", held back by apply; --all lists them"),
        ];
        for (Total { files, deleted, bytes }, noun, rest) in
            totals.into_iter().filter(|(total, ..)| total.files > 0)
        {
            let deleted = if *deleted > 0 { format!(", {deleted} deleted") } else { String::new() };
            notes.push(format!("{} ({}{deleted}){rest}", count(*files, noun), byte_size(*bytes)));
        }
        notes
    }
}

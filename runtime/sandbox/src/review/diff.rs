//! Writes a [`Summary`] as a patch, or as a list of files.

use std::io::{self, Write};

use aio_sys::text::{byte_size, count, escaped};

use super::commits::{History, MAX_COMMITS, RefChange};
use super::patch::{Colour, Patch, Style};
use super::summary::{Listed, Side, Summary, Total};
use super::{Class, Review};
use crate::git::config;
use crate::git::layout::Repository;
use crate::protected::is_dot_git;

/// The content of a larger file is not shown. Its change is listed, and is applied like any other.
const MAX_SHOWN_BYTES: u64 = 256 << 20;

impl Review<'_> {
    pub fn write_patch(
        &self,
        summary: &Summary<'_>,
        out: &mut dyn Write,
        colour: bool,
        for_terminal: bool,
    ) -> io::Result<()> {
        let settings =
            Repository::of(&summary.project).map(|found| config::read(&found.common_dir.join("config")));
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
                let line = format!("# {}: {}", escaped(&listed.path), remarks.join("; "));
                writeln!(out, "{}", style.paint(Colour::Yellow, line))?;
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

impl Summary<'_> {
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
            let remarks = listed.remarks();
            if !remarks.is_empty() {
                parts.push(style.paint(Colour::Yellow, format_args!("({})", remarks.join("; "))));
            }
            let line = format!("{} {name:width$}  {}", listed.status[..1].to_uppercase(), parts.join(" "));
            writeln!(out, "{}", line.trim_end_matches(' '))?;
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
        let mut notes: Vec<_> = self.repositories.iter().flat_map(history_notes).collect();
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

fn history_notes(History { repository, refs, commits, error }: &History) -> Vec<String> {
    let short = |id: &str| escaped(&id.chars().take(10).collect::<String>()).to_string();
    let (repository, mut notes) = (escaped(repository), Vec::new());
    if let Some(error) = error {
        notes.push(format!("{repository}: its commits cannot be listed: {}", escaped(error)));
    }
    if !commits.is_empty() {
        let at_least = if commits.len() == MAX_COMMITS { "at least " } else { "" };
        notes.push(format!("{repository}: {at_least}{}", count(commits.len(), "new commit")));
    }
    notes
        .extend(commits.iter().map(|commit| format!("  {} {}", short(&commit.id), escaped(&commit.subject))));
    for RefChange { name, old, new } in refs {
        let what = match (old.as_deref().map(short), new.as_deref().map(short)) {
            (Some(old), Some(new)) => format!("moves from {old} to {new}"),
            (None, Some(new)) => format!("is new, at {new}"),
            (old, None) => format!("is deleted, from {}", old.unwrap_or_default()),
        };
        notes.push(format!("{repository}: {} {what}", escaped(name)));
    }
    notes
}

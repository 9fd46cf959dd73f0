//! Walks a tree in order of name, leaving out what git ignores.
//!
//! The `ignore` crate's own walker would wait for ever on a `.gitignore` that is a FIFO.

use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io;
use std::path::{Path, PathBuf};

use aio_sys::{Context, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::bounds::{Deadline, SCAN_SECONDS};
use crate::glob::Glob;
use crate::text::{BOM, clip};
use crate::{Place, open};

const DEEPEST: usize = 128;
const MOST_ENTRIES: usize = 1_000_000;
const IGNORE_FILE_BYTES: usize = 1 << 20;

pub struct Item<'a> {
    pub path: &'a Path,
    /// The path as the caller would write it, so that other tools take it.
    pub shown: &'a Path,
    pub kind: FileType,
}

/// What explains a glob that matched nothing.
#[derive(Default)]
struct Met {
    a_match: bool,
    a_match_that_is_no_file: bool,
    something_ignored: bool,
    the_depth_limit: bool,
}

pub struct Walk {
    pub deadline: Deadline,
    root: PathBuf,
    given: PathBuf,
    user_rules: PathBuf,
    glob: Glob,
    all: bool,
    files_only: bool,
    met: Met,
    /// The ignore rules in force, weakest first.
    rules: Vec<Gitignore>,
    timed_out: bool,
    skipped: u64,
    first_skipped: String,
}

impl Walk {
    pub fn new(place: &Place, path: Option<&str>, glob: Option<&str>, all: bool) -> Result<Self> {
        let given = path.unwrap_or(".");
        let named = place.resolve(given)?;
        let root = fs::canonicalize(&named).context(|| format!("cannot find {}", named.display()))?;
        let glob = glob.map(|glob| Glob::new(glob, place, [&root, &named])).transpose()?.unwrap_or_default();
        Ok(Self {
            deadline: Deadline::after(SCAN_SECONDS),
            root,
            given: Path::new(given).strip_prefix(".").unwrap_or(Path::new(given)).into(),
            user_rules: place.home.join(".config/git/ignore"),
            glob,
            all,
            files_only: false,
            met: Met::default(),
            rules: Vec::new(),
            timed_out: false,
            skipped: 0,
            first_skipped: String::new(),
        })
    }

    /// Visits no folder, link or special file below the root.
    pub fn files_only(self) -> Self {
        Self { files_only: true, ..self }
    }

    /// Calls `visit` until it returns false. Returns a note if anything was left out unasked.
    pub fn run(
        mut self,
        depth: usize,
        mut visit: impl FnMut(Item) -> io::Result<bool>,
    ) -> Result<Option<String>> {
        let root = self.root.clone();
        let failed = || format!("cannot read {}", root.display());
        let kind = fs::metadata(&root).context(failed)?.file_type();
        if !kind.is_dir() {
            visit(Item { path: &root, shown: &self.given, kind }).context(failed)?;
            return Ok(None);
        }
        if !self.all
            && let Some(top) = root.ancestors().position(|folder| folder.join(".git").exists())
        {
            let above: Vec<&Path> = root.ancestors().take(top + 1).skip(1).collect();
            for (index, folder) in above.into_iter().rev().enumerate() {
                self.load_rules(folder, index == 0);
            }
        }
        self.descend(&root, 1, depth, &mut visit).context(failed)?;
        Ok(self.note())
    }

    fn descend(
        &mut self,
        folder: &Path,
        level: usize,
        depth: usize,
        visit: &mut impl FnMut(Item) -> io::Result<bool>,
    ) -> io::Result<bool> {
        if level > DEEPEST {
            return Err(io::Error::other(format!("it is over {DEEPEST} folders deep")));
        }
        let entries = sorted_entries(folder)?;
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        let repository = has(".git");
        // A repository inside another answers to its own rules only.
        let outer = repository.then(|| std::mem::take(&mut self.rules));
        let inherited = self.rules.len();
        if !self.all && (repository || has(".gitignore")) {
            self.load_rules(folder, repository);
        }
        for (name, kind) in entries {
            let path = folder.join(&name);
            if self.glob.excludes(path.strip_prefix(&self.root).unwrap_or(&path)) {
                continue;
            }
            let ignored = !self.all && (name == ".git" || self.ignores(&path, kind));
            if ignored && !self.glob.spells_out(&name) {
                self.met.something_ignored |= name != ".git";
                continue;
            }
            let mut more = self.offer(&path, kind, visit);
            self.met.the_depth_limit |= kind.is_dir() && level == depth;
            if kind.is_dir() && level < depth && matches!(more, Ok(true)) {
                // Git ignores all of an ignored folder, so no rule tells its entries apart.
                let all = self.all;
                self.all |= ignored;
                more = self.descend(&path, level + 1, depth, visit);
                self.all = all;
            }
            match more {
                Ok(false) => return Ok(false),
                _ if self.deadline.passed() => {
                    self.timed_out = true;
                    return Ok(false);
                }
                Ok(true) => {}
                Err(error) => self.skip(&path, &error),
            }
        }
        self.rules.truncate(inherited);
        if let Some(outer) = outer {
            self.rules = outer;
        }
        Ok(true)
    }

    fn offer(
        &mut self,
        path: &Path,
        kind: FileType,
        visit: &mut impl FnMut(Item) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let relative = path.strip_prefix(&self.root).unwrap_or(path);
        if !self.glob.wants(relative) {
            return Ok(true);
        }
        if self.files_only && !kind.is_file() {
            self.met.a_match_that_is_no_file = true;
            return Ok(true);
        }
        self.met.a_match = true;
        visit(Item { path, shown: &self.given.join(relative), kind })
    }

    fn load_rules(&mut self, folder: &Path, repository: bool) {
        let files = [self.user_rules.clone(), folder.join(".git/info/exclude"), folder.join(".gitignore")];
        let mut builder = GitignoreBuilder::new(folder);
        // As in git, a missing file or a broken line ignores nothing.
        for file in files.iter().skip(if repository { 0 } else { 2 }) {
            let bytes = open::whole(file, IGNORE_FILE_BYTES).unwrap_or_default();
            for line in String::from_utf8_lossy(&bytes).trim_start_matches(BOM).lines() {
                let _ = builder.add_line(None, line);
            }
        }
        self.rules.extend(builder.build());
    }

    fn ignores(&self, path: &Path, kind: FileType) -> bool {
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(path, kind.is_dir()));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    fn skip(&mut self, path: &Path, error: &io::Error) {
        if self.skipped == 0 {
            self.first_skipped = format!("{}: {error}", clip(&path.to_string_lossy(), 0));
        }
        self.skipped += 1;
    }

    fn note(&self) -> Option<String> {
        let mut notes = Vec::new();
        if self.timed_out {
            notes.push(format!(
                "incomplete: the time limit of {SCAN_SECONDS} s was hit; narrow `path` or `glob`"
            ));
        } else if let Some(doubt) = self.glob.doubt.filter(|_| !self.met.a_match) {
            let causes = [
                (
                    self.met.a_match_that_is_no_file,
                    "it matches only folders or links, so end it with `/` or pass one as `path`",
                ),
                (self.met.the_depth_limit, "`depth` kept it out of deeper folders"),
                (self.met.something_ignored, "git-ignored files are left out without `all`"),
                (!self.met.a_match_that_is_no_file, doubt),
            ];
            let causes = Vec::from_iter(causes.iter().filter(|cause| cause.0).map(|cause| cause.1));
            let root = clip(&self.root.to_string_lossy(), 0);
            notes.push(format!("`glob` matched no file in {root}: {}", causes.join("; ")));
        }
        if self.skipped > 0 {
            notes.push(format!("{} could not be read, the first being {}", self.skipped, self.first_skipped));
        }
        (!notes.is_empty()).then(|| notes.join(". "))
    }
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        if entries.len() == MOST_ENTRIES {
            return Err(io::Error::other(format!("it has over {MOST_ENTRIES} entries; use the shell")));
        }
        let entry = entry?;
        // This fails only for an entry that has just gone.
        entries.extend(entry.file_type().map(|kind| (entry.file_name(), kind)));
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_that_runs_out_of_time_says_so() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a"), "").unwrap();
        let place = Place { cwd: folder.path().into(), home: folder.path().into() };
        let walk = Walk { deadline: Deadline::after(0), ..Walk::new(&place, None, None, false).unwrap() };
        assert!(walk.run(1, |_| Ok(true)).unwrap().unwrap().contains("time limit"));
    }
}

//! Compares each record with the host as it is now.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};

use super::files::{Node, is_dir};
use super::git_file::{GitFile, git_file};
use super::host::HostNode;
use super::part::Part;
use super::places::{Place, above};
use super::stack::Found;
use super::state::{Base, GAVE_WAY, Record, Stamp};

/// What a folder has from when `apply` makes it until it gets its own mode. Nobody else has a use for a
/// sticky private folder, so after a crash it is not mistaken for one of the user's.
pub const UNFINISHED_MODE: u32 = 0o1700;

pub fn is_unfinished(stat: &Stat) -> bool {
    is_dir(stat) && stat.st_mode & 0o1777 == UNFINISHED_MODE
}

/// A path that the sandbox has changed.
#[derive(Clone)]
pub struct Change {
    /// Which of the project's folders `path` is relative to.
    pub part: usize,
    pub path: PathBuf,
    pub old: Option<Stat>,
    pub new: Option<Stat>,
    pub place: Place,
    /// What the host has done to the path since: "edited", "deleted" or "added".
    pub conflict: Option<&'static str>,
    /// A folder that only comes or goes with the changes below it.
    pub implied: bool,
    /// One of git's logs that the host has written to as well.
    pub merges: bool,
}

#[derive(Default)]
pub struct Assessment {
    /// Sorted by path.
    pub changes: Vec<Change>,
    /// Paths at which the layers should give way to the host, the deepest first.
    pub obsolete: Vec<PathBuf>,
    pub watch: BTreeMap<OsString, Option<Stamp>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    All,
    /// Without looking at ignored files, which cannot stop a run and can be very many.
    Launch,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Changed,
    Merges,
    Conflict,
    /// The layers hold the same as the host, but have a reason to: a newer time, or what is below it.
    Copy,
    Obsolete,
}

/// The records that have been kept below a path, of all and of those that are changes.
#[derive(Clone, Copy)]
struct Below {
    any: bool,
    changes: bool,
}

impl Part {
    pub fn assess(&mut self, part: usize, scope: Scope) -> io::Result<Assessment> {
        self.record_host_additions(scope)?;
        let (mut result, mut rebased) = (Assessment::default(), Vec::new());
        // In reverse order, what is below a folder comes directly before it.
        let (mut last_kept, mut last_change) = (None::<&Path>, None::<&Path>);
        for (path, record) in self.records.iter().rev() {
            if scope == Scope::Launch && self.is_surely_ignored(path, record)? {
                last_kept = Some(path);
                last_change = last_kept;
                continue;
            }
            let is_below = |last: Option<&Path>| last.is_some_and(|last| last.starts_with(path));
            let below = Below { any: is_below(last_kept), changes: is_below(last_change) };
            let (found, old) = (self.stack.get(path)?, self.host.get(path)?);
            let (new_stat, old_stat) = (found.node().map(|new| new.stat), old.as_ref().map(|old| old.stat));
            let place = self.place_of(path, new_stat.as_ref(), old_stat.as_ref())?;
            let verdict = match found {
                Found::Host => Verdict::Obsolete,
                Found::Node(new) if is_dir(&new.stat) => {
                    self.judge_folder(path, place, record, &new.stat, old.as_ref(), below)?
                }
                _ => self.judge(path, place, record, found.node(), old.as_ref())?,
            };
            if verdict == Verdict::Obsolete {
                result.obsolete.push(path.clone());
                // The entry cannot be removed, and would hide the host's next change.
                if self.is_live && git_file(path, place) != Some(GitFile::Object) {
                    self.watch(path, place, old_stat, verdict, &mut result.watch)?;
                }
                if !below.any {
                    continue;
                }
            }
            last_kept = Some(path);
            if self.needs_watch(path, place, record, verdict, [new_stat, old_stat])? {
                // A conflict stops every launch, and a running sandbox needs to learn of it only once.
                let verdict = if self.is_live { Verdict::Changed } else { verdict };
                let old_stat = old_stat.filter(|_| verdict != Verdict::Conflict);
                self.watch(path, place, old_stat, verdict, &mut result.watch)?;
            }
            let is_stale = record.base.stamp != old_stat.map(|stat| Stamp::of(&stat))
                || record.base.mode != old_stat.map_or(0, |stat| stat.st_mode);
            // In a mounted layer, the base moves only once the entry has followed the host.
            let has_to_follow = self.is_live && verdict == Verdict::Obsolete;
            if !matches!(verdict, Verdict::Conflict | Verdict::Merges) && is_stale && !has_to_follow {
                rebased.push((path.clone(), self.base(path, place, old.as_ref())?));
            }
            if matches!(verdict, Verdict::Changed | Verdict::Merges | Verdict::Conflict) {
                last_change = Some(path);
                let only_folder = new_stat.iter().chain(&old_stat).all(is_dir)
                    && (new_stat.is_none() || old_stat.is_none());
                let conflict =
                    (verdict == Verdict::Conflict).then(|| host_action(&record.base, old_stat.is_some()));
                let implied = only_folder && below.changes && conflict.is_none();
                result.changes.push(Change {
                    part,
                    path: path.clone(),
                    old: old_stat,
                    new: new_stat,
                    place,
                    conflict,
                    implied,
                    merges: verdict == Verdict::Merges,
                });
            }
        }
        for (path, base) in rebased {
            self.records.entry(path).and_modify(|record| record.base = base);
        }
        let stamped = |file: &PathBuf| Some((file.into(), Stamp::settled(&rustix::fs::lstat(file).ok()?)));
        result.watch.extend(self.places.sources.borrow().iter().filter_map(stamped));
        result.changes.reverse();
        Ok(result)
    }

    /// Whether a later change of the host's at `path` would matter to a launch.
    fn needs_watch(
        &self,
        path: &Path,
        place: Place,
        record: &Record,
        verdict: Verdict,
        [new, old]: [Option<Stat>; 2],
    ) -> io::Result<bool> {
        let is_passage = verdict != Verdict::Changed
            && new.as_ref().is_some_and(is_dir)
            && self.stack.shows_host_in(path)?;
        // The sandbox keeps its own ignored files, and a mere copy of the host's is not one of them.
        let is_mere_copy = record.unaltered && self.stack.shows_host_in(path.parent().unwrap_or(path))?;
        Ok((place.ignored.is_none() || is_mere_copy)
            && (git_file(path, place) != Some(GitFile::Object) || old.as_ref().is_some_and(is_dir))
            && (verdict == Verdict::Conflict || !is_passage))
    }

    /// What replaces a folder, or may have become pointless, is looked at all the same.
    fn is_surely_ignored(&self, path: &Path, record: &Record) -> io::Result<bool> {
        let was_folder = FileType::from_raw_mode(record.base.mode).is_dir();
        Ok(!was_folder && !record.unaltered && self.place(path, false)?.ignored.is_some())
    }

    /// Gives a record to what the host has since added in a folder that the layers hide.
    fn record_host_additions(&mut self, scope: Scope) -> io::Result<()> {
        let mut additions = Vec::new();
        // A record that no run made is of an earlier addition, which may be a folder that has filled since.
        let may_be_folder = |(path, record): &(&PathBuf, &Record)| match record.base.mode {
            0 => matches!(record.generation, 0 | GAVE_WAY) || self.records_below(path).next().is_some(),
            mode => FileType::from_raw_mode(mode).is_dir(),
        };
        for (folder, record) in
            self.records.iter().filter(may_be_folder).filter(|(path, _)| !super::is_too_deep(path))
        {
            if self.stack.shows_host_in(folder)?
                || scope == Scope::Launch && self.place(folder, true)?.ignored.is_some()
            {
                continue;
            }
            let mut found: Vec<_> = self
                .host
                .children(folder)?
                .into_iter()
                .filter(|path| !self.records.contains_key(path))
                .collect();
            if found.is_empty() {
                continue;
            }
            for path in found.clone() {
                self.host.descendants(&path, &mut found)?;
            }
            // A folder made anew with the same content, as by a rename there and back, is not removed.
            let is_folder = self.stack.get(folder)?.node().is_some_and(|new| is_dir(&new.stat));
            let unaltered = record.generation == GAVE_WAY
                || is_folder && self.records_below(folder).all(|(_, record)| record.unaltered);
            additions.extend(
                found
                    .into_iter()
                    .map(|path| (path, Record { base: Base::default(), generation: 0, unaltered })),
            );
        }
        for (path, record) in additions {
            self.records.entry(path).or_insert(record);
        }
        Ok(())
    }

    /// Judges a path at which the layers have a file or nothing.
    fn judge(
        &self,
        path: &Path,
        place: Place,
        record: &Record,
        new: Option<Node<'_>>,
        old: Option<&HostNode<'_>>,
    ) -> io::Result<Verdict> {
        let kind = git_file(path, place);
        let is_socket = new.is_some_and(|new| crate::paths::kind(&new.stat) == FileType::Socket);
        if new.is_none() && old.is_none()
            || (is_socket || kind == Some(GitFile::Lock)) && record.base.mode == 0
        {
            return Ok(Verdict::Obsolete);
        }
        let holds = self.base_holds(path, place, &record.base, old)?;
        let was_folder = FileType::from_raw_mode(record.base.mode).is_dir();
        let is_file = |stat: &Stat| crate::paths::kind(stat).is_file();
        Ok(if record.unaltered {
            let modified = |stat: &Stat| Stamp::of(stat).modified_ns;
            let is_newer = place.git.is_none()
                && new.map(|new| modified(&new.stat)) != old.map(|old| modified(&old.stat));
            let is_needed = is_newer || !self.stack.shows_host_in(path.parent().unwrap_or(path))?;
            if holds && is_needed { Verdict::Copy } else { Verdict::Obsolete }
        } else if holds || was_folder && old.is_none_or(|old| is_dir(&old.stat)) {
            // What is in a removed folder has records of its own.
            Verdict::Changed
        } else if new.is_none()
            && old.is_some_and(|old| is_dir(&old.stat))
            && self.records_below(path).next().is_some()
            && record.base.mode == 0
        {
            Verdict::Changed
        } else if self.same(path, place, new, old.map(HostNode::node))? {
            Verdict::Obsolete
        } else if kind == Some(GitFile::Log)
            && new.is_some_and(|new| is_file(&new.stat))
            && old.is_some_and(|old| is_file(&old.stat))
        {
            Verdict::Merges
        } else if matches!(kind, Some(GitFile::Object | GitFile::Log | GitFile::Note)) {
            Verdict::Obsolete
        } else {
            Verdict::Conflict
        })
    }

    /// Judges a path at which the layers have a folder.
    fn judge_folder(
        &self,
        path: &Path,
        place: Place,
        record: &Record,
        new: &Stat,
        old: Option<&HostNode<'_>>,
        below: Below,
    ) -> io::Result<Verdict> {
        let was_folder = FileType::from_raw_mode(record.base.mode).is_dir();
        let only_passed = new.st_mode == record.base.mode;
        Ok(match old {
            Some(old) if is_dir(&old.stat) => match old.stat.st_mode {
                mode if mode == new.st_mode
                    && (below.any || !self.stack.shows_host_in(path.parent().unwrap_or(path))?) =>
                {
                    Verdict::Copy
                }
                mode if is_unfinished(&old.stat) && mode != new.st_mode && !was_folder => Verdict::Changed,
                mode if mode == new.st_mode || only_passed || !was_folder => Verdict::Obsolete,
                mode if mode == record.base.mode => Verdict::Changed,
                _ => Verdict::Conflict,
            },
            _ if (only_passed || record.generation == GAVE_WAY) && !below.changes => Verdict::Obsolete,
            None => Verdict::Changed,
            Some(_) if self.base_holds(path, place, &record.base, old)? => Verdict::Changed,
            Some(_) => Verdict::Conflict,
        })
    }

    /// Watches `path` on the host, or else the nearest folder, in which it would have to appear.
    fn watch(
        &self,
        path: &Path,
        place: Place,
        old: Option<Stat>,
        verdict: Verdict,
        watch: &mut BTreeMap<OsString, Option<Stamp>>,
    ) -> io::Result<()> {
        if old.is_some() || verdict == Verdict::Conflict {
            watch.insert(self.host.path.join(path).into(), old.as_ref().and_then(Stamp::settled));
            return Ok(());
        }
        // A ref can also appear in packed-refs, which git replaces in the git folder.
        let git_folder =
            place.git.filter(|_| git_file(path, place) == Some(GitFile::Ref)).map(|depth| above(path, depth));
        for start in path.parent().into_iter().chain(git_folder) {
            for folder in start.ancestors() {
                let absolute = self.host.path.join(folder).into_os_string();
                if watch.contains_key(&absolute) {
                    break;
                }
                if let Some(stat) = self.host.stat(folder)? {
                    watch.insert(absolute, Stamp::settled(&stat));
                    break;
                }
            }
        }
        Ok(())
    }
}

fn host_action(base: &Base, exists: bool) -> &'static str {
    match (base.mode, exists) {
        (_, false) => "deleted",
        (0, true) if base.digest.is_none() => "added",
        _ => "edited",
    }
}

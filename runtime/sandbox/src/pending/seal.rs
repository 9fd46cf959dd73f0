//! Takes in the layer that a run has left: records what it changed, and what the host had there.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::assess::Scope;
use super::files::{Node, is_dir};
use super::git_file::{GitFile, git_file};
use super::host::HostNode;
use super::is_too_deep;
use super::live::{Mark, Marks};
use super::outset::Outset;
use super::part::Part;
use super::places::{Place, above};
use super::stack::{Found, Stack};
use super::state::{Base, Record, Stamp};
use crate::git::packed_refs;

pub struct Seal<'a> {
    /// Its stack has the run's layer on top.
    pub part: &'a Part,
    /// The stack without that layer.
    pub before: &'a Stack,
    pub outset: &'a Outset<'a>,
    pub generation: u64,
    /// For a named sandbox's layer, which is sealed again and again: how it looked the last time.
    pub marks: Option<&'a Marks>,
    pub scope: Scope,
}

#[derive(Default)]
pub struct Sealed {
    pub marks: Marks,
    pub records: Vec<(PathBuf, Record)>,
    /// The files that the run changed.
    pub changed: Vec<PathBuf>,
}

impl Seal<'_> {
    pub fn run(&self) -> io::Result<Sealed> {
        let mut sealed = Sealed::default();
        let mut moved = HashMap::new();
        let touched = self.touched(&mut sealed.marks)?;
        for (at, path) in touched.iter().enumerate() {
            let (new, old) = (self.part.stack.get(path)?.node(), self.part.host.get(path)?);
            let (new_stat, old_stat) = (new.map(|new| new.stat), old.as_ref().map(|old| old.stat));
            let place = self.part.place_of(path, new_stat.as_ref(), old_stat.as_ref())?;
            let unaltered = self.part.same(path, place, new, old.as_ref().map(HostNode::node))?;
            let is_changed = match self.before.get(path)? {
                _ if self.known(path).is_some() => true,
                Found::Host => !unaltered,
                earlier => !self.part.same(path, place, new, earlier.node())?,
            };
            let record = match self.part.records.get(path) {
                Some(earlier) if !is_changed => earlier.clone(),
                _ if unaltered => {
                    let base = self.part.base(path, place, old.as_ref())?;
                    let copy = self.known(path).filter(|known| known.unaltered);
                    let first = if is_changed { self.generation } else { 0 };
                    Record { base, generation: copy.map_or(first, |copy| copy.generation), unaltered }
                }
                Some(earlier) if !earlier.unaltered => {
                    Record { generation: self.generation, ..earlier.clone() }
                }
                _ => self.first_change(path, place, new, old.as_ref(), &mut moved)?,
            };
            let is_changed = is_changed && record.generation == self.generation;
            // A folder that comes or goes with its content is not a change of its own.
            let only_folder =
                new_stat.iter().chain(&old_stat).all(is_dir) && (new_stat.is_none() || old_stat.is_none());
            let is_implied = only_folder && touched.get(at + 1).is_some_and(|next| next.starts_with(path));
            if is_changed && !is_implied && git_file(path, place) != Some(GitFile::Lock) {
                sealed.changed.push(path.clone());
            }
            sealed.records.push((path.clone(), record));
        }
        Ok(sealed)
    }

    /// A named sandbox's record, which has been kept in step with the host.
    fn known(&self, path: &Path) -> Option<&Record> {
        self.marks.and_then(|_| self.part.records.get(path))
    }

    /// The record of a path that differs from the host's, and that had no pending change.
    fn first_change(
        &self,
        path: &Path,
        place: Place,
        new: Option<Node<'_>>,
        old: Option<&HostNode<'_>>,
        moved: &mut HashMap<(PathBuf, i64), Moved>,
    ) -> io::Result<Record> {
        let present = self.part.base(path, place, old)?;
        let lost = Base { stamp: None, digest: None, lost: true, ..present };
        let known = self.known(path).map(|copy| copy.base.clone());
        let first = match known.clone().filter(|base| base.digest.is_some()) {
            None => self.outset.version(self.part, path, place)?,
            first => first,
        };
        if let Some(first) = first.as_ref().filter(|_| old.is_none_or(|old| !is_dir(&old.stat)))
            && self.part.is_copy(path, place, new, first)?
        {
            // It is not this run that made the difference, so its copy must give way.
            return Ok(Record { base: lost, generation: 0, unaltered: true });
        }
        if let Some(base) = known {
            let unaltered = new.is_none() && base.mode == 0 && !base.lost;
            return Ok(Record { base, generation: self.generation, unaltered });
        }
        let base = match self.host_changed_meanwhile(path, old, moved)?
            || old.is_none() && self.host_packed_a_move(path, place)?
        {
            true => first.unwrap_or(lost),
            false => self.part.records.get(path).map_or(present, |copy| copy.base.clone()),
        };
        Ok(Record { base, generation: self.generation, unaltered: false })
    }

    /// Sorted: every entry of the run's layer, and all that those hide. Of a layer that was sealed before, only
    /// what differs from its marks, whose successors go to `marks`.
    fn touched(&self, marks: &mut Marks) -> io::Result<Vec<PathBuf>> {
        let layer = &self.part.stack.layers[0];
        let (mut touched, mut folders) = (Vec::new(), vec![(PathBuf::new(), false)]);
        let mut passed_over = HashSet::new();
        while let Some((folder, already_hidden)) = folders.pop() {
            for name in layer.list(&folder)? {
                let path = folder.join(name);
                let Some(stat) = layer.stat(&path)? else { continue };
                let is_folder = is_dir(&stat);
                let is_opaque = is_folder && !already_hidden && layer.is_opaque(&path)?;
                let mark =
                    self.marks.map(|earlier| (earlier.get(path.as_os_str()), Mark::of(&stat, is_opaque)));
                let is_same = mark.is_some_and(|(earlier, mark)| earlier == Some(&mark))
                    && self.part.records.contains_key(&path);
                marks.extend(mark.map(|(_, mark)| (path.clone().into(), mark)));
                let hides = !already_hidden && (!is_folder || is_opaque) && !is_same;
                if hides && !is_too_deep(&path) {
                    touched.extend(self.part.records_below(&path).map(|(below, _)| below.clone()));
                    if self.part.host.stat(&path)?.as_ref().is_some_and(is_dir) {
                        self.part.host.descendants(&path, &mut touched)?;
                    }
                }
                if is_folder && self.scope == Scope::Launch && self.part.place(&path, true)?.ignored.is_some()
                {
                    passed_over.insert(path.clone());
                } else if is_folder && !is_too_deep(&path) {
                    folders.push((path.clone(), already_hidden || hides));
                }
                touched.extend((!is_same).then_some(path));
            }
        }
        for (path, mark) in self.marks.into_iter().flatten() {
            if marks.contains_key(path) {
            } else if Path::new(path).ancestors().any(|folder| passed_over.contains(folder)) {
                marks.insert(path.clone(), *mark);
            } else {
                touched.push(path.into());
            }
        }
        touched.sort();
        touched.dedup();
        Ok(touched)
    }

    /// A copy-up keeps no record of the file that it came from, so this goes by the host's change times.
    fn host_changed_meanwhile(
        &self,
        path: &Path,
        old: Option<&HostNode<'_>>,
        moved: &mut HashMap<(PathBuf, i64), Moved>,
    ) -> io::Result<bool> {
        let Some(old) = old else { return self.host_deleted_meanwhile(path) };
        if is_dir(&old.stat) {
            return Ok(false);
        }
        let since = self.outset.time_of(path);
        if Stamp::of(&old.stat).changed_ns >= since {
            return Ok(true);
        }
        // Where a move is merely possible, git may know that this is another file than it was.
        let is_another =
            || self.outset.tracked_inode(path).is_some_and(|inode| inode != old.stat.st_ino as u32);
        for folder in path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            let verdict = match moved.entry((folder.into(), since)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => *unknown.insert(self.host_moved_meanwhile(folder, since)?),
            };
            if verdict == Moved::Probably || verdict == Moved::Possibly && is_another() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moving a folder into place brings files along and leaves their times alone. It shows in the folder's
    /// own: only then, or on a change of mode, does the change time move without the other. A later change in
    /// the folder erases that trace, so where the run removed the whole folder, the possibility is enough.
    fn host_moved_meanwhile(&self, folder: &Path, since: i64) -> io::Result<Moved> {
        let changed = |path| {
            let stamp = self.part.host.stat(path)?.map(|stat| Stamp::of(&stat));
            io::Result::Ok(stamp.filter(|stamp| stamp.changed_ns >= since))
        };
        let Some((stamp, _)) = changed(folder)?.zip(changed(folder.parent().unwrap_or(folder))?) else {
            return Ok(Moved::No);
        };
        let is_likely = stamp.changed_ns != stamp.modified_ns || !self.part.stack.shows_host_in(folder)?;
        Ok(if is_likely { Moved::Probably } else { Moved::Possibly })
    }

    /// Whether the host may have moved the ref at `path` during the run, and then packed it. It has not if the
    /// run's log of the ref has all that the host's has.
    fn host_packed_a_move(&self, path: &Path, place: Place) -> io::Result<bool> {
        let Some((depth, name)) =
            place.git.zip(place.in_git(path)).filter(|_| git_file(path, place) == Some(GitFile::Ref))
        else {
            return Ok(false);
        };
        let (host, git) = (&self.part.host, above(path, depth));
        let is_repacked = host
            .stat(&git.join(packed_refs::NAME))?
            .is_some_and(|stat| Stamp::of(&stat).changed_ns >= self.outset.time_of(path));
        if !is_repacked || self.part.host_ref(path, place)?.is_none() {
            return Ok(false);
        }
        let log = git.join("logs").join(name);
        let runs_log = self
            .part
            .stack
            .get(&log)?
            .node()
            .map(|node| node.read(packed_refs::MAX_BYTES))
            .transpose()?
            .flatten();
        Ok(runs_log
            .zip(host.read(&log, packed_refs::MAX_BYTES)?)
            .is_none_or(|(runs, hosts)| !runs.starts_with(&hosts)))
    }

    /// Whether the run changed a file of the host's that is no longer there.
    fn host_deleted_meanwhile(&self, path: &Path) -> io::Result<bool> {
        let Some(new) = self.part.stack.get(path)?.node().filter(|new| !is_dir(&new.stat)) else {
            return Ok(false);
        };
        if self.outset.journal.is_some_and(|journal| journal.was_on_host(path)) {
            return Ok(true);
        }
        let since = self.outset.time_of(path);
        for folder in path.ancestors().skip(1) {
            if let Some(stat) = self.part.host.stat(folder)? {
                if Stamp::of(&stat).changed_ns < since {
                    return Ok(false);
                }
                // A file that was only moved here is a copy-up too, and one saved by a rename is none.
                let is_edited = Stamp::of(&new.stat).modified_ns >= since;
                return Ok(is_edited && self.part.stack.layers[0].was_copied_up(path, new.stat)?
                    || self.outset.tracked_inode(path).is_some());
            }
        }
        Ok(false)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Moved {
    No,
    Possibly,
    Probably,
}

//! Takes in the layer that a run has left: records what it changed, and what the host had there.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::files::{Node, is_dir, list};
use super::host::HostNode;
use super::is_too_deep;
use super::outset::Outset;
use super::part::{GitFile, Part, git_file};
use super::places::Place;
use super::stack::{Found, Stack};
use super::state::{Base, Record, Stamp};

const MAX_LOG_BYTES: u64 = 64 << 20;

pub struct Seal<'a> {
    /// Its stack has the run's layer on top.
    pub part: &'a Part,
    /// The stack without that layer.
    pub before: &'a Stack,
    pub outset: &'a Outset<'a>,
    pub generation: u64,
}

pub struct Sealed {
    pub records: Vec<(PathBuf, Record)>,
    /// The files that the run changed.
    pub changed: Vec<PathBuf>,
}

impl Seal<'_> {
    pub fn run(&self) -> io::Result<Sealed> {
        let mut sealed = Sealed { records: Vec::new(), changed: Vec::new() };
        let mut moved = HashMap::new();
        let touched = self.touched()?;
        for (at, path) in touched.iter().enumerate() {
            let (new, old) = (self.part.stack.get(path)?.node(), self.part.host.get(path)?);
            let (new_stat, old_stat) = (new.map(|new| new.stat), old.as_ref().map(|old| old.stat));
            let place = self.part.place_of(path, new_stat.as_ref(), old_stat.as_ref())?;
            let unaltered = self.part.same(path, place, new, old.as_ref().map(HostNode::node))?;
            let is_changed = match self.before.get(path)? {
                Found::Host => !unaltered,
                earlier => !self.part.same(path, place, new, earlier.node())?,
            };
            let record = match self.part.records.get(path) {
                Some(earlier) if !is_changed => earlier.clone(),
                _ if unaltered => {
                    let base = self.part.base(path, place, old.as_ref())?;
                    Record { base, generation: if is_changed { self.generation } else { 0 }, unaltered }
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

    /// The record of a path that differs from the host's, and that had no pending change.
    fn first_change(
        &self,
        path: &Path,
        place: Place,
        new: Option<Node<'_>>,
        old: Option<&HostNode<'_>>,
        moved: &mut HashMap<PathBuf, bool>,
    ) -> io::Result<Record> {
        let present = self.part.base(path, place, old)?;
        let lost = Base { stamp: None, digest: None, lost: true, ..present };
        let first = self.outset.version(self.part, path, place)?;
        if let Some(first) = first.as_ref().filter(|_| old.is_none_or(|old| !is_dir(&old.stat)))
            && self.part.is_copy(path, place, new, first)?
        {
            // It is not this run that made the difference, so its copy must give way.
            return Ok(Record { base: lost, generation: 0, unaltered: true });
        }
        let base =
            match self.host_changed_meanwhile(path, old, moved)? && !extends_log(path, place, new, old)? {
                true => first.unwrap_or(lost),
                false => self.part.records.get(path).map_or(present, |copy| copy.base.clone()),
            };
        Ok(Record { base, generation: self.generation, unaltered: false })
    }

    /// Sorted: every entry of the run's layer, and all that those hide.
    fn touched(&self) -> io::Result<Vec<PathBuf>> {
        let layer = &self.part.stack.layers[0];
        let (mut touched, mut folders) = (Vec::new(), vec![(PathBuf::new(), false)]);
        while let Some((folder, already_hidden)) = folders.pop() {
            for name in list(layer, &folder)? {
                let path = folder.join(name);
                let is_folder = layer.stat(&path)?.as_ref().is_some_and(is_dir);
                let hides = !already_hidden && (!is_folder || layer.is_opaque(&path)?);
                if hides && !is_too_deep(&path) {
                    touched.extend(self.part.records_below(&path).map(|(below, _)| below.clone()));
                    if self.part.host.stat(&path)?.as_ref().is_some_and(is_dir) {
                        self.part.host.descendants(&path, &mut touched)?;
                    }
                }
                if is_folder && !is_too_deep(&path) {
                    folders.push((path.clone(), already_hidden || hides));
                }
                touched.push(path);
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
        moved: &mut HashMap<PathBuf, bool>,
    ) -> io::Result<bool> {
        let Some(old) = old else { return self.host_deleted_meanwhile(path) };
        if is_dir(&old.stat) {
            return Ok(false);
        }
        if Stamp::of(&old.stat).changed_ns >= self.outset.time_ns {
            return Ok(true);
        }
        for folder in path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            if !moved.contains_key(folder) {
                moved.insert(folder.into(), self.host_moved_meanwhile(folder)?);
            }
            if moved[folder] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moving a folder into place brings files along and leaves their times alone. It shows in the folder's
    /// own: only then, or on a change of mode, does the change time move without the other. A later change in
    /// the folder erases that trace, so where the run removed the whole folder, the possibility is enough.
    fn host_moved_meanwhile(&self, folder: &Path) -> io::Result<bool> {
        let changed = |path| {
            let stamp = self.part.host.stat(path)?.map(|stat| Stamp::of(&stat));
            io::Result::Ok(stamp.filter(|stamp| stamp.changed_ns >= self.outset.time_ns))
        };
        let Some(stamp) = changed(folder)? else { return Ok(false) };
        Ok(changed(folder.parent().unwrap_or(folder))?.is_some()
            && (stamp.changed_ns != stamp.modified_ns || !self.part.stack.shows_host_in(folder)?))
    }

    /// Whether the run edited a file of the host's that is no longer there.
    fn host_deleted_meanwhile(&self, path: &Path) -> io::Result<bool> {
        let edited = self
            .part
            .stack
            .get(path)?
            .node()
            .filter(|new| Stamp::of(&new.stat).modified_ns >= self.outset.time_ns);
        let Some(new) = edited else { return Ok(false) };
        for folder in path.ancestors().skip(1) {
            if let Some(stat) = self.part.host.stat(folder)? {
                let layer = &self.part.stack.layers[0];
                return Ok(Stamp::of(&stat).changed_ns >= self.outset.time_ns
                    && layer.was_copied_up(path, new.stat)?);
            }
        }
        Ok(false)
    }
}

/// Whether `new` is one of git's logs with all that the host's has. `git gc` writes every log anew.
fn extends_log(
    path: &Path,
    place: Place,
    new: Option<Node<'_>>,
    old: Option<&HostNode<'_>>,
) -> io::Result<bool> {
    let is_log = place.in_git(path).is_some_and(|inner| inner.starts_with("logs"));
    let Some((new, old)) = new.zip(old).filter(|_| is_log) else { return Ok(false) };
    let contents = new.read(MAX_LOG_BYTES)?.zip(old.node().read(MAX_LOG_BYTES)?);
    Ok(contents.is_some_and(|(new, old)| new.starts_with(&old)))
}

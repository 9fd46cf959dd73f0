//! A change set with its records loaded, under its lock.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Errno, Error, Result};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::assess::{Change, Scope};
use super::clash::{self, Clash};
use super::files::remove_tree;
use super::host::Host;
use super::layer::{Layer, Transfer};
use super::live::Notes;
use super::outset::Outset;
use super::part::Part;
use super::places::Places;
use super::seal::Seal;
use super::slot::{Slot, run_file};
use super::state::{self, Head};
use super::unpack::{Target, git_folder, unpack_refs};
use super::{ChangeSet, Lock};
use crate::caller::Caller;

/// Layers that runs have mounted are left stacked up to this depth. Beyond it they are merged by links.
const MAX_DEPTH: usize = 16;

pub struct Opened<'a> {
    pub set: &'a ChangeSet,
    pub head: Head,
    pub parts: Vec<Part>,
    pub(super) home: &'a Path,
    /// The slot of a named sandbox that is running. It is the top of each part's stack.
    pub(crate) live: Option<Notes>,
}

/// What one run did. Paths are relative to the project's root, or absolute in a repository outside it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RunSummary {
    #[serde(with = "exact::list")]
    pub changed: Vec<PathBuf>,
    pub clashes: Vec<Clash>,
}

/// What a run that takes in its own changes knows of its start.
pub struct OwnRun {
    pub slot: u32,
    /// They are still locked, and so as they were.
    pub layers: Vec<u32>,
    /// The path of the host's index, and that file as it was.
    pub index: Option<(PathBuf, File)>,
}

impl<'a> Opened<'a> {
    pub fn load(set: &'a ChangeSet, _lock: &Lock, caller: &'a Caller) -> Result<Self> {
        let Some((mut head, mut records)) = state::read_all(&set.state_file())? else {
            return Err(Error::new(set.cannot("find")));
        };
        // A repository that has moved, and has nothing pending, must not keep the rest from being reviewed.
        if records.get(1).is_some_and(|git| git.is_empty())
            && head.parts.get(1).is_some_and(|git| !Path::new(git).exists())
        {
            head.parts.pop();
        }
        records.resize_with(head.parts.len(), Default::default);
        let live = set.live_slot(&head)?.map(|id| Notes::read(set, id, head.parts.len()));
        let mut opened = Self { set, head, parts: Vec::new(), home: &caller.home, live };
        let layers = opened.layers();
        for (at, records) in records.into_iter().enumerate() {
            let root = Path::new(&opened.head.parts[at]);
            let remedy = format!("\"aio-run remove --force {}\" drops its pending changes", set.name);
            let host =
                Host::open(root, caller.state.path()).context(|| format!("cannot open {}", escaped(root)));
            let host = host.map_err(|error| error.with_remedy(remedy))?;
            let stack = set.stack(&layers, at).context(|| set.cannot("read"))?;
            let mut part = Part::new(host, stack, &caller.home, records);
            part.is_live = opened.live.is_some();
            opened.parts.push(part);
        }
        Ok(opened)
    }

    /// The oldest first, and a live slot last.
    pub fn layers(&self) -> Vec<u32> {
        self.head.layers.iter().copied().chain(self.live.as_ref().map(|live| live.slot)).collect()
    }

    pub fn save(&self) -> Result<()> {
        if self.live.is_some() && self.set.access.is_none() {
            return Ok(());
        }
        state::write(&self.set.state_file(), &self.head, self.parts.iter().map(|part| &part.records))?;
        // Marks that are older than the records only cost time, while newer ones would hide a change.
        self.live.as_ref().map_or(Ok(()), |live| live.write(self.set))
    }

    /// How the user sees a path of one part.
    pub fn shown(&self, part: usize, path: &Path) -> PathBuf {
        if part == 0 { path.into() } else { self.parts[part].host.path.join(path) }
    }

    /// The paths with records that `wanted` accepts, the deepest first.
    pub fn recorded(&self, wanted: impl Fn(usize, &Path) -> bool) -> Vec<(usize, PathBuf)> {
        let paths = self
            .parts
            .iter()
            .enumerate()
            .flat_map(|(at, part)| part.records.keys().rev().map(move |path| (at, path)));
        paths.filter(|(at, path)| wanted(*at, path)).map(|(at, path)| (at, path.clone())).collect()
    }

    pub(super) fn set_layers(&mut self, layers: Vec<u32>) -> io::Result<()> {
        for at in 0..self.parts.len() {
            self.parts[at].stack = self.set.stack(&layers, at)?;
            self.parts[at].places = Places::new(self.home);
        }
        self.head.layers = layers;
        Ok(())
    }

    /// Turns the slots of runs that have ended into layers, the earliest first. Returns what they did.
    pub fn take_in_ended_runs(&mut self, own: Option<&OwnRun>) -> Result<RunSummary> {
        let mut ended = Vec::new();
        for id in self.set.ids()?.into_iter().filter(|id| !self.head.layers.contains(id)) {
            ended.extend(
                Slot::claim(self.set, id)?.filter(|slot| slot.is_written(self.set, self.parts.len())),
            );
        }
        let own = |slot: &Slot| own.filter(|own| own.slot == slot.id);
        ended.sort_by_key(|slot| (own(slot).is_some(), slot.start().time_ns));
        let mut summary = RunSummary::default();
        for slot in &ended {
            summary.changed.clear();
            self.seal(slot, own(slot), &mut summary).context(|| self.set.cannot("add to"))?;
        }
        if !ended.is_empty() {
            // Until the records are assessed, the next launch must not trust the old watch.
            self.head.distrust_watch();
            self.save()?;
        }
        Ok(summary)
    }

    fn seal(&mut self, slot: &Slot, own: Option<&OwnRun>, summary: &mut RunSummary) -> io::Result<()> {
        let (start, earlier) = (slot.start(), self.head.layers.clone());
        if self.set.is_of_sandbox() {
            return self.seal_for_good(slot.id);
        }
        let mut outsets = Vec::new();
        for at in 0..self.parts.len() {
            let index = own.and_then(|own| own.index.as_ref());
            let outset = Outset {
                time_ns: start.time_ns,
                generation: start.generation,
                tracked: index.filter(|_| at == 0).map(|(_, file)| (file, Default::default())),
                layers: self.set.stack(own.map_or(&[], |own| &own.layers), at)?,
                index: index
                    .and_then(|(path, file)| Some((path.strip_prefix(&self.head.parts[at]).ok()?, file))),
                journal: None,
            };
            fs::create_dir_all(self.set.upper(slot.id, at))?;
            // Of a killed run, the layers that it started from are not known.
            if own.is_some() || earlier.is_empty() {
                unpack_refs(
                    &self.parts[at],
                    &self.set.stack(&[slot.id], at)?,
                    &outset,
                    git_folder(at),
                    Target::Layer,
                )?;
            }
            if self.head.generation > start.generation {
                let clashes = clash::resolve(&self.parts[at], &self.set.stack(&[slot.id], at)?, &outset)?;
                let shown =
                    |path: PathBuf| if path.as_os_str().is_empty() { path } else { self.shown(at, &path) };
                summary.clashes.extend(
                    clashes
                        .into_iter()
                        .map(|Clash { path, kept_as }| Clash { path: shown(path), kept_as: shown(kept_as) }),
                );
            }
            outsets.push(outset);
        }
        self.head.generation += 1;
        self.set_layers([&earlier[..], &[slot.id]].concat())?;
        for (at, outset) in outsets.iter().enumerate() {
            let (part, before, generation) =
                (&self.parts[at], &self.set.stack(&earlier, at)?, self.head.generation);
            let sealed = Seal { part, before, outset, generation, marks: None, scope: Scope::All }.run()?;
            summary.changed.extend(sealed.changed.iter().map(|path| self.shown(at, path)));
            self.parts[at].records.extend(sealed.records);
        }
        Ok(())
    }

    /// Compares the records with the host, drops what has become pointless, saves, and returns the changes.
    pub fn settle(&mut self, scope: Scope) -> Result<Vec<Change>> {
        let cannot = || self.set.cannot("compare with the project");
        let (mut changes, mut watch, mut obsolete) = (Vec::new(), Vec::new(), Vec::new());
        for (at, part) in self.parts.iter_mut().enumerate() {
            let assessment = part.assess(at, scope).context(cannot)?;
            changes.extend(assessment.changes);
            watch.extend(assessment.watch);
            obsolete.extend(assessment.obsolete.into_iter().map(|path| (at, path)));
        }
        self.head.watch = watch;
        self.note_conflicts(&changes);
        self.revert(&obsolete)?;
        Ok(changes)
    }

    /// Lets the host show at these paths, given the deepest first, and saves.
    pub fn revert(&mut self, paths: &[(usize, PathBuf)]) -> Result<()> {
        if self.live.is_some() {
            return self.give_way(paths).and_then(|()| self.save());
        }
        // Once the state no longer lists a layer, it must not look like a slot.
        self.head
            .layers
            .iter()
            .try_for_each(|id| remove_tree(CWD, run_file(self.set, *id)))
            .context(|| self.set.cannot("edit"))?;
        let count: usize = self.parts.iter().map(|part| part.records.len()).sum();
        if paths.len() == count {
            self.parts.iter_mut().for_each(|part| part.records.clear());
            self.head.watch.clear();
            self.set_layers(Vec::new()).context(|| self.set.cannot("edit"))?;
        } else if paths.is_empty() {
            // Merging only saves time, so a tree too deep for it is no failure. More rights cure a denial.
            match self.flatten(self.head.layers.len() > MAX_DEPTH) {
                Err(error) if matches!(error.errno(), Some(Errno::ACCESS | Errno::PERM)) => {
                    return Err(error);
                }
                _ => {}
            }
        } else {
            self.flatten(true)?;
            paths
                .iter()
                .try_for_each(|(part, path)| self.parts[*part].revert(path))
                .context(|| self.set.cannot("edit"))?;
        }
        self.save()?;
        self.remove_rubbish()
    }

    /// Merges the layers into one that no run has mounted. If one has, or one is a snapshot's, that takes a tree
    /// of links, which is only made when `needed`.
    fn flatten(&mut self, needed: bool) -> Result<()> {
        let (set, layers) = (self.set, self.head.layers.clone());
        let claim = |id: &u32| match set.borrowed(*id, 0).context(|| set.cannot("read"))? {
            Some(_) => Ok(None),
            None => set.claim(*id),
        };
        let claims: Option<Vec<_>> = layers.iter().map(claim).collect::<Result<_>>()?;
        let (target, others, how) = match (claims, layers.split_first()) {
            (Some(_), Some((first, others))) if !others.is_empty() => (*first, others, Transfer::Move),
            (None, _) if needed => (set.next_id()?, &layers[..], Transfer::Link),
            _ => return Ok(()),
        };
        let mut merge = || {
            for at in 0..self.parts.len() {
                fs::create_dir_all(set.upper(target, at))?;
                let merged = Layer::open(&set.upper(target, at))?;
                let folders = set.folders_of(others, at)?;
                folders.iter().try_for_each(|folder| merged.absorb(&Layer::open(folder)?, how))?;
            }
            self.set_layers(vec![target])
        };
        let merged = merge();
        self.parts.iter().for_each(|part| part.stack.forget());
        merged.context(|| set.cannot("merge"))
    }

    /// Removes the folders that are neither layers nor slots, and that no run has mounted.
    fn remove_rubbish(&self) -> Result<()> {
        for id in self.set.ids()?.into_iter().filter(|id| !self.head.layers.contains(id)) {
            if !run_file(self.set, id).exists() && self.set.claim(id)?.is_some() {
                remove_tree(CWD, self.set.folder(id)).context(|| self.set.cannot("clean up"))?;
            }
        }
        Ok(())
    }
}

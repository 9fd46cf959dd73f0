//! One run's use of a change set, from before its launch until its changes are taken in.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use rustix::fs::{CWD, FlockOperation, flock};

use super::assess::Scope;
use super::files::{open_dir, remove_tree};
use super::open::{Opened, OwnRun, RunSummary};
use super::slot::{self, Slot, Start};
use super::state::{self, Head, now_ns};
use super::{ChangeSet, Clash, Lock};
use crate::caller::Caller;
use crate::identity::as_owner;
use crate::paths::open_untrusted;
use crate::project::Project;

/// How many names an error lists.
const MAX_NAMED: usize = 5;

pub struct Session {
    pub set: ChangeSet,
    /// The oldest first, each with a shared lock.
    layers: Vec<(u32, Option<OwnedFd>)>,
    slot: Option<Slot>,
    /// For a plan that is only shown.
    future_slot: Option<u32>,
    parts: usize,
    /// Whether the slot is the one that the set keeps for the next run.
    keeps_slot: bool,
    first_index: Option<(PathBuf, File)>,
    old_work: RefCell<Vec<OwnedFd>>,
    /// From runs that were killed, and whose changes this one took in.
    pub clashes: Vec<Clash>,
}

impl Session {
    fn new(set: ChangeSet, project: &Project) -> Self {
        let parts = project.parts().count();
        let (layers, clashes) = (Vec::new(), Vec::new());
        Self {
            set,
            layers,
            slot: None,
            future_slot: None,
            parts,
            keeps_slot: false,
            first_index: None,
            old_work: RefCell::default(),
            clashes,
        }
    }

    /// What [`begin`](Self::begin) would use, with nothing made or locked.
    pub fn preview(caller: &Caller, project: &Project, fresh: bool, writes: bool) -> Result<Self> {
        let set = if fresh {
            ChangeSet::fresh(caller, &project.root, 1)
        } else {
            ChangeSet::of(caller, &project.root)
        };
        let layers = if fresh { Vec::new() } else { set.head()?.unwrap_or_default().layers };
        let future_slot = writes.then(|| layers.iter().max().map_or(0, |last| last + 1));
        Ok(Self { future_slot, ..Self::over(set, project, &layers) })
    }

    /// A read-only view of `layers`, for a caller that holds the set's lock.
    pub(crate) fn over(set: ChangeSet, project: &Project, layers: &[u32]) -> Self {
        Self { layers: layers.iter().map(|id| (*id, None)).collect(), ..Self::new(set, project) }
    }

    /// Starts a set of its own, which has none of the project's pending changes.
    pub fn begin_fresh(caller: &Caller, project: &Project, protect: &[String]) -> Result<Self> {
        let mut number = 1;
        while !ChangeSet::fresh(caller, &project.root, number).create(caller)? {
            number += 1;
        }
        Self::begin(ChangeSet::fresh(caller, &project.root, number), caller, project, Some(protect))
    }

    /// Continues from `set`. A run that writes gives the patterns that its profile protects.
    pub fn begin(
        set: ChangeSet,
        caller: &Caller,
        project: &Project,
        writes: Option<&[String]>,
    ) -> Result<Self> {
        let mut session = Self::new(set, project);
        let lock = loop {
            match session.set.lock()? {
                Some(lock) => break lock,
                None if writes.is_none() => return Ok(session),
                None => session.set.create(caller)?,
            };
        };
        let mut head = session.current_head(project, writes.unwrap_or_default())?;
        let (mut idle, mut others) = session.find_slots(&head)?;
        if idle.iter().any(|slot| slot.is_written(&session.set, session.parts))
            // A named sandbox looks before each command.
            || !session.set.is_of_sandbox() && !head.watch_holds()
            || !head.staging.is_empty()
        {
            idle.clear();
            session.catch_up(&lock, caller, writes.is_some())?;
            head = session.set.head()?.unwrap_or_default();
            (idle, others) = session.find_slots(&head)?;
        }
        let set = &session.set;
        let hold = |id: &u32| {
            open_dir(CWD, set.folder(*id))
                .and_then(|folder| flock(&folder, FlockOperation::LockShared).map(|()| (*id, Some(folder))))
        };
        session.layers =
            head.layers.iter().map(hold).collect::<Result<_, _>>().context(|| set.cannot("open"))?;
        if writes.is_some() {
            session.keeps_slot = others == 0;
            session.take_slot(idle, head.generation, caller, project)?;
        }
        Ok(session)
    }

    /// Readies one of the `idle` slots, or else a new one, and removes the others.
    fn take_slot(
        &mut self,
        mut idle: Vec<Slot>,
        generation: u64,
        caller: &Caller,
        project: &Project,
    ) -> Result<()> {
        let set = &self.set;
        let slot = idle.pop().map_or_else(|| Slot::create(set, set.next_id()?), Ok)?;
        let mut prepare = || {
            idle.iter().try_for_each(|spare| remove_tree(CWD, set.folder(spare.id)))?;
            set.forget_notes(slot.id)?;
            slot.set_start(Start { time_ns: now_ns(), generation })?;
            for part in 0..self.parts {
                let work = slot::prepare(&set.part_folder(slot.id, part), &project.stat, caller.is_root)?;
                self.old_work.get_mut().extend(work);
            }
            Ok::<_, std::io::Error>(())
        };
        as_owner(caller, || prepare().context(|| set.cannot("add to")))?;
        self.slot = Some(slot);
        let index = project.repository.as_ref().map(|repository| repository.git_dir.join("index"));
        self.first_index = index.and_then(|path| open_untrusted(&path).ok().map(|file| (path, file)));
        Ok(())
    }

    /// A view of a named sandbox's set that takes no writes. It includes the slot that the sandbox has mounted.
    pub(crate) fn watch(set: ChangeSet, caller: &Caller, project: &Project) -> Result<Self> {
        let mut session = Self::begin(set, caller, project, None)?;
        if let Some(_lock) = session.set.lock()? {
            let (set, layers) = (&session.set, &mut session.layers);
            let mut mounted = set.ids()?;
            mounted.retain(|id| {
                layers.iter().all(|(layer, _)| layer != id) && slot::run_file(set, *id).exists()
            });
            layers.extend(mounted.into_iter().map(|id| (id, None)));
        }
        Ok(session)
    }

    /// The set's head, rewritten first if the project's layout or the protected patterns are new to it.
    fn current_head(&self, project: &Project, protect: &[String]) -> Result<Head> {
        let parts: Vec<OsString> = project.parts().map(Into::into).collect();
        let head = self.set.head()?;
        if let Some(head) = head.filter(|head| {
            head.parts == parts && protect.iter().all(|pattern| head.protect.contains(pattern))
        }) {
            return Ok(head);
        }
        let (mut head, records) = state::read_all(&self.set.state_file())?.unwrap_or_default();
        if head.parts != parts && records.get(1).is_some_and(|git| !git.is_empty()) {
            let error = Error::new("the project's repository has moved since its pending changes were made");
            return Err(error.with_remedy("move it back to apply them, discard them, or run with --fresh"));
        }
        for (id, part) in head.layers.iter().flat_map(|id| (0..parts.len()).map(move |part| (*id, part))) {
            std::fs::create_dir_all(self.set.upper(id, part)).context(|| self.set.cannot("add to"))?;
        }
        head.parts = parts;
        head.protect.extend(protect.iter().cloned());
        head.protect.sort();
        head.protect.dedup();
        state::write(&self.set.state_file(), &head, records.iter()).map(|()| head)
    }

    /// The slots whose runs have ended, and the number of other folders that are not layers.
    fn find_slots(&self, head: &Head) -> Result<(Vec<Slot>, usize)> {
        let ids: Vec<_> = self.set.ids()?.into_iter().filter(|id| !head.layers.contains(id)).collect();
        let idle: Vec<_> =
            ids.iter().filter_map(|id| Slot::claim(&self.set, *id).transpose()).collect::<Result<_>>()?;
        let others = ids.len() - idle.len();
        Ok((idle, others))
    }

    /// Takes in what killed runs left, and stops if the host has changed what a pending change shadows.
    fn catch_up(&mut self, lock: &Lock, caller: &Caller, writes: bool) -> Result<()> {
        let load = || Opened::load(&self.set, lock, caller);
        self.clashes = as_owner(caller, || load()?.take_in_ended_runs(None))?.clashes;
        as_owner(caller, || {
            let mut opened = load()?;
            crate::review::clear_staging(&mut opened)?;
            let changes = opened.settle(Scope::Launch)?;
            let stale =
                changes.iter().filter(|change| change.conflict.is_some() && change.place.ignored.is_none());
            // A run that only reads may be there to look at the commits in question.
            let stale: Vec<_> = stale
                .filter(|change| writes || change.place.git.is_none())
                .map(|change| opened.shown(change.part, &change.path))
                .collect();
            if stale.is_empty() || self.set.is_of_sandbox() {
                Ok(())
            } else {
                Err(stale_error(&stale, &self.set, caller))
            }
        })
    }

    /// The layers of one part, the latest first.
    pub fn layers(&self, part: usize) -> Result<Vec<PathBuf>> {
        let ids: Vec<_> = self.layers.iter().map(|(id, _)| *id).collect();
        let folders = self.set.folders_of(&ids, part).context(|| self.set.cannot("read"))?;
        Ok(folders.into_iter().rev().collect())
    }

    /// The folder that holds this run's `upper` and `work` for one part.
    pub fn slot(&self, part: usize) -> Option<PathBuf> {
        self.slot.as_ref().map(|slot| slot.id).or(self.future_slot).map(|id| self.set.part_folder(id, part))
    }

    /// For the sandbox's pid 1 to hold.
    pub fn held(&self) -> Option<BorrowedFd<'_>> {
        self.slot.as_ref().map(|slot| slot.run.as_fd())
    }

    /// Call it once the overlay is mounted, by when the kernel has removed the last mount's work folders.
    pub fn mounted(&self) {
        aio_sys::release::close_in_background(self.old_work.take());
    }

    /// Takes in the run's changes. Call it once the sandbox's mounts are gone.
    pub fn end(mut self, caller: &Caller) -> Result<RunSummary> {
        let Some(slot) = self.slot.take() else { return Ok(RunSummary::default()) };
        let (set, id, is_written) = (&self.set, slot.id, slot.is_written(&self.set, self.parts));
        if !is_written && self.keeps_slot && !set.is_fresh() {
            return Ok(RunSummary::default());
        }
        let Some(lock) = set.lock()? else { return Err(Error::new(set.cannot("find"))) };
        drop(slot);
        let mut summary = RunSummary::default();
        if is_written {
            let layers = self.layers.iter().map(|(id, _)| *id).collect();
            let own = OwnRun { slot: id, layers, index: self.first_index.take() };
            summary = as_owner(caller, || Opened::load(set, &lock, caller)?.take_in_ended_runs(Some(&own)))?;
            self.layers.clear();
            as_owner(caller, || Opened::load(set, &lock, caller)?.settle(Scope::Launch).map(drop))?;
        } else {
            as_owner(caller, || remove_tree(CWD, set.folder(id)).context(|| set.cannot("clean up")))?;
        }
        if set.is_fresh() && summary.changed.is_empty() {
            as_owner(caller, || set.delete())?;
        }
        Ok(summary)
    }
}

fn stale_error(paths: &[PathBuf], set: &ChangeSet, caller: &Caller) -> Error {
    let names: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| escaped(path).to_string()).collect();
    let more = if paths.len() > MAX_NAMED {
        format!(" and {} more", paths.len() - MAX_NAMED)
    } else {
        String::new()
    };
    let has_siblings = ChangeSet::all(caller)
        .is_ok_and(|all| all.iter().filter(|other| other.is_sibling_of(set)).count() > 1);
    let ways = crate::review::ways_out(paths.iter().map(PathBuf::as_path), has_siblings.then_some(&set.name));
    Error::new(format!("{}{more} changed both on the host and in the pending changes", names.join(", ")))
        .with_remedy(format!("{ways}; or run with --fresh"))
}

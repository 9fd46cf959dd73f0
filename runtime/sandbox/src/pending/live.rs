//! Reviewing the slot of a named sandbox while it is mounted.
//!
//! Such a layer may only be read. It is sealed again for each review, as far as it differs from its marks, and the
//! set's records then describe the layers with the slot on top. The notes on it are two files in the slot, which
//! are not flushed: without them, the work is done again and more counts as a conflict.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use rustix::fs::{CWD, Stat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::assess::{Change, Scope};
use super::files::{is_dir, remove_tree};
use super::layer::is_whiteout;
use super::open::Opened;
use super::outset::Outset;
use super::part::Part;
use super::seal::Seal;
use super::slot::{Slot, Start, run_file};
use super::state::{self, Head, Stamp};
use super::track::Journal;
use super::unpack::{Target, git_folder, unpack_refs};
use super::{ChangeSet, PARTS};
use crate::caller::Caller;
use crate::git::layout::Repository;
use crate::git::packed_refs;
use crate::paths::open_untrusted;
use crate::pause::Pause;
use crate::stacks;

const MARKS: &str = "marks";
pub(super) const JOURNAL: &str = "journal";
const VERSION: &[u8] = b"aio-notes 1\n";
/// Where the `run` file has the time of the sandbox's last look at the host.
pub(super) const LOOKED_AT: u64 = 16;

/// What it takes to keep a live slot's records, and to bring the host's versions into it.
pub struct Access {
    /// Each part as the sandbox has it mounted.
    pub mounts: Vec<OwnedFd>,
    pub pause: Pause,
}

pub type Marks = HashMap<OsString, Mark>;

/// How an entry of the slot looked when it was sealed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Folder {
        inode: u64,
        mode: u32,
        is_opaque: bool,
    },
    /// They all share an inode, whose stamp says nothing.
    Whiteout,
    Other(Stamp),
}

impl Mark {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat, is_opaque: bool) -> Self {
        match is_dir(stat) {
            true => Self::Folder { inode: stat.st_ino as u64, mode: stat.st_mode, is_opaque },
            false if is_whiteout(stat) => Self::Whiteout,
            false => Self::Other(Stamp::of(stat)),
        }
    }
}

/// The part of the notes that is read before every command.
#[derive(Default, Serialize, Deserialize)]
pub struct Journals {
    pub parts: Vec<Journal>,
    /// As the user sees those paths.
    pub conflicts: Vec<OsString>,
}

pub struct Notes {
    pub slot: u32,
    /// One for each part.
    pub marks: Vec<Marks>,
    journals: Journals,
}

pub fn read_note<T: DeserializeOwned + Default>(path: &Path) -> T {
    let bytes = fs::read(path).unwrap_or_default();
    bytes.strip_prefix(VERSION).and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default()
}

pub fn write_note(path: &Path, note: &impl Serialize) -> Result<()> {
    let write = || {
        let bytes = postcard::to_extend(note, VERSION.to_vec()).map_err(io::Error::other)?;
        // A rename over the old one would make ext4 flush it. One that is cut short does not parse.
        remove_tree(CWD, path)?;
        fs::write(path, bytes)
    };
    write().context(|| format!("cannot write {}", escaped(path)))
}

impl Journals {
    pub(super) fn read(set: &ChangeSet, slot: u32, parts: usize) -> Self {
        let mut journals: Self = read_note(&set.folder(slot).join(JOURNAL));
        journals.parts.resize_with(parts, Journal::default);
        journals
    }
}

impl Notes {
    pub(super) fn read(set: &ChangeSet, slot: u32, parts: usize) -> Self {
        let mut marks: Vec<Marks> = read_note(&set.folder(slot).join(MARKS));
        marks.resize_with(parts, Marks::new);
        Self { slot, marks, journals: Journals::read(set, slot, parts) }
    }

    pub(super) fn write(&self, set: &ChangeSet) -> Result<()> {
        // A write in the same tick of the clock would leave a mark as it is.
        let changed = |mark: &Mark| if let Mark::Other(stamp) = mark { stamp.changed_ns } else { 0 };
        state::await_tick_after(self.marks.iter().flat_map(Marks::values).map(changed).max().unwrap_or(0));
        write_note(&set.folder(self.slot).join(MARKS), &self.marks)?;
        write_note(&set.folder(self.slot).join(JOURNAL), &self.journals)
    }
}

/// The time of the last look at the host, or else of the start.
pub(super) fn looked_ns(run: &File) -> i64 {
    let mut bytes = [0; 8];
    let _ = run.read_exact_at(&mut bytes, LOOKED_AT);
    i64::from_le_bytes(bytes).max(Start::read(run).time_ns)
}

/// Tells each part where it holds the index of the project's work tree, and returns its path.
pub(super) fn locate_index(parts: &mut [Part]) -> Option<PathBuf> {
    let index = parts.first().and_then(|top| Repository::of(&top.host.path));
    let index = index.map(|repository| repository.git_dir.join("index"));
    for part in parts {
        part.index =
            index.as_ref().and_then(|index| index.strip_prefix(&part.host.path).ok()).map(Into::into);
    }
    index
}

/// Whether the sandbox has rewritten `packed-refs` since the last seal, and is done with that.
fn has_packed_refs(part: &Part, git: &Path, marks: &Marks) -> bool {
    let file = git.join(packed_refs::NAME);
    let stat = |path: &Path| part.stack.layers[0].stat(path).ok().flatten().filter(|stat| !is_whiteout(stat));
    let is_busy = part.is_live && stat(&file.with_extension("lock")).is_some();
    !is_busy && stat(&file).is_some_and(|stat| marks.get(file.as_os_str()) != Some(&Mark::of(&stat, false)))
}

impl Opened<'_> {
    /// Brings the records up to date with a live slot. With [`Scope::Launch`], ignored folders are left out.
    pub fn seal_live(&mut self, scope: Scope) -> Result<()> {
        let Some(mut notes) = self.live.take() else { return Ok(()) };
        let sealed = self.seal_again(&mut notes, &self.head.layers.clone(), scope);
        // These can change without a trace in their times.
        if let Some(mapped) = self.set.access.as_ref().map(|access| access.pause.mapped_names()) {
            let is_mapped = |path: &Path| path.file_name().is_some_and(|name| mapped.contains(name));
            let unsure = notes.marks.iter_mut().flatten().filter(|(path, _)| is_mapped(path.as_ref()));
            unsure.for_each(|(_, mark)| *mark = Mark::Other(Stamp::NEVER));
        }
        self.live = Some(notes);
        sealed.context(|| self.set.cannot("read"))
    }

    /// Turns the slot of a named sandbox that has ended into a layer.
    pub(super) fn seal_for_good(&mut self, slot: u32) -> io::Result<()> {
        let earlier = self.head.layers.clone();
        (0..self.parts.len()).try_for_each(|at| fs::create_dir_all(self.set.upper(slot, at)))?;
        self.set_layers([&earlier[..], &[slot]].concat())?;
        self.seal_again(&mut Notes::read(self.set, slot, self.parts.len()), &earlier, Scope::All)?;
        self.head.generation += 1;
        Ok(())
    }

    /// `earlier` are the layers beneath the slot.
    fn seal_again(&mut self, notes: &mut Notes, earlier: &[u32], scope: Scope) -> io::Result<()> {
        let run = File::open(run_file(self.set, notes.slot))?;
        let (start, looked_ns) = (Start::read(&run), looked_ns(&run));
        let index = locate_index(&mut self.parts).and_then(|path| open_untrusted(&path).ok());
        for (at, (marks, journal)) in notes.marks.iter_mut().zip(&mut notes.journals.parts).enumerate() {
            let part = &self.parts[at];
            journal.update(part, looked_ns);
            let outset = &Outset {
                time_ns: start.time_ns,
                generation: start.generation,
                layers: self.set.stack(earlier, at)?,
                index: None,
                tracked: index.as_ref().filter(|_| at == 0).map(|file| (file, Default::default())),
                journal: Some(journal),
            };
            let target = match self.set.access.as_ref() {
                _ if !part.is_live => Some(Target::Layer),
                access => access.map(|access| Target::Mount(&access.mounts[at])),
            };
            if let Some(target) = target.filter(|_| has_packed_refs(part, git_folder(at), marks)) {
                unpack_refs(part, &self.set.stack(&[notes.slot], at)?, outset, git_folder(at), target)?;
                part.stack.forget();
            }
            let (before, generation) = (&outset.layers, self.head.generation + 1);
            let sealed = Seal { part, before, outset, generation, marks: Some(marks), scope }.run()?;
            *marks = sealed.marks;
            journal.sealed((scope == Scope::All).then_some(looked_ns));
            self.parts[at].records.extend(sealed.records);
        }
        Ok(())
    }

    pub(super) fn note_conflicts(&mut self, changes: &[Change]) {
        let conflicts =
            changes.iter().filter(|change| change.conflict.is_some() && change.place.ignored.is_none());
        let conflicts = conflicts.map(|change| self.shown(change.part, &change.path).into()).collect();
        if let Some(notes) = &mut self.live {
            notes.journals.conflicts = conflicts;
        }
    }
}

impl ChangeSet {
    pub(super) fn live_slot(&self, head: &Head) -> Result<Option<u32>> {
        let ids = if self.is_of_sandbox() { self.ids()? } else { Vec::new() };
        for id in ids.into_iter().filter(|id| !head.layers.contains(id)) {
            if self.claim(id)?.is_none() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// For when ended runs have been taken in and no slot is live. A supervisor that died in between has left
    /// writes that are in neither place.
    pub(crate) fn check_taken_in(&self, head: &Head) -> Result<()> {
        let ids = if self.is_of_sandbox() { self.ids()? } else { Vec::new() };
        for id in ids.into_iter().filter(|id| !head.layers.contains(id)) {
            if Slot::claim(self, id)?.is_some_and(|slot| slot.is_written(self, head.parts.len())) {
                return Err(Error::new(format!("the sandbox {} ended just now", self.name))
                    .with_remedy("its changes are kept, so give the command again"));
            }
        }
        Ok(())
    }

    /// Where the running sandbox's writes to the project's tree land. It may only be read.
    pub fn live_upper(&self) -> Option<PathBuf> {
        let (_lock, head) = self.lock().ok()?.zip(self.head().ok()?)?;
        Some(self.upper(self.live_slot(&head).ok()??, 0))
    }

    pub(super) fn forget_notes(&self, slot: u32) -> io::Result<()> {
        let notes = [MARKS, JOURNAL].into_iter().filter(|_| self.is_of_sandbox());
        notes.map(|name| self.folder(slot).join(name)).try_for_each(|path| remove_tree(CWD, path))
    }

    /// What a snapshot takes of the set: its folders, and the `state` file of a set that has them as one layer.
    /// Call it after a review, with the sandbox still paused.
    pub(crate) fn for_snapshot(&self) -> Result<(Vec<crate::snapshot::Source>, Vec<u8>)> {
        let Some((mut head, records)) = state::read_all(&self.state_file())? else {
            return Ok(Default::default());
        };
        let slot = self.live_slot(&head)?;
        if slot.is_none() {
            self.check_taken_in(&head)?;
        }
        let describe = || {
            // The layers stay as they are while a slot is mounted on them, and otherwise while the state does.
            let epoch = match slot {
                Some(slot) => Start::read(&File::open(run_file(self, slot))?).time_ns,
                None => Stamp::of(&rustix::fs::stat(self.state_file())?).changed_ns,
            };
            let source = |part: usize| {
                Ok(crate::snapshot::Source {
                    key: PARTS[part].into(),
                    sealed: self.folders_of(&head.layers, part)?,
                    upper: slot.map(|slot| self.upper(slot, part)),
                    epoch: epoch.to_string(),
                    is_over_host: true,
                })
            };
            (0..head.parts.len()).map(source).collect::<io::Result<_>>()
        };
        let sources = describe().context(|| self.cannot("read"))?;
        head.layers = vec![0];
        head.generation += 1;
        head.distrust_watch();
        Ok((sources, state::encode(&head, records.iter())?))
    }

    /// Makes this set, which must not exist, continue from a snapshot.
    pub(crate) fn borrow(&self, caller: &Caller, snapshot: &crate::snapshot::Snapshot) -> Result<()> {
        let borrow = || {
            if fs::metadata(snapshot.attachment())?.len() == 0 {
                return Ok(());
            }
            for (part, key) in PARTS.iter().enumerate() {
                stacks::write(&self.part_folder(0, part), caller.state.path(), &snapshot.stack(key))?;
            }
            // The file is only ever replaced.
            fs::hard_link(snapshot.attachment(), self.state_file())
        };
        borrow().context(|| self.cannot("create"))
    }
}

//! Before each command of a named sandbox: makes sure that it sees the host's edits, and notes that it has.
//!
//! Usually that takes a few `stat` calls. Only if the host has changed something that the sandbox's layers or its
//! processes hide is the sandbox paused, and its slot sealed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Result};
use rustix::fs::fstat;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::assess::Scope;
use super::held::paths_held_by;
use super::host::Host;
use super::live::{JOURNAL, Journals, LOOKED_AT, locate_index, looked_ns, write_note};
use super::open::Opened;
use super::part::Part;
use super::slot::run_file;
use super::state::{Head, Stamp, await_tick_after, now_ns};
use super::track::Journal;
use super::unpack::git_folder;
use super::{COPY, ChangeSet, Lock};
use crate::caller::Caller;
use crate::git::packed_refs;
use crate::identity::as_owner;

/// How many paths of one kind are named.
const MAX_NAMED: usize = 5;

/// The running sandbox.
pub trait Workload {
    fn processes(&self) -> Vec<Pid>;
    /// Each part of the project as it has it mounted.
    fn mounts(&self) -> Result<Vec<OwnedFd>>;
    /// Its set, with access to the slot. `None` leaves that work, and the look, to another process.
    fn pause(&self) -> Result<Option<ChangeSet>>;
}

/// Where the sandbox does not see what the host has.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mismatches {
    /// Both have changed these.
    #[serde(with = "exact::list")]
    pub conflicts: Vec<PathBuf>,
    /// The host has removed or moved these folders while a process was in them.
    #[serde(with = "exact::list")]
    pub dead: Vec<PathBuf>,
}

impl Mismatches {
    /// What to tell whoever uses the sandbox `name`.
    pub fn messages(&self, name: &str) -> Vec<String> {
        let listed = |paths: &[PathBuf]| {
            let mut names: Vec<_> =
                paths.iter().take(MAX_NAMED).map(|path| escaped(path).to_string()).collect();
            names.extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
            (!names.is_empty()).then(|| names.join(", "))
        };
        let conflicts = listed(&self.conflicts).map(|paths| {
            format!(
                "conflict: {paths} changed both on the host and in the sandbox, which shows its own version; \
                 see \"aio-run diff {name}\""
            )
        });
        let dead = listed(&self.dead).map(|paths| {
            format!(
                "the host has removed or moved {paths}, which a process in the sandbox is using; \
                 the sandbox sees that change once the process has ended"
            )
        });
        conflicts.into_iter().chain(dead).collect()
    }
}

/// Take it before the sandbox's overlays are made to forget the host's old files.
pub struct LookTime(i64);

impl LookTime {
    pub fn now() -> Self {
        Self(now_ns())
    }
}

/// Keep it until the command has ended.
#[derive(Default)]
pub struct Look {
    pub mismatches: Mismatches,
    /// It has written through the overlays.
    pub has_caught_up: bool,
    /// It would have had to.
    pub is_behind: bool,
    seen: Vec<(Part, Journal)>,
    /// The look's time, if the clock of files may still be behind it.
    ahead_ns: Option<i64>,
}

impl Look {
    /// An edit that follows the command must not seem to have come before it.
    pub fn await_tick(&mut self) {
        self.ahead_ns.take().into_iter().for_each(await_tick_after);
    }
}

impl Drop for Look {
    fn drop(&mut self) {
        self.await_tick();
    }
}

impl ChangeSet {
    pub(crate) fn look(
        &self,
        caller: &Caller,
        workload: &dyn Workload,
        LookTime(now): LookTime,
    ) -> Result<Look> {
        let Some((lock, head)) = self.lock()?.zip(self.head()?) else { return Ok(Look::default()) };
        let Some(slot) = self.live_slot(&head)? else { return Ok(Look::default()) };
        let cannot = || self.cannot("compare with the project");
        let run = File::options().read(true).write(true).open(run_file(self, slot)).context(cannot)?;
        let mut journals = Journals::read(self, slot, head.parts.len());
        let parts = self.open_parts(caller, &head, slot).context(cannot)?;
        let (mut has_changed, mut is_overtaken) = (false, !head.watch_holds());
        for (journal, part) in journals.parts.iter_mut().zip(&parts) {
            has_changed |=
                journal.update(part, looked_ns(&run)) | journal.note_index(part).context(cannot)?;
            is_overtaken = is_overtaken || journal.is_overtaken(part).context(cannot)?;
        }
        if has_changed {
            write_note(&self.folder(slot).join(JOURNAL), &journals)?;
        }
        // A private copy of the project shows it as it was at the start.
        let sees_host = (0..parts.len()).all(|part| !self.part_folder(slot, part).join(COPY).exists());
        let held = if sees_host { paths_held_by(&workload.processes()) } else { BTreeSet::new() };
        let mut dead = Vec::new();
        for (part, mount) in parts.iter().zip(if held.is_empty() { Vec::new() } else { workload.mounts()? }) {
            let outdated = part.outdated(&mount, &held).context(cannot)?;
            is_overtaken |= !outdated.paths.is_empty();
            dead.extend(outdated.dead);
        }
        if is_overtaken {
            let Some(paused) = workload.pause()? else {
                let (seen, mismatches) =
                    (parts.into_iter().zip(journals.parts).collect(), Mismatches::default());
                return Ok(Look { mismatches, has_caught_up: false, is_behind: true, seen, ahead_ns: None });
            };
            paused.catch_up_live(caller, &lock, &held)?;
            journals = Journals::read(self, slot, parts.len());
        }
        let is_exact = !sees_host || record_look(&run, now, &parts).context(|| self.cannot("add to"))?;
        let conflicts = std::mem::take(&mut journals.conflicts).into_iter().map(Into::into).collect();
        Ok(Look {
            mismatches: Mismatches { conflicts, dead },
            has_caught_up: is_overtaken,
            is_behind: false,
            ahead_ns: (!is_exact).then_some(now),
            seen: parts.into_iter().zip(journals.parts).collect(),
        })
    }

    /// Notes what a command has added to the slot, while the host still has what those entries hide.
    ///
    /// Returns whether it has packed git's refs, which should then be [unpacked](Self::catch_up) as soon.
    pub(crate) fn look_back(&self, caller: &Caller, look: &Look) -> Result<bool> {
        if look.seen.iter().all(|(part, journal)| journal.changed_folders(part).next().is_none()) {
            return Ok(false);
        }
        let Some((_lock, head)) = self.lock()?.zip(self.head()?) else { return Ok(false) };
        let Some(slot) = self.live_slot(&head)? else { return Ok(false) };
        let opened =
            File::open(run_file(self, slot)).and_then(|run| Ok((run, self.open_parts(caller, &head, slot)?)));
        let (run, parts) = opened.context(|| self.cannot("compare with the project"))?;
        let (mut journals, looked_ns) = (Journals::read(self, slot, parts.len()), looked_ns(&run));
        for (journal, part) in journals.parts.iter_mut().zip(&parts) {
            journal.update(part, looked_ns);
        }
        write_note(&self.folder(slot).join(JOURNAL), &journals)?;
        Ok(parts.iter().enumerate().any(|(at, part)| {
            let packed = part.stack.layers[0].stat(&git_folder(at).join(packed_refs::NAME));
            packed.is_ok_and(|stat| stat.is_some_and(|stat| Stamp::of(&stat).modified_ns >= looked_ns))
        }))
    }

    /// Seals the slot of a paused sandbox.
    pub(crate) fn catch_up(&self, caller: &Caller) -> Result<()> {
        self.lock()?.map_or(Ok(()), |lock| self.catch_up_live(caller, &lock, &BTreeSet::new()))
    }

    /// Without their records, which can be very many.
    fn open_parts(&self, caller: &Caller, head: &Head, slot: u32) -> io::Result<Vec<Part>> {
        let layers = [&head.layers[..], &[slot]].concat();
        let open = |(at, root): (usize, &OsString)| {
            let host = Host::open(root.as_ref(), caller.state.path())?;
            Ok(Part::new(host, self.stack(&layers, at)?, &caller.home, Default::default()))
        };
        let mut parts = head.parts.iter().enumerate().map(open).collect::<io::Result<Vec<_>>>()?;
        locate_index(&mut parts);
        Ok(parts)
    }

    fn catch_up_live(&self, caller: &Caller, lock: &Lock, held: &BTreeSet<PathBuf>) -> Result<()> {
        let mounts = self.access.iter().flat_map(|access| &access.mounts);
        as_owner(caller, || {
            let mut opened = Opened::load(self, lock, caller)?;
            for (part, mount) in opened.parts.iter().zip(mounts.clone()) {
                let brought = part.outdated(mount, held).and_then(|found| part.bring_in(mount, &found.paths));
                brought.context(|| self.cannot("compare with the project"))?;
            }
            opened.seal_live(Scope::Launch)?;
            opened.settle(Scope::Launch).map(drop)
        })
    }
}

/// Returns whether every later change to the project is sure to get a later time than `now`.
///
/// Files get their times from a clock that lags by up to a tick. From Linux 6.13, changing a file whose time was
/// just read moves that clock to the present, for every filesystem that works this way.
fn record_look(run: &File, now: i64, parts: &[Part]) -> io::Result<bool> {
    let write = || run.write_all_at(&now.to_le_bytes(), LOOKED_AT).and_then(|()| Ok(fstat(run)?));
    let written = write().and_then(|_| write())?;
    let is_beside = |part: &Part| {
        part.host.stat("".as_ref()).is_ok_and(|top| top.is_some_and(|top| top.st_dev == written.st_dev))
    };
    Ok(Stamp::of(&written).changed_ns >= now && parts.iter().all(is_beside))
}

//! Snapshots of a named sandbox: taking one, going back to one, and starting another sandbox from one.

use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use aio_sys::{Context, Error, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{CHANGES, DISK, LAYERS, Locked, Sandbox};
use crate::pending::{ChangeSet, PARTS};
use crate::review::inventory::Listing;
use crate::review::review;
use crate::snapshot::{self, Shelf, Snapshot, Source, Tag};
use crate::{pins, stacks};

/// Starts the tag of a snapshot that was taken only to fork from.
const OF_FORK: &str = "fork-";

impl Sandbox<'_> {
    pub fn shelf(&self) -> Shelf<'_> {
        Shelf::of(self.caller, &self.folder)
    }

    /// Makes `disk` a sandbox's whose layers are empty and lie on `snapshot`.
    fn lay_out(&self, disk: &Path, snapshot: &Snapshot) -> Result<()> {
        let lay_out = || {
            fs::create_dir(disk)?;
            snapshot.keys().filter(|key| !PARTS.contains(key)).try_for_each(|key| {
                stacks::write(&disk.join(LAYERS).join(key), self.caller.state.path(), &snapshot.stack(key))
            })
        };
        lay_out().context(|| self.cannot("lay out"))?;
        snapshot.hold_in(disk)?;
        ChangeSet::of_sandbox(self.caller, &self.name, disk.join(CHANGES)).borrow(self.caller, snapshot)
    }
}

impl<'a> Locked<'a> {
    pub fn snapshot(&self, tag: &Tag) -> Result<Snapshot> {
        let mut set = self.pause()?;
        review(self.caller, &set, |_| Ok(()))?;
        let _lock = set.lock()?;
        let (mut sources, state) = set.for_snapshot()?;
        for folder in self.layers()? {
            let key = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let sealed = stacks::read(&folder, self.caller.state.path()).context(|| self.cannot("read"))?;
            sources.push(Source {
                sealed: sealed.unwrap_or_default(),
                upper: Some(folder.join("upper")).filter(|upper| upper.exists()),
                epoch: String::new(),
                is_over_host: key != "root",
                key,
            });
        }
        let pause = set.access.take().and_then(Rc::into_inner).map(|access| access.pause);
        self.shelf().take(tag, &sources, &state, pause)
    }

    /// A snapshot under a tag that says when it was taken.
    pub fn snapshot_for_fork(&self) -> Result<Snapshot> {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
        let suffixes = [String::new()].into_iter().chain((2..).map(|number| format!("-{number}")));
        let mut tags = suffixes.filter_map(|suffix| format!("{OF_FORK}{time}{suffix}").parse().ok());
        let tag = tags.find(|tag| !self.shelf().has(tag)).ok_or_else(|| Error::new("no tag is free"))?;
        self.snapshot(&tag)
    }

    /// A snapshot may have the only copy of some work.
    pub(super) fn check_snapshots_expendable(&self) -> Result<()> {
        for snapshot in self.shelf().list()?.iter().filter(|one| !one.tag().as_str().starts_with(OF_FORK)) {
            let ((bench, _lock), name) = (self.workbench()?, format!("{}@{}", self.name, snapshot.tag()));
            let set = ChangeSet::of_sandbox(self.caller, &name, bench.join(CHANGES));
            let listing = set.borrow(self.caller, snapshot).and_then(|()| Listing::of(self.caller, &set));
            self.clear_away(&bench)?;
            // Where the host has moved on, a later version has usually been applied.
            if listing?.is_some_and(|listing| listing.files > listing.conflicts) {
                return Err(Error::new(format!("the snapshot {name} has changes that the project lacks"))
                    .with_remedy("restore and apply them, or remove that snapshot; --force drops them"));
            }
        }
        Ok(())
    }

    /// Stops the sandbox, and replaces its layers in one step. Returns whether it was running.
    pub fn restore(&self, tag: &Tag) -> Result<bool> {
        let snapshot = self.shelf().get(tag)?;
        let (bench, _lock) = self.workbench()?;
        let restored = self.lay_out(&bench.join(DISK), &snapshot).and_then(|()| {
            // Whatever its processes would save is about to be dropped.
            let was_running = self.stop(Duration::ZERO)?;
            renameat_with(CWD, bench.join(DISK), CWD, self.folder.join(DISK), RenameFlags::EXCHANGE)
                .map(|()| was_running)
                .context(|| self.cannot("restore"))
        });
        self.clear_away(&bench)?;
        snapshot::collect(self.caller).and(restored)
    }

    /// Makes `fork`, with this sandbox's settings.
    pub fn fork(&self, snapshot: &Snapshot, fork: &Sandbox<'a>) -> Result<Locked<'a>> {
        let mut settings = self.settings()?;
        settings.is_fork = true;
        fork.assemble(|folder| {
            pins::copy_pins(&self.folder, folder)?;
            fork.lay_out(&folder.join(DISK), snapshot)?;
            settings.write(folder)
        })
    }
}

//! `apply`: checks everything, writes every new file beside its place, and only then renames them in.
//!
//! So a full disk changes nothing, and after a crash each file is whole, old or new. A second `apply` finds
//! the files that did arrive equal to their pending versions, and goes on with the others.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Errno, Error, Result, fail};
use rustix::fs::{self, Access, AtFlags, Mode, Stat};
use serde::{Deserialize, Serialize};

use super::choice::{Choice, choose};
use super::staging::{Staged, Staging, clear_staging, flush, set_owner};
use super::{Class, Item, Review, Selection};
use crate::git::safe_config;
use crate::pending::files::{is_dir, open_dir};
use crate::pending::git_file::{GitFile, git_file};
use crate::pending::host::{Host, HostNode};
use crate::pending::places::above;
use crate::pending::state::Stamp;
use crate::pending::{Change, UNFINISHED_MODE};

pub struct Options<'a> {
    pub paths: &'a [PathBuf],
    /// Settle conflicts in the sandbox's favour.
    pub force: bool,
    /// Take git-ignored files too.
    pub all: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    pub files: usize,
    pub git_files: usize,
    /// The git-ignored files that stay pending.
    pub ignored: usize,
    pub held: Vec<Remark>,
    pub conflicts: Vec<Remark>,
    /// What arrived other than as the sandbox had it.
    pub altered: Vec<Remark>,
}

#[derive(Serialize, Deserialize)]
pub struct Remark {
    #[serde(with = "exact")]
    pub path: PathBuf,
    pub text: String,
}

impl Review<'_> {
    /// With conflicts that are not forced, nothing is written.
    pub fn apply(&mut self, options: &Options<'_>) -> Result<Applied> {
        self.recognize_safe_configs()?;
        let selection = Selection::new(self, options.paths)?;
        let choices = choose(&self.items, &selection, options.all);
        let mut applied = self.describe(&choices, options.force);
        if !applied.conflicts.is_empty() {
            return Ok(Applied { conflicts: applied.conflicts, ..Applied::default() });
        }
        let taken: Vec<_> = (0..choices.len()).filter(|at| choices[*at].is_taken()).collect();
        self.check(&taken, options.force)?;

        for change in
            taken.iter().map(|at| &self.items[*at].change).filter(|change| change.conflict.is_some())
        {
            let kept = self
                .keep_hosts_ref(change)
                .context(|| format!("cannot keep the host's {}", escaped(&self.shown(change))))?;
            let told = kept.map(|kept| {
                format!("the host's value is kept as {}", escaped(&self.opened.shown(change.part, &kept)))
            });
            applied.altered.extend(told.map(|text| self.remark(change, text)));
        }
        let written = self.write(&taken, &choices, &mut applied);
        if written.as_ref().is_ok_and(|done| done.len() == taken.len()) {
            self.opened.head.staging.clear();
        }
        clear_staging(&mut self.opened)?;
        let mut done = written?;
        done.extend((0..choices.len()).filter(|at| choices[*at] == Choice::Drop));
        let mut done: Vec<_> = done
            .into_iter()
            .map(|at| (self.items[at].change.part, self.items[at].change.path.clone()))
            .collect();
        done.retain(|(part, path)| !self.keep_unsafe_config(*part, path, &choices));
        if selection.is_everything() {
            let parts = &self.opened.parts;
            let is_mere_copy = |part: usize, path: &Path| {
                parts[part].records[path].unaltered
                    && parts[part].place(path, false).is_ok_and(|place| place.ignored.is_none())
            };
            done.extend(self.opened.recorded(is_mere_copy));
        }
        self.finish(done).map(|()| applied)
    }

    fn remark(&self, change: &Change, text: impl Into<String>) -> Remark {
        Remark { path: self.shown(change), text: text.into() }
    }

    fn describe(&self, choices: &[Choice], force: bool) -> Applied {
        let mut applied = Applied::default();
        for (item @ Item { change, class }, choice) in
            self.items.iter().zip(choices).filter(|(item, _)| !item.change.implied)
        {
            match (choice, change.conflict) {
                (Choice::Take | Choice::TakeSafeConfig, Some(action)) if !force => {
                    applied.conflicts.push(self.remark(change, format!("the host has {action} it since")));
                }
                (Choice::TakeSafeConfig, _) => applied
                    .altered
                    .push(self.remark(change, "generated, with only settings that run nothing")),
                (Choice::Take, _) if *class == Class::GitData => applied.git_files += 1,
                (Choice::Take, _) => applied.files += 1,
                (Choice::Ignored, _) => applied.ignored += 1,
                (Choice::Held(reason), _) => applied.held.push(self.remark(change, *reason)),
                (Choice::Drop | Choice::NotSelected, _) => {}
            }
            if choice.is_taken() && item.has_special_bits() {
                applied.altered.push(self.remark(change, "without its setuid and setgid bits"));
            }
        }
        applied
    }

    /// Finds what would make a later step fail, while nothing has been written.
    fn check(&self, taken: &[usize], force: bool) -> Result<()> {
        let mut last_folder = None;
        for change in taken.iter().map(|at| &self.items[*at].change) {
            let (part, shown) = (&self.opened.parts[change.part], self.shown(change));
            let cannot = || format!("cannot apply {}", escaped(&shown));
            let folder = change.path.parent().unwrap_or(&change.path);
            if last_folder.replace((change.part, folder)) != Some((change.part, folder))
                && let Some(dir) = part.host.folder(folder).context(cannot)?
            {
                fs::accessat(&*dir, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS)
                    .context(cannot)?;
            }
            let is_replaced =
                change.old.as_ref().is_some_and(is_dir) && !change.new.as_ref().is_some_and(is_dir);
            if is_replaced
                && change.conflict.is_some()
                && part
                    .host
                    .children(&change.path)
                    .context(cannot)?
                    .iter()
                    .any(|path| !part.records.contains_key(path))
            {
                return Err(Error::new(format!("{}: the host now has a folder with files there", cannot()))
                    .with_remedy("move that away first"));
            }
            if change.conflict.is_some() && git_file(&change.path, change.place) == Some(GitFile::RefTable) {
                let error =
                    Error::new(format!("{}: it would undo all that the host has done to its refs", cannot()));
                return Err(error
                    .with_remedy(format!("use \"aio-run discard --path {}\"", crate::shell_word(&shown))));
            }
            let is_lockable =
                change.place.git.is_some() && git_file(&change.path, change.place) != Some(GitFile::Object);
            if is_lockable && matches!(part.host.stat(&change.path.with_added_extension("lock")), Ok(Some(_)))
            {
                fail!("{}: git is working on it on the host, or has left its .lock file behind", cannot());
            }
        }
        self.check_objects(taken)?;
        if force { Ok(()) } else { self.check_commits(taken) }
    }

    /// Returns the items that have arrived.
    fn write(&mut self, taken: &[usize], choices: &[Choice], applied: &mut Applied) -> Result<Vec<usize>> {
        let mut staging = Staging::begin(self, taken)?;
        let staged = staging.write_files(self, choices)?;
        let mut steps: Vec<_> = taken.iter().map(|at| (phase(&self.items[*at]), *at)).collect();
        // Within a phase, what goes is removed from the inside out, and before what comes.
        steps.sort_by_key(
            |(phase, at)| if phase.1 == Act::Remove { (*phase, usize::MAX - at) } else { (*phase, *at) },
        );
        let mut done = Vec::new();
        for (_, at) in steps {
            let change = &self.items[at].change;
            match commit(&self.opened.parts[change.part].host, change, staged.get(&at), self.caller.is_root) {
                Ok(true) => done.push(at),
                Ok(false) => applied.conflicts.push(self.remark(change, "the host changed it just now")),
                Err(error) => {
                    return Err(error).context(|| format!("cannot apply {}", escaped(&self.shown(change))));
                }
            }
        }
        // Last and from the inside out, as a folder may be about to lose its write permission.
        for change in taken.iter().rev().map(|at| &self.items[*at].change) {
            let Some(new) = change.new.filter(is_dir) else { continue };
            let set_mode = |found: HostNode<'_>| {
                Ok(fs::fchmod(
                    open_dir(&*found.dir, found.name)?,
                    Mode::from_raw_mode(new.st_mode) - Mode::SUID,
                )?)
            };
            let found = self.opened.parts[change.part].host.get(&change.path);
            found
                .and_then(|found| found.filter(|found| is_dir(&found.stat)).map_or(Ok(()), set_mode))
                .context(|| format!("cannot set the mode of {}", escaped(&self.shown(change))))?;
        }
        // The pending versions are about to go, so the host's must be on the disk.
        flush(
            self,
            taken.iter().map(|at| {
                (self.items[*at].change.part, self.items[*at].change.path.parent().unwrap_or(Path::new("")))
            }),
        )
        .map(|()| done)
    }

    /// After a crash, a generated configuration looks like one that the host has added.
    fn recognize_safe_configs(&mut self) -> Result<()> {
        let is_generated = |item: &Item| {
            let (part, path) = (&self.opened.parts[item.change.part], &item.change.path);
            let read = || {
                Some((
                    part.host.read(path, safe_config::MAX_BYTES).ok()??,
                    part.read_merged(path, safe_config::MAX_BYTES).ok()??,
                ))
            };
            let is_config =
                item.change.conflict.is_some() && item.change.place.in_git(path) == Some(Path::new("config"));
            is_config && read().is_some_and(|(host, pending)| host == safe_config::generate(&pending).text)
        };
        let found: Vec<_> = self
            .items
            .iter()
            .filter(|item| is_generated(item))
            .map(|item| (item.change.part, item.change.path.clone()))
            .collect();
        if found.is_empty() {
            return Ok(());
        }
        let mut whole = found;
        whole.retain(|(part, path)| !self.rebase_if_reduced(*part, path));
        self.opened.revert(&whole)?;
        self.refresh()
    }

    fn keep_unsafe_config(&mut self, part: usize, path: &Path, choices: &[Choice]) -> bool {
        let at = self
            .items
            .binary_search_by(|item| (item.change.part, item.change.path.as_path()).cmp(&(part, path)));
        at.is_ok_and(|at| choices[at] == Choice::TakeSafeConfig) && self.rebase_if_reduced(part, path)
    }

    /// If the generated configuration left settings out, the sandbox's stays pending as a change to it.
    fn rebase_if_reduced(&mut self, part: usize, path: &Path) -> bool {
        let part = &mut self.opened.parts[part];
        part.host.forget();
        let is_whole = part
            .read_merged(path, safe_config::MAX_BYTES)
            .is_ok_and(|text| text.is_some_and(|text| safe_config::generate(&text).is_whole));
        let base =
            part.host.get(path).and_then(|old| part.base(path, part.place(path, false)?, old.as_ref()));
        if let (false, Ok(base), Some(record)) = (is_whole, base, part.records.get_mut(path)) {
            record.base = base;
        }
        !is_whole
    }

    /// The git folders in which some of the `items` move a ref.
    pub(super) fn repositories<'a>(
        &'a self,
        items: impl Iterator<Item = &'a Item>,
    ) -> Vec<(usize, &'a Path)> {
        let moves_ref = |item: &&Item| {
            item.class == Class::GitData && matches!(phase(item).0, Phase::PackedRefs | Phase::Refs)
        };
        let folder =
            |item: &'a Item| Some((item.change.part, above(&item.change.path, item.change.place.git?)));
        let mut folders: Vec<_> = items.filter(moves_ref).filter_map(folder).collect();
        folders.sort();
        folders.dedup();
        folders
    }
}

/// The order in which changes arrive, so that a ref never names a commit that is not there yet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Folders,
    Objects,
    PackedRefs,
    Files,
    Refs,
    /// What only the old index and the old refs needed.
    Leftovers,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Act {
    Remove,
    Put,
}

fn phase(Item { change, class }: &Item) -> (Phase, Act) {
    let inner = change.place.in_git(&change.path).filter(|_| *class == Class::GitData);
    // The files that the index and a reftable's list name.
    let is_named = |inner: &Path| {
        inner.as_os_str().as_bytes().starts_with(b"sharedindex.")
            || inner.starts_with("reftable") && !inner.ends_with("tables.list")
    };
    let phase = match inner {
        _ if change.new.as_ref().is_some_and(is_dir) => Phase::Folders,
        Some(inner) if is_named(inner) && change.new.is_none() => Phase::Leftovers,
        Some(inner) if is_named(inner) || inner.starts_with("objects") => Phase::Objects,
        Some(inner) if inner == Path::new("packed-refs") => Phase::PackedRefs,
        Some(inner) if ["refs", "reftable", "HEAD"].iter().any(|name| inner.starts_with(name)) => Phase::Refs,
        _ => Phase::Files,
    };
    (phase, if change.new.is_some() { Act::Put } else { Act::Remove })
}

/// Makes one change on the host. Returns false, having done nothing, if the host has changed since the check.
fn commit(host: &Host, change: &Change, staged: Option<&Staged>, as_root: bool) -> io::Result<bool> {
    let (parent, name) =
        (change.path.parent().unwrap_or(&change.path), change.path.file_name().unwrap_or_default());
    let (Some(dir), present) = (host.folder(parent)?, host.stat(&change.path)?) else { return Ok(false) };
    // Removing another name of the same file moves its change time, and so does any change in a folder.
    let identity = |stat: &Stat| {
        (stat.st_ino, stat.st_mode, (!is_dir(stat)).then(|| (stat.st_size, Stamp::of(stat).modified_ns)))
    };
    if present.as_ref().map(identity) != change.old.as_ref().map(identity) {
        return Ok(false);
    }
    let (was_folder, is_folder) = (present.as_ref().map(is_dir), change.new.as_ref().map(is_dir));
    if was_folder.is_some() && was_folder != is_folder {
        match fs::unlinkat(
            &*dir,
            name,
            if was_folder == Some(true) { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        ) {
            Err(Errno::NOTEMPTY) => return Ok(false),
            removed => removed?,
        }
    }
    match (staged, change.new) {
        (Some(staged), _) => {
            let Some(from) = host.folder(&staged.folder)? else { return Ok(false) };
            fs::renameat(&*from, &staged.name, &*dir, name)?;
        }
        (None, Some(_)) if was_folder != Some(true) => {
            fs::mkdirat(&*dir, name, Mode::from_raw_mode(UNFINISHED_MODE))?;
            set_owner(dir.as_fd(), Path::new(name), None, as_root);
            host.forget();
        }
        _ => {}
    }
    Ok(true)
}

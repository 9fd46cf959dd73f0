//! Pending changes: what runs in review mode have written to a project, kept on disk as overlay layers.
//!
//! A change set is a folder with a `state` file and numbered folders. Each of those holds an `upper` for
//! every part of the project, and is one of three things: a layer, if `state` lists it; else a run's slot,
//! if it has a `run` file; else rubbish. A run writes only to its slot, over the layers as they were when
//! it began. Whoever next holds the set's lock turns an ended run's slot into a layer, so a run that was
//! killed needs no other treatment. A shared lock on a layer's folder says that a sandbox has it mounted.
//!
//! A named sandbox has a set of its own. Its slot is reviewed while it is [`live`], and its oldest layer may
//! stand for a snapshot's.

mod assess;
mod clash;
mod copy;
pub(crate) mod files;
pub(crate) mod git_file;
mod give_way;
pub(crate) mod held;
pub(crate) mod host;
pub(crate) mod layer;
pub(crate) mod live;
mod look;
mod open;
mod outset;
pub(crate) mod part;
pub(crate) mod places;
mod revert;
mod seal;
mod session;
mod slot;
pub(crate) mod stack;
pub(crate) mod state;
mod track;
mod unpack;

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result};
pub use assess::{Change, Scope, UNFINISHED_MODE, is_unfinished};
pub use clash::{Clash, original_name};
pub use copy::copy_project;
pub use layer::is_whiteout;
pub use look::Mismatches;
pub(crate) use look::{Look, LookTime, Workload};
pub use open::{Opened, RunSummary};
use rustix::fs::{CWD, FlockOperation, flock};
pub use session::Session;
use state::Head;
pub use state::Stamp;

use crate::caller::Caller;
use crate::paths::{digest, if_exists};
use crate::stacks;

const FOLDER: &str = "changes";
const FRESH: &str = "-fresh-";
/// In a slot's folder for a part: the project's private copy, where it needs one.
pub(crate) const COPY: &str = "copy";
/// What the parts of a project are called on disk.
pub(crate) const PARTS: [&str; 2] = ["tree", "git"];

/// With a name below it, a longer path would not fit a system call. What lies deeper is kept for later runs,
/// and cannot be reviewed.
const MAX_PATH_BYTES: usize = 3800;

pub fn is_too_deep(path: &Path) -> bool {
    path.as_os_str().len() > MAX_PATH_BYTES
}

#[derive(Clone)]
pub struct ChangeSet {
    pub name: String,
    dir: PathBuf,
    /// For a named sandbox's set: the folder from which the paths of snapshots start.
    state_dir: Option<PathBuf>,
    /// Without it, a live slot is only looked at.
    pub(crate) access: Option<Rc<live::Access>>,
}

/// The exclusive hold on a change set, for as long as this lives.
pub struct Lock(#[allow(dead_code, reason = "closing it releases the lock")] OwnedFd);

impl ChangeSet {
    fn named(caller: &Caller, name: String) -> Self {
        Self { dir: caller.state.path().join(FOLDER).join(&name), name, state_dir: None, access: None }
    }

    /// The set in `dir` of the sandbox called `name`.
    pub(crate) fn of_sandbox(caller: &Caller, name: &str, dir: PathBuf) -> Self {
        Self { name: name.into(), dir, state_dir: Some(caller.state.path().into()), access: None }
    }

    pub fn is_of_sandbox(&self) -> bool {
        self.state_dir.is_some()
    }

    /// The set that runs in the project at `root` continue from. It may not exist yet.
    pub fn of(caller: &Caller, root: &Path) -> Self {
        let readable = |byte: &u8| if byte.is_ascii_alphanumeric() { char::from(*byte) } else { '-' };
        let label: String =
            root.file_name().unwrap_or_default().as_bytes().iter().take(24).map(readable).collect();
        let label = Some(label.trim_matches('-')).filter(|label| !label.is_empty()).unwrap_or("project");
        Self::named(caller, format!("{label}-{}", &digest(root.as_os_str().as_bytes())[..10]))
    }

    /// The `number`th name for a set that starts from the host's files.
    pub fn fresh(caller: &Caller, root: &Path, number: u32) -> Self {
        Self::named(caller, format!("{}{FRESH}{number}", Self::of(caller, root).name))
    }

    /// Every set of this user's, by name.
    pub fn all(caller: &Caller) -> Result<Vec<Self>> {
        let folder = caller.state.path().join(FOLDER);
        let names =
            if_exists(files::list(CWD, &folder)).context(|| format!("cannot list {}", escaped(&folder)))?;
        let mut names: Vec<_> =
            names.into_iter().flatten().filter_map(|name| name.into_string().ok()).collect();
        names.sort();
        Ok(names.into_iter().map(|name| Self::named(caller, name)).collect())
    }

    /// Whether it is `other`, or a fresh set of the same project.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.name.strip_prefix(&other.name).is_some_and(|rest| rest.is_empty() || rest.starts_with(FRESH))
    }

    pub fn is_fresh(&self) -> bool {
        self.name
            .rsplit_once(FRESH)
            .filter(|_| !self.is_of_sandbox())
            .is_some_and(|(_, number)| number.len() < 10 && number.parse::<u32>().is_ok())
    }

    pub fn exists(&self) -> bool {
        self.state_file().exists()
    }

    /// The upper folders that its layers and slots may have.
    pub fn uppers(&self) -> std::io::Result<Vec<PathBuf>> {
        let ids = self.ids().map_err(std::io::Error::other)?;
        Ok(ids.into_iter().flat_map(|id| [0, 1].map(|part| self.upper(id, part))).collect())
    }

    pub fn head(&self) -> Result<Option<Head>> {
        state::read_head(&self.state_file())
    }

    fn state_file(&self) -> PathBuf {
        self.dir.join("state")
    }

    fn folder(&self, id: u32) -> PathBuf {
        self.dir.join(id.to_string())
    }

    /// The folder that holds `upper`, and in a slot `work`, for one part of the project.
    fn part_folder(&self, id: u32, part: usize) -> PathBuf {
        self.folder(id).join(PARTS[part])
    }

    fn upper(&self, id: u32, part: usize) -> PathBuf {
        self.part_folder(id, part).join("upper")
    }

    /// The folders of the snapshot that the layer stands for, if it does.
    fn borrowed(&self, id: u32, part: usize) -> std::io::Result<Option<Vec<PathBuf>>> {
        let read = |state_dir: &PathBuf| stacks::read(&self.part_folder(id, part), state_dir);
        self.state_dir.as_ref().map_or(Ok(None), read)
    }

    /// The folders that make up `layers` for one part, the oldest first.
    pub(crate) fn folders_of(&self, layers: &[u32], part: usize) -> std::io::Result<Vec<PathBuf>> {
        let folders = |id: &u32| Ok(self.borrowed(*id, part)?.unwrap_or_else(|| vec![self.upper(*id, part)]));
        layers.iter().map(folders).collect::<std::io::Result<Vec<_>>>().map(|folders| folders.concat())
    }

    fn stack(&self, layers: &[u32], part: usize) -> std::io::Result<stack::Stack> {
        stack::Stack::open(self.folders_of(layers, part)?.into_iter().rev())
    }

    /// The numbered folders, in order.
    fn ids(&self) -> Result<Vec<u32>> {
        let names = files::list(CWD, &self.dir).context(|| self.cannot("read"))?;
        let mut ids: Vec<u32> = names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    fn next_id(&self) -> Result<u32> {
        Ok(self.ids()?.last().map_or(0, |last| last + 1))
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the pending changes in {}", escaped(&self.dir))
    }

    /// Waits for the set's lock. `None` if the set does not exist.
    pub fn lock(&self) -> Result<Option<Lock>> {
        let lock = || loop {
            let Some(folder) = if_exists(files::open_dir(CWD, &self.dir))? else { return Ok(None) };
            rustix::io::retry_on_intr(|| flock(&folder, FlockOperation::LockExclusive))?;
            // Its last holder may have removed it.
            if rustix::fs::fstat(&folder)?.st_nlink > 0 {
                return Ok::<_, std::io::Error>(Some(Lock(folder)));
            }
        };
        lock().context(|| self.cannot("lock"))
    }

    /// Creates the set's folder. Returns false if it was there.
    fn create(&self, caller: &Caller) -> Result<bool> {
        if !self.is_of_sandbox() {
            caller.state.create(FOLDER)?;
        }
        match fs::create_dir(&self.dir) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true).context(|| self.cannot("create")),
        }
    }

    /// Locks a numbered folder, unless a run is using it.
    fn claim(&self, id: u32) -> Result<Option<OwnedFd>> {
        let folder = files::open_dir(CWD, self.folder(id)).context(|| self.cannot("open"))?;
        match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            locked => locked.map(|()| Some(folder)).context(|| self.cannot("lock")),
        }
    }

    /// Whether a run is using the set. Call it with the lock held.
    pub fn is_in_use(&self) -> Result<bool> {
        self.ids()?.into_iter().try_fold(false, |found, id| Ok(found || self.claim(id)?.is_none()))
    }

    /// Removes the whole set. Call it with the lock held, when it is not in use.
    pub fn delete(&self) -> Result<()> {
        // Without its run file and the state, what an interruption leaves is rubbish.
        let delete = || {
            self.ids()
                .unwrap_or_default()
                .into_iter()
                .try_for_each(|id| files::remove_tree(CWD, slot::run_file(self, id)))?;
            files::remove_tree(CWD, self.state_file())?;
            files::remove_tree(CWD, &self.dir)
        };
        delete().context(|| self.cannot("remove"))
    }
}

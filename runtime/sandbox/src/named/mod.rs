//! Named sandboxes, which run many commands and outlast them. Each has a supervisor process, and nothing else runs.
//!
//! ```text
//! $AIO_HOME/sandboxes/NAME/    locked by whoever starts, stops, pauses or enters it
//!   settings                   what the first start was given
//!   running                    locked by the supervisor, which describes itself in it once it is ready
//!   control                    the supervisor's socket
//!   log, network-log
//!   snapshots/
//!   disk/                      replaced as a whole by a restore
//!     layers/KEY/              the upper layer of the root, the home and so on
//!     changes/                 the project's pending changes
//! ```

pub(crate) mod control;
mod description;
mod exec;
mod history;
mod life;
mod line;
mod listing;
pub mod log;
mod reach;
mod server;
mod settings;
mod startup;

use std::fs::{self, File, TryLockError};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use aio_sys::descendants::Process;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result, fail};
pub use control::Aftermath;
pub use description::Description;
pub use exec::{Exec, Executed};
pub use life::{GRACE, Origin};
pub use line::{Glance, Line};
pub use listing::{State, Summary};
pub use reach::Reach;
use rustix::fs::CWD;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
pub use settings::Settings;
pub use startup::{Resolved, serve};

use crate::caller::Caller;
use crate::paths::if_exists;
use crate::pause::Pause;
use crate::pending::files::{list, open_dir};
use crate::pending::live::Access;
use crate::pending::{ChangeSet, Session};
use crate::project::Project;
use crate::snapshot::Tag;

/// Where a named sandbox has `aio-mcp`, whose file tools run inside.
pub const TOOLS_PROGRAM: &str = "/sandbox/bin/aio-mcp";
const FOLDER: &str = "sandboxes";
const RUNNING: &str = "running";
const DISK: &str = "disk";
const LAYERS: &str = "layers";
const CHANGES: &str = "changes";

#[derive(Clone)]
pub struct Sandbox<'a> {
    caller: &'a Caller,
    pub name: String,
    folder: PathBuf,
}

/// A sandbox that nobody else can start, stop or enter meanwhile.
pub struct Locked<'a> {
    sandbox: Sandbox<'a>,
    _lock: File,
}

/// What a supervisor that is ready says of itself.
#[derive(Serialize, Deserialize)]
struct Status {
    supervisor: i32,
    /// Tells it from another process with its number.
    #[serde(default)]
    supervisor_started: u64,
    init: i32,
    init_started: u64,
    since: std::time::SystemTime,
    ports: Vec<String>,
    /// Where the host has the project, and then where the sandbox has it. Empty if commands start elsewhere.
    #[serde(with = "exact::list")]
    project: Vec<PathBuf>,
    parts: Vec<Mounted>,
}

impl Status {
    fn visible_init(&self) -> Option<Pid> {
        visible(self.init, self.init_started)
    }

    fn visible_supervisor(&self) -> Option<Pid> {
        visible(self.supervisor, self.supervisor_started)
    }
}

/// `None` if it has ended, or if this process is in another pid namespace, where the numbers are others'.
fn visible(pid: i32, started: u64) -> Option<Pid> {
    Pid::from_raw(pid).filter(|pid| Process::of(*pid).is_ok_and(|found| found.started == started))
}

/// A folder of the project. The mount stays on it, whatever the host puts at its path.
#[derive(PartialEq, Serialize, Deserialize)]
struct Mounted {
    #[serde(with = "exact")]
    path: PathBuf,
    /// The device and the inode.
    identity: Option<(u64, u64)>,
}

impl Mounted {
    fn at(path: &Path) -> Self {
        Self { path: path.into(), identity: path.metadata().ok().map(|found| (found.dev(), found.ino())) }
    }
}

impl<'a> Sandbox<'a> {
    /// It need not exist.
    pub fn named(caller: &'a Caller, name: &str) -> Result<Self> {
        match name.parse::<Tag>() {
            Ok(_) => {
                Ok(Self { caller, name: name.into(), folder: caller.state.path().join(FOLDER).join(name) })
            }
            Err(_) => Err(Error::new(format!("\"{name:.100}\" is not a valid name for a sandbox"))
                .with_remedy(
                    "use up to 64 letters, digits, '_', '.' and '-', the first a letter or a digit",
                )),
        }
    }

    pub fn find(caller: &'a Caller, name: &str) -> Result<Self> {
        let sandbox = Self::named(caller, name)?;
        if sandbox.exists() { Ok(sandbox) } else { Err(sandbox.unknown()) }
    }

    /// By name.
    pub fn all(caller: &'a Caller) -> Result<Vec<Self>> {
        let folder = caller.state.path().join(FOLDER);
        let names = if_exists(list(CWD, &folder)).context(|| format!("cannot list {}", escaped(&folder)))?;
        let mut names = names.unwrap_or_default();
        names.sort();
        Ok(names.iter().filter_map(|name| Self::named(caller, name.to_str()?).ok()).collect())
    }

    pub fn exists(&self) -> bool {
        self.folder.exists()
    }

    fn unknown(&self) -> Error {
        Error::new(format!("no sandbox is called {}", self.name))
            .with_remedy("\"aio-run list\" shows the names, and \"aio-run start\" makes one")
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the sandbox {}", self.name)
    }

    pub fn changes(&self) -> ChangeSet {
        ChangeSet::of_sandbox(self.caller, &self.name, self.folder.join(DISK).join(CHANGES))
    }

    /// The folder of each upper layer but the project's.
    fn layers(&self) -> Result<Vec<PathBuf>> {
        let folder = self.folder.join(DISK).join(LAYERS);
        let keys = if_exists(list(CWD, &folder)).context(|| self.cannot("read"))?;
        Ok(keys.into_iter().flatten().map(|key| folder.join(key)).collect())
    }

    pub fn lock(&self) -> Result<Locked<'a>> {
        self.lock_with(File::lock)
    }

    fn lock_with(&self, take: fn(&File) -> std::io::Result<()>) -> Result<Locked<'a>> {
        let lock = || loop {
            let Some(folder) = if_exists(open_dir(CWD, &self.folder))?.map(File::from) else {
                return Ok(None);
            };
            take(&folder)?;
            // Its last holder may have removed it.
            let identity = |found: rustix::fs::Stat| (found.st_dev, found.st_ino);
            if rustix::fs::stat(&self.folder).map(identity) == rustix::fs::fstat(&folder).map(identity) {
                return std::io::Result::Ok(Some(folder));
            }
        };
        let lock = lock().context(|| self.cannot("lock"))?.ok_or_else(|| self.unknown())?;
        Ok(Locked { sandbox: self.clone(), _lock: lock })
    }

    /// Whether it has a supervisor, which may not be ready yet.
    pub fn is_running(&self) -> Result<bool> {
        let file = if_exists(File::open(self.folder.join(RUNNING))).context(|| self.cannot("read"))?;
        Ok(file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))))
    }

    /// Tells one start from another. `None` unless it is running.
    pub fn started_at(&self) -> Option<std::time::SystemTime> {
        self.status().filter(|_| self.is_running().unwrap_or(false)).map(|status| status.since)
    }

    /// On the host. What is in it goes when the sandbox is removed.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn network_log(&self) -> PathBuf {
        self.folder.join(log::NETWORK)
    }

    /// Of the last supervisor, which may have ended.
    fn status(&self) -> Option<Status> {
        serde_json::from_slice(&fs::read(self.folder.join(RUNNING)).ok()?).ok()
    }
}

impl Locked<'_> {
    /// A sandbox that shows another folder than the host has must not be taken to have seen the host's files.
    fn check_project(&self) -> Result<()> {
        let mut parts = self.status().into_iter().flat_map(|status| status.parts);
        let Some(part) = parts.find(|part| *part != Mounted::at(&part.path)) else { return Ok(()) };
        let (name, path) = (&self.name, escaped(&part.path));
        Err(Error::new(format!(
            "{path} was moved or replaced after {name} started, which still has the old folder"
        ))
        .with_remedy(format!("run \"aio-run stop {name}\" and \"aio-run start {name}\"")))
    }

    /// Its pending changes as they are from moment to moment, for another run to show.
    pub(crate) fn watch(&self, project: &Project) -> Result<Session> {
        if self.settings()?.project.first() != Some(&project.root) {
            fail!("the sandbox {} does not work on {}", self.name, escaped(&project.root));
        }
        Session::watch(self.changes(), self.caller, project)
    }

    /// Its pending changes, for a review. If it runs, it is paused for as long as the result lives.
    pub fn pause(&self) -> Result<ChangeSet> {
        let mut set = self.changes();
        if self.is_running()? {
            let control = self.connect()?;
            let mounts = control.project_mounts()?;
            let init = self.status().and_then(|last| last.visible_init());
            let pause = Pause::of(init.ok_or_else(|| {
                Error::new(self.cannot("find the processes of")).with_remedy(
                    "if it runs in another container, give the command there, as \"docker exec\" does",
                )
            })?)?;
            set.access = Some(Rc::new(Access { mounts, pause }));
        } else {
            self.await_last_init();
        }
        Ok(set)
    }

    /// The same for a change to the host, which must be exactly what was checked.
    pub fn pause_firmly(&self) -> Result<ChangeSet> {
        let set = self.pause()?;
        if set.access.as_ref().is_some_and(|access| !access.pause.is_firm()) {
            let cause = "a process in it is being traced or is stuck, or this machine forbids tracing";
            return Err(Error::new(format!("{}: {cause}", self.cannot("pause")))
                .with_remedy(format!("end the debugger, or run \"aio-run stop {}\" first", self.name)));
        }
        Ok(set)
    }
}

impl<'a> Deref for Locked<'a> {
    type Target = Sandbox<'a>;

    fn deref(&self) -> &Self::Target {
        &self.sandbox
    }
}

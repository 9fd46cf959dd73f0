//! The named sandbox behind the tools: finding it, keeping it up, and having `aio-run` do whatever takes a fork.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use aio_audit::Mask;
use aio_profiles::WorkspaceMode;
use aio_sandbox::caller::Caller;
use aio_sandbox::named::{self, Description, Glance, Line};
use aio_sandbox::pending::{ChangeSet, Mismatches};
use aio_sandbox::project::Project;
use aio_sys::paths::companion;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use rustix::process::Pid;

use crate::args::Target;
use crate::{lock, say};

pub const TOKEN_VARIABLE: &str = "AIO_MCP_TOKEN";
/// Every server of the sandbox has a shared lock on it.
const USERS: &str = "users";
const LET_GO: Duration = Duration::from_millis(200);

pub struct Sandbox {
    pub named: named::Sandbox<'static>,
    pub caller: &'static Caller,
    /// For what its servers share.
    pub folder: PathBuf,
    pub mask: RwLock<Mask>,
    /// The keepers of the jobs that only wait for work.
    pub idle: Mutex<Vec<Pid>>,
    aio_run: PathBuf,
    /// The settings that it is to have. `None` takes it as it is.
    options: Option<Vec<OsString>>,
    /// It is the project's own, or this server has started it.
    is_ours: AtomicBool,
    users: File,
    up: Mutex<Option<Arc<Up>>>,
    /// Held while the sandbox is started or restarted.
    changing: Mutex<()>,
    /// For the next result.
    notes: Mutex<Vec<String>>,
}

/// One start of the sandbox.
pub struct Up {
    pub since: SystemTime,
    pub description: Description,
}

/// Goes to `--project`, and returns the name of the target's sandbox.
pub fn locate(target: &Target) -> Result<(&'static Caller, String)> {
    if let Some(folder) = &target.project {
        std::env::set_current_dir(folder)
            .context(|| format!("--project: cannot enter {}", escaped(folder)))?;
    }
    let caller: &Caller = Box::leak(Box::new(Caller::detect()?));
    let of_project = || {
        let root = Project::find(caller).map_or_else(|_| caller.cwd.clone(), |project| project.root);
        // A sandbox for review must never be resumed to write through, nor give its home to a server with no project.
        let ending = match workspace_of(target) {
            Some(WorkspaceMode::Write) => "-write",
            Some(WorkspaceMode::None) => "-none",
            _ => "",
        };
        format!("mcp-{}{ending}", ChangeSet::of(caller, &root).name)
    };
    Ok((caller, named::Sandbox::named(caller, &target.sandbox.clone().unwrap_or_else(of_project))?.name))
}

/// The mode that the options name, as aio-run reads them.
pub fn workspace_of(target: &Target) -> Option<WorkspaceMode> {
    let mut words =
        target.options.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--");
    let values = std::iter::from_fn(|| match words.next()? {
        "--workspace" => Some(words.next()),
        word => Some(word.strip_prefix("--workspace=")),
    });
    values.flatten().last()?.parse().ok()
}

pub fn aio_run_path() -> Result<PathBuf> {
    companion("aio-run").ok_or_else(|| Error::new("aio-run is neither beside aio-mcp nor on PATH"))
}

/// Only their spelling, since what they name may depend on the project.
pub fn check_options(options: &[impl AsRef<OsStr>]) -> Result<()> {
    let flags = options.iter().take_while(|word| word.as_ref() != "--");
    output_of(Command::new(aio_run_path()?).args(["start", "name", "--dry-run"]).args(flags).arg("--help"))
        .map(drop)
}

pub fn folder_of(caller: &Caller, name: &str) -> Result<PathBuf> {
    caller.state.create(Path::new("mcp").join(name))
}

fn names_workdir(word: &OsString) -> bool {
    ["-w", "--workdir"].iter().any(|flag| word.as_encoded_bytes().starts_with(flag.as_bytes()))
}

fn output_of(aio_run: &mut Command) -> Result<Vec<u8>> {
    let output = aio_run.output().context(|| "cannot run aio-run")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let mut lines = said.lines().map(|line| line.strip_prefix("aio-run: ").unwrap_or(line));
    let failure = (!output.status.success()).then(|| lines.next_back().unwrap_or("aio-run was killed"));
    lines.for_each(say);
    failure.map_or(Ok(output.stdout), |why| Err(Error::new(why)))
}

impl Sandbox {
    /// With `keeps_settings`, a sandbox that exists is changed only by options that are given.
    pub fn new(caller: &'static Caller, name: &str, target: &Target, keeps_settings: bool) -> Result<Self> {
        let aio_run = aio_run_path()?;
        let folder = folder_of(caller, name)?;
        let users =
            File::create(folder.join(USERS)).context(|| format!("cannot write to {}", escaped(&folder)))?;
        let is_projects = target.sandbox.is_none();
        let has_settings = !target.options.is_empty() || is_projects && !keeps_settings;
        Ok(Self {
            named: named::Sandbox::named(caller, name)?,
            caller,
            folder,
            mask: RwLock::default(),
            idle: Mutex::default(),
            aio_run,
            options: has_settings.then(|| target.options.clone()),
            is_ours: is_projects.into(),
            users,
            up: Mutex::default(),
            changing: Mutex::default(),
            notes: Mutex::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.named.name
    }

    /// The first start. It replaces settings that differ, unless that would end somebody else's work.
    pub fn open(&self) -> Result<Arc<Up>> {
        let changing = lock(&self.changing);
        let was_running = self.named.is_running()?;
        self.set_in_use(true)?;
        match self.take_settings() {
            Err(error) if self.named.is_running()? => {
                // A server that `call` has started lets go a moment after its answer.
                let is_alone =
                    || (0..20).any(|_| self.users.try_lock().inspect_err(|_| sleep(LET_GO / 20)).is_ok());
                if !self.is_ours.load(Ordering::Relaxed) || !is_alone() {
                    return Err(error);
                }
                self.aio_run(["stop", self.name()]).and_then(|_| self.take_settings())?;
                self.set_in_use(true)?;
            }
            taken => taken?,
        }
        self.is_ours.fetch_or(!was_running, Ordering::Relaxed);
        drop(changing);
        self.up()
    }

    /// While it is in use, no other server stops it.
    pub fn set_in_use(&self, is_in_use: bool) -> Result<()> {
        if is_in_use { self.users.lock_shared() } else { self.users.unlock() }
            .context(|| "cannot lock the sandbox")
    }

    /// Starts it with the settings that it is to have. If it runs with others, that is an error.
    pub fn take_settings(&self) -> Result<()> {
        let mut start = self.command(["start", "--update"]);
        match (&self.options, self.named.settings()) {
            (None, _) if self.named.is_running()? => return Ok(()),
            // The project's `aio.toml` may have changed, or the user's trust in it.
            (None, Ok(last)) if self.is_ours.load(Ordering::Relaxed) && last.cwd.is_dir() => {
                start.args(last.arguments).current_dir(last.cwd)
            }
            (None, Ok(_)) => return self.resume(),
            (options, _) => start.args([self.name(), "--names-denials"]).args(options.iter().flatten()),
        };
        let had_files = self.named.exists();
        // Another server may have been quicker to make it.
        output_of(&mut start)
            .or_else(
                |error| if had_files || !self.named.exists() { Err(error) } else { output_of(&mut start) },
            )
            .map(drop)
    }

    fn resume(&self) -> Result<()> {
        match self.aio_run(["start", self.name()]) {
            // Another server, or the user, was quicker.
            Err(_) if self.named.lock().is_ok() && self.named.is_running()? => Ok(()),
            started => started.map(drop),
        }
    }

    /// As it was when it was last seen.
    pub fn known(&self) -> Option<Arc<Up>> {
        lock(&self.up).clone()
    }

    /// As [`Self::known`], for work that cannot do without.
    pub fn started(&self) -> Result<Arc<Up>> {
        self.known().ok_or_else(|| Error::new("the sandbox has not started"))
    }

    /// Restarts it if it has ended.
    pub fn up(&self) -> Result<Arc<Up>> {
        self.up_for(None)
    }

    /// What a program in the sandbox has asked for neither restarts the sandbox, nor runs in a later start.
    pub fn check_start(&self, since: Option<SystemTime>) -> Result<()> {
        if since.is_some() && since != self.named.started_at() {
            fail!("the sandbox that has made this call has ended");
        }
        Ok(())
    }

    /// As [`Self::up`] is, unless a program of the start at `since` asks.
    pub fn up_for(&self, since: Option<SystemTime>) -> Result<Arc<Up>> {
        let _changing = lock(&self.changing);
        self.check_start(since)?;
        self.follow(since.or_else(|| self.named.started_at()))
    }

    /// Neither starts it, nor waits for a start.
    pub fn up_if_running(&self) -> Option<Arc<Up>> {
        let _changing = self.changing.try_lock().ok()?;
        self.follow(Some(self.named.started_at()?)).ok()
    }

    fn follow(&self, since: Option<SystemTime>) -> Result<Arc<Up>> {
        let known = self.known();
        if let Some(known) = known.clone().filter(|known| Some(known.since) == since) {
            return Ok(known);
        }
        let had_files = self.named.exists();
        if since.is_none() {
            if had_files { self.resume() } else { self.take_settings() }?;
            self.is_ours.store(true, Ordering::Relaxed);
        }
        let up = self.describe()?;
        if known.is_some() {
            self.note(match (since, had_files) {
                (Some(_), _) => "The user restarted the sandbox, and may have discarded or restored files. Its processes and /tmp are gone.",
                (None, true) => "The sandbox had stopped or died, and was restarted with its files. Its processes and /tmp are gone.",
                (None, false) => "The user removed the sandbox, so a new one was started from the host's files.",
            });
        }
        Ok(up)
    }

    fn describe(&self) -> Result<Arc<Up>> {
        // Whoever is starting it has the lock.
        let locked = self.named.lock()?;
        let mut description = locked.line()?.describe()?;
        let here = locked.place_of_caller();
        if here.is_absolute() && !self.options.iter().flatten().any(names_workdir) {
            description.cwd = here.components().collect();
        }
        let Some(since) = locked.started_at() else { fail!("the sandbox {} has ended", self.name()) };
        if let Ok(mut mask) = self.mask.write() {
            description.secrets.iter().for_each(|secret| mask.add(secret));
        }
        Ok(lock(&self.up).insert(Arc::new(Up { since, description })).clone())
    }

    pub fn restore(&self, tag: &str) -> Result<()> {
        self.up()?;
        let _changing = lock(&self.changing);
        self.aio_run(["restore", "--", self.name(), tag]).and_then(|_| self.describe()).map(drop)
    }

    /// Makes the sandbox see the host's edits. Returns where it cannot.
    pub fn glance(&self, line: &Line<'_>) -> Result<(Glance, Vec<String>)> {
        let idle = lock(&self.idle).clone();
        let glance = line.glance(&idle)?;
        let mismatches = glance.mismatches().cloned().map_or_else(|| self.catch_up(), Ok)?;
        Ok((glance, mismatches.messages(self.name())))
    }

    pub fn glance_back(&self, line: &Line<'_>, glance: &Glance) {
        if line.glance_back(glance) {
            // The next glance would do it too, only later.
            let _ = self.catch_up();
        }
    }

    fn catch_up(&self) -> Result<Mismatches> {
        let answer = self.aio_run(["supervise-catch-up", self.name()])?;
        serde_json::from_slice(&answer).map_err(|_| Error::new("aio-run is of another release than aio-mcp"))
    }

    fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.aio_run);
        command.args(arguments).env_remove(TOKEN_VARIABLE).stdin(Stdio::null()).process_group(0);
        command
    }

    /// Returns its standard output.
    pub fn aio_run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Vec<u8>> {
        output_of(&mut self.command(arguments))
    }

    /// Part of its standard output, which may be large.
    pub fn page_of(&self, arguments: Vec<OsString>, offset: u64, length: usize) -> Result<Vec<u8>> {
        let read = || {
            let mut child = self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let mut page = Vec::new();
            if let Some(mut output) = child.stdout.take() {
                io::copy(&mut (&mut output).take(offset), &mut io::sink())?;
                output.take(length as u64).read_to_end(&mut page)?;
            }
            child.wait().and_then(|status| {
                if status.success() { Ok(page) } else { Err(io::Error::other(status.to_string())) }
            })
        };
        read().context(|| "cannot run aio-run")
    }

    pub fn note(&self, text: impl Into<String>) {
        let (mut notes, text) = (lock(&self.notes), text.into());
        notes.retain(|earlier| *earlier != text);
        notes.push(text);
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }

    /// Stops it, unless it is somebody else's or another server uses it. Nothing restarts it afterwards.
    pub fn close(&self) {
        std::mem::forget(lock(&self.changing));
        let is_last = self.users.unlock().is_ok() && self.users.try_lock().is_ok();
        if is_last && self.is_ours.load(Ordering::Relaxed) && self.named.started_at().is_some() {
            let _ = self.aio_run(["stop", "--timeout", "1s", self.name()]).inspect_err(|error| say(error));
        }
    }
}

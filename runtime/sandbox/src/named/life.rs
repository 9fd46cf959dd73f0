//! Making, starting, stopping and removing a named sandbox.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use aio_profiles::{Policy, WorkspaceMode};
use aio_sys::state::{claim_leftovers, claim_new_folder, move_aside};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, fail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::control::Ask;
use super::startup::Ready;
use super::{DISK, FOLDER, Locked, RUNNING, Sandbox, Settings};
use crate::identity::as_owner;
use crate::image::Image;
use crate::pending::files::remove_tree;
use crate::pending::{ChangeSet, LookTime, Mismatches};
use crate::review::{has_changes, inventory, review};
use crate::run::Run;
use crate::{pins, snapshot};

/// How long processes get between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);
/// Beside the sandboxes, for those that are being made or removed.
const WORKBENCH: &str = ".work";
/// How long to wait for the processes of a sandbox whose supervisor was killed.
const TEARDOWN: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

/// How long a supervisor may take to end once its sandbox has. The network's last bytes take the longest.
const WIND_DOWN: Duration = Duration::from_secs(40);

/// What the caller of [`Locked::start`] has just done.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// It has made the sandbox, which is removed again if it cannot start.
    New,
    Existing,
}

impl<'a> Sandbox<'a> {
    /// Makes the sandbox for what `run` describes. `settings` has the command line and the profiles' texts.
    pub fn create(&self, run: &Run<'_>, mut settings: Settings) -> Result<Locked<'a>> {
        let image = Image::open(self.caller, &run.policy.image, true)?;
        settings.complete(run, image.as_ref())?;
        self.assemble(|folder| {
            settings.image =
                image.as_ref().map_or(Ok(None), |image| pins::pin_image(self.caller, image, folder))?;
            pins::pin_packages(self.caller, folder)?;
            fs::create_dir(folder.join(DISK)).context(|| self.cannot("create"))?;
            settings.write(folder)
        })
    }

    /// Has `fill` make the sandbox's folder, and gives that its name in one step.
    pub(super) fn assemble(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Locked<'a>> {
        let taken = || {
            Error::new(format!("the name {} is taken", self.name))
                .with_remedy(format!("choose another, or run \"aio-run remove {}\"", self.name))
        };
        if self.exists() || ChangeSet::all(self.caller)?.iter().any(|set| set.name == self.name) {
            return Err(taken());
        }
        let (folder, lock) = self.workbench()?;
        let named = fill(&folder).and_then(|()| {
            match renameat_with(CWD, &folder, CWD, &self.folder, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => Err(taken()),
                renamed => renamed.context(|| self.cannot("create")),
            }
        });
        named.inspect_err(|_| drop(self.clear_away(&folder)))?;
        Ok(Locked { sandbox: self.clone(), _lock: lock })
    }

    /// A new, locked folder. If it is left behind, the next call removes it.
    pub(super) fn workbench(&self) -> Result<(PathBuf, File)> {
        let (own, leftovers) =
            claim_new_folder(&self.caller.state.create(Path::new(FOLDER).join(WORKBENCH))?)?;
        leftovers.iter().for_each(|(folder, _)| drop(self.clear_away(folder)));
        Ok(own)
    }

    pub(super) fn clear_away(&self, folder: &Path) -> Result<()> {
        as_owner(self.caller, || remove_tree(CWD, folder).context(|| self.cannot("remove the files of")))
    }

    /// A killed supervisor's lock is free a moment before the sandbox's processes and mounts are gone.
    pub(super) fn await_last_init(&self) {
        let Some(last) = self.status() else { return };
        let init = Pid::from_raw(last.init).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(init) = init.filter(|_| last.visible_init().is_some()) {
            let _ = poll(&mut [PollFd::new(&init, PollFlags::IN)], Some(&TEARDOWN));
        }
    }
}

impl Locked<'_> {
    /// Gives a stopped sandbox new settings, unless its layers depend on the old ones, and returns those.
    /// `None` means that it is running with such settings already.
    pub fn update(
        &self,
        run: &Run<'_>,
        mut settings: Settings,
        old_policy: &Policy,
    ) -> Result<Option<Settings>> {
        let (old, mut policy) = (self.settings()?, run.policy.clone());
        let refuse = |what: &str| {
            Err(Error::new(format!("{}: its files belong to another {what}", self.cannot("update")))
                .with_remedy(format!(
                    "apply its changes and run \"aio-run remove {}\", or use another name",
                    self.name
                )))
        };
        if old_policy.image != policy.image {
            return refuse("image");
        }
        old.pin_image(self, &mut policy)?;
        settings.complete(run, Image::open(self.caller, &policy.image, true)?.as_ref())?;
        settings.image.clone_from(&old.image);
        if self.is_running()? {
            let Some(what) = settings.difference(&old, &policy) else { return Ok(None) };
            return Err(Error::new(format!(
                "the sandbox {} is running with other settings ({what})",
                self.name
            ))
            .with_remedy(format!("run \"aio-run stop {}\" first", self.name)));
        }
        old.check_links(self, old_policy, &policy)?;
        if policy.net == old_policy.net {
            settings.reach.carry_over(&old.reach, old_policy);
        }
        let hides_work = run.mode() != WorkspaceMode::Review && has_changes(self.caller, &self.changes());
        match () {
            () if settings.user != old.user => refuse("user"),
            () if settings.project != old.project => refuse("project"),
            () if hides_work => Err(Error::new(format!(
                "{}: that --workspace mode would hide its pending changes",
                self.cannot("update")
            ))
            .with_remedy("apply or discard them first")),
            () => self.put_back(&settings).map(|()| Some(old)),
        }
    }

    pub fn put_back(&self, settings: &Settings) -> Result<()> {
        settings.write(&self.folder)
    }

    /// Returns once it takes commands and its own has been executed.
    pub fn start(&self, origin: Origin) -> Result<Mismatches> {
        if self.is_running()? {
            let name = &self.name;
            return Err(Error::new(format!("the sandbox {name} is already running"))
                .with_remedy(format!("\"aio-run exec {name} -- COMMAND\" runs a command in it")));
        }
        let started = self.start_supervisor().and_then(|Ready { has_command }| {
            if !has_command {
                return Ok(Mismatches::default());
            }
            let look = self.changes().look(self.caller, self, LookTime::now())?;
            self.connect()?.order(&Ask::Begin).map(|()| look.mismatches.clone())
        });
        started.inspect_err(|_| match origin {
            Origin::New => drop(self.remove(true)),
            Origin::Existing => drop(self.stop(Duration::ZERO)),
        })
    }

    fn start_supervisor(&self) -> Result<Ready> {
        let settings = self.settings()?;
        self.await_last_init();
        // The user may have removed the folder that they were in.
        let mut places = [&settings.cwd].into_iter().chain(settings.project.first());
        let cwd = places.find(|folder| folder.is_dir());
        if let (None, Some(root)) = (cwd, settings.project.first()) {
            return Err(Error::new(format!(
                "{}: its project, {}, is gone",
                self.cannot("start"),
                escaped(root)
            ))
            .with_remedy("put it back, or remove the sandbox"));
        }
        let spawn = || {
            // Taken here, so that no other start can slip in if this process is killed.
            let running = File::create(self.folder.join(RUNNING))?;
            running.lock()?;
            let (mut answer, writer) = io::pipe()?;
            let mut command = Command::new("/proc/self/exe");
            settings.set_environment(&mut command);
            command.arg0("aio-run").args(["supervise", &self.name]).env("AIO_HOME", self.caller.state.path());
            command.current_dir(cwd.map_or(Path::new("/"), PathBuf::as_path));
            let supervisor = command.stdin(running).stdout(writer).spawn()?;
            drop(command);
            let mut bytes = Vec::new();
            answer.read_to_end(&mut bytes).map(|_| (supervisor, bytes))
        };
        let (mut supervisor, answer) = spawn().context(|| self.cannot("start"))?;
        let ready = serde_json::from_slice(&answer)
            .unwrap_or_else(|_| fail!("{}: its supervisor died", self.cannot("start")));
        ready.inspect_err(|_| drop(supervisor.wait()))
    }

    /// Returns once nothing of it runs, and whether anything did.
    pub fn stop(&self, grace: Duration) -> Result<bool> {
        let was_running = self.is_running()?;
        if was_running {
            // One that has not got this far, or is past it, is ending by itself.
            self.connect().map_or(Ok(()), |control| control.tell(&Ask::Stop(grace), None))?;
            self.kill_supervisor_after(grace + WIND_DOWN);
            let ended = File::open(self.folder.join(RUNNING)).and_then(|running| running.lock_shared());
            ended.context(|| self.cannot("wait for"))?;
        }
        self.await_last_init();
        Ok(was_running)
    }

    /// It keeps the time itself, unless it is stuck.
    fn kill_supervisor_after(&self, patience: Duration) {
        let pid = self.status().and_then(|status| status.visible_supervisor());
        let supervisor = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // While it has its lock, the number is its own.
        let Some(supervisor) = supervisor.filter(|_| self.is_running().unwrap_or(false)) else { return };
        // One that is stopped would never read the request.
        let _ = pidfd_send_signal(&supervisor, Signal::CONT);
        let limit = Timespec::try_from(patience).ok();
        if poll(&mut [PollFd::new(&supervisor, PollFlags::IN)], limit.as_ref()) == Ok(0) {
            let _ = pidfd_send_signal(&supervisor, Signal::KILL);
        }
    }

    /// Records what the project was when the sandbox last saw it. Any later review would, but less exactly.
    pub fn take_in_changes(&self) {
        let _ = review(self.caller, &self.changes(), |_| Ok(()));
    }

    /// Without `force`, only if it and its snapshots have no changes to the project but git-ignored ones.
    pub fn remove(&self, force: bool) -> Result<()> {
        let check = || if force { Ok(()) } else { inventory::check_expendable(self.caller, &self.changes()) };
        check()?;
        (!force).then(|| self.check_snapshots_expendable()).transpose()?;
        // Its processes may write until they end.
        if self.stop(if force { Duration::ZERO } else { GRACE })? {
            check()?;
        }
        // The sandbox's lock goes along, and keeps others from clearing it away too.
        let benches = self.caller.state.create(Path::new(FOLDER).join(WORKBENCH))?;
        self.clear_away(&move_aside(&self.folder, &benches).context(|| self.cannot("remove"))?)?;
        let (guard, leftovers) = claim_leftovers(&benches).context(|| self.cannot("clean up after"))?;
        drop(guard);
        leftovers.iter().for_each(|(folder, _)| drop(self.clear_away(folder)));
        snapshot::collect(self.caller)
    }
}

//! One run, from a resolved policy to its outcome.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aio_launch::cgroup::{self, Usage};
use aio_launch::mountinfo::{Entry, MountTable};
use aio_launch::{Outcome, Plan, Status};
use aio_profiles::{Policy, WorkspaceMode};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Kind, Result, fail};
use rustix::fs::CWD;

use crate::caller::Caller;
use crate::engine::{Engine, Runner};
use crate::identity::{Identity, as_owner};
use crate::image::Image;
use crate::named::Sandbox;
use crate::network::Network;
use crate::packages::Packages;
use crate::paths::real_or_future;
use crate::pending::files::remove_tree;
use crate::pending::{ChangeSet, Clash, Session, copy_project};
use crate::plan::{self, Inputs, Part, Workspace, why_not_a_layer};
use crate::private::PrivatePaths;
use crate::project::Project;
use crate::protected::Protection;
use crate::scratch::{self, Scratch};
use crate::supervisor::Ended;
pub use crate::supervisor::{Interrupt, Streams};
use crate::{hints, layer, refusal};

const CGROUP_RECORDS: &str = "cgroups";

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub caller: &'a Caller,
    pub policy: &'a Policy,
    pub project: Option<&'a Project>,
    /// Empty for the image's own, or else a shell.
    pub command: &'a [OsString],
    /// Takes what a command that succeeds has changed in the image, as a layer.
    pub layer: Option<&'a File>,
    /// Start from the host's files, and keep the changes apart.
    pub fresh: bool,
    /// Show this named sandbox's pending changes in place of the project's, to a run that keeps none.
    pub changes_of: Option<&'a str>,
    /// What runs the plan, if the engine does not do so directly.
    pub runner: Option<&'a dyn Runner>,
    /// Look for what was denied even if the command succeeds.
    pub thorough: bool,
    /// Takes each thing that the user should know before the command starts.
    pub warn: &'a dyn Fn(&str),
}

pub struct Finished {
    pub outcome: Outcome,
    pub usage: Usage,
    pub interrupt: Option<Interrupt>,
    pub duration: Duration,
    /// `None` in write mode, where nothing keeps track.
    pub changed_files: Option<Vec<PathBuf>>,
    /// In review mode, the name of the set that keeps the changes.
    pub set_name: String,
    pub clashes: Vec<Clash>,
    /// The protected paths that the run created on the host.
    pub new_protected: Vec<PathBuf>,
    /// What the sandbox refused, as far as it can tell.
    pub denied: Vec<String>,
    /// Settings that may explain a failure.
    pub hints: Vec<String>,
}

/// What the root is made of. Getting it may take a download, so it comes before all else.
pub(crate) struct Supplies {
    image: Option<Image>,
    packages: Packages,
    private: PrivatePaths,
}

/// What is settled before the first attempt to launch.
pub(crate) struct Prepared<'a> {
    /// For a named sandbox, the folder that keeps the layers which a run has in memory.
    pub lasting: Option<PathBuf>,
    identity: Identity,
    mounts: MountTable,
    workspace: Option<Workspace<'a>>,
    unmappable: Vec<PathBuf>,
    supplies: Supplies,
    /// Where the project is writable on the host, one for each part of the project.
    protections: Vec<Protection<'a>>,
    scratch: Option<Scratch<'a>>,
}

impl Prepared<'_> {
    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.workspace.iter().flat_map(|workspace| &workspace.parts)
    }

    /// Call it once the sandbox's mounts are gone.
    pub fn remove_copies(&self, caller: &Caller) -> Result<()> {
        self.parts().filter_map(|part| part.copy.as_ref()).try_for_each(|copy| {
            as_owner(caller, || remove_tree(CWD, copy).context(|| "cannot remove the project's copy"))
        })
    }

    /// For each part of a project in review, the folder that holds its upper layer.
    pub fn slots(&self) -> impl Iterator<Item = &PathBuf> {
        self.parts().filter_map(|part| part.slot.as_ref())
    }

    /// Whether the command's working directory follows the caller's.
    pub fn starts_in_project(&self, policy: &Policy) -> bool {
        let of_image = self.supplies.image.as_ref().and_then(Image::working_directory);
        self.workspace.is_some() && policy.workdir.is_none() && of_image.is_none()
    }

    pub fn has_copies(&self) -> bool {
        self.parts().any(|part| part.copy.is_some())
    }

    /// The protected paths that have appeared on the host since the launch, or since the last call.
    pub fn new_protected(&mut self, caller: &Caller) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        let parts = self.workspace.iter_mut().flat_map(|workspace| &mut workspace.parts);
        // Each scan remembers where the settings led before the run, since the run may have redirected them.
        for (part, protection) in parts.zip(&mut self.protections) {
            let now = protection.scan(caller.state.path())?;
            let created = now.iter().filter(|path| part.protected.binary_search(path).is_err());
            found.extend(created.map(|path| part.host.join(path)));
            part.protected = now;
        }
        Ok(found)
    }
}

impl<'a> Run<'a> {
    /// A run from the host's files, which warns nobody.
    pub fn new(
        caller: &'a Caller,
        policy: &'a Policy,
        project: Option<&'a Project>,
        command: &'a [OsString],
    ) -> Self {
        let (layer, changes_of, runner) = (None, None, None);
        Self {
            caller,
            policy,
            project,
            command,
            layer,
            fresh: true,
            changes_of,
            runner,
            thorough: false,
            warn: &|_| (),
        }
    }

    pub fn mode(&self) -> WorkspaceMode {
        self.project.map_or(WorkspaceMode::None, |_| self.policy.workspace.unwrap_or_default())
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.runner.is_some_and(Runner::is_bare)
    }

    /// The plan that [`execute`](Self::execute) would launch. It changes nothing.
    pub fn plan(&self) -> Result<Plan> {
        let session = self.session(|project, writes| match self.changes_of {
            Some(name) => Sandbox::find(self.caller, name)?.lock()?.watch(project),
            None => Session::preview(self.caller, project, self.fresh, writes),
        })?;
        let mut prepared = self.prepare(session.as_ref(), self.gather(false)?)?;
        self.copy_where_needed(&mut prepared, false)?;
        let (plan, warnings) = self.resolve(&prepared, true)?;
        warnings.iter().for_each(|warning| (self.warn)(warning));
        plan.limits.validate().map(|()| plan)
    }

    /// `network` is prepared from the same policy, and is disconnected when the command has ended.
    pub fn execute(&self, streams: Streams, network: &Network) -> Result<Finished> {
        let has_changes = |project: &Project| {
            crate::review::has_changes(self.caller, &ChangeSet::of(self.caller, &project.root))
        };
        if self.mode() == WorkspaceMode::Write && !self.fresh && self.project.is_some_and(has_changes) {
            (self.warn)("the project has pending changes, which --workspace write does not show");
        }
        let supplies = self.gather(true)?;
        let session = self.session(|project, writes| match (self.changes_of, self.fresh, writes) {
            (Some(name), ..) => Sandbox::find(self.caller, name)?.lock()?.watch(project),
            (None, true, true) => Session::begin_fresh(self.caller, project, &self.policy.protect),
            (None, true, false) => Session::preview(self.caller, project, true, false),
            (None, false, _) => Session::begin(
                ChangeSet::of(self.caller, &project.root),
                self.caller,
                project,
                writes.then_some(&self.policy.protect),
            ),
        })?;
        let finished = self.execute_in(session.as_ref(), supplies, streams, network);
        let Some(mut session) = session.filter(|_| self.mode() == WorkspaceMode::Review) else {
            return finished;
        };
        let (set_name, mut clashes) = (session.set.name.clone(), std::mem::take(&mut session.clashes));
        let summary = session.end(self.caller);
        let (finished, summary) = (finished?, summary?);
        clashes.extend(summary.clashes);
        Ok(Finished { changed_files: Some(summary.changed), set_name, clashes, ..finished })
    }

    pub(crate) fn session(
        &self,
        open: impl FnOnce(&Project, bool) -> Result<Session>,
    ) -> Result<Option<Session>> {
        match (self.project, self.mode()) {
            (
                Some(project),
                mode @ (WorkspaceMode::Review | WorkspaceMode::Scratch | WorkspaceMode::Read),
            ) => open(project, mode == WorkspaceMode::Review).map(Some),
            _ => Ok(None),
        }
    }

    /// Runs over the layers of `session`, and leaves it open.
    pub(crate) fn execute_in(
        &self,
        session: Option<&Session>,
        supplies: Supplies,
        mut streams: Streams,
        network: &Network,
    ) -> Result<Finished> {
        let started = Instant::now();
        let mut prepared = self.prepare(session, supplies)?;
        let ended = self.launch(&mut prepared, |plan, records| {
            let mut engine = Engine { streams: &mut streams, network, session, records };
            match self.runner {
                Some(runner) => runner.run(self, plan, engine),
                None => engine.start(plan, None)?.wait(),
            }
        });
        network.disconnect();
        let duration = started.elapsed();
        prepared.remove_copies(self.caller)?;
        let (Ended { outcome, usage, interrupt }, plan) = ended?;
        if let (Some(out), Some(scratch), Status::Exited(0)) = (self.layer, &prepared.scratch, outcome.status)
        {
            let repository = prepared.supplies.packages.repository.as_deref();
            layer::save(self.caller, &plan, &scratch.root_layer(), repository, out)?;
        }
        let new_protected = prepared.new_protected(self.caller)?;
        let denied = hints::denied(self.policy, &outcome, &network.denials_since(0).0);
        let hints = hints::after_failure(self, &plan, &outcome, &usage);
        let changed_files = (self.mode() != WorkspaceMode::Write).then(Vec::new);
        Ok(Finished {
            outcome,
            usage,
            interrupt,
            duration,
            changed_files,
            set_name: String::new(),
            clashes: Vec::new(),
            new_protected,
            denied,
            hints,
        })
    }

    /// Unless `really`, nothing is downloaded or written.
    pub(crate) fn gather(&self, really: bool) -> Result<Supplies> {
        let image = Image::open(self.caller, &self.policy.image, really)?;
        // Root's sandbox has no groups and is nobody to the host's files, so it needs no search.
        let needs_search = image.is_none() && !self.caller.is_root && !self.is_bare();
        let private = needs_search.then(|| PrivatePaths::search(self.caller, really)).transpose()?;
        let packages = Packages::gather(self.caller, self.policy, image.as_ref(), really)?;
        Ok(Supplies { image, packages, private: private.unwrap_or_default() })
    }

    pub(crate) fn identity(&self, image: Option<&Image>) -> Result<Identity> {
        let (of_image, groups) =
            image.filter(|_| self.policy.user.is_none()).map_or(Ok(None), Image::user)?.unzip();
        let identity = Identity::new(self.caller, self.policy, self.policy.user.or(of_image))
            .with_groups(groups.unwrap_or_default());
        if self.layer.is_some() && (image.is_none() || (identity.uid, identity.gid) != (0, 0)) {
            fail!("--save-layer needs --image, and root inside as --profile build gives");
        }
        Ok(identity)
    }

    pub(crate) fn prepare(&self, session: Option<&Session>, supplies: Supplies) -> Result<Prepared<'a>> {
        let mode = self.mode();
        let mut workspace = self.project.filter(|_| mode != WorkspaceMode::None).map(|project| Workspace {
            project,
            mode,
            parts: Vec::new(),
        });
        let mut protections = Vec::new();
        if let Some(Workspace { project, parts, .. }) = &mut workspace {
            for (at, host) in project.parts().enumerate() {
                let mut part = Part { host: host.into(), ..Part::default() };
                if let Some(session) = session {
                    (part.pending, part.slot) = (session.layers(at)?, session.slot(at));
                }
                if session.is_none() || self.shares_writable(project) {
                    let mut protection = Protection::new(host, self.policy, &self.caller.home);
                    part.protected = protection.scan(self.caller.state.path())?;
                    protections.push(protection);
                }
                parts.push(part);
            }
        }
        Ok(Prepared {
            lasting: None,
            identity: self.identity(supplies.image.as_ref())?,
            mounts: MountTable::read()?,
            workspace,
            unmappable: Vec::new(),
            supplies,
            protections,
            scratch: None,
        })
    }

    /// Whether a writable mount overlaps the project, whose protected paths must then be found.
    fn shares_writable(&self, project: &Project) -> bool {
        let mut writable =
            self.policy.mounts.iter().filter(|share| share.writable).map(|share| real_or_future(&share.host));
        writable.any(|host| project.parts().any(|part| part.starts_with(&host) || host.starts_with(part)))
    }

    fn resolve(&self, prepared: &Prepared<'_>, for_display: bool) -> Result<(Plan, Vec<String>)> {
        plan::resolve(&Inputs {
            caller: self.caller,
            policy: self.policy,
            identity: &prepared.identity,
            mounts: &prepared.mounts,
            unmappable: &prepared.unmappable,
            workspace: prepared.workspace.as_ref(),
            image: prepared.supplies.image.as_ref(),
            packages: &prepared.supplies.packages,
            private: &prepared.supplies.private,
            command: self.command,
            always_survey: self.thorough,
            saves_layer: self.layer.is_some(),
            is_bare: self.is_bare(),
            is_named: prepared.lasting.is_some(),
            for_display,
        })
    }

    /// Only trying shows which filesystems can be id-mapped. Each refusal leads to a plan that does without.
    ///
    /// `start` takes a plan and the folder for its cgroup's record.
    pub(crate) fn launch<T>(
        &self,
        prepared: &mut Prepared<'a>,
        mut start: impl FnMut(&Plan, &Path) -> Result<T>,
    ) -> Result<(T, Plan)> {
        let records = self.caller.state.path().join(CGROUP_RECORDS);
        loop {
            self.copy_where_needed(prepared, true)?;
            let (mut plan, warnings) = self.resolve(prepared, false)?;
            let state = || prepared.mounts.containing(self.caller.state.path());
            let fits = |mount: Entry<'_>| {
                hints::can_hold_upper(mount.fs_type)
                    && prepared.unmappable.iter().all(|point| point != mount.point)
            };
            let id_map = || prepared.identity.as_owner_of((0, self.caller.gid));
            if let Some(folder) = &prepared.lasting {
                plan::make_lasting(&mut plan, self.caller, folder, id_map())?;
            } else if self.layer.is_some() || scratch::is_needed() && state().is_some_and(fits) {
                prepared.scratch = Some(Scratch::adopt(&mut plan, self.caller, id_map())?);
            } else {
                // Without a fit place on disk, layers in memory still serve most work.
                prepared.scratch = None;
            }
            if prepared.unmappable.is_empty() {
                warnings.iter().for_each(|warning| (self.warn)(warning));
            }
            if plan.limits.is_empty() {
                cgroup::sweep(&records);
            } else {
                self.caller.state.create(CGROUP_RECORDS)?;
            }
            let error = match start(&plan, &records) {
                Ok(started) => return Ok((started, plan)),
                Err(error) => error,
            };
            if let Some(error) = hints::unmappable_tree(&error, &plan, &prepared.mounts) {
                return Err(error);
            }
            let refusing =
                if let Kind::NoIdMap(path) = &error.kind { prepared.mounts.containing(path) } else { None };
            match refusing
                .map(|mount| mount.point.to_path_buf())
                .filter(|point| !prepared.unmappable.contains(point))
            {
                Some(point) => prepared.unmappable.push(point),
                None if error.kind == Kind::NamespacesRefused => {
                    return Err(refusal::explain(error, &prepared.mounts));
                }
                None => return Err(hints::explain(error, self, &plan, &prepared.mounts)),
            }
        }
    }

    /// Puts a private copy in the place of each part of the project that cannot be an overlay's layer.
    fn copy_where_needed(&self, prepared: &mut Prepared<'_>, really: bool) -> Result<()> {
        let Prepared { mounts, workspace: Some(workspace), unmappable, .. } = prepared else { return Ok(()) };
        let (caller, root) = (self.caller, &workspace.project.stat);
        let refuses = |path: &Path| {
            mounts.containing(path).is_some_and(|mount| unmappable.iter().any(|point| point == mount.point))
        };
        for part in workspace
            .parts
            .iter_mut()
            .filter(|part| part.copy.is_none() && (part.slot.is_some() || !part.pending.is_empty()))
        {
            let (reason, remedy) = match why_not_a_layer(mounts, &part.host) {
                Some(reason) => (reason, String::new()),
                // No copy helps if its place cannot be id-mapped either.
                None if part.slot.is_none() || refuses(caller.state.path()) => continue,
                None if refuses(&part.host) => {
                    ("its filesystem cannot be id-mapped".into(), "run as an ordinary user, or ".into())
                }
                None if !caller.is_root
                    && (root.st_uid, root.st_gid) != (caller.uid, caller.gid)
                    && hints::is_writable(&part.host) =>
                {
                    (hints::foreign_owner(root), format!("{}, or ", hints::own_it(caller, &part.host, root)))
                }
                None => continue,
            };
            let what = format!("{} cannot be shown copy-on-write: {reason}", escaped(&part.host));
            let Some(slot) = &part.slot else {
                fail!("{what}; apply or discard its pending changes, or use --fresh")
            };
            let copy = part.copy.insert(slot.join(crate::pending::COPY));
            if really {
                let copied =
                    copy_project(&part.host, copy, caller.state.path(), caller.is_root).context(|| what);
                copied.map_err(|error: Error| {
                    error.with_remedy(format!("{remedy}use --workspace write or read"))
                })?;
            }
        }
        Ok(())
    }
}

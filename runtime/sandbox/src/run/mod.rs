//! One run, from a resolved policy to its outcome.

mod launch;
mod prepare;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use aio_launch::cgroup::Usage;
use aio_launch::{Outcome, Plan, Status};
use aio_profiles::{Policy, WorkspaceMode};
use aio_sys::Result;

pub(crate) use self::prepare::Prepared;
use self::prepare::Supplies;
use crate::caller::Caller;
use crate::engine::{Engine, Runner};
use crate::named::Sandbox;
use crate::network::Network;
use crate::pending::{ChangeSet, Clash, Session};
use crate::project::Project;
use crate::supervisor::Ended;
pub use crate::supervisor::{Interrupt, Streams};
use crate::{hints, layer};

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
}

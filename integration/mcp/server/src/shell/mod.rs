//! The agent's shell. Each command is a job of the sandbox's own, with a shell to itself.

mod background;
mod end;
mod foreground;
mod job;
mod output;
mod report;
mod spare;
mod state;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_launch::Status;
use aio_sys::paths::normalize;
use aio_sys::text::escaped;
use aio_sys::{Error, Result};
use job::Order;
pub use job::{Job, exit_code_of, outcome_of};
pub use report::{Report, View, denial_notes};
use spare::Pool;
use state::State;

use crate::hub::{Call, Hub};
use crate::ids::Ids;
use crate::lock;
use crate::sandbox::Up;

const MAX_RUNNING: usize = 256;
/// Of the jobs that are over and may still be read.
const MAX_KEPT: usize = 32;

#[derive(Default)]
pub struct Shell {
    pub spares: Pool,
    state: Mutex<State>,
    jobs: Mutex<BTreeMap<u64, Arc<Job>>>,
    last_id: AtomicU64,
    /// Commands that are on their way to being jobs.
    starting: AtomicU64,
}

struct Starting<'a>(&'a Shell);

impl<'a> Starting<'a> {
    fn new(shell: &'a Shell) -> Self {
        shell.starting.fetch_add(1, Ordering::Relaxed);
        Self(shell)
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        self.0.starting.fetch_sub(1, Ordering::Relaxed);
    }
}

pub struct Command<'a> {
    pub text: &'a str,
    /// For this command only.
    pub cwd: Option<&'a Path>,
    pub limit: Option<Duration>,
}

impl Shell {
    pub fn cwd(&self, up: &Up) -> PathBuf {
        lock(&self.state).cwd.clone().unwrap_or_else(|| up.description.cwd.clone())
    }

    /// The sandbox's `path` from its root, as the file tools take it.
    pub fn absolute(&self, up: &Up, path: impl AsRef<Path>) -> PathBuf {
        self.cwd(up).join(from_home(up, path.as_ref()))
    }

    pub fn reset(&self) {
        *lock(&self.state) = State::default();
    }

    pub fn variable_names(&self) -> Vec<String> {
        lock(&self.state)
            .variables
            .iter()
            .filter(|(_, value)| value.is_some())
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        lock(&self.jobs).values().cloned().collect()
    }

    pub fn job(&self, id: u64) -> Result<Arc<Job>> {
        let unknown =
            || Error::new(format!("there is no job {id}")).with_remedy("sandbox_context lists the jobs");
        lock(&self.jobs).get(&id).cloned().ok_or_else(unknown)
    }

    pub fn running(&self) -> usize {
        self.jobs().iter().filter(|job| job.link().is_some()).count()
    }

    /// Whether no other job has run beside it. The sandbox counts denials and kills for all together.
    fn was_alone(&self, job: &Job) -> bool {
        job.started_alone && self.last_id.load(Ordering::Relaxed) == job.id
    }

    /// The call that has started the only job that runs.
    pub fn only_call(&self) -> Option<Ids> {
        let mut running = self.jobs().into_iter().filter(|job| job.link().is_some());
        running.next().filter(|_| running.next().is_none()).map(|job| job.ids.clone())
    }

    /// The command's order, its folder, and the state that it starts from.
    fn prepare(&self, hub: &Hub, call: &Call, command: &Command<'_>) -> Result<(Order, PathBuf, State)> {
        let up = hub.sandbox.up_for(call.inside)?;
        let running = self.running();
        if running >= MAX_RUNNING {
            return Err(Error::new(format!("{MAX_RUNNING} jobs are running, which is the limit"))
                .with_remedy("end some with shell_kill"));
        }
        let (state, given) =
            (lock(&self.state).clone(), from_home(&up, command.cwd.unwrap_or(Path::new(""))));
        let cwd = normalize(&state.cwd.as_ref().unwrap_or(&up.description.cwd).join(given));
        let limit = command.limit.into_iter().chain(up.description.time_limit).min();
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let started_alone = running == 0 && self.starting.load(Ordering::Relaxed) == 1;
        let (command, ids) = (command.text.into(), call.ids.clone());
        Ok((Order { id, command, ids, limit, input: None, started_alone }, cwd, state))
    }

    fn register(&self, job: &Arc<Job>, notes: Vec<String>) {
        job.add_notes(notes);
        let mut jobs = lock(&self.jobs);
        let over = Vec::from_iter(jobs.values().filter(|job| job.link().is_none()).map(|job| job.id));
        over.iter().rev().skip(MAX_KEPT).for_each(|id| drop(jobs.remove(id)));
        jobs.insert(job.id, job.clone());
    }

    fn no_folder(&self, cwd: &Path, command: &Command<'_>) -> Error {
        let error = Error::new(format!(
            "the command did not run, as {} is no folder that can be entered",
            escaped(cwd)
        ));
        if command.cwd.is_some() {
            return error;
        }
        lock(&self.state).cwd = None;
        error.with_remedy("the next command starts in the sandbox's first folder again")
    }

    /// Adds what the sandbox has denied so far to a job that still runs.
    pub fn note_denials(&self, hub: &Hub, job: &Job) {
        let Some(link) = job.link() else { return };
        let aftermath = link.aftermath(&outcome_of(Status::Exited(0)), "");
        job.add_notes(denial_notes(&aftermath, hub.sandbox.name(), self.was_alone(job)));
    }
}

/// Puts the sandbox's home in place of a leading `~`.
fn from_home(up: &Up, path: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.into(), |rest| up.description.home.join(rest))
}

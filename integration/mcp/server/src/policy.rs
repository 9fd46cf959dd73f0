//! The policy in force, which follows its file.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aio_rules::{Policy, Source};
use aio_sys::paths::real_or_future;
use aio_sys::text::escaped;
use aio_sys::{Error, Result};

use crate::lock;

/// A file that is younger may change again and keep its times.
const SETTLED: Duration = Duration::from_millis(20);

pub struct Watched {
    source: Source,
    state: Mutex<State>,
}

struct State {
    policy: Arc<Policy>,
    stamp: Option<Stamp>,
    is_settled: bool,
    /// Why the file is not in force.
    problem: Option<String>,
}

/// The inode, the size and the change time.
type Stamp = (u64, u64, i64, i64);

impl Watched {
    pub fn load(source: Source) -> Result<Self> {
        let (stamp, is_settled) = look_at(&source);
        let state = State { policy: Arc::new(source.load()?), stamp, is_settled, problem: None };
        Ok(Self { source, state: Mutex::new(state) })
    }

    /// An agent must not be able to edit its own policy.
    pub fn check_outside(&self, writable: &[impl AsRef<Path>]) -> Result<()> {
        let Source::File(path) = &self.source else { return Ok(()) };
        let is_in = |folder: &Path| {
            path.starts_with(folder) || real_or_future(path).starts_with(real_or_future(folder))
        };
        match writable.iter().any(|folder| is_in(folder.as_ref())) && path.exists() {
            true => Err(Error::new(format!("the sandbox can write to the policy, {}", escaped(path)))
                .with_remedy("move it out of the project and of every :rw mount")),
            false => Ok(()),
        }
    }

    /// Reads the file again if it has changed, or with `insist`. Returns the policy, and what is worth telling.
    pub fn refresh(&self, insist: bool) -> (Arc<Policy>, Option<String>) {
        let (mut state, (stamp, is_settled)) = (lock(&self.state), look_at(&self.source));
        let has_changed = insist || stamp != state.stamp;
        if !has_changed && state.is_settled {
            return (state.policy.clone(), None);
        }
        // An editor may have moved it aside, and the default may allow more.
        let loaded =
            if stamp.is_none() && !insist { Err(Error::new("its file is gone")) } else { self.source.load() };
        let problem = loaded.map(|policy| state.policy = Arc::new(policy)).err();
        let problem = problem.map(|error| format!("the policy stays as it was: {error}"));
        let is_news = has_changed || problem != state.problem;
        (state.stamp, state.is_settled, state.problem) = (stamp, is_settled, problem.clone());
        (state.policy.clone(), is_news.then(|| problem.unwrap_or_else(|| "reloaded the policy".into())))
    }

    pub fn problem(&self) -> Option<String> {
        lock(&self.state).problem.clone()
    }
}

fn look_at(source: &Source) -> (Option<Stamp>, bool) {
    let Source::File(path) = source else { return (None, true) };
    let Ok(found) = path.metadata() else { return (None, true) };
    let is_young = found.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETTLED));
    (Some((found.ino(), found.len(), found.ctime(), found.ctime_nsec())), !is_young)
}

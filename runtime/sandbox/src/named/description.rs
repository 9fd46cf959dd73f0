//! What a running sandbox tells of its settings.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aio_launch::Plan;
use aio_profiles::{EnvVar, WorkspaceMode, matches};
use aio_sys::text::exact;
use serde::{Deserialize, Serialize};

use super::Status;
use crate::network::Network;
use crate::run::Run;

#[derive(Serialize, Deserialize)]
pub struct Description {
    /// Its pid 1, on the host.
    pub init: i32,
    /// Where commands start.
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    #[serde(with = "exact")]
    pub home: PathBuf,
    /// Where the host has the project, and then where the sandbox has it. Empty if commands start elsewhere.
    #[serde(with = "exact::list")]
    pub project: Vec<PathBuf>,
    pub workspace: String,
    /// The host's folders and files that it can change.
    #[serde(with = "exact::list")]
    pub writable: Vec<PathBuf>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub time_limit: Option<Duration>,
    pub net: String,
    pub published: Vec<String>,
    /// The values of the variables that the user has given it, apart from paths.
    pub secrets: Vec<String>,
}

/// A token may start with a slash too, but not with one of the machine's folders.
fn is_path(value: &str) -> bool {
    let top = value.strip_prefix('/').and_then(|rest| rest.split(['/', ':']).next());
    top.is_some_and(|top| top == "sandbox" || !top.is_empty() && Path::new("/").join(top).is_dir())
}

impl Description {
    pub(super) fn of(run: &Run<'_>, plan: &Plan, status: &Status, network: &Network) -> Self {
        let policy = run.policy;
        let variables = plan.process.env.iter().filter_map(|pair| {
            let (name, value) =
                pair.as_bytes().split_at(pair.as_bytes().iter().position(|byte| *byte == b'=')?);
            Some((name, String::from_utf8_lossy(&value[1..]).into_owned()))
        });
        let given = &policy.env[policy.default_env_count..];
        let is_given = |name: &[u8]| given.iter().any(|EnvVar { name: pattern, .. }| matches(pattern, name));
        let shares = policy.mounts.iter().filter(|share| share.writable).map(|share| share.host.clone());
        let project = run.project.filter(|_| run.mode() == WorkspaceMode::Write);
        Self {
            init: status.init,
            cwd: plan.process.cwd.clone(),
            home: variables.clone().find(|(name, _)| name == b"HOME").unwrap_or_default().1.into(),
            project: status.project.clone(),
            workspace: format!("{:?}", run.mode()).to_lowercase(),
            writable: shares.chain(project.map(|project| project.root.clone())).collect(),
            memory_bytes: policy.memory.map(|limit| limit.0),
            cpus: policy.cpus.map(|limit| f64::from(limit.0) / 1000.0),
            pids: policy.pids.map(|limit| limit.0.into()),
            time_limit: policy.timeout.map(|limit| limit.0),
            net: policy.net.to_string(),
            published: network.published().iter().map(ToString::to_string).collect(),
            secrets: variables
                .filter(|(name, value)| is_given(name) && !is_path(value))
                .map(|(_, value)| value)
                .collect(),
        }
    }
}

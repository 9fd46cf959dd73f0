//! A definition whose every key has been checked, and has the same meaning on each machine.

use std::path::Path;

use aio_archive::Digest;
use aio_profiles::{EnvVar, Network, Policy, Profile, Timeout, WORKSPACE_PATH, WorkspaceMode};
use aio_sys::text::escaped;
use aio_sys::{Error, Result};
use serde::Deserialize;
use toml::{Table, Value};

use crate::draft::{Draft, FORMAT, OWN_KEYS, render};
use crate::entrypoint::split;
use crate::image::Pin;
use crate::name::{Name, Version};

pub const DEFAULT_TIMEOUT: &str = "10m";
const MAX_DESCRIPTION: usize = 1000;
const UNPINNED: &str =
    "each machine has packages of its own, which no signature covers; put them in the image";
const REFUSED: [(&str, &str); 6] = [
    ("with", UNPINNED),
    ("fetch-packages", UNPINNED),
    ("seccomp", "no signature covers that file; \"aio-mcp catalog submit\" copies it into the definition"),
    ("net-log", "a definition cannot name a file for the host to write"),
    ("host", "it is about the host image, which cannot be pinned"),
    ("catalog", "versions are pinned in a project's aio.toml"),
];

pub struct Definition {
    pub name: Name,
    pub(crate) version: Version,
    pub description: String,
    pub(crate) image: Pin,
    pub entrypoint: Vec<String>,
    /// A filter in Docker's format.
    pub seccomp: Option<String>,
    /// With the defaults, and with host paths as they were written.
    pub policy: Policy,
    /// With the defaults.
    pub(crate) values: Table,
    pub digest: Digest,
}

/// What follows from a draft's keys, apart from its image.
pub struct Checked {
    pub name: Name,
    pub version: Version,
    pub entrypoint: Option<Vec<String>>,
    pub policy: Policy,
}

fn settings(values: &Table) -> Table {
    values.clone().into_iter().filter(|(key, _)| !OWN_KEYS.contains(&key.as_str())).collect()
}

/// Checks the draft, and spells out its defaults, so that a later release cannot change what was approved.
pub fn complete(draft: &mut Draft) -> Result<Checked> {
    let (name, version) = (draft.needed("name", str::parse)?, draft.needed("version", str::parse)?);
    if draft.values.get("format").is_some_and(|format| format.as_integer() != Some(FORMAT)) {
        return Err(draft.fault("format", format_args!("expected {FORMAT}")));
    }
    if draft.text("description")?.is_some_and(|text| text.chars().count() > MAX_DESCRIPTION) {
        return Err(draft.fault("description", format_args!("it has more than {MAX_DESCRIPTION} characters")));
    }
    let is_unset =
        |value: &Value| value.as_bool() == Some(false) || value.as_array().is_some_and(Vec::is_empty);
    if let Some((key, why)) =
        REFUSED.iter().find(|(key, _)| draft.values.get(*key).is_some_and(|value| !is_unset(value)))
    {
        return Err(draft.fault(key, why));
    }
    let profile = Profile::deserialize(settings(&draft.values));
    let profile = profile.map_err(|error| draft.fault("the definition", error.message()))?;
    let shares = profile.mount.iter().map(|share| ("mount", &share.host));
    let mut paths = shares.chain(profile.device.iter().map(|path| ("device", path)));
    if let Some((key, path)) = paths.find(|(_, path)| !path.is_absolute() && !path.starts_with("~")) {
        let why = format!("{} would depend on where it runs; start it with / or ~/", escaped(path));
        return Err(draft.fault(key, why));
    }
    profile
        .extends
        .as_deref()
        .map(Profile::built_in)
        .transpose()
        .map_err(|why| draft.fault("extends", why))?;
    let mut policy = Policy::new()?;
    policy.apply(profile).map_err(|why| draft.fault("allow", why))?;
    let known = if policy.allow.is_empty() { Default::default() } else { Profile::built_in_sets()? };
    let mut sets =
        policy.allow.iter().filter_map(|rule| Some(rule.to_string().strip_prefix('@')?.to_owned()));
    if let Some(set) = sets.find(|set| !known.contains_key(set) && !policy.sets.contains_key(set)) {
        return Err(draft.fault("allow", format_args!("there is no set @{set}")));
    }
    let workspace = *policy.workspace.get_or_insert(WorkspaceMode::Scratch);
    policy.timeout = policy.timeout.or(DEFAULT_TIMEOUT.parse().ok());
    for (key, value) in [
        ("backend", policy.backend.to_string()),
        ("workspace", workspace_name(workspace).into()),
        ("net", policy.net.to_string()),
        ("timeout", policy.timeout.map(time).unwrap_or_default()),
    ] {
        draft.values.entry(key).or_insert(value.into());
    }
    let entrypoint = draft.values.get("entrypoint").map(words).transpose();
    Ok(Checked {
        name,
        version,
        entrypoint: entrypoint.map_err(|why| draft.fault("entrypoint", why))?,
        policy,
    })
}

fn words(entrypoint: &Value) -> Result<Vec<String>, String> {
    let words = match entrypoint {
        Value::String(text) => split(text)?,
        list => list.clone().try_into().map_err(|_| "expected a string, or a list of strings")?,
    };
    match words.first().is_some_and(String::is_empty) || words.iter().any(|word| word.contains('\0')) {
        true => Err("expected a program's name first, and no NUL".into()),
        false => Ok(words),
    }
}

pub fn workspace_name(mode: WorkspaceMode) -> &'static str {
    match mode {
        WorkspaceMode::None => "none",
        WorkspaceMode::Read => "read",
        WorkspaceMode::Scratch => "scratch",
        WorkspaceMode::Review => "review",
        WorkspaceMode::Write => "write",
    }
}

/// "10m", "1m 30s".
pub fn time(limit: Timeout) -> String {
    match limit.0.as_secs() {
        // Larger units would be read back otherwise.
        ..86_400 => humantime::format_duration(limit.0).to_string(),
        _ => limit.to_string(),
    }
}

impl Definition {
    /// Reads a stored definition.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let mut draft = Draft::parse(text, origin)?;
        let Checked { name, version, entrypoint, policy } = complete(&mut draft)?;
        Ok(Self {
            name,
            version,
            description: draft.text("description")?.unwrap_or_default().into(),
            image: Pin::read(&draft)?,
            entrypoint: entrypoint.unwrap_or_default(),
            seccomp: draft.text("seccomp-json")?.map(Into::into),
            policy,
            values: draft.values,
            digest: Digest::of(text.as_bytes()),
        })
    }

    /// `NAME@VERSION`.
    pub fn label(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }

    /// For aio-run's `--profile`. It has no image and no entrypoint.
    pub fn profile(&self) -> String {
        render(&settings(&self.values))
    }

    pub fn workspace(&self) -> WorkspaceMode {
        self.policy.workspace.unwrap_or(WorkspaceMode::Scratch)
    }

    /// As a tool, it never has more of the project than a server whose `--workspace` is `server`.
    pub fn check_workspace(&self, server: &str) -> Result<()> {
        match self.workspace() {
            WorkspaceMode::Review => {
                Err(self.no_tool("keeps changes for a review of their own, which no other tool would see"))
            }
            WorkspaceMode::Write if server != "write" => {
                Err(self.no_tool(&format!("writes to the project, and this server has --workspace {server}")))
            }
            _ => Ok(()),
        }
    }

    /// Why a server does not run it.
    pub fn no_tool(&self, why: &str) -> Error {
        let label = self.label();
        Error::new(format!("{label} {why}"))
            .with_remedy(format!("the user can run it with \"aio-mcp catalog run {label}\""))
    }

    /// Those that it sets or passes on, without the default profile's.
    pub fn variables(&self) -> &[EnvVar] {
        &self.policy.env[self.policy.default_env_count..]
    }

    /// Each share's path on this machine, and whether it is writable.
    pub fn shares(&self, home: &Path) -> impl Iterator<Item = (std::path::PathBuf, bool)> {
        let anchored = move |path: &Path| home.join(path.strip_prefix("~").unwrap_or(path));
        self.policy.mounts.iter().map(move |share| (anchored(&share.host), share.writable))
    }

    pub fn is_offline(&self) -> bool {
        self.policy.net == Network::None
            && self.policy.host_ports.is_empty()
            && self.policy.publish.is_empty()
    }

    /// Its image, limits, network and files, in sentences.
    pub fn summary(&self) -> String {
        let policy = &self.policy;
        let limits = [
            policy.timeout.map(|limit| format!("timeout {}", time(limit))),
            Some(policy.memory.map_or("no memory limit".into(), |limit| format!("memory {limit}"))),
            policy.cpus.map(|limit| format!("{} CPUs", f64::from(limit.0) / 1000.0)),
            policy.pids.filter(|_| policy.pids_requested).map(|limit| format!("{} processes", limit.0)),
        ];
        let mut network = vec![match policy.net {
            Network::None if self.is_offline() => "none (offline)".into(),
            Network::None => "none".into(),
            Network::Restricted if policy.allow.is_empty() => "restricted, with nothing allowed".into(),
            Network::Restricted => {
                format!(
                    "restricted to {}",
                    Vec::from_iter(policy.allow.iter().map(ToString::to_string)).join(", ")
                )
            }
            Network::Bridge => "bridge (all but the host's loopback)".into(),
            Network::Host => "host (unrestricted)".to_owned(),
        }];
        network.extend(policy.host_ports.iter().map(|port| format!("reaches the host's port {port}")));
        network.extend(policy.publish.iter().map(|port| format!("publishes {port}")));
        let place = match self.workspace() {
            WorkspaceMode::None => String::new(),
            _ => format!("at {WORKSPACE_PATH}, "),
        };
        let start = policy.workdir.as_ref().map(|path| format!(" It starts in {}.", path.display()));
        let summary = format!(
            "Image: {}. Back end: {}. Limits: {}. Network: {}. Project: {place}{}.{}",
            self.image.text,
            policy.backend,
            Vec::from_iter(limits.into_iter().flatten()).join(", "),
            network.join("; "),
            crate::compare::project_access(self.workspace()),
            start.unwrap_or_default(),
        );
        escaped(&summary).to_string()
    }
}

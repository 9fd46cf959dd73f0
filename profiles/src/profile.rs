//! A profile: one layer of settings, from a TOML file or from the flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use serde::de::{self, Deserializer};

use crate::document::{list, parse_toml, read_text};
use crate::{
    Backend, Capability, Count, Cpus, EnvVar, Image, Network, Pattern, Port, Publish, Rule, Share, Size,
    Timeout, Tmpfs, User, WorkspaceMode,
};

const BUILT_IN: [(&str, &str); 3] = [
    ("default", include_str!(concat!(env!("OUT_DIR"), "/default.json"))),
    ("strict", include_str!(concat!(env!("OUT_DIR"), "/strict.json"))),
    ("build", include_str!(concat!(env!("OUT_DIR"), "/build.json"))),
];

/// Each key has the name and the syntax of its flag.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    /// A built-in profile to apply first.
    pub extends: Option<String>,
    pub backend: Option<Backend>,
    pub image: Option<Image>,
    pub workspace: Option<WorkspaceMode>,
    #[serde(deserialize_with = "list")]
    pub mount: Vec<Share>,
    #[serde(deserialize_with = "list")]
    pub tmpfs: Vec<Tmpfs>,
    pub read_only: Option<bool>,
    #[serde(deserialize_with = "list")]
    pub env: Vec<EnvVar>,
    pub user: Option<User>,
    #[serde(deserialize_with = "list")]
    pub cap_add: Vec<Capability>,
    pub seccomp: Option<PathBuf>,
    #[serde(deserialize_with = "list")]
    pub device: Vec<PathBuf>,
    pub memory: Option<Size>,
    pub cpus: Option<Cpus>,
    pub pids: Option<Count>,
    pub timeout: Option<Timeout>,
    pub net: Option<Network>,
    #[serde(deserialize_with = "list")]
    pub allow: Vec<Rule>,
    #[serde(deserialize_with = "list")]
    pub allow_host_port: Vec<Port>,
    #[serde(deserialize_with = "list")]
    pub publish: Vec<Publish>,
    pub net_log: Option<PathBuf>,
    /// What each `@NAME` in `allow` stands for.
    pub sets: BTreeMap<String, Vec<Pattern>>,
    pub workdir: Option<PathBuf>,
    pub entrypoint: Option<PathBuf>,
    #[serde(deserialize_with = "list")]
    pub with: Vec<String>,
    pub fetch_packages: Option<bool>,
    #[serde(deserialize_with = "patterns")]
    pub protect: Vec<String>,
    pub git_data: Vec<String>,
    pub host: HostImage,
    /// In a project's `aio.toml`, its pins of the catalogue's definitions, which aio-mcp reads.
    pub catalog: BTreeMap<String, de::IgnoredAny>,
}

/// What the `host` image shows of the machine. The default profile explains each list.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct HostImage {
    pub system: Vec<PathBuf>,
    pub toolchains: Vec<String>,
    pub credentials: Vec<String>,
    pub env: Vec<EnvVar>,
    pub git_config: Vec<String>,
}

impl Profile {
    pub fn built_in(name: &str) -> Result<Self> {
        match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((_, json)) => serde_json::from_str(json).map_err(|error| Error::new(error.to_string())),
            None => fail!("{name:?} is not a built-in profile; those are default, strict and build"),
        }
    }

    pub fn built_in_sets() -> Result<BTreeMap<String, Vec<Pattern>>> {
        let json = include_str!(concat!(env!("OUT_DIR"), "/sets.json"));
        serde_json::from_str(json).map_err(|error| Error::new(error.to_string()))
    }

    /// The text of the file called `name`, unless that stands for a built-in profile.
    pub fn read(name: &Path) -> Result<Option<String>> {
        let is_word = name.extension().is_none() && name.parent() == Some(Path::new(""));
        let is_built_in = BUILT_IN.iter().any(|(known, _)| name == Path::new(known));
        (!is_built_in && (!is_word || name.exists())).then(|| read_text(name)).transpose()
    }

    /// The profile called `name`, given what [`read`](Self::read) found.
    pub fn load(name: &Path, text: Option<&str>, cwd: &Path, home: &Path) -> Result<Self> {
        match text {
            Some(text) => Self::from_file(text, &cwd.join(name), home),
            None => Self::built_in(&name.to_string_lossy()),
        }
    }

    /// Parses the `text` of the file at `path`. Its relative paths start from that file's folder.
    pub fn from_file(text: &str, path: &Path, home: &Path) -> Result<Self> {
        let mut profile: Self = parse_toml(text).context(|| escaped(path).to_string())?;
        if let Some(name) = &profile.extends {
            Self::built_in(name).context(|| format!("{}: extends", escaped(path)))?;
        }
        profile.anchor(path.parent().unwrap_or(path), home);
        Ok(profile)
    }

    /// Every path on the host that the profile names, apart from patterns.
    pub fn host_paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let image = self.image.iter_mut().filter_map(|image| match image {
            Image::Host => None,
            Image::Dir(path) | Image::Named { folder: path, .. } => Some(path),
        });
        image
            .chain(self.mount.iter_mut().map(|share| &mut share.host))
            .chain(&mut self.seccomp)
            .chain(&mut self.device)
            .chain(&mut self.net_log)
            .chain(&mut self.host.system)
    }

    /// Makes host paths start from `base`, and `~` mean `home`.
    pub fn anchor(&mut self, base: &Path, home: &Path) {
        for path in self.host_paths() {
            *path = path.strip_prefix("~").map_or_else(|_| base.join(&path), |rest| home.join(rest));
        }
    }
}

/// Reads patterns as ignore files and shells spell them. One that could match nothing is an error.
fn patterns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let plain = |text: String| {
        let pattern = text
            .trim()
            .trim_start_matches("./")
            .trim_start_matches("**/")
            .trim_end_matches("/**")
            .trim_end_matches('/');
        let is_name = |part: &str| {
            !matches!(part, "" | "." | ".." | "~")
                && part.matches('*').count() <= 1
                && !part.contains(['?', '[', '{'])
        };
        let expected = || {
            de::Error::custom(format!(
                "{text:?}: expected a name or a relative path in the project, with at most one * in each part"
            ))
        };
        pattern.split('/').all(is_name).then(|| pattern.to_owned()).ok_or_else(expected)
    };
    list(deserializer)?.into_iter().map(plain).collect()
}

//! What a sandbox was first started with, and starts with ever after.
//!
//! The files that set its policy are kept by content, and the host paths that it shares by where they led. So
//! nothing that it writes, to a share or by an apply, can widen it at its next start.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use aio_profiles::{Image, Policy, matches};
use aio_sys::state::replace_file;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result, fail};
use serde::{Deserialize, Serialize};

use super::{Reach, Sandbox};
use crate::image;
use crate::paths::real_or_future;
use crate::project::Project;
use crate::run::Run;
use crate::trust::Adopted;

const FILE: &str = "settings";
const SECCOMP: &str = "seccomp.json";
const FORMAT: u32 = 1;
/// Besides those that the policy names, these shape what the sandbox sees.
const VARIABLES: [&str; 4] = ["HOME", "SHELL", "USER", "XDG_CONFIG_HOME"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    format: u32,
    /// The command line after `start`.
    #[serde(with = "exact::list")]
    pub arguments: Vec<OsString>,
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    /// The text of `--profile FILE`.
    pub profile: Option<String>,
    pub project_profile: Option<Adopted>,
    seccomp: Option<String>,
    /// The patterns of the variables that are kept, and those that were set, as `NAME=VALUE`.
    variables: Vec<String>,
    #[serde(with = "exact::list")]
    environment: Vec<OsString>,
    /// The project's folders. Empty for none.
    #[serde(with = "exact::list")]
    pub project: Vec<PathBuf>,
    /// The other host paths that the policy names, without links.
    #[serde(with = "exact::list")]
    shared: Vec<PathBuf>,
    /// A stored image's digest.
    pub image: Option<String>,
    pub image_folder: Option<String>,
    /// The ids inside.
    pub user: (u32, u32),
    /// In place of the policy's, which it starts as.
    pub reach: Reach,
    /// It publishes no port.
    pub is_fork: bool,
}

fn named_paths(policy: &Policy) -> impl Iterator<Item = &PathBuf> {
    policy.mounts.iter().map(|share| &share.host).chain(&policy.devices).chain(&policy.host.system)
}

fn shared_paths(policy: &Policy) -> Vec<PathBuf> {
    named_paths(policy).map(|path| real_or_future(path)).collect()
}

fn moved(sandbox: &Sandbox<'_>, before: Option<&PathBuf>, now: Option<&PathBuf>) -> Error {
    let [before, now] =
        [before, now].map(|path| path.map_or("nothing".into(), |path| escaped(path).to_string()));
    Error::new(format!("{}: it shared {before}, and would now share {now}", sandbox.cannot("start")))
        .with_remedy("put that back as it was, or start a sandbox of another name")
}

impl Settings {
    /// Adds what follows from the policy.
    pub(super) fn complete(&mut self, run: &Run<'_>, image: Option<&image::Image>) -> Result<()> {
        let (policy, project, identity) = (run.policy, run.project, run.identity(image)?);
        self.user = (identity.uid, identity.gid);
        if let Some(image::Files::Folder(_, real)) = image.map(|image| &image.files) {
            let Some(path) = real.to_str() else {
                fail!("the image's path, {}, is not UTF-8", escaped(real))
            };
            self.image_folder = Some(path.into());
        }
        let passed = policy.env.iter().chain(&policy.host.env).filter(|variable| variable.value.is_none());
        let paths = policy.host.toolchains.iter().chain(&policy.host.credentials);
        let in_paths = paths.filter_map(|path| path.strip_prefix('$')?.split('/').next());
        let names = passed.map(|variable| variable.name.as_str()).chain(in_paths).chain(VARIABLES);
        self.variables = names.map(Into::into).collect();
        self.variables.sort();
        self.variables.dedup();
        let kept = std::env::vars_os().filter(|(name, _)| self.keeps(name));
        self.environment = kept.map(|(name, value)| [name, value].join("=".as_ref())).collect();
        self.seccomp = policy.seccomp.as_deref().map(aio_profiles::read_text).transpose()?;
        self.project = project.iter().flat_map(|project| project.parts()).map(Into::into).collect();
        self.shared = shared_paths(policy);
        self.reach = Reach { rules: policy.allow.clone(), host_ports: policy.host_ports.clone() };
        self.format = FORMAT;
        Ok(())
    }

    /// What differs. Of the variables, only those that the user has named count, since terminals differ in the others.
    pub(super) fn difference(&self, other: &Self, policy: &Policy) -> Option<String> {
        let [own, others] = [self, other].map(|one| BTreeSet::from_iter(&one.environment));
        let names = own
            .symmetric_difference(&others)
            .filter_map(|pair| pair.as_bytes().split(|byte| *byte == b'=').next());
        let given = &policy.env[policy.default_env_count..];
        let mut names = names.filter(|name| given.iter().any(|variable| matches(&variable.name, name)));
        let parts = [
            ("the options", self.arguments == other.arguments),
            ("aio.toml or its trust", self.project_profile == other.project_profile),
            ("the profile", self.profile == other.profile && self.seccomp == other.seccomp),
            ("the folders", self.project == other.project && self.shared == other.shared),
        ];
        let part = parts.into_iter().find(|(_, is_same)| !is_same).map(|(part, _)| part.into());
        part.or_else(|| names.next().map(|name| format!("the value of {}", name.escape_ascii())))
    }

    /// A path that both policies name must lead where it did. `old` is the policy of these settings.
    pub(super) fn check_links(&self, sandbox: &Sandbox<'_>, old: &Policy, new: &Policy) -> Result<()> {
        let mut kept = named_paths(old)
            .zip(&self.shared)
            .filter(|(path, _)| named_paths(new).any(|named| named == *path));
        kept.try_for_each(|(path, before)| match real_or_future(path) {
            now if now == *before => Ok(()),
            now => Err(moved(sandbox, Some(before), Some(&now))),
        })
    }

    fn keeps(&self, name: &OsStr) -> bool {
        self.variables.iter().any(|pattern| matches(pattern, name.as_bytes()))
    }

    /// The other variables, such as a proxy's address, are those of whoever starts it.
    pub(super) fn set_environment(&self, supervisor: &mut Command) {
        for (name, _) in std::env::vars_os().filter(|(name, _)| self.keeps(name)) {
            supervisor.env_remove(name);
        }
        let pairs = self.environment.iter().map(|pair| pair.as_bytes().splitn(2, |byte| *byte == b'='));
        let pairs = pairs.map(|halves| halves.map(OsStr::from_bytes));
        supervisor.envs(pairs.filter_map(|mut halves| halves.next().zip(halves.next())));
    }

    /// Makes a policy that was resolved anew the one of the first start, or fails.
    pub(super) fn pin(
        &self,
        sandbox: &Sandbox<'_>,
        policy: &mut Policy,
        project: Option<&Project>,
    ) -> Result<()> {
        let parts: Vec<_> = project.iter().flat_map(|project| project.parts()).map(PathBuf::from).collect();
        let (before, now) =
            ([&self.project[..], &self.shared].concat(), [parts, shared_paths(policy)].concat());
        if let Some(at) = (0..before.len().max(now.len())).find(|at| before.get(*at) != now.get(*at)) {
            return Err(moved(sandbox, before.get(at), now.get(at)));
        }
        self.reach.put_in(policy);
        if self.is_fork {
            policy.publish.clear();
        }
        self.pin_image(sandbox, policy)?;
        if let Some(text) = &self.seccomp {
            fs::write(policy.seccomp.insert(sandbox.folder.join(SECCOMP)), text)
                .context(|| sandbox.cannot("start"))?;
        }
        Ok(())
    }

    pub(super) fn pin_image(&self, sandbox: &Sandbox<'_>, policy: &mut Policy) -> Result<()> {
        policy.image = match (&self.image, &self.image_folder) {
            (Some(digest), _) => Image::Named { name: digest.clone(), folder: PathBuf::new() },
            (_, Some(folder)) if real_or_future(folder.as_ref()) == Path::new(folder) => {
                Image::Dir(folder.into())
            }
            (_, Some(folder)) => {
                fail!("{}: a link now leads to its image, {folder}", sandbox.cannot("start"))
            }
            (None, None) => Image::Host,
        };
        Ok(())
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let text = serde_json::to_vec(self).map_err(|error| Error::new(error.to_string()))?;
        replace_file(&folder.join(FILE), &text)
    }
}

impl Sandbox<'_> {
    pub fn settings(&self) -> Result<Settings> {
        let bytes = fs::read(self.folder.join(FILE)).context(|| self.cannot("read the settings of"))?;
        let settings =
            serde_json::from_slice(&bytes).ok().filter(|settings: &Settings| settings.format == FORMAT);
        settings.ok_or_else(|| {
            Error::new(format!("the settings of {} are damaged, or a newer aio-run wrote them", self.name))
                .with_remedy("its changes can still be applied, and \"aio-run remove\" drops it")
        })
    }
}

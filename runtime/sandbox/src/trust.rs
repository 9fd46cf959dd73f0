//! A project's own `aio.toml`, and the record of the user's trust in it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aio_profiles::{MAX_FILE_BYTES, Policy, Profile};
use aio_sys::state::replace_file;
use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::caller::Caller;
use crate::paths::{self, if_exists};
use crate::project::Project;

const FOLDER: &str = "trust";

pub struct ProjectProfile {
    pub path: PathBuf,
    text: String,
    profile: Profile,
}

/// A project's profile as a named sandbox found it at its first start, and keeps it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    #[serde(with = "aio_sys::text::exact")]
    path: PathBuf,
    text: String,
    is_trusted: bool,
}

impl Adopted {
    pub fn apply(&self, policy: &mut Policy, caller: &Caller) -> Result<()> {
        let profile = Profile::from_file(&self.text, &self.path, &caller.home)?;
        if self.is_trusted { policy.apply(profile) } else { policy.tighten(profile).map(drop) }
    }
}

impl ProjectProfile {
    /// Reads the host's copy: one that a sandbox wrote has no effect until it is applied.
    pub fn read(project: &Project, caller: &Caller) -> Result<Option<Self>> {
        let path = project.root.join("aio.toml");
        // Within the project only, or an error could quote any file that a link names.
        let bytes = rustix::fs::lstat(&path)
            .map_err(io::Error::from)
            .and_then(|_| aio_sys::Root::open(&project.root)?.read(Path::new("aio.toml"), MAX_FILE_BYTES));
        let text = if_exists(bytes.and_then(|bytes| io::read_to_string(bytes.as_slice())));
        let Some(text) = text.context(|| format!("cannot read {}", escaped(&path)))? else { return Ok(None) };
        Ok(Some(Self { profile: Profile::from_file(&text, &path, &caller.home)?, path, text }))
    }

    /// Layers it on `policy`, in full if it is trusted and `may_widen`. Returns a notice of what was left out.
    pub fn apply(self, policy: &mut Policy, caller: &Caller, may_widen: bool) -> Result<Option<String>> {
        let mut tightened = policy.clone();
        let wider = tightened.tighten(self.profile.clone())?.join(", ");
        let record = if wider.is_empty() { Vec::new() } else { paths::read_small(self.record(caller)) };
        let advice = match record.as_slice() {
            _ if !may_widen => "with --profile it can only tighten",
            [] => "read the file, then run \"aio-run trust\"",
            sealed if sealed == self.seal().as_bytes() => return policy.apply(self.profile).map(|()| None),
            _ => "it has changed since you trusted it, so read it and run \"aio-run trust\" again",
        };
        *policy = tightened;
        Ok((!wider.is_empty())
            .then(|| format!("ignoring {wider} in aio.toml, which would widen the sandbox; {advice}")))
    }

    /// What [`apply`](Self::apply) would do now, for doing it again later.
    pub fn adopt(&self, caller: &Caller, may_widen: bool) -> Adopted {
        let is_trusted = may_widen && paths::read_small(self.record(caller)) == self.seal().as_bytes();
        Adopted { path: self.path.clone(), text: self.text.clone(), is_trusted }
    }

    /// Records it as trusted, as it is now. Returns the keys that this puts into effect.
    pub fn trust(&self, caller: &Caller) -> Result<Vec<&'static str>> {
        caller.state.create(FOLDER)?;
        replace_file(&self.record(caller), self.seal().as_bytes())?;
        Policy::new()?.tighten(self.profile.clone())
    }

    /// Returns whether the project was trusted.
    pub fn revoke(project: &Project, caller: &Caller) -> Result<bool> {
        let removed = if_exists(fs::remove_file(record_of(&project.root.join("aio.toml"), caller)));
        removed.map(|removed| removed.is_some()).context(|| "cannot remove the record of trust")
    }

    fn record(&self, caller: &Caller) -> PathBuf {
        record_of(&self.path, caller)
    }

    /// Covers the text, where each of its paths leads, and the seccomp profile that it names.
    fn seal(&self) -> String {
        let mut covered = paths::digest(self.text.as_bytes()).into_bytes();
        for path in self.profile.clone().host_paths() {
            covered.extend(paths::real_or_future(path).as_os_str().as_bytes().iter().chain(b"\0"));
        }
        if let Some(filter) = &self.profile.seccomp {
            covered.extend(paths::read_untrusted(filter, MAX_FILE_BYTES).unwrap_or_default());
        }
        format!("1 {}\n", paths::digest(&covered))
    }
}

fn record_of(profile: &Path, caller: &Caller) -> PathBuf {
    caller.state.path().join(FOLDER).join(paths::digest(profile.as_os_str().as_bytes()))
}

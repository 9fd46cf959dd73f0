//! Where the host's own package managers get their packages, and how to tell those in the sandbox.

pub(crate) mod apt;
mod cargo;
mod npm;
pub(crate) mod pip;

use std::path::{Path, PathBuf};

use aio_net::url::Url;
use aio_profiles::{Hosts, MAX_FILE_BYTES, Pattern, Policy, Ports, Rule};
use aio_sys::Result;

use crate::caller::Caller;
use crate::paths;
use crate::project::Project;

/// Reads the user's configuration, and none that the project could have supplied.
pub struct HostFiles<'a> {
    caller: &'a Caller,
    project: Option<Project>,
}

#[derive(Default)]
pub struct Client {
    /// URLs, without credentials.
    pub indexes: Vec<String>,
    /// The built-in hosts whose names contain this are not used. Empty for all of them.
    pub replaces: Option<String>,
    pub variables: Vec<(String, String)>,
    /// Paths in the sandbox, and their content.
    pub files: Vec<(PathBuf, String)>,
    pub apt: Option<apt::Mirrors>,
}

impl<'a> HostFiles<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        Self { caller, project: Project::find(caller).ok() }
    }

    pub fn read(&self, path: &Path) -> Option<String> {
        let (real, _) = paths::real(path).ok()?;
        let mut parts = self.project.iter().flat_map(Project::parts);
        if parts.any(|part| real.starts_with(part) || path.starts_with(part)) {
            return None;
        }
        Some(String::from_utf8_lossy(&paths::read_untrusted(&real, MAX_FILE_BYTES).ok()?).into_owned())
    }

    fn read_each(&self, patterns: &[&str]) -> Vec<String> {
        patterns.iter().filter_map(|pattern| self.read(&self.caller.expand(pattern)?)).collect()
    }
}

/// The clients that the policy's sets follow.
pub fn of(caller: &Caller, policy: &Policy) -> Result<Vec<Client>> {
    let names = policy.allow.iter().filter_map(|rule| match rule {
        Rule::Set(name) if !policy.sets.contains_key(name) => Some(name),
        _ => None,
    });
    names.filter_map(|name| Client::read(name, &HostFiles::new(caller)).transpose()).collect()
}

/// The host and the port of an index. `None` for a folder, or whatever else takes no connection.
fn pattern_of(url: &str) -> Option<Pattern> {
    let url = Url::split(url);
    let ports = match url.scheme.rsplit('+').next()?.to_ascii_lowercase().as_str() {
        // One often redirects to the other, but a port of the loopback would be taken from the sandbox.
        "http" if is_loopback(&url) => Ports::one(80),
        "https" if is_loopback(&url) => Ports::one(443),
        "http" | "https" => Ports::Web,
        "ssh" => Ports::one(22),
        "git" => Ports::one(9418),
        _ => return None,
    };
    url.pattern(ports)
}

fn is_loopback(url: &Url<'_>) -> bool {
    url.pattern(Ports::Web).is_some_and(|pattern| match pattern.hosts {
        Hosts::Range(range) => range.addr().is_loopback(),
        Hosts::Name(name) | Hosts::Below(name) => &*name == "localhost",
    })
}

impl Client {
    /// `None` for a set that follows no client.
    pub fn read(set: &str, files: &HostFiles<'_>) -> Result<Option<Self>> {
        Ok(match set {
            "pip" => Some(pip::client(files)),
            "npm" => Some(npm::client(files)),
            "cargo" => Some(cargo::client(files)?),
            "apt" => Some(apt::client(files)),
            _ => None,
        })
    }

    /// Those of `defaults` that are in use, and the other hosts that are configured.
    pub fn members(&self, mut defaults: Vec<Pattern>) -> (Vec<Pattern>, Vec<Pattern>) {
        let mut configured: Vec<_> = self.indexes.iter().filter_map(|url| pattern_of(url)).collect();
        let count = configured.len();
        configured.retain(|pattern| !defaults.contains(pattern));
        // A default index that is written out still needs its companions, and is still a public name.
        if let Some(word) = self.replaces.as_ref().filter(|_| configured.len() == count) {
            defaults.retain(|pattern| !pattern.to_string().contains(word));
        }
        configured.dedup();
        (defaults, configured)
    }

    /// Returns `url` as the sandbox may see it, unless it is no index on the network.
    pub fn add_index(&mut self, url: &str) -> Option<String> {
        let parts = Url::split(url);
        // An @ after the host may be the end of a password with a slash in it.
        let is_ambiguous = parts.rest.replace("/@", "").contains('@');
        let url = Some(parts.without_secrets()).filter(|url| !is_ambiguous && pattern_of(url).is_some())?;
        self.indexes.push(url.clone());
        Some(url)
    }

    /// A company's index often has an authority of its own. A key in the same file stays out.
    fn pass_certificates(&mut self, files: &HostFiles<'_>, on_host: &str, variable: &str, inside: &str) {
        const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
        const END: &str = "-----END CERTIFICATE-----";
        let text = files.read_each(&[on_host]).concat();
        let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
        let certificates: String = bodies.map(|body| format!("{BEGIN}{body}{END}\n")).collect();
        if !certificates.is_empty() {
            self.set(&[variable], inside);
            self.files.push((inside.into(), certificates));
        }
    }

    fn set(&mut self, names: &[&str], value: &str) {
        let names = names.iter().filter(|_| !value.is_empty());
        self.variables.extend(names.map(|name| ((*name).into(), value.into())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_loses_its_credentials_and_gives_one_host() {
        for (url, passed, host) in [
            ("https://u:secret@i.test/simple?token=secret", "https://i.test/simple", "i.test"),
            ("sparse+http://u:se@cret@[::1]:81/", "sparse+http://[::1]:81/", "[::1]:81"),
            ("ssh://git@i.test/index", "ssh://i.test/index", "i.test:22"),
            ("http://localhost/@scope", "http://localhost/@scope", "localhost:80"),
        ] {
            assert_eq!(Client::default().add_index(url).unwrap(), passed);
            assert_eq!(pattern_of(passed).unwrap().to_string(), host);
        }
        for url in [
            "",
            "/srv/wheels",
            "file:///srv",
            "https://*.test/",
            "https://i.test:*/",
            "https://u:1/secret@i.test",
        ] {
            assert_eq!(Client::default().add_index(url), None, "{url}");
        }
    }
}

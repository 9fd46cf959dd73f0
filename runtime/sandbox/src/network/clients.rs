//! Where the host's own package managers get their packages, and how to tell those in the sandbox.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use aio_net::url::Url;
use aio_profiles::{Hosts, MAX_FILE_BYTES, Pattern, Policy, Ports, Rule};
use aio_sys::{Error, Result};

use super::apt;
use crate::caller::Caller;
use crate::paths;
use crate::project::Project;

/// Later ones override earlier ones.
const PIP_FILES: [&str; 6] = [
    "/etc/xdg/pip/pip.conf",
    "/etc/pip.conf",
    "~/.pip/pip.conf",
    "~/.config/pip/pip.conf",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "$PIP_CONFIG_FILE",
];
const NPM_FILES: [&str; 8] = [
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "$NPM_CONFIG_GLOBALCONFIG",
    "$npm_config_globalconfig",
    "~/.npmrc",
    "$NPM_CONFIG_USERCONFIG",
    "$npm_config_userconfig",
];
/// Shells drop the variables that would name a scope's registry.
const NPM_SETTINGS: &str = "/run/aio-npmrc";
const NPM_CERTIFICATES: &str = "/run/aio-npm-ca.pem";
const PIP_CERTIFICATES: &str = "/run/aio-pip-ca.pem";
/// Cargo reads it from every folder below.
const CARGO_SETTINGS: &str = "/.cargo/config.toml";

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
            "pip" => Some(pip(files)),
            "npm" => Some(npm(files)),
            "cargo" => Some(cargo(files)?),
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

/// pip's settings by section and key. An indented line continues a value.
fn read_ini(text: &str, settings: &mut BTreeMap<(String, String), String>) {
    let (mut section, mut last) = (String::new(), None);
    for line in
        text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';']))
    {
        let indent = line.len() - line.trim_start().len();
        if let Some(value) =
            last.as_ref().filter(|(_, own)| indent > *own).and_then(|(key, _)| settings.get_mut(key))
        {
            value.extend([" ", line.trim()]);
        } else if let Some(name) = line.trim().strip_prefix('[') {
            (section, last) = (name.trim_end_matches(']').into(), None);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = (section.clone(), key.trim().to_ascii_lowercase().replace('_', "-"));
            settings.insert(key.clone(), value.trim().into());
            last = Some((key, indent));
        }
    }
}

fn pip(files: &HostFiles<'_>) -> Client {
    let (mut settings, mut client) = (BTreeMap::new(), Client::default());
    if env::var_os("PIP_CONFIG_FILE").is_none_or(|file| file != "/dev/null") {
        files.read_each(&PIP_FILES).iter().for_each(|text| read_ini(text, &mut settings));
    }
    let setting = |key: &str| {
        let variable = env::var(format!("PIP_{}", key.to_ascii_uppercase().replace('-', "_"))).ok();
        let in_section = |section: &str| settings.get(&(section.into(), key.into())).cloned();
        let found = variable.filter(|value| !value.is_empty()).or_else(|| in_section("install"));
        found.or_else(|| in_section("global")).unwrap_or_default()
    };
    let of_uv =
        ["UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().find_map(|name| client.add_index(&env::var(name).ok()?));
    let index = client.add_index(&setting("index-url"));
    client.replaces = index.as_ref().map(|_| String::new());
    client.set(&["PIP_INDEX_URL"], index.as_deref().unwrap_or_default());
    client.set(&["UV_DEFAULT_INDEX"], &of_uv.or(index).unwrap_or_default());
    for (key, names) in [
        ("extra-index-url", &["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"][..]),
        ("find-links", &["PIP_FIND_LINKS"]),
    ] {
        let urls: Vec<_> = setting(key).split_whitespace().filter_map(|url| client.add_index(url)).collect();
        client.set(names, &urls.join(" "));
    }
    client.set(&["PIP_TRUSTED_HOST"], setting("trusted-host").trim());
    client.pass_certificates(files, &setting("cert"), "PIP_CERT", PIP_CERTIFICATES);
    client
}

fn npm(files: &HostFiles<'_>) -> Client {
    let texts = files.read_each(&NPM_FILES);
    let of_files = texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
    let of_files = of_files.map(|(key, value)| {
        let value = value.trim();
        let quoted = value.strip_prefix(['"', '\'']).and_then(|rest| rest.split(['"', '\'']).next());
        (key.trim().to_owned(), quoted.or(value.split([';', '#']).next()).unwrap_or(value).trim().into())
    });
    // Only these are read, so that no other variable's value is copied.
    let of_variables = aio_sys::process::variable_names().into_iter().filter_map(|name| {
        let key = name.to_str()?.to_ascii_lowercase().strip_prefix("npm_config_")?.to_owned();
        (key.ends_with("registry") || key == "cafile").then(|| Some((key, env::var(&name).ok()?)))?
    });
    let (mut client, mut scopes) = (Client::default(), String::new());
    for (key, value) in of_files.chain(of_variables).collect::<BTreeMap<String, String>>() {
        if key == "cafile" {
            client.pass_certificates(files, &value, "npm_config_cafile", NPM_CERTIFICATES);
        }
        let is_scope = key.starts_with('@') && key.ends_with(":registry");
        match (is_scope || key == "registry").then(|| client.add_index(&value)).flatten() {
            Some(url) if is_scope => scopes += &format!("{key}={url}\n"),
            Some(url) => {
                client.replaces = Some(String::new());
                client
                    .set(&["npm_config_registry", "YARN_NPM_REGISTRY_SERVER", "COREPACK_NPM_REGISTRY"], &url);
            }
            None => {}
        }
    }
    if !scopes.is_empty() {
        client.set(&["npm_config_globalconfig"], NPM_SETTINGS);
        client.files.push((NPM_SETTINGS.into(), scopes));
    }
    client
}

fn cargo(files: &HostFiles<'_>) -> Result<Client> {
    let home = files.caller.expand("$CARGO_HOME").unwrap_or_else(|| files.caller.home.join(".cargo"));
    let text =
        ["config", "config.toml"].iter().find_map(|name| files.read(&home.join(name))).unwrap_or_default();
    // The parser's message would quote the file, which can hold tokens.
    let settings: toml::Table = text.parse().map_err(|_| {
        Error::new("--allow @cargo: Cargo's configuration is not valid TOML")
            .with_remedy("\"cargo fetch\" says where")
    })?;
    let (mut client, mut passed) = (Client::default(), toml::Table::new());
    for (table, url_key) in [("source", "registry"), ("registries", "index")] {
        let mut kept = toml::Table::new();
        for (name, entry) in settings.get(table).and_then(toml::Value::as_table).into_iter().flatten() {
            let text = |key: &str| entry.get(key).and_then(toml::Value::as_str);
            let url = text(url_key).and_then(|url| client.add_index(url)).map(|url| (url_key, url));
            let replacement = text("replace-with").map(|name| ("replace-with", name.to_owned()));
            let fields: toml::Table =
                url.into_iter().chain(replacement).map(|(key, value)| (key.into(), value.into())).collect();
            kept.extend((!fields.is_empty()).then(|| (name.clone(), fields.into())));
        }
        passed.insert(table.into(), kept.into());
    }
    for name in aio_sys::process::variable_names().into_iter().filter_map(|name| name.into_string().ok()) {
        if name.starts_with("CARGO_REGISTRIES_")
            && name.ends_with("_INDEX")
            && let Some(url) = env::var(&name).ok().and_then(|url| client.add_index(&url))
        {
            client.set(&[&name], &url);
        }
    }
    let replacement =
        passed["source"].get("crates-io").and_then(|source| source.get("replace-with")?.as_str());
    let is_remote = |name| passed.values().any(|table| table.get(name).is_some());
    client.replaces = replacement.filter(|name| is_remote(*name)).map(|_| String::new());
    if !client.indexes.is_empty() && replacement.is_none_or(is_remote) {
        client.files.push((CARGO_SETTINGS.into(), passed.to_string()));
    }
    Ok(client)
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

    #[test]
    fn a_value_of_pip_goes_on_over_indented_lines() {
        let mut settings = BTreeMap::new();
        read_ini(
            "[global]\n  Extra_Index_URL =\n    http://a\n# x\n    http://b\n  timeout: 5",
            &mut settings,
        );
        assert_eq!(settings.into_values().collect::<Vec<_>>(), [" http://a http://b", "5"]);
    }
}

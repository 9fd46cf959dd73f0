//! A registry's credentials, from Docker's `config.json` and the helpers that it names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use aio_sys::paths::if_exists;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;

use super::HUB;

/// What `docker login` files Docker Hub under.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// For `config.json`, and for a helper's answer.
const MAX_BYTES: u64 = 4 << 20;
/// Time enough to unlock a key ring.
const HELPER_PATIENCE: Duration = Duration::from_secs(120);

/// It has no `Debug`, so that no message can hold it.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Password {
        user: String,
        password: String,
    },
    /// Traded for tokens at the realm.
    Identity(String),
    /// Sent to the registry as it is.
    Token(String),
}

pub struct Credentials {
    pub secret: Option<Secret>,
    /// Where it came from, or why there is none. It ends the message of a refusal.
    pub account: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    auths: Option<BTreeMap<String, Entry>>,
    creds_store: Option<String>,
    cred_helpers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

impl Credentials {
    pub fn find(registry: &str) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let Some(folder) = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")))
        else {
            return Ok(Self { secret: None, account: "neither DOCKER_CONFIG nor HOME is set".into() });
        };
        let path = folder.join("config.json");
        let cannot = || format!("cannot use {}", escaped(&path));
        let config = Config::read(&path).context(cannot)?;
        let mut account = format!("{} has no credentials for it", escaped(&path));
        if let Some(helper) = config.helper_for(registry) {
            let program = format!("docker-credential-{helper}");
            match ask_helper(&program, if registry == HUB { HUB_KEY } else { registry }) {
                Ok(None) => account = format!("{program} has no credentials for it"),
                Ok(secret) => {
                    return Ok(Self { secret, account: format!("the credentials are from {program}") });
                }
                // A public image needs no helper, so the fault only matters if the registry refuses.
                Err(error) => account = error.to_string(),
            }
        }
        let secret =
            entry_for(&config.auths, registry).map(Entry::secret).transpose().context(cannot)?.flatten();
        if secret.is_some() {
            account = format!("the credentials are from {}", escaped(&path));
        }
        Ok(Self { secret, account })
    }
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        let mut text = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut text));
        if if_exists(read).context(|| "reading it failed")?.is_some_and(|size| size as u64 > MAX_BYTES) {
            fail!("it is larger than the limit of {MAX_BYTES} bytes");
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        if text.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        // The parser's own message quotes the value.
        serde_json::from_slice(text).map_err(|error| {
            Error::new(format!("it is not valid at line {}, column {}", error.line(), error.column()))
        })
    }

    fn helper_for(&self, registry: &str) -> Option<&String> {
        entry_for(&self.cred_helpers, registry).or(self.creds_store.as_ref()).filter(|name| !name.is_empty())
    }
}

/// A key can be a whole URL, and Docker Hub has three names.
fn entry_for<'a, T>(entries: &'a Option<BTreeMap<String, T>>, registry: &str) -> Option<&'a T> {
    let names_it = |key: &str| {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
        host.eq_ignore_ascii_case(registry)
            || registry == HUB && ["index.docker.io", "registry-1.docker.io"].contains(&host)
    };
    let entries = entries.as_ref()?;
    let exact = entries.get(if registry == HUB { HUB_KEY } else { registry });
    exact.or_else(|| entries.iter().find(|(key, _)| names_it(key)).map(|(_, entry)| entry))
}

impl Entry {
    fn secret(&self) -> Result<Option<Secret>> {
        let given = |field: &Option<String>| field.clone().filter(|value| !value.is_empty());
        let token = given(&self.registrytoken).map(Secret::Token);
        if let Some(secret) = token.or_else(|| given(&self.identitytoken).map(Secret::Identity)) {
            return Ok(Some(secret));
        }
        let Some(auth) = given(&self.auth) else {
            let pair = given(&self.username).zip(given(&self.password));
            return Ok(pair.map(|(user, password)| Secret::Password { user, password }));
        };
        let decoded = STANDARD_PAD_INDIFFERENT.decode(auth.split_whitespace().collect::<String>());
        let decoded = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        // `echo user:password | base64` leaves a newline.
        match decoded.trim_end_matches(['\r', '\n']).split_once(':') {
            Some((user, password)) => {
                Ok(Some(Secret::Password { user: user.into(), password: password.into() }))
            }
            None => fail!("its \"auth\" is not USER:PASSWORD in base64"),
        }
    }
}

/// A helper's output never reaches a message.
fn ask_helper(program: &str, server: &str) -> Result<Option<Secret>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        #[serde(default)]
        username: String,
        secret: String,
    }

    if program.contains('/') {
        fail!("{program} is not the name of a program");
    }
    let mut child =
        match Command::new(program).arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => fail!("{program} is not on PATH"),
            started => started.context(|| format!("cannot run {program}"))?,
        };
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
    // A helper may answer without reading.
    let _ = input.write_all(server.as_bytes());
    drop(input);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut text = Vec::new();
        let _ = output.take(MAX_BYTES).read_to_end(&mut text);
        sender.send(text)
    });
    let text = receiver.recv_timeout(HELPER_PATIENCE);
    let _ = child.kill();
    let _ = child.wait();
    let Ok(text) = text else { fail!("{program} gave no answer within {} s", HELPER_PATIENCE.as_secs()) };
    match serde_json::from_slice(&text) {
        Ok(Answer { secret, .. }) if secret.is_empty() => Ok(None),
        Ok(Answer { username, secret }) if username == "<token>" => Ok(Some(Secret::Identity(secret))),
        Ok(Answer { username, secret }) => Ok(Some(Secret::Password { user: username, password: secret })),
        Err(_) if String::from_utf8_lossy(&text).contains("credentials not found") => Ok(None),
        Err(_) => fail!("\"{program} get\" failed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_serves_its_own_registry_only() {
        let keys = [HUB_KEY, "https://a.example/v2/", "b.example:5000"];
        let entries = Some(keys.into_iter().map(|key| (key.to_string(), key)).collect());
        let found = |registry| entry_for(&entries, registry).copied();
        assert_eq!(["docker.io", "a.example", "b.example:5000"].map(found), keys.map(Some));
        assert_eq!(["b.example", "a.example:5000", "x.a.example", "example"].map(found), [None; 4]);
    }
}

//! The registries that npm uses on the host.

use std::collections::BTreeMap;
use std::env;

use super::{Client, HostFiles};

/// Later ones override earlier ones.
const FILES: [&str; 8] = [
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
const SETTINGS: &str = "/run/aio-npmrc";
const CERTIFICATES: &str = "/run/aio-npm-ca.pem";

pub fn client(files: &HostFiles<'_>) -> Client {
    let texts = files.read_each(&FILES);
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
            client.pass_certificates(files, &value, "npm_config_cafile", CERTIFICATES);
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
        client.set(&["npm_config_globalconfig"], SETTINGS);
        client.files.push((SETTINGS.into(), scopes));
    }
    client
}

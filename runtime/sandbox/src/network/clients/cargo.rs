//! The registries and source replacements that Cargo uses on the host.

use std::env;

use aio_sys::{Error, Result};

use super::{Client, HostFiles};

/// Cargo reads it from every folder below.
const SETTINGS: &str = "/.cargo/config.toml";

pub fn client(files: &HostFiles<'_>) -> Result<Client> {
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
        client.files.push((SETTINGS.into(), passed.to_string()));
    }
    Ok(client)
}

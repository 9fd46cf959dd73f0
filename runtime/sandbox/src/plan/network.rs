//! What a plan needs for its network: the names of hosts, and the indexes of the package managers.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use aio_launch::plan::Entry;
use aio_net::{OWN_V4, pasta};
use aio_profiles::Network;
use aio_sys::Result;

use super::tree::Tree;
use super::{HOSTNAME, Inputs};
use crate::image::{Files, Image};
use crate::network::clients::Client;
use crate::network::is_served;

const LOWEST_PORT: &str = "net/ipv4/ip_unprivileged_port_start";

/// Relative to `/etc`.
pub fn files(inputs: &Inputs<'_>) -> [Entry; 3] {
    let of_host = |path| fs::read(path).unwrap_or_default();
    let mut hosts = format!("127.0.0.1\tlocalhost {HOSTNAME}\n::1\tlocalhost ip6-localhost\n").into_bytes();
    if inputs.policy.net >= Network::Bridge {
        hosts.extend(of_host("/etc/hosts"));
    }
    let resolver = match inputs.policy.net {
        // Nothing listens there, so a lookup fails at once.
        Network::None => "nameserver 127.0.0.1\n".into(),
        Network::Restricted => format!("nameserver {OWN_V4}\n").into(),
        Network::Bridge => pasta::resolver_settings().into(),
        Network::Host => of_host("/etc/resolv.conf"),
    };
    [
        Entry::file("hosts", OsString::from_vec(hosts)),
        Entry::file("resolv.conf", OsString::from_vec(resolver)),
        Entry::file("hostname", format!("{HOSTNAME}\n")),
    ]
}

/// Servers listen on port 80: images expect that of their engine, and so does whoever publishes the port.
pub fn sysctls(inputs: &Inputs<'_>) -> Vec<(String, String)> {
    let is_stored = inputs.image.is_some_and(|image| matches!(image.files, Files::Layers { .. }));
    let opens_low_ports = is_served(inputs.policy) || is_stored && inputs.policy.net == Network::None;
    Vec::from_iter(opens_low_ports.then(|| (LOWEST_PORT.into(), "0".into())))
}

pub fn add_settings(tree: &mut Tree<'_>) {
    // Outside /run, a saved layer would keep the file, or the image may have its own.
    let is_fit = |path: &Path| {
        path.starts_with("/run")
            || !tree.inputs.saves_layer && !tree.inputs.image.is_some_and(|image| image.leads_somewhere(path))
    };
    let files = tree.clients.iter().flat_map(|client| &client.files).filter(|(path, _)| is_fit(path));
    let entries: Vec<_> = files.map(|(path, text)| Entry::file(path, text)).collect();
    entries.into_iter().for_each(|entry| tree.add_entry(entry));
}

/// Files for the upper layer of `image`.
pub fn apt_sources(clients: &[Client], image: &Image) -> Result<Vec<Entry>> {
    let Some(mirrors) = clients.iter().find_map(|client| client.apt.as_ref()) else { return Ok(Vec::new()) };
    let entry = |(path, text): (PathBuf, String)| {
        Some(Entry::file(image.folder_at(path.parent()?)?.join(path.file_name()?), text))
    };
    Ok(mirrors.for_image(image)?.into_iter().filter_map(entry).collect())
}

//! The command's environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_profiles::{DEFAULT_PATH, EnvVar, Image, matches};

use super::tree::Tree;
use super::{Inputs, Session};

pub fn resolve(inputs: &Inputs<'_>, session: &Session, cwd: &Path, tree: &Tree<'_>) -> Vec<OsString> {
    let policy = inputs.policy;
    let fixed: [(&str, OsString); 7] = [
        ("PATH", DEFAULT_PATH.into()),
        ("HOME", session.home.clone().into()),
        ("USER", session.user.clone().into()),
        ("LOGNAME", session.user.clone().into()),
        ("SHELL", session.shell.clone().into()),
        ("PWD", cwd.into()),
        ("AIO_SANDBOX", "1".into()),
    ];
    let mut variables: BTreeMap<OsString, OsString> =
        fixed.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let of_host = if policy.image == Image::Host { policy.host.env.as_slice() } else { &[] };
    let (defaults, chosen) = policy.env.split_at(policy.default_env_count);
    let callers = aio_sys::process::variable_names();
    set(&mut variables, of_host.iter().chain(defaults), &callers, false);
    // An image has the locale that it names, and perhaps not the caller's.
    let of_image =
        inputs.image.iter().flat_map(|image| &image.settings.env).filter_map(|text| text.split_once('='));
    let of_image = of_image.filter(|(name, _)| !matches!(*name, "" | "AIO_SANDBOX" | "PWD"));
    variables.extend(of_image.map(|(name, value)| (name.into(), value.into())));
    let path = variables.entry("PATH".into()).or_default();
    for folder in &tree.search_path {
        if env::split_paths(path).all(|known| known != *folder) {
            path.extend([":".as_ref(), folder.as_os_str()]);
        }
    }
    let of_clients = tree.clients.iter().flat_map(|client| &client.variables);
    variables.extend(of_clients.map(|(name, value)| (name.into(), value.into())));
    set(&mut variables, chosen, &callers, inputs.for_display);
    variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect()
}

/// `callers` names the caller's variables, whose values are not shown if `conceals`.
fn set<'a>(
    variables: &mut BTreeMap<OsString, OsString>,
    settings: impl IntoIterator<Item = &'a EnvVar>,
    callers: &[OsString],
    conceals: bool,
) {
    for EnvVar { name, value } in settings {
        if let Some(value) = value {
            variables.insert(name.into(), value.clone());
            continue;
        }
        let passed = callers.iter().filter(|known| matches(name, known.as_bytes()));
        for (name, value) in passed.filter_map(|name| Some((name, env::var_os(name)?))) {
            variables.insert(name.clone(), if conceals { "(the caller's value)".into() } else { value });
        }
    }
}

//! What the `host` image shows of the user's own: toolchains, and the settings that hold no secret.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use aio_launch::plan::{Entry, Source};
use aio_sys::Result;
use rustix::fs::FileType;

use super::tree::{Tree, View, mount, why_not_a_layer};
use crate::git::config::{self, MAX_INCLUDE_DEPTH, Setting};
use crate::paths;
use crate::project::is_kernel_path;

/// The tables of Cargo's configuration that say how to build. The others can hold tokens.
const CARGO_TABLES: [&str; 7] = ["alias", "build", "net", "profile", "registries", "source", "target"];

/// `shown` are the system folders that the sandbox sees already.
pub fn add(tree: &mut Tree<'_>, shown: &[&Path]) -> Result<()> {
    let home = &tree.inputs.caller.home;
    if let Some(named) = env::var_os("HOME").map(PathBuf::from).filter(|named| named.is_absolute()) {
        add_link(tree, &named, home);
    }
    add_toolchains(tree, shown)?;
    let is_hidden_by_system = |file: &Entry| {
        !file.path.starts_with(home) && shown.iter().any(|folder| file.path.starts_with(folder))
    };
    let cargo = cargo_settings(tree).filter(|file| !is_hidden_by_system(file));
    git_settings(tree).into_iter().chain(cargo).for_each(|file| tree.add_entry(file));
    Ok(())
}

/// Makes the path by which the user knows something lead to it, with a copy of each link on the way.
fn add_link(tree: &mut Tree<'_>, named: &Path, real: &Path) {
    for link in named.ancestors().filter(|path| named != real && path.is_symlink()) {
        let place = link
            .parent()
            .zip(link.file_name())
            .map(|(parent, name)| paths::real_or_future(parent).join(name));
        place.into_iter().for_each(|place| tree.add_entry(Entry::link(place, paths::real_or_future(link))));
    }
}

fn add_toolchains(tree: &mut Tree<'_>, shown: &[&Path]) -> Result<()> {
    let inputs = tree.inputs;
    let mut named: Vec<_> =
        inputs.policy.host.toolchains.iter().filter_map(|pattern| inputs.caller.expand(pattern)).collect();
    named.retain(|path| !path.starts_with("/etc"));
    named.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    named.dedup();
    let mut found: Vec<_> =
        named.into_iter().filter_map(|path| Some((paths::real(&path).ok()?, path))).collect();
    found.sort_by(|((one, _), _), ((other, _), _)| one.cmp(other));
    let mut covered: Vec<PathBuf> =
        inputs.workspace.iter().map(|workspace| workspace.project.root.clone()).collect();
    covered.extend(tree.hidden.iter().cloned());
    // An overlay costs several times as much as a bind mount, so one serves all the folders in the home.
    let home = &inputs.caller.home;
    let whole = rustix::fs::stat(home).ok().filter(|_| why_not_a_layer(inputs.mounts, home).is_none());
    let (home_owner, mut in_home) = (whole.map(|stat| (stat.st_uid, stat.st_gid)), Vec::new());
    for ((real, stat), named) in found {
        // A variable or a link can lead anywhere, and must not bring in the home or the whole of /usr.
        let too_wide =
            inputs.caller.home.starts_with(&real) || shown.contains(&real.as_path()) || is_kernel_path(&real);
        let is_in_system =
            !real.starts_with(&inputs.caller.home) && shown.iter().any(|folder| real.starts_with(folder));
        if too_wide {
            continue;
        }
        add_link(tree, &named, &real);
        if covered.iter().any(|folder| real.starts_with(folder))
            || is_in_system && stat.st_uid != inputs.caller.uid
        {
            continue;
        }
        let id_map = inputs.identity.as_owner_of((stat.st_uid, stat.st_gid));
        match paths::kind(&stat) {
            FileType::Directory
                if real.starts_with(home) && home_owner == Some((stat.st_uid, stat.st_gid)) =>
            {
                in_home.extend(real.strip_prefix(home).map(PathBuf::from));
            }
            FileType::Directory => {
                let writable = Some(stat.st_mode & 0o777);
                tree.add_view(View {
                    host: real.clone(),
                    target: real.clone(),
                    id_map,
                    writable,
                    ..View::default()
                })?;
            }
            FileType::RegularFile if !is_in_system => {
                let source = Source::Bind(tree.host_path(&real, id_map));
                tree.add(&real, [mount(&real, source, true)]);
            }
            _ => {}
        }
        covered.push(real);
    }
    if let Some(owner) = home_owner.filter(|_| !in_home.is_empty()) {
        let id_map = inputs.identity.as_owner_of(owner);
        tree.add_view(View {
            host: home.clone(),
            target: home.clone(),
            id_map,
            entries: Vec::new(),
            writable: Some(0o700),
            only: in_home,
        })?;
    }
    Ok(())
}

/// The listed settings of the user's git configuration. Each included file becomes a file again, so that
/// git inside decides its condition.
fn git_settings(tree: &Tree<'_>) -> Vec<Entry> {
    fn filtered(tree: &Tree<'_>, file: &Path, depth: usize, included: &mut Vec<Entry>) -> Vec<u8> {
        let (home, keys) = (&tree.inputs.caller.home, &tree.inputs.policy.host.git_config);
        let mut text = Vec::new();
        for setting in config::read(file) {
            if keys.iter().any(|key| setting.is(key)) {
                setting.write(&mut text);
            } else if setting.is_include() && depth < MAX_INCLUDE_DEPTH {
                let content =
                    filtered(tree, &setting.path(file.parent().unwrap_or(file), home), depth + 1, included);
                let names_remote =
                    setting.subsection.as_ref().is_some_and(|condition| has_password(condition));
                if !content.is_empty() && !names_remote {
                    let path = home.join(format!(".gitconfig-{}", included.len() + 1));
                    Setting { value: path.as_os_str().as_bytes().into(), ..setting }.write(&mut text);
                    included.push(Entry::file(path, OsString::from_vec(content)));
                }
            }
        }
        text
    }
    let (home, mut files) = (&tree.inputs.caller.home, Vec::new());
    let mut text: Vec<u8> =
        config::user_files(home).iter().flat_map(|file| filtered(tree, file, 0, &mut files)).collect();
    // A repository whose owner is not mapped would be refused, and nothing here needs guarding from it.
    text.extend(b"[safe]\n\tdirectory = *\n");
    files.push(Entry::file(home.join(".gitconfig"), OsString::from_vec(text)));
    files
}

/// Without its source replacements, Cargo would not find the crates that it has downloaded.
fn cargo_settings(tree: &Tree<'_>) -> Option<Entry> {
    fn drop_secrets(table: &mut toml::Table) {
        table.retain(|key, value| {
            value.as_table_mut().map(drop_secrets);
            !matches!(key, "token" | "secret-key" | "credential-provider")
                && !value.as_str().is_some_and(|text| has_password(text.as_bytes()))
        });
    }
    let caller = tree.inputs.caller;
    let path = caller.expand("$CARGO_HOME/config.toml").or_else(|| caller.expand("~/.cargo/config.toml"))?;
    let mut settings: toml::Table = fs::read_to_string(&path).ok()?.parse().ok()?;
    settings.retain(|name, _| CARGO_TABLES.contains(&name));
    drop_secrets(&mut settings);
    Some(Entry::file(paths::real_or_future(path.parent()?).join(path.file_name()?), settings.to_string()))
}

/// Whether `text` is an HTTP address with a user or a password in it.
fn has_password(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let authority = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.contains("http"))
        .and_then(|(_, rest)| rest.split('/').next());
    authority.is_some_and(|authority| authority.contains('@'))
}

//! The team repositories that the user trusts, and the highest serial seen of each.
//!
//! The host also lists its own in the local repository, for sandboxes, without credentials or host paths.

use std::path::Path;

use aio_archive::Digest;
use aio_packages::stored::{self, Format};
use aio_packages::{Local, MOUNT, Name};
use aio_sys::output::{print_json, print_line};
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::keys;
use crate::host::Repository;
use crate::in_sandbox;
use crate::query::print_table;

const FILE: &str = "remotes.json";
const MAX_REMOTES: usize = 64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub name: Name,
    /// An absolute path, or a URL without a final slash, which may hold a password.
    pub(super) location: String,
    pub(super) key: String,
    pub(super) seen: Option<Seen>,
    /// It is the host's. In a sandbox's own file, such an entry only holds a newer serial.
    from_host: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub serial: u64,
    pub digest: Digest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Remotes {
    format: Format,
    remotes: Vec<Remote>,
}

impl Remote {
    pub(super) fn is_folder(&self) -> bool {
        self.location.starts_with('/')
    }

    /// The location without credentials.
    pub(super) fn shown(&self) -> String {
        let Some((scheme, rest)) = self.location.split_once("://").filter(|_| !self.is_folder()) else {
            return self.location.clone();
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
    }

    fn is(&self, other: &Self) -> bool {
        (&self.name, &self.location, &self.key, self.from_host)
            == (&other.name, &other.location, &other.key, other.from_host)
    }

    fn raise(&mut self, seen: Option<Seen>) {
        if seen.map(|seen| seen.serial) > self.seen.map(|seen| seen.serial) {
            self.seen = seen;
        }
    }

    pub(super) fn remember(&self, seen: Seen) -> Result<()> {
        let remembered = change(|remotes| {
            if self.from_host && !remotes.iter().any(|known| known.is(self)) {
                remotes.push(self.clone());
            }
            remotes.iter_mut().filter(|known| known.is(self)).for_each(|known| known.raise(Some(seen)));
            Ok(())
        });
        match remembered.context(|| format!("cannot remember the serial of the repository {}", self.name)) {
            // A sandbox without a writable home still has the serial that the host saw.
            Err(error) if self.from_host => crate::say(error),
            other => other?,
        }
        Ok(())
    }
}

fn load(folder: &Path) -> Result<Remotes> {
    stored::load(&folder.join(FILE), stored::parse)
}

/// The user's own, and then in a sandbox those of the host that have other names.
pub fn all() -> Result<Vec<Remote>> {
    let stored = match StateDir::find() {
        Err(_) if in_sandbox() => Vec::new(),
        state => load(&Local::new(&state?).private_folder())?.remotes,
    };
    let (serials, mut all): (Vec<_>, Vec<_>) = stored.into_iter().partition(|remote| remote.from_host);
    for mut remote in if in_sandbox() { load(Path::new(MOUNT))?.remotes } else { Vec::new() } {
        remote.raise(serials.iter().find(|known| known.is(&remote)).and_then(|known| known.seen));
        if all.iter().all(|own| own.name != remote.name) {
            all.push(remote);
        }
    }
    Ok(all)
}

fn change(edit: impl FnOnce(&mut Vec<Remote>) -> Result<()>) -> Result<()> {
    let repository = Repository::open()?;
    let locked = repository.lock()?;
    let mut file = load(&repository.private)?;
    edit(&mut file.remotes)?;
    let reachable = file.remotes.iter().filter(|remote| !remote.is_folder() && !remote.from_host);
    let public =
        reachable.map(|remote| Remote { location: remote.shown(), from_host: true, ..remote.clone() });
    let public = Remotes { format: Format, remotes: public.collect() };
    // In this order, a crash never leaves sandboxes trusting a repository that can no longer be removed.
    locked.write(&repository.shared.join(FILE), &stored::to_bytes(&public), 0o644)?;
    locked.write(&repository.private.join(FILE), &stored::to_bytes(&file), 0o600)
}

fn normal_location(text: &str) -> Result<String> {
    let text = text.trim();
    let path = text.strip_prefix("file://").unwrap_or(text);
    if path.contains("://") {
        let url = aio_http::parse_url(text).map_err(|failure| failure.error)?;
        if url.query().is_some() || text.contains('#') {
            fail!("a repository's URL names a folder, so it has no ? or #");
        }
        return Ok(text.trim_end_matches('/').into());
    }
    let cannot = || format!("cannot use {} as a repository", escaped(path));
    let folder = Path::new(path).canonicalize().context(cannot)?;
    match folder.to_str() {
        Some(text) if folder.is_dir() => Ok(text.into()),
        _ => fail!("{}: it is not a folder with a UTF-8 name", cannot()),
    }
}

pub fn add(name: Name, location: &str, key: &str) -> Result<()> {
    if &*name == "local" {
        fail!("the name local stands for the local repository");
    }
    let (location, key) = (normal_location(location)?, keys::read_public(key)?);
    let remote = Remote { name, location, key, seen: None, from_host: false };
    change(|remotes| {
        match remotes.iter().find(|known| known.name == remote.name && !known.from_host) {
            Some(known) if known.is(&remote) => {}
            Some(Remote { name, .. }) => {
                return Err(Error::new(format!(
                    "the repository {name} exists, with another location or key"
                ))
                .with_remedy(format!("run \"aio-pkg repo remove {name}\" first")));
            }
            None if remotes.len() >= MAX_REMOTES => fail!("the limit is {MAX_REMOTES} repositories"),
            None => remotes.push(remote.clone()),
        }
        Ok(())
    })?;
    print_line(format_args!("added the repository {} at {}", remote.name, escaped(&remote.shown())))
}

pub fn remove(name: &Name) -> Result<()> {
    match all()?.iter().find(|known| known.name == *name) {
        None => fail!("there is no repository {name}"),
        Some(known) if known.from_host => fail!("the repository {name} is the host's, and is removed there"),
        Some(_) => {}
    }
    change(|remotes| {
        remotes.retain(|known| known.name != *name || known.from_host);
        Ok(())
    })?;
    print_line(format_args!("removed the repository {name}"))
}

pub fn list(json: bool) -> Result<()> {
    let all = all()?;
    let serial = |remote: &Remote| remote.seen.map(|seen| seen.serial);
    if json {
        let describe = |remote: &Remote| {
            json!({
                "name": remote.name, "location": remote.shown(), "key": remote.key,
                "serial": serial(remote), "from_host": remote.from_host,
            })
        };
        return print_json(&all.iter().map(describe).collect::<Vec<_>>());
    }
    let row = |remote: &Remote| {
        let name = format!("{}{}", remote.name, if remote.from_host { " (host)" } else { "" });
        [
            name,
            remote.shown(),
            serial(remote).map_or("-".into(), |serial| serial.to_string()),
            remote.key.clone(),
        ]
    };
    print_table(["NAME", "LOCATION", "SERIAL", "KEY"], all.iter().map(row).collect())
}

//! The links that put packages' programs on the PATH. They only ever take a name that is free.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use aio_packages::{Name, PREFIX, Package};
use aio_sys::paths::if_exists;
use aio_sys::{Cause, Context, Errno, Result};
use rustix::fs::{self, AtFlags, Dir, FileType, OFlags};

use super::installed::link_target;
use super::{Installed, Prefix};
use crate::say;

/// In the order of the PATH.
const FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// Taken names that one message lists.
const MAX_SHOWN: usize = 5;

/// Links the programs of the `changed` packages, and unlinks those that went with the `gone` ones.
/// Doing it twice changes nothing more.
pub fn reconcile(prefix: &Prefix<'_>, changed: &[&Name], gone: &BTreeSet<Name>) -> Result<()> {
    if changed.is_empty() && gone.is_empty() {
        return Ok(());
    }
    let installed = prefix.installed()?;
    let package = |name: &Name| installed.get(name)?.package.as_ref().ok();
    for path in FOLDERS {
        let folder = match prefix.target.root.ensure_dir(Path::new(path)) {
            Err(errno) if is_closed(errno) => {
                say(errno.explain(format!("cannot link programs into {path}")));
                continue;
            }
            folder => folder.context(|| format!("cannot open {path}"))?,
        };
        let freed = !gone.is_empty()
            && unlink_stale(prefix, &folder, &installed, gone)
                .context(|| format!("cannot remove links in {path}"))?;
        for package in changed.iter().filter_map(|name| package(name)) {
            link(&folder, path, package, true)?;
        }
        // Another package may have a program of a name that is now free.
        for package in installed.keys().filter(|_| freed).filter_map(package) {
            link(&folder, path, package, false)?;
        }
    }
    Ok(())
}

pub fn make_folders(prefix: &Prefix<'_>) -> Result<()> {
    FOLDERS.into_iter().try_for_each(|path| match prefix.target.root.ensure_dir(Path::new(path)) {
        Err(errno) if is_closed(errno) => Ok(()),
        made => made.map(drop).context(|| format!("cannot make {path}")),
    })
}

/// The programs of `package` whose name is in neither folder.
pub fn unlinked<'a>(prefix: &Prefix<'_>, package: &'a Package) -> Vec<&'a String> {
    let exists = |folder: &str, name: &str| {
        prefix.target.root.resolve(&Path::new(folder).join(name), OFlags::PATH | OFlags::NOFOLLOW).is_ok()
    };
    let missing =
        package.programs.iter().filter(|(name, _)| !FOLDERS.iter().any(|folder| exists(folder, name)));
    missing.map(|(_, path)| path).collect()
}

fn is_closed(errno: Errno) -> bool {
    matches!(errno, Errno::ROFS | Errno::ACCESS | Errno::PERM | Errno::NOTDIR | Errno::LOOP)
}

fn link(folder: &OwnedFd, path: &str, package: &Package, reports: bool) -> Result<()> {
    let mut taken = Vec::new();
    for (name, target) in package.installed_programs() {
        match fs::symlinkat(&target, folder, name) {
            Err(Errno::EXIST) if link_target(folder, name).is_some_and(|known| known == target) => {}
            Err(Errno::EXIST) => taken.push(name),
            Err(errno) if is_closed(errno) => {
                if reports {
                    say(errno.explain(format!("cannot link the programs of {} into {path}", package.name)));
                }
                break;
            }
            linked => linked.context(|| format!("cannot link {path}/{name}"))?,
        }
    }
    if reports && path == FOLDERS[0] {
        for name in taken.iter().take(MAX_SHOWN) {
            let own = &package.programs[*name];
            say(format_args!(
                "{path}/{name} is taken and stays; the package's is {PREFIX}/{}/{own}",
                package.name
            ));
        }
        if taken.len() > MAX_SHOWN {
            say(format_args!("{} more names in {path} are taken", taken.len() - MAX_SHOWN));
        }
    }
    Ok(())
}

/// Removes the links into `gone` packages that lead nowhere, or to a program's former place.
/// Returns whether there were any.
fn unlink_stale(
    prefix: &Prefix<'_>,
    folder: &OwnedFd,
    installed: &BTreeMap<Name, Installed>,
    gone: &BTreeSet<Name>,
) -> io::Result<bool> {
    let mut stale = Vec::new();
    for entry in Dir::new(aio_sys::tree::open_dir(folder, "")?)? {
        let entry = entry?;
        let may_be_link = matches!(entry.file_type(), FileType::Symlink | FileType::Unknown);
        let Some(name) = entry.file_name().to_str().ok().filter(|_| may_be_link) else { continue };
        let Some(target) = link_target(folder, name) else { continue };
        let Some((owner, inner)) = gone
            .iter()
            .find_map(|owner| Some((owner, target.strip_prefix(PREFIX).ok()?.strip_prefix(&**owner).ok()?)))
        else {
            continue;
        };
        let program = installed.get(owner).and_then(|new| new.package.as_ref().ok()?.programs.get(name));
        let is_good = match program {
            Some(path) => inner == Path::new(path),
            None => prefix.target.root.resolve(&target, OFlags::PATH).is_ok(),
        };
        stale.extend((!is_good).then(|| name.to_owned()));
    }
    for name in &stale {
        if_exists(fs::unlinkat(folder, name, AtFlags::empty()))?;
    }
    Ok(!stale.is_empty())
}

//! Paths that a process in a running sandbox holds, and that so keep showing what the host had there.
//!
//! An overlay can be made to forget only the names that are not in use. An open file that the host has replaced,
//! or a working directory that it has since gained, is brought up to date through the mount instead.

use std::collections::BTreeSet;
use std::fs::{read_link, read_to_string};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags, RawDir, Stat, fstat};
use rustix::io::Errno;
use rustix::process::Pid;

use super::files::{is_dir, list, open_below};
use super::give_way::write_through;
use super::host::HostNode;
use super::is_too_deep;
use super::part::Part;
use super::stack::Found;
use super::state::Stamp;

/// More than this is left for the next command.
const MAX_PATHS: usize = 10_000;

/// All that the processes have open, mapped or as their working directory, by its path in the sandbox.
pub fn paths_held_by(processes: &[Pid]) -> BTreeSet<PathBuf> {
    let mut held = BTreeSet::new();
    for process in processes.iter().map(|pid| PathBuf::from(format!("/proc/{pid}"))) {
        let open = list(CWD, process.join("fd")).unwrap_or_default().into_iter();
        let links = open.map(|number| process.join("fd").join(number)).chain([process.join("cwd")]);
        held.extend(links.filter_map(|link| read_link(link).ok()));
        let maps = read_to_string(process.join("maps")).unwrap_or_default();
        held.extend(maps.lines().filter_map(|line| Some(line[line.find('/')?..].into())));
    }
    held
}

/// Where a mount shows something else than the layers and the host add up to.
#[derive(Default)]
pub struct Outdated {
    pub paths: BTreeSet<PathBuf>,
    /// Folders that the host has removed or moved. Until they are let go, the kernel cannot replace the first kind,
    /// and replacing the second would break it at its new place.
    pub dead: Vec<PathBuf>,
}

impl Part {
    pub fn outdated(&self, mount: &OwnedFd, held: &BTreeSet<PathBuf>) -> io::Result<Outdated> {
        let top = read_link(format!("/proc/self/fd/{}", mount.as_raw_fd()))?;
        let inside = held.iter().filter_map(|path| path.strip_prefix(&top).ok());
        let mut queue: Vec<PathBuf> = inside.flat_map(Path::ancestors).map(Into::into).collect();
        let (mut seen, mut outdated) = (BTreeSet::from([PathBuf::new()]), Outdated::default());
        while let Some(path) = queue.pop().filter(|_| outdated.paths.len() < MAX_PATHS) {
            if is_too_deep(&path) || !seen.insert(path.clone()) {
                continue;
            }
            if is_dead(mount, &path) {
                outdated.dead.push(path);
            } else {
                // Whatever cannot be read, or is being changed just now, stays as it is.
                let _ = self.compare(mount, &path, &mut outdated, &mut queue);
            }
        }
        outdated.dead.sort();
        outdated.dead.dedup_by(|later, earlier| later.starts_with(earlier));
        outdated.paths.retain(|path| !outdated.dead.iter().any(|folder| path.starts_with(folder)));
        Ok(outdated)
    }

    fn compare(
        &self,
        mount: &OwnedFd,
        path: &Path,
        outdated: &mut Outdated,
        queue: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let on_host = self.host.stat(path)?;
        let names_in_view = || list(open_below(mount, path, OFlags::PATH | OFlags::DIRECTORY)?, "");
        match self.stack.get(path)? {
            Found::Host => {
                let in_view = open_below(mount, path, OFlags::PATH).and_then(fstat).ok();
                let look = |stat: Option<Stat>| stat.map(|stat| Stamp::of(&stat).of_content());
                if look(in_view) == look(on_host) || look(self.host.stat(path)?) != look(on_host) {
                    return Ok(());
                }
                match in_view.filter(is_dir) {
                    Some(folder) if folder.st_dev != fstat(mount)?.st_dev => {}
                    Some(_) => outdated.dead.push(path.into()),
                    None if on_host.as_ref().is_some_and(is_dir)
                        && self.place(path, true)?.ignored.is_some() => {}
                    None => {
                        outdated.paths.insert(path.into());
                        queue.extend(self.host.children(path)?);
                    }
                }
            }
            // The overlay may have found the folder when the host had none, or another.
            Found::Node(node)
                if is_dir(&node.stat)
                    && on_host.as_ref().is_some_and(is_dir)
                    && self.stack.shows_host_in(path)?
                    && self.place(path, true)?.ignored.is_none() =>
            {
                let in_view = BTreeSet::from_iter(names_in_view()?.into_iter().map(|name| path.join(name)));
                let in_layer = self.stack.layers[0].list(path).unwrap_or_default();
                queue.extend(
                    BTreeSet::from_iter(self.host.children(path)?).symmetric_difference(&in_view).cloned(),
                );
                queue.extend(in_layer.into_iter().map(|name| path.join(name)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes the host's versions through the mount. Sealed afterwards, they count as mere copies.
    pub fn bring_in(&self, mount: &OwnedFd, outdated: &BTreeSet<PathBuf>) -> io::Result<()> {
        let passes =
            outdated.iter().rev().map(|path| (path, false)).chain(outdated.iter().map(|path| (path, true)));
        for (path, is_on_host) in passes {
            let old = self.host.get(path)?;
            if old.is_some() == is_on_host {
                let _ = write_through(mount, path, old.as_ref().map(HostNode::node));
            }
        }
        self.stack.forget();
        Ok(())
    }
}

fn is_dead(mount: &OwnedFd, path: &Path) -> bool {
    open_below(mount, path, OFlags::RDONLY | OFlags::DIRECTORY).is_ok_and(|folder| {
        matches!(RawDir::new(folder, &mut [MaybeUninit::uninit(); 512]).next(), Some(Err(Errno::NOENT)))
    })
}

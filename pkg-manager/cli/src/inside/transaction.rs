//! Changing the installed set, all or nothing.
//!
//! Everything is first put into `.staging`, and renaming that to `.commit` is the point of no return.
//! Each entry in it is one step that can be repeated, so the next command finishes after a kill. No step
//! of a removal holds data, so it works on a full tmpfs, as a sandbox's root is.
//!
//! | Entry          | Step                                                                    |
//! |----------------|-------------------------------------------------------------------------|
//! | `NAME`         | move this link or folder into place                                     |
//! | `NAME@swap`    | ...by exchange; this link's target tells the new entry from the old one |
//! | `NAME@remove`  | take the package away                                                   |
//! | `NAME@mark`    | make this its mark, or delete the mark if this is empty                 |
//! | `NAME@link`    | link its programs                                                       |

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use aio_archive::Digest;
use aio_packages::{Mark, Name, PREFIX, Package, stored};
use aio_sys::paths::if_exists;
use aio_sys::tree::{list, open_dir, remove_tree};
use aio_sys::{Context, Errno, Result};
use rustix::fs::{self, Access, AtFlags, Mode, OFlags, RenameFlags};

use super::installed::{cannot_write, link_target};
use super::{Prefix, programs};
use crate::archive::Archive;
use crate::compare::is_intact;
use crate::say;

const STAGING: &str = ".staging";
const COMMIT: &str = ".commit";

/// Dropping it before the commit undoes everything.
pub struct Transaction<'a> {
    prefix: &'a Prefix<'a>,
    staging: OwnedFd,
    reserved: Cell<usize>,
}

impl<'a> Transaction<'a> {
    pub fn begin(prefix: &'a Prefix<'a>) -> Result<Self> {
        fs::mkdirat(&prefix.folder, STAGING, Mode::from(0o755)).map_err(cannot_write)?;
        Ok(Self {
            prefix,
            staging: open_dir(&prefix.folder, STAGING).map_err(cannot_write)?,
            reserved: Cell::new(0),
        })
    }

    pub fn put_link(&self, name: &Name, copy: &Path) -> Result<()> {
        fs::symlinkat(copy, &self.staging, &**name).map_err(cannot_write)?;
        self.make_way(name, copy)
    }

    pub fn put_files(&self, name: &Name, archive: &Archive) -> Result<()> {
        self.make_way(name, Path::new(&archive.id.hex()))?;
        fs::mkdirat(&self.staging, &**name, Mode::from(0o755)).map_err(cannot_write)?;
        let folder = open_dir(&self.staging, &**name).map_err(cannot_write)?;
        archive.extract(&self.prefix.target.path_of(&folder, &Path::new(PREFIX).join(STAGING).join(&**name)))
    }

    fn make_way(&self, name: &Name, identity: &Path) -> Result<()> {
        if self.check_removable(name)? {
            fs::symlinkat(identity, &self.staging, format!("{name}@swap")).map_err(cannot_write)?;
        }
        self.create(&format!("{name}@link")).map(drop)
    }

    /// Takes the room that the links to its programs will need, so that a full disk shows before the commit.
    pub fn reserve_links(&self, package: &Package) -> Result<()> {
        programs::make_folders(self.prefix)?;
        for (_, target) in package.installed_programs().flat_map(|program| [program.clone(), program]) {
            let number = self.reserved.replace(self.reserved.get() + 1);
            fs::symlinkat(target, &self.staging, format!(".room-{number}")).map_err(cannot_write)?;
        }
        Ok(())
    }

    pub fn remove(&self, name: &Name) -> Result<()> {
        self.check_removable(name)?;
        self.create(&format!("{name}@remove"))?;
        self.mark(name, &Mark::default())
    }

    pub fn mark(&self, name: &Name, mark: &Mark) -> Result<()> {
        let content = if *mark == Mark::default() { Vec::new() } else { stored::to_bytes(mark) };
        self.create(&format!("{name}@mark"))?
            .write_all(&content)
            .context(|| format!("cannot write to {PREFIX}"))
    }

    /// A file without a name, for a download.
    pub fn scratch_file(&self) -> Result<File> {
        let file = self.create(".download")?;
        fs::unlinkat(&self.staging, ".download", AtFlags::empty()).map_err(cannot_write)?;
        Ok(file)
    }

    fn create(&self, entry: &str) -> Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.staging, entry, flags, Mode::from(0o644)).map_err(cannot_write)?.into())
    }

    /// Whether anything is installed as `name`. After the commit it would be too late to find that it must stay.
    fn check_removable(&self, name: &Name) -> Result<bool> {
        match open_dir(&self.prefix.folder, &**name) {
            Err(Errno::NOENT) => Ok(false),
            Err(Errno::NOTDIR | Errno::LOOP) => Ok(true),
            folder => folder
                .and_then(|folder| fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::empty()))
                .map(|()| true)
                .context(|| format!("cannot change {PREFIX}/{name}")),
        }
    }

    /// Where programs have the same name, a package of `order` comes before later ones.
    pub fn commit(self, order: &[&Name]) -> Result<()> {
        let mut reserved = (0..self.reserved.get()).map(|number| format!(".room-{number}"));
        reserved
            .try_for_each(|name| fs::unlinkat(&self.staging, name, AtFlags::empty()))
            .map_err(cannot_write)?;
        fs::renameat(&self.prefix.folder, STAGING, &self.prefix.folder, COMMIT).map_err(cannot_write)?;
        (self.prefix.finish(&self.staging, order, false))
            .map_err(|error| error.with_remedy("the next aio-pkg command finishes the change"))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let _ = remove_tree(&self.prefix.folder, STAGING);
    }
}

impl Prefix<'_> {
    pub(super) fn recover(&self) -> Result<()> {
        // A sandbox's pid 1 moves a folder aside and back before its rename, and goes on if the caller is killed.
        // It serves one rename at a time, so this one, of nothing, waits until all is in its place.
        let _ = fs::renameat(&self.folder, ".nothing", &self.folder, ".nothing");
        // On a read-only root, even removing what is not there fails.
        let clear = |name| match fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => remove_tree(&self.folder, name).context(|| format!("cannot clear {PREFIX}/{name}")),
            Err(_) => Ok(()),
        };
        clear(STAGING)?;
        match open_dir(&self.folder, COMMIT) {
            Err(Errno::NOENT) => Ok(()),
            Err(Errno::NOTDIR | Errno::LOOP) => clear(COMMIT),
            steps => {
                self.finish(&steps.context(|| format!("cannot open {PREFIX}/{COMMIT}"))?, &[], true)?;
                clear(STAGING)
            }
        }
    }

    /// Runs the steps, and renames their folder back, so that a half-deleted one is never run again.
    fn finish(&self, steps: &OwnedFd, order: &[&Name], is_repeat: bool) -> Result<()> {
        let entries = list(steps, "").context(|| format!("cannot list {PREFIX}/{COMMIT}"))?;
        let (mut changed, mut gone) = (BTreeSet::new(), BTreeSet::new());
        for entry in entries.iter().filter_map(|entry| entry.to_str()) {
            let Some((Ok(name), step)) =
                entry.split_once('@').map(|(name, step)| (name.parse::<Name>(), step))
            else {
                continue;
            };
            let done = match step {
                "link" => self.move_in(steps, &name, is_repeat),
                "remove" => self.move_out(steps, &name),
                "mark" => self.set_mark(steps, entry, &name),
                _ => Ok(()),
            };
            done.context(|| format!("cannot change {PREFIX}/{name}"))?;
            match step {
                "link" => _ = changed.insert(name),
                "remove" | "swap" => _ = gone.insert(name),
                _ => {}
            }
        }
        let first = order.iter().copied().filter(|name| changed.contains(*name));
        let changed: Vec<_> = first.chain(changed.iter().filter(|name| !order.contains(name))).collect();
        match programs::reconcile(self, &changed, &gone) {
            // Failing again would also stop the removal that makes room.
            Err(error) if is_repeat => {
                say(error.with_remedy("install the package again to link its programs"))
            }
            linked => linked?,
        }
        fs::renameat(&self.folder, COMMIT, &self.folder, STAGING).map_err(cannot_write)
    }

    fn move_in(&self, steps: &OwnedFd, name: &Name, is_repeat: bool) -> io::Result<()> {
        let rename = |flags| fs::renameat_with(steps, &**name, &self.folder, &**name, flags);
        let Some(identity) = link_target(steps, &format!("{name}@swap")) else {
            return if_exists(rename(RenameFlags::empty())).map(drop);
        };
        if is_repeat && !self.is_staged(steps, name, &identity) {
            return Ok(());
        }
        match rename(RenameFlags::EXCHANGE) {
            // A folder of an overlay's lower layer cannot be renamed, and not every filesystem can exchange.
            Err(Errno::XDEV | Errno::INVAL | Errno::NOENT) => {
                remove_tree(&self.folder, &**name)?;
                Ok(rename(RenameFlags::empty())?)
            }
            exchanged => Ok(exchanged?),
        }
    }

    /// Whether the new entry is still among the steps. If the old one is the same, exchanging again is harmless.
    fn is_staged(&self, steps: &OwnedFd, name: &Name, identity: &Path) -> bool {
        let Some(id) = identity.to_str().and_then(Digest::from_hex) else {
            return link_target(steps, name).is_some_and(|target| target == identity);
        };
        let path: PathBuf = [PREFIX, COMMIT, name].iter().collect();
        open_dir(steps, &**name).is_ok_and(|folder| is_intact(&self.target.path_of(&folder, &path), id))
    }

    fn move_out(&self, steps: &OwnedFd, name: &Name) -> io::Result<()> {
        match fs::renameat(&self.folder, &**name, steps, format!("{name}@old")) {
            Err(Errno::XDEV | Errno::NOSPC) => remove_tree(&self.folder, &**name),
            moved => if_exists(moved).map(drop),
        }
    }

    fn set_mark(&self, steps: &OwnedFd, entry: &str, name: &Name) -> io::Result<()> {
        match fs::statat(steps, entry, AtFlags::SYMLINK_NOFOLLOW)?.st_size {
            0 => remove_tree(&self.folder, Mark::file_name(name)),
            _ => Ok(fs::renameat(steps, entry, &self.folder, Mark::file_name(name))?),
        }
    }
}

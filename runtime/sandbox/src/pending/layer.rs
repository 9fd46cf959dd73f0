//! One overlay layer that is not mounted, and the edits made to it.
//!
//! Each step of an edit leaves the stack showing either what it showed or what it should, so an edit that
//! was interrupted can be repeated.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use super::files::{Node, is_dir, list, open_below, open_dir, permissions, remove_tree, stat_at, times};
use crate::paths::kind;

pub const OPAQUE: &str = "user.overlay.opaque";
/// Marks what was copied up, and not created. In a folder that one layer alone has, the kernel looks for
/// whiteouts only if it has this mark, and otherwise lists them as names that cannot be opened.
pub const ORIGIN: &str = "user.overlay.origin";
/// Beside `upper`, out of the sandbox's sight.
pub const SPARE: &str = "../spare";

/// Paths are relative to the layer's top. The caller knows each of their parents to be a folder.
pub struct Layer(OwnedFd);

pub fn is_whiteout(stat: &Stat) -> bool {
    kind(stat) == FileType::CharacterDevice && stat.st_rdev == 0
}

impl Layer {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open_dir(fs::CWD, path)?))
    }

    pub fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        stat_at(self, path)
    }

    pub fn node<'a>(&'a self, path: &'a Path, stat: Stat) -> Node<'a> {
        Node { dir: self.as_fd(), path, stat }
    }

    pub fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        list(open_below(self, folder, OFlags::PATH | OFlags::DIRECTORY)?, "")
    }

    /// Whether the folder hides everything that lower layers have in it.
    pub fn is_opaque(&self, path: &Path) -> io::Result<bool> {
        let mut value = [0];
        match fs::fgetxattr(open_dir(self, path)?, OPAQUE, &mut value) {
            Err(Errno::NODATA) => Ok(false),
            read => Ok(read? == 1 && value == *b"y"),
        }
    }

    pub fn set_opaque(&self, path: &Path, opaque: bool) -> io::Result<()> {
        let folder = open_dir(self, path)?;
        Ok(if opaque {
            fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())
        } else {
            fs::fremovexattr(folder, OPAQUE)
        }?)
    }

    pub fn was_copied_up(&self, path: &Path, stat: Stat) -> io::Result<bool> {
        Ok(kind(&stat).is_file() && fs::fgetxattr(self.node(path, stat).open()?, ORIGIN, &mut [0; 0]).is_ok())
    }

    pub fn add_whiteout(&self, path: &Path) -> io::Result<()> {
        Ok(fs::mknodat(self, path, FileType::CharacterDevice, Mode::empty(), 0)?)
    }

    pub fn add_folder(&self, path: &Path, like: &Stat) -> io::Result<()> {
        fs::mkdirat(self, path, Mode::RWXU)?;
        self.set_attributes(path, like)
    }

    /// Gives a folder the owner, mode and times of `like`.
    pub fn set_attributes(&self, path: &Path, like: &Stat) -> io::Result<()> {
        let _ =
            open_dir(self, path).and_then(|folder| fs::fsetxattr(folder, ORIGIN, b"", XattrFlags::CREATE));
        // A host folder's owner or group may be one that this user cannot give away.
        let _ = fs::chownat(
            self,
            path,
            Some(Uid::from_raw(like.st_uid)),
            Some(Gid::from_raw(like.st_gid)),
            AtFlags::SYMLINK_NOFOLLOW,
        );
        fs::chmodat(self, path, permissions(like), AtFlags::empty())?;
        Ok(fs::utimensat(self, path, &times(like), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Turns a whiteout into an empty folder that hides as much.
    pub fn replace_whiteout(&self, path: &Path, like: &Stat) -> io::Result<()> {
        let spare = Path::new(SPARE);
        remove_tree(self, spare)?;
        fs::mkdirat(self, spare, Mode::RWXU)?;
        self.set_opaque(spare, true)?;
        fs::renameat_with(self, spare, self, path, RenameFlags::EXCHANGE)?;
        self.set_attributes(path, like)?;
        remove_tree(self, spare)
    }

    /// Removes an entry in one step, so that no part of a folder is ever left to show.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::unlinkat(self, path, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                remove_tree(self, SPARE)?;
                fs::renameat(self, path, self, SPARE)?;
                remove_tree(self, SPARE)
            }
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Takes in the content of `above`, the layer directly over this one.
    pub fn absorb(&self, above: &Self, how: Transfer) -> io::Result<()> {
        self.absorb_folder(above, Path::new(""), how, false)
    }

    /// With `is_last`, nothing below this layer shows in the folder, so a whiteout has nothing to hide there.
    fn absorb_folder(&self, above: &Self, folder: &Path, how: Transfer, is_last: bool) -> io::Result<()> {
        for name in list(above, folder)? {
            let path = &folder.join(name);
            let (Some(new), old) = (above.stat(path)?, self.stat(path)?) else { continue };
            let merges = is_dir(&new) && !above.is_opaque(path)?;
            if merges && old.as_ref().is_some_and(is_dir) {
                self.absorb_folder(above, path, how, is_last || self.is_opaque(path)?)?;
                self.set_attributes(path, &new)?;
            } else {
                // A folder over a whiteout or a file shows nothing from further down, and must not start to.
                let opaque = is_dir(&new) && (!merges || old.is_some());
                if opaque && merges && how == Transfer::Move {
                    above.set_opaque(path, true)?;
                }
                old.map_or(Ok(()), |_| self.remove(path))?;
                if is_last && is_whiteout(&new) {
                    // It is dropped below.
                } else if how == Transfer::Move {
                    fs::renameat(above, path, self, path)?;
                    continue;
                } else if is_dir(&new) {
                    fs::mkdirat(self, path, Mode::RWXU)?;
                    opaque.then(|| self.set_opaque(path, true)).transpose()?;
                    self.absorb_folder(above, path, how, is_last || opaque)?;
                    self.set_attributes(path, &new)?;
                } else {
                    fs::linkat(above, path, self, path, AtFlags::empty())?;
                }
            }
            if how == Transfer::Move {
                above.remove(path)?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    /// Empties the upper of the two layers.
    Move,
    /// Leaves it as it is, for a sandbox that has it mounted.
    Link,
}

impl AsFd for Layer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

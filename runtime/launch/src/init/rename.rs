//! Makes a folder of an overlay renamable.
//!
//! Without `redirect_dir`, which takes root, the kernel renames only folders that no lower layer has. So the
//! folder is built anew in the upper layer, under its old name, and the kernel then makes the caller's
//! own call with the caller's own rights.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use rustix::fs::{
    self, AtFlags, Dir, Gid, Mode, OFlags, RenameFlags, Stat, StatxFlags, Timespec, Timestamps, Uid,
    XattrFlags,
};
use rustix::io::{Errno, Result};

use super::operand::Operand;

const OVERLAY: fs::FsWord = 0x794c_7630;
/// Each level holds two descriptors. A deeper tree gets the kernel's own `EXDEV`.
const MAX_DEPTH: usize = 200;

type Place<'a> = (BorrowedFd<'a>, &'a OsStr);

/// Does nothing where that is not needed, or not possible.
pub fn make_movable(folder: &Operand, other_end: &Operand, deadline: Option<Instant>) {
    let (Ok(parent), Ok(other_parent), Some(name)) =
        (folder.open_parent(), other_end.open_parent(), folder.path.file_name())
    else {
        return;
    };
    let mount_of = |fd: &OwnedFd| {
        fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|found| found.stx_mnt_id)
    };
    if !fs::fstatfs(&parent).is_ok_and(|kind| kind.f_type == OVERLAY)
        || mount_of(&parent) != mount_of(&other_parent)
    {
        return;
    }
    let is_free =
        |name: &String| fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT);
    let Some(aside) = (0..100).map(|number| format!(".aio-rename-{number}")).find(is_free) else { return };
    let (place, aside) = ((parent.as_fd(), name), (parent.as_fd(), OsStr::new(&aside)));
    if transfer(place, aside, MAX_DEPTH, deadline).is_ok() {
        let _ = rename(aside, place);
    }
}

fn rename(from: Place<'_>, to: Place<'_>) -> Result<()> {
    fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE)
}

/// Moves `from` to `to`, or leaves it where it is.
fn transfer(from: Place<'_>, to: Place<'_>, depth_left: usize, deadline: Option<Instant>) -> Result<()> {
    if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
        return Err(Errno::TIMEDOUT);
    }
    match rename(from, to) {
        // A read-only folder cannot change its parent, which the caller's own rename does not ask of it.
        Err(Errno::XDEV | Errno::ACCESS) if depth_left > 0 => {}
        renamed => return renamed,
    }
    let open = |(parent, name): Place<'_>| {
        fs::openat(
            parent,
            name,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    let old = open(from)?;
    let stat = fs::fstat(&old)?;
    fs::mkdirat(to.0, to.1, Mode::RWXU)?;
    let new = open(to)?;
    let moved = fs::fchmod(&old, Mode::from_raw_mode(stat.st_mode) | Mode::RWXU)
        .and_then(|()| {
            each_name(&old, |name| {
                transfer((old.as_fd(), name), (new.as_fd(), name), depth_left - 1, deadline)
            })
        })
        .map(|()| copy_attributes(&old, &new))
        .and_then(|()| fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR));
    if moved.is_err() {
        // What has been moved is in the upper layer now, so moving it back copies nothing.
        let _ =
            each_name(&new, |name| transfer((new.as_fd(), name), (old.as_fd(), name), depth_left - 1, None));
        let _ = fs::unlinkat(to.0, to.1, AtFlags::REMOVEDIR);
    }
    restore_metadata(if moved.is_ok() { &new } else { &old }, &stat);
    moved
}

fn each_name(folder: &OwnedFd, mut act: impl FnMut(&OsStr) -> Result<()>) -> Result<()> {
    let names = Dir::read_from(folder)?
        .map(|entry| Ok(entry?.file_name().to_owned()))
        .collect::<Result<Vec<CString>>>()?;
    names
        .iter()
        .map(|name| OsStr::from_bytes(name.as_bytes()))
        .filter(|name| *name != "." && *name != "..")
        .try_for_each(&mut act)
}

/// Extended attributes, which hold ACLs too.
fn copy_attributes(from: &OwnedFd, to: &OwnedFd) {
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let length = fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let _ = fs::fgetxattr(from, name, &mut value[..])
            .and_then(|length| fs::fsetxattr(to, name, &value[..length], XattrFlags::empty()));
    }
}

fn restore_metadata(folder: &OwnedFd, stat: &Stat) {
    let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
    let times = Timestamps {
        last_access: time(stat.st_atime as _, stat.st_atime_nsec as _),
        last_modification: time(stat.st_mtime as _, stat.st_mtime_nsec as _),
    };
    let _ = fs::futimens(folder, &times);
    let _ = fs::fchmod(folder, Mode::from_raw_mode(stat.st_mode));
    let _ = fs::fchown(folder, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
}

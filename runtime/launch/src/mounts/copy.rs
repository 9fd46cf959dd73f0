//! Copies a folder of a hostile root, through descriptors and without following any link.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::stage::path_of;

/// Each level holds three descriptors.
const MAX_DEPTH: u32 = 256;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// `to` must be empty, and out of every other process's reach.
pub fn folder(from: &OwnedFd, to: &OwnedFd) -> io::Result<()> {
    contents(from, to, MAX_DEPTH)
}

fn contents(from: &OwnedFd, to: &OwnedFd, depth_left: u32) -> io::Result<()> {
    let Some(depth_left) = depth_left.checked_sub(1) else {
        return Err(io::Error::other(format!("it is deeper than the limit of {MAX_DEPTH} folders")));
    };
    for found in Dir::new(fs::openat(from, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)? {
        let found = found?;
        if ![c".", c".."].contains(&found.file_name()) {
            let source = fs::openat(from, found.file_name(), PATH_ONLY, Mode::empty())?;
            entry(&source, to, found.file_name(), depth_left)?;
        }
    }
    Ok(())
}

fn entry(source: &OwnedFd, to: &OwnedFd, name: &CStr, depth_left: u32) -> io::Result<()> {
    let stat = fs::fstat(source)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => {
            fs::mkdirat(to, name, Mode::RWXU)?;
            contents(source, &fs::openat(to, name, PATH_ONLY, Mode::empty())?, depth_left)?;
        }
        FileType::RegularFile => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut copy = File::from(fs::openat(to, name, flags, Mode::RUSR)?);
            io::copy(&mut File::open(path_of(source))?, &mut copy)?;
        }
        FileType::Symlink => fs::symlinkat(fs::readlinkat(source, "", Vec::new())?, to, name)?,
        kind => fs::mknodat(to, name, kind, Mode::empty(), stat.st_rdev)?,
    }
    Ok(copy_metadata(&stat, to, name)?)
}

fn copy_metadata(stat: &Stat, to: &OwnedFd, name: &CStr) -> rustix::io::Result<()> {
    let (uid, gid) = (Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
    let mut mode = Mode::from_raw_mode(stat.st_mode);
    match fs::chownat(to, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW) {
        // An owner that the user namespace does not map. The copy must not run as the one that it has now.
        Err(Errno::INVAL) => mode -= Mode::SUID | Mode::SGID,
        changed => changed?,
    }
    if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
        fs::chmodat(to, name, mode, AtFlags::empty())?;
    }
    let time = |seconds, nanoseconds| fs::Timespec { tv_sec: seconds, tv_nsec: nanoseconds };
    let times = fs::Timestamps {
        last_access: time(stat.st_atime as _, stat.st_atime_nsec as _),
        last_modification: time(stat.st_mtime as _, stat.st_mtime_nsec as _),
    };
    fs::utimensat(to, name, &times, AtFlags::SYMLINK_NOFOLLOW)
}

//! Owners, modes, times and extended attributes.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{self, Gid, Mode, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

/// The kernel's limit on a list of names, and on a value.
const MAX_XATTR_BYTES: usize = 64 << 10;
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

pub type Xattr = (Vec<u8>, Vec<u8>);

pub struct Metadata {
    pub mode: u32,
    /// `None` leaves it the caller's.
    pub owner: Option<(u32, u32)>,
    pub mtime: Timespec,
    pub xattrs: Vec<Xattr>,
}

impl Metadata {
    /// The mode and the time of what exists.
    pub fn of(stat: &Stat) -> Self {
        let mtime = Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ };
        Self { mode: stat.st_mode & 0o7777, owner: None, mtime, xattrs: Vec::new() }
    }

    pub fn ids(&self) -> Option<(Option<Uid>, Option<Gid>)> {
        self.owner.map(|(uid, gid)| (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid))))
    }

    pub fn times(&self) -> Timestamps {
        Timestamps { last_access: self.mtime, last_modification: self.mtime }
    }

    /// For a folder that is about to be filled: sets all that has no effect on that, and forgets it.
    pub fn begin(&mut self, folder: BorrowedFd<'_>) -> io::Result<()> {
        let now: Vec<_> = self.xattrs.extract_if(.., |(name, _)| name != DEFAULT_ACL).collect();
        self.xattrs.truncate(1);
        set_xattrs(folder, &now)
    }

    /// `has_mode` spares a call where the file was made with its mode.
    pub fn apply(&self, file: BorrowedFd<'_>, has_mode: bool) -> io::Result<()> {
        // A change of owner clears setuid bits and capabilities, so it comes first.
        self.ids().map_or(Ok(()), |(uid, gid)| fs::fchown(file, uid, gid))?;
        set_xattrs(file, &self.xattrs)?;
        if !has_mode {
            fs::fchmod(file, Mode::from_raw_mode(self.mode))?;
        }
        Ok(fs::futimens(file, &self.times())?)
    }
}

/// The others instruct an overlay or the host's security modules, which an image has no say in.
pub fn is_content(name: &[u8]) -> bool {
    let is_users = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
    is_users || [b"security.capability".as_slice(), b"system.posix_acl_access", DEFAULT_ACL].contains(&name)
}

fn set_xattrs(file: BorrowedFd<'_>, xattrs: &[Xattr]) -> io::Result<()> {
    for (name, value) in xattrs.iter().filter(|(name, _)| is_content(name)) {
        match fs::fsetxattr(file, name.as_slice(), value, XattrFlags::empty()) {
            // Only root can give a file capabilities, and they have no effect in a sandbox.
            Err(Errno::PERM | Errno::NOTSUP) if !name.starts_with(b"user.") => {}
            set => set?,
        }
    }
    Ok(())
}

/// All of them, sorted by name.
pub fn read_xattrs(file: BorrowedFd<'_>) -> io::Result<Vec<Xattr>> {
    if matches!(fs::flistxattr_query(file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    let (mut names, mut value) = (vec![0; MAX_XATTR_BYTES], vec![0; MAX_XATTR_BYTES]);
    let length = fs::flistxattr(file, &mut names)?;
    let mut xattrs = Vec::new();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let length = fs::fgetxattr(file, name, &mut value)?;
        xattrs.push((name.into(), value[..length].into()));
    }
    xattrs.sort();
    Ok(xattrs)
}

/// Removes those that an earlier entry gave.
pub fn clear_xattrs(file: BorrowedFd<'_>) -> io::Result<()> {
    let mut names = read_xattrs(file)?.into_iter().map(|(name, _)| name).filter(|name| is_content(name));
    Ok(names.try_for_each(|name| fs::fremovexattr(file, name))?)
}

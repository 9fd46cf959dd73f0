//! Makes a device node, or shows the host's in its place.

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use aio_sys::{Context, Errno, Result, Root, fail};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::mount::mount_bind;

use super::stage::path_of;
use crate::plan::{Namespace, Node, Plan};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub fn create(plan: &Plan, root: &Root, node: &Node) -> Result<()> {
    // A device that is made in a user namespace cannot be opened.
    let may_make = !plan.has(Namespace::User) || kind(node) == FileType::Fifo;
    let target = root.in_parent(&node.path, |parent, name| {
        match may_make.then(|| make(parent, name, node)) {
            Some(Ok(())) => return Ok(None),
            Some(Err(Errno::EXIST)) => {}
            None | Some(Err(Errno::PERM)) => {
                match fs::mknodat(parent, name, FileType::RegularFile, Mode::empty(), 0) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(errno) => return Err(errno),
                }
            }
            Some(Err(errno)) => return Err(errno),
        }
        let target = fs::openat(parent, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Some((fs::fstat(&target)?, target)))
    });
    match target.context(|| "cannot make the node")? {
        None => Ok(()),
        Some((found, _)) if is(node, &found) && may_make => Ok(()),
        // An empty file is a mount point, also one that an earlier run left.
        Some((found, target))
            if is(node, &found) || FileType::from_raw_mode(found.st_mode).is_file() && found.st_size == 0 =>
        {
            mount_bind(path_of(&on_host(node)?), path_of(&target)).context(|| "cannot bind the host's node")
        }
        Some(_) => fail!("another file is there already"),
    }
}

fn kind(node: &Node) -> FileType {
    FileType::from_raw_mode(node.mode.0)
}

fn is(node: &Node, found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode) == kind(node)
        && (kind(node) == FileType::Fifo || found.st_rdev == fs::makedev(node.major, node.minor))
}

fn make(parent: BorrowedFd<'_>, name: &OsStr, node: &Node) -> rustix::io::Result<()> {
    fs::mknodat(
        parent,
        name,
        kind(node),
        Mode::from_raw_mode(node.mode.0),
        fs::makedev(node.major, node.minor),
    )?;
    if (node.uid, node.gid) == (0, 0) {
        return Ok(());
    }
    let (uid, gid) = (Some(Uid::from_raw(node.uid)), Some(Gid::from_raw(node.gid)));
    fs::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
}

fn on_host(node: &Node) -> Result<OwnedFd> {
    let (major, minor) = (node.major, node.minor);
    let class = if kind(node) == FileType::BlockDevice { "block" } else { "char" };
    let by_number = || PathBuf::from(format!("/dev/{class}/{major}:{minor}"));
    let open = |path: PathBuf| {
        fs::open(path, PATH_ONLY, Mode::empty())
            .ok()
            .filter(|fd| fs::fstat(fd).is_ok_and(|found| is(node, &found)))
    };
    let any = || std::fs::read_dir("/dev").ok()?.flatten().find_map(|entry| open(entry.path()));
    match open(node.path.clone()).or_else(|| open(by_number())).or_else(any) {
        Some(found) => Ok(found),
        None => fail!(
            "this process may not make devices, and the host's /dev has no {class} device {major}:{minor}"
        ),
    }
}

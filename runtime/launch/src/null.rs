//! The null device. A workload that is root could change the mode of the host's node through any mount or
//! descriptor of it, so one that has a node of its own gets that.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use aio_sys::{Context, Result, Root, fail};
use rustix::fs::{self, FileType, Mode, OFlags, StatVfsMountFlags};
use rustix::stdio;

use crate::command::set_stream;
use crate::procfs::Procfs;

const PATH: &str = "/dev/null";

fn is_null(file: impl AsFd) -> bool {
    fs::fstat(file).is_ok_and(|found| {
        FileType::from_raw_mode(found.st_mode) == FileType::CharacterDevice
            && found.st_rdev == fs::makedev(1, 3)
    })
}

pub fn of_host() -> Result<OwnedFd> {
    let null =
        fs::open(PATH, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).context(|| "cannot open /dev/null")?;
    if !is_null(&null) {
        fail!("the host's /dev/null is not the null device");
    }
    Ok(null)
}

/// The root's own, if that is the real device and can be opened.
pub fn inside(root: &Root) -> Option<OwnedFd> {
    let opens = |node: &OwnedFd| {
        fs::fstatvfs(node).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NODEV))
    };
    root.resolve(Path::new(PATH), OFlags::PATH).ok().filter(|node| is_null(node) && opens(node))
}

/// Replaces each standard stream that is the host's.
pub fn replace_streams(root: &Root, procfs: &Procfs) -> Result<()> {
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    let numbers: Vec<_> = (0..3).filter(|number| is_null(streams[*number])).collect();
    let node = numbers.first().and_then(|_| inside(root));
    let Some(Ok(own)) =
        node.map(|node| procfs.open_path(&format!("self/fd/{}", node.as_raw_fd()), OFlags::RDWR))
    else {
        return Ok(());
    };
    numbers.into_iter().try_for_each(|number| set_stream(number, own.as_fd()))
}

//! `mount_setattr`, which no safe wrapper offers.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};

use crate::check;

/// What to change about a mount.
#[derive(Clone, Copy, Default)]
pub struct Change<'a> {
    /// `MOUNT_ATTR` bits.
    pub set: u64,
    pub clear: u64,
    /// Without `REC`.
    pub propagation: Option<MountPropagationFlags>,
    /// Id-maps a detached tree: an owner on disk is read as an id inside this user namespace.
    pub id_map: Option<BorrowedFd<'a>>,
    /// Change every mount below it too.
    pub recursive: bool,
}

/// Adds `attributes` to the mount whose root is `mount`.
pub fn restrict(mount: BorrowedFd<'_>, attributes: MountAttrFlags) -> Result<()> {
    change(mount, Change { set: attributes.bits().into(), ..Change::default() })
}

/// The same for every mount below it too. They become private.
pub fn restrict_tree(mount: BorrowedFd<'_>, attributes: MountAttrFlags) -> Result<()> {
    change(mount, Change { set: attributes.bits().into(), ..private_tree() })
}

/// Id-maps a detached tree, which becomes private.
pub fn id_map_tree(tree: BorrowedFd<'_>, user_namespace: BorrowedFd<'_>) -> Result<()> {
    change(tree, Change { id_map: Some(user_namespace), ..private_tree() })
}

/// A clone of a shared mount is its peer: left so, mounts made on it would appear on the host.
fn private_tree<'a>() -> Change<'a> {
    Change { propagation: Some(MountPropagationFlags::PRIVATE), recursive: true, ..Change::default() }
}

pub fn change(mount: BorrowedFd<'_>, change: Change<'_>) -> Result<()> {
    let attributes = libc::mount_attr {
        attr_set: change.set | change.id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: change.clear,
        propagation: change.propagation.map_or(0, |flags| flags.bits().into()),
        userns_fd: change.id_map.map_or(0, |namespace| namespace.as_raw_fd() as u64),
    };
    let flags = libc::AT_EMPTY_PATH | if change.recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the kernel only reads the empty C string and `size_of_val` bytes of `attributes`, both of
    // which outlive the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

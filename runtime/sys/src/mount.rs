//! `mount_setattr`, which no safe wrapper offers.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Result;
use rustix::mount::MountAttrFlags;

use crate::check;

/// Adds `attributes` to the mount whose root is `mount`.
pub fn restrict(mount: BorrowedFd<'_>, attributes: MountAttrFlags) -> Result<()> {
    set_attributes(mount, 0, attributes.bits().into(), 0)
}

/// The same for every mount below it too.
pub fn restrict_tree(mount: BorrowedFd<'_>, attributes: MountAttrFlags) -> Result<()> {
    set_attributes(mount, libc::AT_RECURSIVE, attributes.bits().into(), 0)
}

/// Id-maps a detached tree: an owner on disk is read as an id inside `user_namespace`.
pub fn id_map_tree(tree: BorrowedFd<'_>, user_namespace: BorrowedFd<'_>) -> Result<()> {
    set_attributes(tree, libc::AT_RECURSIVE, libc::MOUNT_ATTR_IDMAP, user_namespace.as_raw_fd() as u64)
}

fn set_attributes(mount: BorrowedFd<'_>, flags: libc::c_int, attr_set: u64, userns_fd: u64) -> Result<()> {
    // A clone of a shared mount is its peer: left so, mounts made on it would appear on the host.
    #[allow(clippy::useless_conversion, reason = "c_ulong is 32 bits wide on some targets")]
    let attributes =
        libc::mount_attr { attr_set, attr_clr: 0, propagation: libc::MS_PRIVATE.into(), userns_fd };
    let flags = flags | libc::AT_EMPTY_PATH;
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

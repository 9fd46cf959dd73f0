//! Keeps this program's file out of a container's reach.
//!
//! A container can name `/proc/self/exe` as its command, and later open what is running there for writing.
//! So the commands that enter one run from a view of the file that cannot be written.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aio_sys::process::execute_again;
use aio_sys::program::{is_out_of_reach, switch_to};
use aio_sys::{Context, Result};
use rustix::fs::{self, CWD, MemfdFlags, SealFlags};
use rustix::mount::{MountAttrFlags, OpenTreeFlags, open_tree};

const OWN: &str = "/proc/self/exe";
const NAME: &std::ffi::CStr = c"aio-runtime";

/// Returns only if this process runs from such a view, or needs none. It may start the program over.
pub fn protect() -> Result<()> {
    let cannot = || "cannot protect the runtime's own file";
    let shown = fs::readlink(OWN, Vec::new()).context(cannot)?;
    // The top of a mount that is attached nowhere has this path.
    if shown.as_c_str() == c"/" || shown.to_bytes().starts_with(b"/memfd:") {
        // The kernel has named the process after the descriptor.
        return rustix::thread::set_name(NAME).context(cannot);
    }
    let view = match read_only_mount() {
        Ok(view) if switch_to(view.as_fd()).is_ok() => return Ok(()),
        Ok(view) => view,
        // An unprivileged user's containers never have root's id.
        Err(_) if is_out_of_reach() => return Ok(()),
        Err(_) => sealed_copy().context(cannot)?,
    };
    Err(execute_again(view.as_fd())).context(cannot)
}

/// Once its descriptor is closed, no process can change this mount's flags.
fn read_only_mount() -> rustix::io::Result<OwnedFd> {
    let view = open_tree(CWD, OWN, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    aio_sys::mount::restrict(view.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY).map(|()| view)
}

fn sealed_copy() -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Before Linux 6.3, every memfd may be executed, and the flag is unknown.
    let mut copy = File::from(
        fs::memfd_create(NAME, flags | MemfdFlags::EXEC).or_else(|_| fs::memfd_create(NAME, flags))?,
    );
    io::copy(&mut File::open(OWN)?, &mut copy)?;
    fs::fcntl_add_seals(&copy, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(copy.into())
}

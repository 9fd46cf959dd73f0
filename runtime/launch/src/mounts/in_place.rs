//! A root that is a folder of the host: making it a mount, and switching to it.

use std::os::fd::AsFd;
use std::path::Path;

use aio_sys::mount::{Change, change};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result, Root};
use rustix::mount::{self, MountFlags, MountPropagationFlags as Propagation, UnmountFlags};
use rustix::process::{chdir, chroot, fchdir, pivot_root};

use super::sources::clone_tree;
use super::stage::attach;
use super::verbatim::open_source;
use crate::mountinfo::MountTable;
use crate::plan::{InPlace, Switch};
use crate::setup::Setup;

fn wanted(place: &InPlace) -> Propagation {
    Propagation::from_bits_retain(place.propagation.unwrap_or(0))
}

/// How mounts that are cloned from the host stay related to it. `None` leaves peers as peers.
pub fn inherited_propagation(place: &InPlace) -> Option<Propagation> {
    match wanted(place) {
        flags if flags.contains(Propagation::SHARED) => None,
        flags if flags.intersects(Propagation::PRIVATE | Propagation::UNBINDABLE) => {
            Some(Propagation::PRIVATE)
        }
        _ => Some(Propagation::DOWNSTREAM),
    }
}

pub fn mount_root(setup: &Setup<'_>, place: &InPlace) -> Result<Root> {
    let cannot = || format!("cannot mount the root {}", escaped(&place.path));
    let inherited = inherited_propagation(place);
    match inherited {
        _ if place.switch == Switch::Chroot => Ok(()),
        Some(propagation) => mount::mount_change("/", propagation | Propagation::REC),
        // Only volumes stay peers of the host's mounts. The root must not be mounted there too.
        None => (place.path.ancestors().map(|folder| mount::mount_change(folder, Propagation::DOWNSTREAM)))
            .find(|changed| *changed != Err(Errno::INVAL))
            .unwrap_or(Ok(())),
    }
    .context(cannot)?;
    let folder = open_source(setup, &place.path, None).context(cannot)?;
    let bind = || {
        let tree = clone_tree(&folder)?;
        attach(&tree, &folder)?;
        if inherited.is_none() || place.switch == Switch::Chroot {
            let propagation = Some(Propagation::DOWNSTREAM);
            change(tree.as_fd(), Change { propagation, recursive: true, ..Change::default() })?;
        }
        // What an engine later mounts on its own view of the root is not meant for the container.
        if !wanted(place).contains(Propagation::DOWNSTREAM) {
            change(tree.as_fd(), Change { propagation: Some(Propagation::PRIVATE), ..Change::default() })?;
        }
        Ok::<_, Errno>(tree.into())
    };
    bind().context(cannot)
}

pub fn switch(root: &Root, place: &InPlace) -> Result<()> {
    let cannot = || format!("cannot switch to the root {}", escaped(&place.path));
    fchdir(root).context(cannot)?;
    match place.switch {
        Switch::Pivot => pivot(place).context(cannot).map_err(|error| match error.errno() {
            Some(Errno::INVAL) => error.with_remedy("if the host runs from an initramfs, pass --no-pivot"),
            _ => error,
        })?,
        Switch::Move => {
            hide_kernel_filesystems(&place.path)?;
            mount::mount_move(".", "/").and_then(|()| chroot(".")).context(cannot)?;
        }
        Switch::Chroot => chroot(".").context(cannot)?,
    }
    chdir("/").context(cannot)?;
    // A private root is private already, and its volumes keep what they were given.
    if place.propagation.is_none() || wanted(place).contains(Propagation::PRIVATE) {
        return Ok(());
    }
    mount::mount_change("/", wanted(place)).context(|| "cannot set the root's propagation")
}

/// Pivoting onto itself stacks the old root on the new one, where it is detached.
fn pivot(place: &InPlace) -> rustix::io::Result<()> {
    let old = inherited_propagation(place).is_none().then(|| Root::open(Path::new("/"))).transpose()?;
    pivot_root(".", ".")?;
    if let Some(old) = old {
        // Unmounting a peer would unmount the host's own.
        fchdir(old).and_then(|()| mount::mount_change(".", Propagation::DOWNSTREAM | Propagation::REC))?;
    }
    mount::unmount(".", UnmountFlags::DETACH)
}

/// While a whole procfs or sysfs is in the mount namespace, a nested user namespace may mount an unmasked one.
fn hide_kernel_filesystems(root: &Path) -> Result<()> {
    let table = MountTable::read()?;
    let whole = table
        .iter()
        .filter(|entry| matches!(entry.fs_type, "proc" | "sysfs") && entry.root == Path::new("/"));
    for point in whole.map(|entry| entry.point).filter(|point| !point.starts_with(root)) {
        let detached =
            mount::mount_change(point, Propagation::DOWNSTREAM | Propagation::REC).and_then(|()| {
                // The copy of a more privileged namespace's mount can only be covered.
                mount::unmount(point, UnmountFlags::DETACH)
                    .or_else(|_| mount::mount("tmpfs", point, "tmpfs", MountFlags::RDONLY, None))
            });
        match detached {
            // It went with one above it.
            Err(Errno::NOENT | Errno::INVAL) => {}
            detached => detached.context(|| format!("cannot hide the host's {}", escaped(point)))?,
        }
    }
    Ok(())
}

//! Keeping a stack shallow, since each layer slows down every lookup that misses.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use aio_archive::clear_xattrs;
use aio_sys::tree::{list, open_dir};
use aio_sys::{Context, Errno, Result};
use rustix::fs::fstat;

use super::copy;
use super::store::{Id, Size, Workshop};
use crate::identity::as_owner;
use crate::pending::layer::{Layer, Transfer};

/// Merges the newest of `layers` by hard links, so that no more than `limit` remain.
pub fn shorten(workshop: &mut Workshop<'_>, layers: &mut Vec<Id>, limit: usize) -> Result<()> {
    if layers.len() <= limit {
        return Ok(());
    }
    let entries: Vec<_> = layers.iter().map(|id| Ok(workshop.size(id)?.entries)).collect::<Result<_>>()?;
    let first = first_to_merge(&entries, limit);
    let merge = |to: &Path| {
        let flat = Layer::open(to)?;
        for id in &layers[first..] {
            let above = Layer::open(&workshop.files(id))?;
            flat.absorb(&above, Transfer::Link)?;
            carry_over(above.as_fd(), flat.as_fd())?;
        }
        io::Result::Ok(Size { entries: entries[first..].iter().sum(), bytes: 0 })
    };
    let draft =
        || workshop.draft(|_, to| merge(to).context(|| "cannot flatten the earlier snapshots' layers"));
    let size = as_owner(workshop.caller, draft)?;
    layers.truncate(first);
    layers.push(workshop.keep(size)?);
    Ok(())
}

/// A layer that is much larger than all above it is left alone, so that its files are seldom linked again.
fn first_to_merge(entries: &[u64], limit: usize) -> usize {
    let outweighs_rest = |at: usize| entries[at] > 2 * entries[at + 1..].iter().sum::<u64>();
    (1..limit).rev().find(|first| outweighs_rest(first - 1)).unwrap_or(0)
}

/// Merging leaves out the folders' extended attributes, and an owner that it is not allowed to give them.
fn carry_over(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    for name in list(from, "")? {
        match open_dir(from, &name) {
            Err(Errno::NOTDIR | Errno::LOOP) => {}
            child => carry_over(child?.as_fd(), open_dir(to, &name)?.as_fd())?,
        }
    }
    clear_xattrs(to)?;
    copy::attributes(from, &fstat(from)?, to)
}

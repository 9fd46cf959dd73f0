//! A list of plain files, with their checksums.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::FileType;

use crate::walk::{Node, open_top, walk};
use crate::{Digest, invalid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Relative, without `.` or `..`.
    pub path: PathBuf,
    pub kind: ItemKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ItemKind {
    Folder,
    File { size: u64, digest: Digest, executable: bool },
    Link(PathBuf),
}

/// What [`extract_files`](crate::extract_files) would return for an archive of `folder`.
pub fn survey(folder: &Path) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    walk(open_top(folder)?.as_fd(), Path::new(""), None, &mut |node| {
        let kind = describe(node).context(|| format!("cannot read {}", escaped(&folder.join(node.path))))?;
        items.push(Item { path: node.path.into(), kind });
        Ok(())
    })?;
    Ok(items)
}

pub fn not_plain() -> io::Error {
    invalid("it is a device, a FIFO or a socket")
}

fn describe(node: &Node<'_>) -> io::Result<ItemKind> {
    match node.kind() {
        FileType::Directory => Ok(ItemKind::Folder),
        FileType::Symlink => node.target().map(ItemKind::Link),
        FileType::RegularFile => {
            let (digest, size) = Digest::read(node.open()?)?;
            Ok(ItemKind::File { size, digest, executable: node.is_executable() })
        }
        _ => Err(not_plain()),
    }
}

//! The steps that cover what is in the root already: masks, and read-only views.

use std::mem::replace;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use aio_sys::mount::{restrict, restrict_tree};
use aio_sys::{Errno, Root};
use rustix::fs::{self, OFlags};
use rustix::mount::{MountAttrFlags, MountFlags, mount_bind};

use super::Builder;
use super::sources::{clone_tree, is_dir};
use super::stage::{attach, mount_new, path_of};
use crate::null;

impl Builder<'_> {
    pub(super) fn mask(&mut self, root: &Root, path: &Path) -> rustix::io::Result<()> {
        let Some(found) = self.find(root, path)? else { return Ok(()) };
        if let Some(own) =
            self.place.filter(|_| !replace(&mut self.has_masked, true)).and_then(|_| null::inside(root))
        {
            self.null = own;
        }
        if let Some(cover) = if is_dir(&found) { self.empty.as_ref() } else { Some(&self.null) } {
            return mount_bind(path_of(cover), path_of(&found));
        }
        let more = self.place.and_then(|place| place.mask_options.as_deref());
        let options = ["size=4k,mode=555"].into_iter().chain(more).collect::<Vec<_>>().join(",");
        mount_new("tmpfs", &found, MountFlags::RDONLY | MountFlags::NODEV, &options)?;
        // If the path has been swapped, this is another folder, and the next one gets a filesystem of its own.
        let is_cover = |fd: &OwnedFd| {
            fs::fstatvfs(fd).is_ok_and(|found| {
                found.f_blocks == 1 && found.f_flag.contains(fs::StatVfsMountFlags::RDONLY)
            })
        };
        self.empty = self.find(root, path)?.filter(is_cover);
        Ok(())
    }

    pub(super) fn protect(&self, root: &mut Root, path: &Path) -> rustix::io::Result<()> {
        let Some(found) = self.find(root, path)? else { return Ok(()) };
        let view = clone_tree(&found)?;
        // In place, the plan has chosen the options of each mount below it.
        let restrict = if self.place.is_some() { restrict } else { restrict_tree };
        restrict(view.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY)?;
        attach(&view, &found)?;
        if path.parent().is_none() {
            *root = view.into();
        }
        Ok(())
    }

    /// What is at `path`, if anything. A staged root gives a link itself.
    pub(super) fn find(&self, root: &Root, path: &Path) -> rustix::io::Result<Option<OwnedFd>> {
        let found = match self.place {
            Some(_) => root.resolve(path, OFlags::PATH),
            None => root.resolve_without_links(path, OFlags::PATH | OFlags::NOFOLLOW),
        };
        match found {
            // A mount on top of it would be the root of any process that joins later.
            Ok(found) if self.place.is_some() && path.parent().is_some() && root.is(&found)? => {
                Err(Errno::LOOP)
            }
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::NOTDIR) if self.place.is_some() => Ok(None),
            found => found.map(Some),
        }
    }
}

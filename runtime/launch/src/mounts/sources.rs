//! Descriptors for the host paths that a plan mounts.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::{Cause, Context, Errno, Error, Kind, Result};
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, OpenTreeFlags};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use crate::ids::user_namespace_of;
use crate::plan::{HostPath, IdMaps, MountIds, Plan, Source};

/// The name of the node in a tree that holds a copied device.
pub const DEVICE_NAME: &str = "node";

/// With more sources than this, a soft limit on descriptors may be in the way.
const MANY: usize = 32;

/// In the order in which the plan's steps take them.
#[derive(Default)]
pub struct Sources<'a> {
    pending: VecDeque<Pending<'a>>,
    limit_to_restore: Option<Rlimit>,
}

struct Pending<'a> {
    path: &'a Path,
    id_map: Option<&'a MountIds>,
    opened: Option<Opened>,
}

pub enum Opened {
    /// A path in the sandbox's own copy of the host's mounts.
    Path(OwnedFd),
    /// A tree that root prepared, and that is attached nowhere yet.
    Detached(OwnedFd),
}

impl<'a> Sources<'a> {
    /// In the caller, before the clone: makes the trees that only root on the host can make.
    pub fn detach(plan: &'a Plan) -> Result<Self> {
        let mut sources = Self::default();
        for mount in plan.mounts() {
            match &mount.source {
                Source::Bind(host) => sources.add(host)?,
                Source::Overlay(overlay) => overlay.sources().try_for_each(|host| sources.add(host))?,
                Source::Device { path, owner } => {
                    let copy =
                        |owner| copy_device(path, owner).context(|| format!("cannot copy {}", escaped(path)));
                    let opened = owner.map(copy).transpose()?.map(Opened::Detached);
                    sources.push(Pending { path, id_map: None, opened })?;
                }
                _ => {}
            }
        }
        Ok(sources)
    }

    fn add(&mut self, HostPath { path, id_map }: &'a HostPath) -> Result<()> {
        let clone = |_| clone_tree(&open(path)?).map_err(|errno| no_id_map(errno, path));
        let opened = id_map.as_ref().map(clone).transpose()?.map(Opened::Detached);
        self.push(Pending { path, id_map: id_map.as_ref(), opened })
    }

    fn push(&mut self, source: Pending<'a>) -> Result<()> {
        self.pending.push_back(source);
        if self.pending.len() == MANY {
            let limit = self.limit_to_restore.insert(getrlimit(Resource::Nofile));
            setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..*limit })
                .context(|| "cannot raise the limit on open files")?;
        }
        Ok(())
    }

    /// In the caller, once `sandbox` has its ids. The sandbox's descriptors refer to the same trees.
    pub fn id_map(&self, sandbox: Pid) -> Result<()> {
        let mut namespaces: Vec<(Option<&IdMaps>, OwnedFd)> = Vec::new();
        for source in &self.pending {
            let (Some(ids), Some(Opened::Detached(tree))) = (source.id_map, &source.opened) else { continue };
            let maps = if let MountIds::Mapped(maps) = ids { Some(maps) } else { None };
            let at = namespaces.iter().position(|(known, _)| *known == maps).unwrap_or(namespaces.len());
            if at == namespaces.len() {
                namespaces.push((maps, maps.map_or_else(|| user_namespace_of(sandbox), IdMaps::namespace)?));
            }
            aio_sys::mount::id_map_tree(tree.as_fd(), namespaces[at].1.as_fd())
                .map_err(|errno| no_id_map(errno, source.path))?;
        }
        Ok(())
    }

    /// In the sandbox: a mount's source must belong to the mount namespace that uses it.
    pub fn open_the_rest(&mut self) -> Result<()> {
        for source in self.pending.iter_mut().filter(|source| source.opened.is_none()) {
            source.opened = Some(Opened::Path(open(source.path)?));
        }
        Ok(())
    }

    pub fn next(&mut self) -> Opened {
        self.pending.pop_front().and_then(|source| source.opened).expect("the steps take the plan's sources")
    }

    /// Whether the source `ahead` places from the next one is a folder.
    pub fn is_dir(&self, ahead: usize) -> bool {
        let opened = self.pending.get(ahead).and_then(|source| source.opened.as_ref());
        opened.is_some_and(|(Opened::Path(fd) | Opened::Detached(fd))| is_dir(fd))
    }
}

impl Drop for Sources<'_> {
    fn drop(&mut self) {
        if let Some(limit) = self.limit_to_restore {
            let _ = setrlimit(Resource::Nofile, limit);
        }
    }
}

pub fn is_dir(fd: &OwnedFd) -> bool {
    fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

/// A detached copy of the mounts at and below `fd`.
pub fn clone_tree(fd: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    clone_mount(fd, true)
}

pub fn clone_mount(fd: &OwnedFd, recursive: bool) -> rustix::io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    mount::open_tree(fd, "", flags | OpenTreeFlags::AT_EMPTY_PATH)
}

/// The path was checked when the plan was made. A link in it now means that someone has swapped it.
fn open(path: &Path) -> Result<OwnedFd> {
    fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .context(|| format!("cannot open {}", escaped(path)))
}

fn no_id_map(errno: Errno, path: &Path) -> Error {
    errno.explain(format!("cannot id-map {}", escaped(path))).with_kind(Kind::NoIdMap(path.into()))
}

/// A tmpfs that holds a node for the same device. Only one made outside the user namespace opens devices.
fn copy_device(path: &Path, (uid, gid): (u32, u32)) -> rustix::io::Result<OwnedFd> {
    let device = fs::stat(path)?;
    let context = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    let tree = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    fs::mknodat(&tree, DEVICE_NAME, FileType::from_raw_mode(device.st_mode), Mode::empty(), device.st_rdev)?;
    fs::chownat(&tree, DEVICE_NAME, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::empty())?;
    fs::chmodat(&tree, DEVICE_NAME, Mode::from(0o660), AtFlags::empty())?;
    Ok(tree)
}

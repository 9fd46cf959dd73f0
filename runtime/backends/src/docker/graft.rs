//! Root's id-mapped mounts, which the engine cannot make. Each is made here, and put over a stand-in in the container.
//!
//! So root's files are the command's, what it writes is root's on disk, and no mount is ever the host's.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use aio_launch::Plan;
use aio_launch::plan::{HostPath, IdMaps, IdRange, MapWriter, MountIds, Overlay, Upper};
use aio_sys::mount::{id_map_tree, restrict_tree};
use aio_sys::text::escaped;
use aio_sys::{Context, Kind, Result, Root};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::mount::{
    MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change,
    move_mount, open_tree,
};

/// Those that an overlay in a user namespace has by itself, so that its layers serve every back end.
pub const OVERLAY_OPTIONS: &str = "userxattr,index=off";

type Ids = (u32, u32);

/// From the owners that a plan gives to its user, to the container's user.
#[derive(Clone, Copy)]
pub struct Mapping {
    planned: Ids,
    /// What the planned user would have been on the host.
    outside: Ids,
    user: Ids,
}

impl Mapping {
    pub fn between(planned: &Plan, settled: &Plan) -> Option<Self> {
        let (uid, gid) = (planned.process.uid, planned.process.gid);
        let outside = planned.ids.as_ref()?.outside(uid, gid)?;
        Some(Self { planned: (uid, gid), outside, user: (settled.process.uid, settled.process.gid) })
    }

    pub fn changes(&self, host: &HostPath) -> bool {
        self.owner(host).is_some()
    }

    /// `None` if it is to stay as it is.
    fn owner(&self, host: &HostPath) -> Option<Ids> {
        let inside = |ranges: &[IdRange], id: u32| {
            let range = ranges.iter().find(|range| id.wrapping_sub(range.outside) < range.count)?;
            Some(range.inside + (id - range.outside))
        };
        let owner = match host.id_map.as_ref()? {
            MountIds::Same => self.planned,
            MountIds::Mapped(maps) => {
                (inside(&maps.uids, self.outside.0)?, inside(&maps.gids, self.outside.1)?)
            }
        };
        (owner != self.user).then_some(owner)
    }

    /// A read-only view of `host`, attached nowhere.
    pub fn bind(&self, host: &HostPath) -> Result<OwnedFd> {
        use MountAttrFlags as Is;
        let tree = self.tree(host)?;
        restrict_tree(tree.as_fd(), Is::MOUNT_ATTR_RDONLY | Is::MOUNT_ATTR_NOSUID | Is::MOUNT_ATTR_NODEV)
            .context(|| format!("cannot share {}", escaped(&host.path)))
            .map(|()| tree)
    }

    /// Mounts `overlay` over the layer `bottom` in the folder `stage`, and returns it attached nowhere.
    pub fn overlay(&self, overlay: &Overlay, stage: &Path) -> Result<OwnedFd> {
        let trees: Vec<_> = overlay.sources().map(|host| self.tree(host)).collect::<Result<_>>()?;
        let make = || {
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            env::set_current_dir(stage)?;
            // An overlay takes only layers that are attached. The upper one, if it is among them, is the last.
            let names: Vec<_> = (0..=trees.len()).map(|at| at.to_string()).collect();
            names.iter().try_for_each(fs::create_dir)?;
            for (tree, name) in trees.iter().zip(&names) {
                move_mount(tree, "", CWD, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            }
            let (lower, top) = (names[..overlay.lower.len()].join(":"), &names[overlay.lower.len()]);
            let mut flags = MountFlags::NOSUID | MountFlags::NODEV;
            let mut options = format!("{OVERLAY_OPTIONS},lowerdir={lower}:bottom");
            if let Upper::Memory(mode) = overlay.upper {
                mount("tmpfs", top, "tmpfs", flags, c"size=50%")?;
                let upper = format!("{top}/upper");
                [&upper, &format!("{top}/work")].into_iter().try_for_each(fs::create_dir)?;
                fs::set_permissions(&upper, Permissions::from_mode(mode.0))?;
                chown(upper, Some(self.user.0), Some(self.user.1))?;
            }
            match overlay.upper {
                Upper::None => flags |= MountFlags::RDONLY,
                _ => options += &format!(",upperdir={top}/upper,workdir={top}/work,volatile"),
            }
            fs::create_dir("view")?;
            mount("overlay", "view", "overlay", flags, CString::new(options)?.as_c_str())?;
            Ok(clone(&File::open("view")?.into())?)
        };
        apart(make).context(|| "the kernel refused its layers")
    }

    /// The error's kind leads to a plan that does without the id-mapping.
    fn tree(&self, host: &HostPath) -> Result<OwnedFd> {
        let path = &host.path;
        // The plan's path had no link, so one in it now means that someone has swapped it.
        let found =
            openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
                .context(|| format!("cannot open {}", escaped(path)))?;
        let namespace = self.owner(host).map(|owner| exchanging(owner, self.user)).transpose()?;
        let map = |tree: OwnedFd| match &namespace {
            Some(namespace) => id_map_tree(tree.as_fd(), namespace.as_fd()).map(|()| tree),
            None => restrict_tree(tree.as_fd(), MountAttrFlags::MOUNT_ATTR_NOSUID).map(|()| tree),
        };
        clone(&found)
            .and_then(map)
            .context(|| format!("cannot id-map {}", escaped(path)))
            .map_err(|error| error.with_kind(Kind::NoIdMap(path.clone())))
    }
}

/// Puts each graft in its place in the container, below those of its other `mounts` that lie inside.
pub fn attach_all(namespace: OwnedFd, grafts: Vec<(PathBuf, OwnedFd)>, mounts: &[&Path]) -> Result<()> {
    let attach = |root: &Root, target: &Path, tree: &OwnedFd| {
        let is_dir = FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir();
        let point = if is_dir { root.ensure_dir(target) } else { root.ensure_file(target) }?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(tree, "", point, "", flags)
    };
    let work = || {
        setns(&namespace, CloneFlags::CLONE_NEWNS)?;
        let root = Root::open(Path::new("/"))?;
        for (target, tree) in &grafts {
            let inner = mounts.iter().filter(|inner| inner.starts_with(target) && *inner != target);
            let lift = |inner| Ok((inner, clone(&root.resolve(inner, OFlags::PATH)?)?));
            let lifted: Vec<_> = inner.copied().map(lift).collect::<io::Result<_>>()?;
            attach(&root, target, tree)?;
            lifted.iter().try_for_each(|(inner, tree)| attach(&root, inner, tree))?;
        }
        Ok(())
    };
    if grafts.is_empty() { Ok(()) } else { apart(work).context(|| "cannot mount in the container") }
}

/// Runs `work` in a thread that has a mount namespace and a working folder of its own.
fn apart<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || {
            unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS)?;
            work()
        });
        thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn clone(found: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    open_tree(
        found,
        "",
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH,
    )
}

/// A user namespace in which `one` and `other` change places, and every other id is itself.
fn exchanging(one: Ids, other: Ids) -> Result<OwnedFd> {
    let ranges = |one: u32, other: u32| {
        let (low, high) = (one.min(other), one.max(other));
        let ranges = match high - low {
            0 => vec![(0, 0, u32::MAX)],
            gap => {
                let above = (high + 1, high + 1, u32::MAX - high - 1);
                vec![(0, 0, low), (low, high, 1), (low + 1, low + 1, gap - 1), (high, low, 1), above]
            }
        };
        let ranges = ranges.into_iter().map(|(inside, outside, count)| IdRange { inside, outside, count });
        ranges.filter(|range| range.count > 0).collect()
    };
    IdMaps { uids: ranges(one.0, other.0), gids: ranges(one.1, other.1), written_by: MapWriter::Caller }
        .namespace()
}

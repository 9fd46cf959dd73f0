//! Runs a plan's filesystem steps, and makes the result the root.

mod overlay;
mod sources;
mod stage;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use aio_sys::mount::{restrict, restrict_tree};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Kind, Result, Root, fail};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags, mount_bind, unmount};
use rustix::process::{fchdir, pivot_root, umask};
pub use sources::Sources;
use sources::{DEVICE_NAME, Opened, clone_tree, is_dir};
use stage::{Stage, attach, mount_new, path_of};

use crate::plan::{Entry, Mount, Overlay, Plan, Source, Step, Upper};
use crate::second_thread::SecondThread;

pub fn build_root(plan: &Plan, sources: Sources<'_>, thread: &mut SecondThread) -> Result<()> {
    let Some((Step::Mount(first), steps)) = plan.filesystem.split_first() else {
        fail!("the plan mounts no root")
    };
    let callers_umask = umask(Mode::empty());
    let mut builder = Builder { null: null_device()?, stage: Stage::new()?, sources };
    let root = builder.stage_mount(first, steps)?;
    for (at, step) in steps.iter().enumerate() {
        // A sysfs shows the network namespace of whoever mounts it.
        if matches!(step, Step::Mount(Mount { source: Source::Sysfs, .. })) {
            thread.enter_network()?;
        }
        builder.step(&root, step, &steps[at + 1..])?;
    }
    umask(callers_umask);
    // Pivoting onto itself stacks the old root on the new one, where it is detached with the whole stage.
    fchdir(&root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .context(|| "cannot switch to the sandbox's root")
}

struct Builder<'a> {
    stage: Stage,
    sources: Sources<'a>,
    null: OwnedFd,
}

impl Builder<'_> {
    fn step(&mut self, root: &Root, step: &Step, later: &[Step]) -> Result<()> {
        let cannot = |verb: &str, path: &Path| format!("cannot {verb} {} in the sandbox", escaped(path));
        match step {
            Step::Mount(mount @ Mount { source: Source::Overlay(Overlay { only, .. }), .. })
                if !only.is_empty() =>
            {
                self.mount_folders(root, mount, only)
            }
            Step::Mount(mount) => self.mount(mount, later, |is_dir| open_target(root, mount, is_dir)),
            Step::Create(entry) => stage::create(root, entry),
            Step::Mask(path) => self.mask(root, path).context(|| cannot("mask", path)),
            Step::ReadOnly(path) => if_present(root, path, |found| {
                let view = clone_tree(&found)?;
                restrict_tree(view.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY)?;
                attach(&view, &found)
            })
            .context(|| cannot("protect", path)),
            Step::Pin(path) => if_present(root, path, |found| attach(&clone_tree(&found)?, &found))
                .context(|| cannot("pin", path)),
            Step::Seal(path) => root
                .resolve(path, OFlags::PATH)
                .and_then(|mount| restrict(mount.as_fd(), MountAttrFlags::MOUNT_ATTR_RDONLY))
                .context(|| cannot("seal", path)),
        }
    }

    /// Mounts the whole on the stage, and only `folders` of it in the root.
    fn mount_folders(&mut self, root: &Root, mount: &Mount, folders: &[PathBuf]) -> Result<()> {
        let whole = self.stage_mount(mount, &[])?;
        folders.iter().try_for_each(|folder| {
            let target = mount.target.join(folder);
            whole
                .resolve_without_links(folder, OFlags::PATH | OFlags::DIRECTORY)
                .and_then(|source| mount_bind(path_of(&source), path_of(&root.ensure_dir(&target)?)))
                .context(|| format!("cannot mount {}", escaped(&target)))
        })
    }

    fn stage_mount(&mut self, mount: &Mount, later: &[Step]) -> Result<Root> {
        let cannot = || format!("cannot make a place for {}", escaped(&mount.target));
        let place = self.stage.folder(0o755).context(cannot)?;
        self.mount(mount, later, |_| place.fd.try_clone().context(cannot))?;
        self.stage.reopen(&place).map(Root::from).context(cannot)
    }

    /// `target` opens the mount point, given whether it must be a folder.
    fn mount(
        &mut self,
        mount: &Mount,
        later: &[Step],
        target: impl Fn(bool) -> Result<OwnedFd>,
    ) -> Result<()> {
        self.try_mount(mount, later, target).context(|| format!("cannot mount {}", escaped(&mount.target)))
    }

    fn try_mount(
        &mut self,
        mount: &Mount,
        later: &[Step],
        target: impl Fn(bool) -> Result<OwnedFd>,
    ) -> Result<()> {
        let flags = if mount.read_only { MountFlags::RDONLY } else { MountFlags::empty() };
        let inert = flags | MountFlags::NODEV | MountFlags::NOEXEC;
        let new = |kind, flags, options: &str| {
            mount_new(kind, &target(true)?, flags, options)
                .context(|| format!("the kernel refused a new {kind}"))
        };
        // In a user namespace, these two are refused unless the outer ones are fully visible.
        let revealing = |error: Error| match error.errno() {
            Some(Errno::PERM) => error.with_kind(Kind::NamespacesRefused),
            _ => error,
        };
        match &mount.source {
            Source::Tmpfs { size, mode } => {
                new("tmpfs", flags | MountFlags::NODEV, &format!("size={size},mode={:o}", mode.0))
            }
            Source::Proc => new("proc", inert, "").map_err(revealing),
            Source::Sysfs => new("sysfs", inert, "").map_err(revealing),
            Source::Mqueue => new("mqueue", inert, ""),
            Source::Devpts => {
                new("devpts", flags | MountFlags::NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=1024")
            }
            Source::Overlay(overlay) => {
                let own_sources = overlay.lower.len() + usize::from(matches!(overlay.upper, Upper::Disk(_)));
                let points = self.mount_points(&mount.target, later, own_sources);
                overlay::mount(overlay, &points, &target(true)?, flags, (&mut self.stage, &mut self.sources))
            }
            Source::Bind(host) => {
                let cannot_share = || format!("cannot share {}", escaped(&host.path));
                let tree = match self.sources.next() {
                    Opened::Path(fd) => clone_tree(&fd).context(cannot_share)?,
                    Opened::Detached(tree) => tree,
                };
                let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
                attributes.set(MountAttrFlags::MOUNT_ATTR_RDONLY, mount.read_only);
                let target = target(is_dir(&tree))?;
                restrict_tree(tree.as_fd(), attributes)
                    .and_then(|()| attach(&tree, &target))
                    .context(cannot_share)
            }
            Source::Device { path, .. } => {
                let (target, source) = (target(false)?, self.sources.next());
                let node = if matches!(source, Opened::Detached(_)) {
                    format!("/{DEVICE_NAME}")
                } else {
                    String::new()
                };
                self.stage
                    .adopt(source)
                    .and_then(|source| mount_bind(path_of(&source) + &node, path_of(&target)))
                    .context(|| format!("cannot share {}", escaped(path)))
            }
        }
    }

    /// What `later` steps mount directly on the filesystem at `base`, relative to it. `ahead` counts the
    /// sources that will be taken before theirs.
    fn mount_points(&self, base: &Path, later: &[Step], mut ahead: usize) -> Vec<Entry> {
        let mut points: Vec<Entry> = Vec::new();
        for mount in later.iter().filter_map(Step::as_mount) {
            if let Ok(path) = mount.target.strip_prefix(base) {
                if path.as_os_str().is_empty() {
                    break;
                }
                if !points.iter().any(|point| path.starts_with(&point.path)) {
                    let is_file = match mount.source {
                        Source::Bind(_) => !self.sources.is_dir(ahead),
                        ref other => matches!(other, Source::Device { .. }),
                    };
                    points.push(if is_file { Entry::file(path, "") } else { Entry::dir(path, 0o755) });
                }
            }
            ahead += match &mount.source {
                Source::Bind(_) | Source::Device { .. } => 1,
                Source::Overlay(overlay) => {
                    overlay.lower.len() + usize::from(matches!(overlay.upper, Upper::Disk(_)))
                }
                _ => 0,
            };
        }
        points
    }

    fn mask(&mut self, root: &Root, path: &Path) -> rustix::io::Result<()> {
        if_present(root, path, |found| {
            let cover = if is_dir(&found) { self.stage.empty_folder()? } else { &self.null };
            mount_bind(path_of(cover), path_of(&found))
        })
    }
}

fn open_target(root: &Root, mount: &Mount, is_dir: bool) -> Result<OwnedFd> {
    let path = &mount.target;
    let opened = if is_dir { root.ensure_dir(path) } else { root.ensure_file(path) };
    // Later steps, and the workload, trust these paths to lead to the kernel's own files.
    let opened = match mount.source {
        Source::Proc | Source::Sysfs => {
            match root.resolve_without_links(path, OFlags::PATH | OFlags::DIRECTORY) {
                Err(Errno::LOOP) => fail!("it is a symbolic link in the image, and must be a folder"),
                direct => opened.and(direct),
            }
        }
        _ => opened,
    };
    opened.context(|| "cannot make the mount point")
}

/// Acts on `path` itself, even if that is a link, and only if it exists.
fn if_present(
    root: &Root,
    path: &Path,
    act: impl FnOnce(OwnedFd) -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    match root.resolve_without_links(path, OFlags::PATH | OFlags::NOFOLLOW) {
        Err(Errno::NOENT) => Ok(()),
        found => act(found?),
    }
}

fn null_device() -> Result<OwnedFd> {
    let null = fs::open("/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .context(|| "cannot open /dev/null")?;
    let stat = fs::fstat(&null).context(|| "cannot examine /dev/null")?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::CharacterDevice || stat.st_rdev != fs::makedev(1, 3)
    {
        fail!("the host's /dev/null is not the null device");
    }
    Ok(null)
}

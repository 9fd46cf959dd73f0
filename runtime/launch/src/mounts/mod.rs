//! Runs a plan's filesystem steps, and makes the result the root.

mod copy;
mod cover;
mod in_place;
mod node;
mod overlay;
mod sources;
mod stage;
mod verbatim;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use aio_sys::mount::{restrict, restrict_tree};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Kind, Result, Root, fail};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags, mount_bind, unmount};
use rustix::process::{chroot, fchdir, pivot_root, umask};
pub use sources::Sources;
use sources::{DEVICE_NAME, Opened, clone_tree, is_dir};
use stage::{Stage, attach, mount_new, path_of};
pub use verbatim::open_for;

use crate::channel::Report;
use crate::null;
use crate::parent::Moment;
use crate::plan::{Base, Entry, InPlace, Mount, Origin, Overlay, Source, Step, Verbatim};
use crate::second_thread::SecondThread;
use crate::setup::Setup;
use crate::terminal::Pair;
use crate::view::View;

/// Returns the new root, and the terminal if a step made one.
pub fn build_root(
    setup: &Setup<'_>,
    sources: Sources<'_>,
    thread: &mut SecondThread,
) -> Result<(Root, Option<Pair>)> {
    let console = match &setup.plan.base {
        Base::Staged => build(setup, None, sources, thread)?,
        Base::InPlace(place) => build(setup, Some(place), sources, thread)?,
        Base::Joined => None,
        Base::Borrowed(path) => chroot(path).map(|()| None).context(|| "cannot enter the root")?,
    };
    Ok((Root::open(Path::new("/")).context(|| "cannot open the new root")?, console))
}

fn build(
    setup: &Setup<'_>,
    place: Option<&InPlace>,
    sources: Sources<'_>,
    thread: &mut SecondThread,
) -> Result<Option<Pair>> {
    let (steps, callers_umask) = (&setup.plan.filesystem, umask(Mode::empty()));
    let (null, stage) = (null::of_host()?, Stage::new(setup.procfs)?);
    let mut builder = Builder {
        setup,
        place,
        null,
        has_masked: false,
        stage,
        sources,
        empty: None,
        console: None,
        callers_umask,
    };
    let (mut root, done) = match (place, steps.split_first()) {
        (Some(place), _) => (in_place::mount_root(setup, place)?, 0),
        (None, Some((Step::Mount(first), later))) => (builder.stage_root(first, later)?, 1),
        (None, _) => fail!("the plan mounts no root"),
    };
    for (at, step) in steps.iter().enumerate().skip(done) {
        if sees_network(step) {
            thread.enter_network()?;
        }
        builder.step(&mut root, at, &steps[at + 1..])?;
    }
    umask(callers_umask);
    match place {
        Some(place) => in_place::switch(&root, place),
        // Pivoting onto itself stacks the old root on the new one, where it is detached with the whole stage.
        None => fchdir(&root)
            .and_then(|()| pivot_root(".", "."))
            .and_then(|()| unmount(".", UnmountFlags::DETACH))
            .context(|| "cannot switch to the sandbox's root"),
    }
    .map(|()| builder.console)
}

/// A sysfs shows the network namespace of whoever mounts it, and so may another filesystem.
fn sees_network(step: &Step) -> bool {
    match step {
        Step::Verbatim(Verbatim { origin: Origin::Filesystem { kind, .. }, .. }) => {
            !matches!(kind.as_str(), "proc" | "tmpfs" | "devpts" | "mqueue")
        }
        step => matches!(step, Step::Mount(Mount { source: Source::Sysfs, .. }) | Step::Attend),
    }
}

struct Builder<'a> {
    setup: &'a Setup<'a>,
    place: Option<&'a InPlace>,
    stage: Stage,
    sources: Sources<'a>,
    null: OwnedFd,
    has_masked: bool,
    /// The first folder that was masked, whose empty filesystem masks the others too.
    empty: Option<OwnedFd>,
    console: Option<Pair>,
    callers_umask: Mode,
}

impl Builder<'_> {
    fn step(&mut self, root: &mut Root, at: usize, later: &[Step]) -> Result<()> {
        let cannot = |verb: &str, path: &Path| format!("cannot {verb} {} in the new root", escaped(path));
        match &self.setup.plan.filesystem[at] {
            Step::Mount(mount @ Mount { source: Source::Overlay(Overlay { only, .. }), .. })
                if !only.is_empty() =>
            {
                self.mount_folders(root, mount, only)
            }
            Step::Mount(mount) => self.mount(mount, later, |is_dir| open_target(root, mount, is_dir)),
            Step::Verbatim(mount) => verbatim::mount(self.setup, root, mount, at)
                .context(|| format!("cannot mount {}", escaped(&mount.target))),
            Step::Create(entry) => stage::create(root, entry),
            Step::Node(node) => {
                node::create(self.setup.plan, root, node).context(|| cannot("create", &node.path))
            }
            Step::Console => self.make_console(root),
            Step::Attend => self.attend(root),
            Step::Mask(path) => self.mask(root, path).context(|| cannot("mask", path)),
            Step::ReadOnly(path) => self.protect(root, path).context(|| cannot("protect", path)),
            Step::Pin(path) => self
                .find(root, path)
                .and_then(|found| found.map_or(Ok(()), |found| attach(&clone_tree(&found)?, &found)))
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

    fn stage_root(&mut self, mount: &Mount, later: &[Step]) -> Result<Root> {
        self.stage.mount_scratch()?;
        self.stage_mount(mount, later)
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
            Source::Tmpfs { size, mode, files } => {
                let files = files.map(|files| format!(",nr_inodes={files}")).unwrap_or_default();
                new("tmpfs", flags | MountFlags::NODEV, &format!("size={size},mode={:o}{files}", mode.0))
            }
            Source::Proc => new("proc", inert, "").map_err(revealing),
            Source::Sysfs => new("sysfs", inert, "").map_err(revealing),
            Source::Mqueue => new("mqueue", inert, ""),
            Source::Devpts => {
                new("devpts", flags | MountFlags::NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=1024")
            }
            Source::Overlay(overlay) => {
                let points = self.mount_points(&mount.target, later, overlay.sources().count());
                let tools = (&mut self.stage, &mut self.sources);
                let inner = overlay::mount(overlay, &points, &target(true)?, flags, tools)?;
                let mut shared = inner.iter().filter(|_| self.setup.plan.is_resident());
                shared.try_for_each(|view| View::share(self.setup.channel, view.as_fd(), None, true))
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
                Source::Overlay(overlay) => overlay.sources().count(),
                _ => 0,
            };
        }
        points
    }

    fn make_console(&mut self, root: &Root) -> Result<()> {
        let Some(terminal) = &self.setup.handles.terminal else { fail!("a console needs a terminal") };
        let pair = self.console.insert(terminal.open(root)?);
        root.ensure_file(Path::new("/dev/console"))
            .and_then(|target| mount_bind(path_of(&pair.slave), path_of(&target)))
            .context(|| "cannot mount /dev/console")
    }

    fn attend(&self, root: &Root) -> Result<()> {
        self.setup.channel.ask(&Report::Mounted, None)?;
        umask(self.callers_umask);
        fchdir(root).context(|| "cannot enter the new root")?;
        self.setup.handles.attend(Moment::MountedInside)?;
        umask(Mode::empty());
        Stage::new(self.setup.procfs).map(drop)
    }
}

fn open_target(root: &Root, mount: &Mount, is_dir: bool) -> Result<OwnedFd> {
    mount_point(root, &mount.target, is_dir, matches!(mount.source, Source::Proc | Source::Sysfs))
}

/// Later steps, and the workload, trust the paths of the kernel's own files, so those must hold no link.
fn mount_point(root: &Root, path: &Path, is_dir: bool, is_kernels: bool) -> Result<OwnedFd> {
    let direct = || root.resolve_without_links(path, OFlags::PATH | OFlags::DIRECTORY);
    let opened = match is_dir {
        true if is_kernels => match direct() {
            Err(Errno::NOENT) => root.ensure_dir(path).and_then(|_| direct()),
            found => found,
        },
        true => root.ensure_dir(path),
        false => root.ensure_file(path),
    };
    if is_kernels && matches!(opened, Err(Errno::LOOP)) {
        fail!("it is a symbolic link in the image, and must be mounted on ordinary directory");
    }
    opened.context(|| "cannot make the mount point")
}

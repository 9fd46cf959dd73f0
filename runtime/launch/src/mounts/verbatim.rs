//! Makes a mount with exactly the options that the plan gives.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use aio_sys::mount::{Change, change};
use aio_sys::text::escaped;
use aio_sys::{Cause, Context, Errno, Error, Result, Root, fail};
use rustix::fs::{self, Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::Pid;

use super::in_place::inherited_propagation;
use super::sources::{clone_mount, is_dir};
use super::stage::{attach, path_of};
use super::{copy, mount_point};
use crate::channel::Report;
use crate::ids::user_namespace_of;
use crate::plan::{Base, BindIds, Bits, MountIds, Origin, Plan, Step, Verbatim};
use crate::procfs;
use crate::setup::Setup;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// `at` is the step's place in the plan. A mount on `/` becomes the root.
pub fn mount(setup: &Setup<'_>, root: &mut Root, mount: &Verbatim, at: usize) -> Result<()> {
    let made = match &mount.origin {
        Origin::Filesystem { .. } => new_filesystem(root, mount)?,
        Origin::Bind { path, recursive, id_map } => {
            let tree = match id_map {
                Some(_) => ask(setup, Some(at)),
                None => open_source(setup, path, Some(at)).and_then(|source| {
                    clone_mount(&source, *recursive).context(|| "cannot bind it").map_err(|error| match error
                        .errno()
                    {
                        Some(Errno::INVAL) if !recursive => error
                            .with_remedy("in a user namespace, a folder with mounts below it needs rbind"),
                        _ => error,
                    })
                }),
            };
            Some(bind(root, mount, tree.context(|| format!("its source {}", escaped(path)))?)?)
        }
        Origin::Present => {
            let present = reopen(root, mount)?;
            set_flags(&present, mount.flags)?;
            Some(present)
        }
    };
    let is_root = mount.target.parent().is_none();
    if mount.propagation.is_empty() && mount.tree_attributes == Bits::default() && !is_root {
        return Ok(());
    }
    let made = made.map_or_else(|| reopen(root, mount), Ok)?;
    for flags in &mount.propagation {
        mount::mount_change(path_of(&made), MountPropagationFlags::from_bits_retain(*flags))
            .context(|| "cannot set its propagation")?;
    }
    let Bits { set, clear } = mount.tree_attributes;
    change(made.as_fd(), Change { set, clear, recursive: true, ..Change::default() })
        .context(|| "cannot set its recursive attributes")?;
    if is_root {
        *root = made.into();
    }
    Ok(())
}

/// Opens what is now mounted on the target.
fn reopen(root: &Root, mount: &Verbatim) -> Result<OwnedFd> {
    // Only `..` leads from the root itself to a mount on top of it.
    let path = if mount.target.parent().is_none() { Path::new("..") } else { &mount.target };
    root.resolve(path, OFlags::PATH).context(|| "cannot open it")
}

/// Returns the mount if it had to be opened.
fn new_filesystem(root: &Root, mount: &Verbatim) -> Result<Option<OwnedFd>> {
    let Origin::Filesystem { kind, device, options, copy_up } = &mount.origin else { return Ok(None) };
    let mut flags = MountFlags::from_bits_retain(mount.flags.set);
    let existing = root.resolve(&mount.target, OFlags::PATH | OFlags::DIRECTORY).ok();
    let mut options = options.clone();
    // A tmpfs keeps the mode of the folder that it covers.
    if let Some(covered) = existing.as_ref().filter(|_| kind == "tmpfs" && !options.contains("mode=")) {
        let mode = fs::fstat(covered).context(|| "cannot examine the mount point")?.st_mode & 0o7777;
        options.insert_str(0, &format!("mode={mode:o}{}", if options.is_empty() { "" } else { "," }));
    }
    let is_kernels = matches!(kind.as_str(), "proc" | "sysfs");
    let target = existing
        .filter(|_| !is_kernels)
        .map_or_else(|| mount_point(root, &mount.target, true, is_kernels), Ok)?;
    check_target(root, mount, &target, kind == "proc")?;
    let seals = *copy_up && flags.contains(MountFlags::RDONLY);
    flags.set(MountFlags::RDONLY, flags.contains(MountFlags::RDONLY) && !seals);
    let Ok(data) = CString::new(options.as_str()) else { fail!("an option holds a NUL byte") };
    mount::mount(device, path_of(&target), kind, flags, data.as_c_str()).map_err(|errno| match errno {
        Errno::NODEV => Error::new(format!("the kernel has no filesystem of the type {kind:?}")),
        errno => errno.explain(format!("the kernel refused a new {kind} with the options {options:?}")),
    })?;
    if !copy_up {
        return Ok(None);
    }
    let made = reopen(root, mount)?;
    copy::folder(&target, &made).context(|| "cannot copy up what it covers")?;
    if seals {
        set_flags(&made, mount.flags)?;
    }
    Ok(Some(made))
}

fn bind(root: &Root, mount: &Verbatim, tree: OwnedFd) -> Result<OwnedFd> {
    let target = mount_point(root, &mount.target, is_dir(&tree), false)?;
    check_target(root, mount, &target, procfs::holds(tree.as_fd()))?;
    attach(&tree, &target).map_err(|errno| match errno {
        Errno::INVAL if is_dir(&target) != is_dir(&tree) => {
            Error::new("the source is a file and the mount point a folder: not a directory")
        }
        errno => errno.explain("cannot bind it".into()),
    })?;
    if mount.flags != Bits::default() {
        set_flags(&tree, mount.flags)?;
    }
    Ok(tree)
}

/// A link in the image could lead to `/proc`, whose files programs take as the kernel's word, or to the root,
/// whose topmost mount is what a process that joins later gets.
fn check_target(root: &Root, mount: &Verbatim, target: &OwnedFd, is_procfs: bool) -> Result<()> {
    if mount.target.parent().is_some() && root.is(target).context(|| "cannot examine the mount point")? {
        fail!("it is a link to the root");
    }
    let is_allowed = match mount.target == Path::new("/proc") {
        true => is_procfs,
        false => mount.may_cover_proc || !procfs::holds(target.as_fd()),
    };
    if !is_allowed {
        fail!("it would cover a part of /proc");
    }
    Ok(())
}

/// Replaces the mount's flags. Those that a more privileged namespace has locked stay, unless the plan
/// contradicts them.
fn set_flags(made: &OwnedFd, Bits { set, clear }: Bits<u32>) -> Result<()> {
    const ACCESS_TIME: MountFlags =
        MountFlags::NOATIME.union(MountFlags::RELATIME).union(MountFlags::STRICTATIME);
    let (set, clear) = (MountFlags::from_bits_retain(set), MountFlags::from_bits_retain(clear));
    let remount = |flags| mount::mount_remount(path_of(made), flags | MountFlags::BIND, "");
    let with_locked = || {
        let present = fs::fstatvfs(made)?.f_flag;
        let locked = [
            (StatVfsMountFlags::RDONLY, MountFlags::RDONLY),
            (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
            (StatVfsMountFlags::NODEV, MountFlags::NODEV),
            (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
            (StatVfsMountFlags::NOATIME, MountFlags::NOATIME),
            (StatVfsMountFlags::NODIRATIME, MountFlags::NODIRATIME),
        ];
        let locked: MountFlags =
            locked.into_iter().filter(|(seen, _)| present.contains(*seen)).map(|(_, flag)| flag).collect();
        let other_times =
            set.intersects(ACCESS_TIME) && set & MountFlags::NOATIME != locked & MountFlags::NOATIME;
        if locked.intersects(clear) || other_times { Err(Errno::PERM) } else { remount(set | locked) }
    };
    match remount(set) {
        Err(Errno::PERM) => with_locked(),
        done => done,
    }
    .context(|| "cannot set its flags")
}

/// Opens a path of the host in this mount namespace. `step` is `None` for the root.
pub fn open_source(setup: &Setup<'_>, path: &Path, step: Option<usize>) -> Result<OwnedFd> {
    match fs::open(path, PATH_ONLY, Mode::empty()) {
        // This process has left the caller's identity behind.
        Err(Errno::ACCESS) => ask(setup, step),
        opened => opened.context(|| "cannot open it"),
    }
}

fn ask(setup: &Setup<'_>, step: Option<usize>) -> Result<OwnedFd> {
    setup
        .channel
        .ask(&Report::NeedsSource(step), None)?
        .ok_or_else(|| Error::new("the caller sent no descriptor"))
}

/// The caller's answer to process `pid`: an id-mapped tree, or the path as that process's namespace has it.
pub fn open_for(plan: &Plan, step: Option<usize>, pid: Pid) -> Result<OwnedFd> {
    let Base::InPlace(place) = &plan.base else {
        fail!("the sandbox asked for a source that it cannot need")
    };
    let path = match step.and_then(|at| plan.filesystem.get(at)) {
        Some(Step::Verbatim(Verbatim { origin: Origin::Bind { path, recursive, id_map }, .. })) => {
            match id_map {
                Some(ids) => {
                    let tree = id_mapped(path, *recursive, ids, inherited_propagation(place), pid);
                    return tree.context(|| format!("cannot id-map {}", escaped(path)));
                }
                None => path,
            }
        }
        _ => &place.path,
    };
    Root::open(format!("/proc/{pid}/root").as_ref())
        .and_then(|root| root.resolve(path, OFlags::PATH))
        .context(|| format!("cannot open {}", escaped(path)))
}

fn id_mapped(
    path: &Path,
    recursive: bool,
    map: &BindIds,
    propagation: Option<MountPropagationFlags>,
    pid: Pid,
) -> Result<OwnedFd> {
    let source = fs::open(path, PATH_ONLY, Mode::empty());
    let tree = source.and_then(|source| clone_mount(&source, recursive)).context(|| "cannot bind it")?;
    let namespace = match &map.ids {
        MountIds::Same => user_namespace_of(pid),
        MountIds::Mapped(maps) => maps.namespace(),
    }?;
    let mapping = Change { id_map: Some(namespace.as_fd()), recursive: map.recursive, ..Change::default() };
    change(tree.as_fd(), mapping)
        .and_then(|()| change(tree.as_fd(), Change { propagation, recursive: true, ..Change::default() }))
        .context(|| "the kernel refused")
        .map_err(|error| {
            error.with_remedy("it takes root, and a filesystem that supports id-mapped mounts")
        })?;
    Ok(tree)
}

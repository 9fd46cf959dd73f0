//! The place where a root is put together: a tmpfs that the sandbox never sees as a whole.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result, Root};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags};

use super::sources::Opened;
use crate::ids::refused;
use crate::plan::{Entry, EntryKind};
use crate::procfs::Procfs;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// While one exists, the current directory is `/proc/self/fd`. A descriptor's number is then a path to
/// exactly that file, which spares `mount` both races and the escaping of commas and colons.
pub struct Stage {
    scratch: Option<OwnedFd>,
    folders: u32,
}

/// A folder of the stage.
pub struct Folder {
    name: String,
    pub fd: OwnedFd,
}

/// The path of `fd` while there is a [`Stage`].
pub fn path_of(fd: &impl AsFd) -> String {
    fd.as_fd().as_raw_fd().to_string()
}

pub fn mount_new(kind: &str, target: &impl AsFd, flags: MountFlags, options: &str) -> rustix::io::Result<()> {
    let options = CString::new(options).map_err(|_| Errno::INVAL)?;
    mount::mount(kind, path_of(target), kind, flags | MountFlags::NOSUID, options.as_c_str())
}

pub fn attach(tree: &OwnedFd, target: &OwnedFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(tree, "", target, "", flags)
}

impl Stage {
    pub fn new(procfs: &Procfs) -> Result<Self> {
        procfs.enter("self/fd").context(|| "cannot enter /proc/self/fd")?;
        Ok(Self { scratch: None, folders: 0 })
    }

    /// Cuts this namespace off from the host's mounts, and gives the stage room for folders.
    pub fn mount_scratch(&mut self) -> Result<()> {
        let make = || {
            mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            // /proc is the one folder that always exists and that nothing needs to reach by name from here on.
            mount::mount("tmpfs", "/proc", "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"size=50%")?;
            fs::open("/proc", FOLDER, Mode::empty())
        };
        self.scratch =
            Some(make().map_err(|errno| refused(errno, "cannot mount in the sandbox's namespace"))?);
        Ok(())
    }

    fn scratch(&self) -> rustix::io::Result<&OwnedFd> {
        self.scratch.as_ref().ok_or(Errno::NOTSUP)
    }

    pub fn folder(&mut self, mode: u32) -> rustix::io::Result<Folder> {
        self.folders += 1;
        let name = self.folders.to_string();
        fs::mkdirat(self.scratch()?, &name, Mode::from(mode))?;
        Ok(Folder { fd: fs::openat(self.scratch()?, &name, FOLDER, Mode::empty())?, name })
    }

    /// Opens what has been mounted on `folder`.
    pub fn reopen(&self, folder: &Folder) -> rustix::io::Result<OwnedFd> {
        fs::openat(self.scratch()?, &folder.name, FOLDER, Mode::empty())
    }

    /// A descriptor for a folder that is part of this mount namespace, as an overlay's layers must be.
    pub fn adopt(&mut self, source: Opened) -> rustix::io::Result<OwnedFd> {
        match source {
            Opened::Path(fd) => Ok(fd),
            Opened::Detached(tree) => attach(&tree, &self.folder(0o700)?.fd).map(|()| tree),
        }
    }

    /// A new folder that holds `entries`. No path of theirs may pass a link.
    pub fn layer(&mut self, mode: u32, entries: &[Entry]) -> Result<Root> {
        let layer = self.folder(mode).context(|| "cannot make a layer")?.fd;
        // The folders down to the last entry stay open, since the next one is most often beside it.
        let mut open: Vec<(&OsStr, OwnedFd)> = Vec::new();
        for entry in entries {
            let mut add = || {
                let mut names = entry.path.strip_prefix("/").unwrap_or(&entry.path).iter();
                let name = names
                    .next_back()
                    .filter(|_| !entry.path.iter().any(|name| name == ".."))
                    .ok_or(Errno::INVAL)?;
                open.truncate(
                    open.iter().zip(names.clone()).take_while(|((one, _), other)| one == other).count(),
                );
                for name in names.skip(open.len()) {
                    let parent = open.last().map_or(&layer, |(_, folder)| folder);
                    unless_present(fs::mkdirat(parent, name, Mode::from(0o755)))?;
                    open.push((name, fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?));
                }
                make(open.last().map_or(&layer, |(_, folder)| folder).as_fd(), name, &entry.kind)
            };
            add().context(|| cannot_create(entry))?;
        }
        Ok(layer.into())
    }
}

pub fn create(root: &Root, entry: &Entry) -> Result<()> {
    root.in_parent(&entry.path, |parent, name| make(parent, name, &entry.kind))
        .context(|| cannot_create(entry))
}

fn cannot_create(entry: &Entry) -> String {
    format!("cannot create {} in the new root", escaped(&entry.path))
}

fn unless_present(made: rustix::io::Result<()>) -> rustix::io::Result<()> {
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

fn make(parent: BorrowedFd<'_>, name: &OsStr, kind: &EntryKind) -> io::Result<()> {
    match kind {
        EntryKind::Dir(mode) => unless_present(fs::mkdirat(parent, name, Mode::from(mode.0)))?,
        EntryKind::File(content) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(fs::openat(parent, name, flags, Mode::from(0o644))?).write_all(content.as_bytes())?;
        }
        EntryKind::Link(target) => unless_present(fs::symlinkat(target, parent, name))?,
        EntryKind::Whiteout => fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)?,
    }
    Ok(())
}

//! Making a mounted layer give way to the host at chosen paths.
//!
//! Its entries cannot be removed under a running sandbox. So they stay, with a record that says so, and where the
//! host differs, its version is written through the mount as a process inside would write it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use aio_sys::lease::has_writer;
use aio_sys::{Context, Result};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};

use super::files::{Node, is_dir, open_below, permissions, stat_at, times};
use super::git_file::{GitFile, git_file};
use super::host::HostNode;
use super::live::{Mark, Marks};
use super::open::Opened;
use super::part::Part;
use super::stack::Found;
use super::state::{GAVE_WAY, Record, Stamp};
use crate::paths::kind;

const TEMPORARY: &str = ".aio-incoming";

impl Opened<'_> {
    /// `paths` come the deepest first.
    pub(super) fn give_way(&mut self, paths: &[(usize, PathBuf)]) -> Result<()> {
        let (Some(access), Some(notes)) = (&self.set.access, &mut self.live) else { return Ok(()) };
        // What goes, goes from the bottom up. What comes, comes from the top down.
        let passes =
            paths.iter().map(|path| (path, false)).chain(paths.iter().rev().map(|path| (path, true)));
        for ((at, path), is_on_host) in passes {
            let (part, mount) = (&mut self.parts[*at], &access.mounts[*at]);
            part.follow_host(path, is_on_host, (mount, access.pause.is_firm()), &mut notes.marks[*at])
                .context(|| self.set.cannot("compare with the project"))?;
        }
        Ok(())
    }
}

impl Part {
    /// Does nothing unless `is_on_host` is true of the path.
    fn follow_host(
        &mut self,
        path: &Path,
        is_on_host: bool,
        (mount, is_firm): (&OwnedFd, bool),
        marks: &mut Marks,
    ) -> io::Result<()> {
        let old = self.host.get(path)?;
        let old_stat = old.as_ref().map(|old| old.stat);
        let is_in_step = self.records.get(path).is_some_and(|Record { base, generation, .. }| {
            let stamp = old_stat.filter(|stat| !is_dir(stat)).map(|stat| Stamp::of(&stat));
            *generation == GAVE_WAY
                && base.mode == old_stat.map_or(0, |stat| stat.st_mode)
                && stamp.is_none_or(|stamp| Some(stamp) == base.stamp)
        });
        if old.is_some() != is_on_host || is_in_step {
            return Ok(());
        }
        let found = self.stack.get(path)?;
        let new = found.node();
        let place = self.place_of(path, new.map(|new| new.stat).as_ref(), old_stat.as_ref())?;
        // A process may be relying on these.
        let is_in_use = old.is_none()
            && (matches!(git_file(path, place), Some(GitFile::Lock | GitFile::Object))
                || new.is_some_and(|new| kind(&new.stat) == FileType::Socket));
        let (base, host) = (self.base(path, place, old.as_ref())?, old.as_ref().map(HostNode::node));
        if !matches!(found, Found::Host) && !is_in_use && !self.same(path, place, new, host)? {
            // Where the sandbox has locked or filled a folder, the record stays as it is, for another try.
            let was = self.records.get(path).and_then(|record| record.base.stamp);
            let edited = host.filter(|host| was.is_none_or(|was| was.is_of_same_file(&host.stat)));
            // Only a sandbox that stands still is sure not to open the file during the lease.
            let edited = edited.filter(|_| is_firm);
            let is_rewritten = edited.is_some_and(|host| rewrite_through(mount, path, host).is_ok());
            if !is_rewritten && write_through(mount, path, host).is_err() {
                return Ok(());
            }
            path.ancestors().for_each(|folder| self.stack.forget_folder(folder));
            let layer = &self.stack.layers[0];
            match layer.stat(path)? {
                Some(stat) => {
                    marks.insert(path.into(), Mark::of(&stat, is_dir(&stat) && layer.is_opaque(path)?))
                }
                None => marks.remove(path.as_os_str()),
            };
        }
        self.records.insert(path.into(), Record { base, generation: GAVE_WAY, unaltered: true });
        Ok(())
    }
}

/// Makes `path` below `mount` what `host` is.
pub(super) fn write_through(mount: &OwnedFd, path: &Path, host: Option<Node<'_>>) -> io::Result<()> {
    let mut content = host.map(|host| host.content()).transpose()?;
    put_through(mount, path, host.zip(content.as_mut()).map(|(host, content)| (host.stat, content as _)))
}

/// Edits a file in place as the host has, if a process has it open for writing and would lose what it writes.
fn rewrite_through(mount: &OwnedFd, path: &Path, host: Node<'_>) -> io::Result<()> {
    let mut content = host.content()?;
    let _user = AsSandboxUser::of(mount)?;
    let folder = open_below(mount, path.parent().unwrap_or(path), OFlags::PATH | OFlags::DIRECTORY)?;
    let present = fs::fstat(open_below(mount, path, OFlags::PATH)?)?;
    let is_lone_file = kind(&present).is_file() && present.st_nlink == 1 && kind(&host.stat).is_file();
    if !is_lone_file
        || fs::fstat(folder)?.st_dev != fs::fstat(mount)?.st_dev
        || !has_writer(open_below(mount, path, OFlags::RDONLY | OFlags::NONBLOCK)?)
    {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut file = File::from(open_below(mount, path, OFlags::WRONLY | OFlags::NONBLOCK)?);
    io::copy(&mut content, &mut file).and_then(|length| file.set_len(length))?;
    fs::fchmod(&file, permissions(&host.stat))?;
    Ok(fs::futimens(&file, &times(&host.stat))?)
}

/// Puts something with these attributes and this content, or nothing, at `path` below `mount`.
pub(super) fn put_through(
    mount: &OwnedFd,
    path: &Path,
    new: Option<(Stat, &mut dyn Read)>,
) -> io::Result<()> {
    let _user = AsSandboxUser::of(mount)?;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_below(mount, parent, OFlags::PATH | OFlags::DIRECTORY)?;
    if fs::fstat(&folder)?.st_dev != fs::fstat(mount)?.st_dev {
        return Err(io::ErrorKind::CrossesDevices.into());
    }
    let (present, wanted) = (stat_at(&folder, name)?, new.as_ref().map(|(stat, _)| *stat));
    let (has_folder, needs_folder) =
        (present.as_ref().is_some_and(is_dir), wanted.as_ref().is_some_and(is_dir));
    if present.is_some() && (wanted.is_none() || has_folder != needs_folder) {
        fs::unlinkat(&folder, name, if has_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
    }
    let Some((wanted, content)) = new else { return Ok(()) };
    let _ = fs::unlinkat(&folder, TEMPORARY, AtFlags::empty());
    match kind(&wanted) {
        FileType::Directory => {
            (!has_folder).then(|| fs::mkdirat(&folder, name, Mode::RWXU)).transpose()?;
            let made = open_below(&folder, name.as_ref(), OFlags::RDONLY | OFlags::DIRECTORY)?;
            return Ok(fs::fchmod(made, permissions(&wanted))?);
        }
        FileType::RegularFile => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(&folder, TEMPORARY, flags, Mode::RUSR | Mode::WUSR)?);
            let written =
                io::copy(content, &mut file).and_then(|_| Ok(fs::fchmod(&file, permissions(&wanted))?));
            written.inspect_err(|_| _ = fs::unlinkat(&folder, TEMPORARY, AtFlags::empty()))?;
        }
        FileType::Symlink => {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            fs::symlinkat(target, &folder, TEMPORARY)?;
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    }
    fs::utimensat(&folder, TEMPORARY, &times(&wanted), AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(fs::renameat(&folder, TEMPORARY, &folder, name)?)
}

/// While it lives, root acts on files as the owner of a mount. Its own id means nothing in there.
struct AsSandboxUser(Option<(Uid, Gid)>);

impl AsSandboxUser {
    fn of(mount: &OwnedFd) -> io::Result<Self> {
        let owner = fs::fstat(mount)?;
        let switch = || (setfsuid(Uid::from_raw(owner.st_uid)), setfsgid(Gid::from_raw(owner.st_gid)));
        Ok(Self(Uid::effective().is_root().then(switch)))
    }
}

impl Drop for AsSandboxUser {
    fn drop(&mut self) {
        if let Some((uid, gid)) = self.0 {
            let _ = (setfsuid(uid), setfsgid(gid));
        }
    }
}

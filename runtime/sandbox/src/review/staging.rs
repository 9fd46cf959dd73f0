//! The temporary files that `apply` makes on the host.
//!
//! Each is in the nearest existing folder above its place, so it is on the right filesystem and inherits the
//! right group and ACL. Those folders are recorded first, for whoever must clean up.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid, XattrFlags};

use super::Review;
use super::choice::Choice;
use super::repository::merged_log;
use crate::git::safe_config;
use crate::paths::kind;
use crate::pending::files::{Node, copy_content, is_dir, open_dir};
use crate::pending::part::Part;
use crate::pending::state::{Stamp, now_ns};
use crate::pending::{Change, Opened};

/// Up to this many files or folders are flushed one by one. Beyond it, flushing their filesystem is quicker.
const MAX_SINGLE_FLUSHES: usize = 64;

pub struct Staged {
    pub folder: PathBuf,
    pub name: String,
}

pub struct Staging {
    /// The items that need a file, each with its folder.
    files: Vec<(usize, PathBuf)>,
    /// For files with several names: where the first of them is staged.
    links: HashMap<(usize, u64), Staged>,
}

fn prefix(opened: &Opened<'_>) -> String {
    format!(".aio-apply-{}-", opened.set.name)
}

impl Staging {
    pub fn begin(review: &mut Review<'_>, taken: &[usize]) -> Result<Self> {
        let mut files = Vec::new();
        for at in taken.iter().filter(|at| review.items[**at].change.new.is_some_and(|new| !is_dir(&new))) {
            let change = &review.items[*at].change;
            let exists =
                |folder: &&Path| matches!(review.opened.parts[change.part].host.folder(folder), Ok(Some(_)));
            files.push((
                *at,
                change.path.ancestors().skip(1).find(exists).unwrap_or(Path::new("")).to_path_buf(),
            ));
        }
        let folders: BTreeSet<_> = files
            .iter()
            .map(|(at, folder)| (review.items[*at].change.part as u8, folder.as_os_str()))
            .collect();
        review.opened.head.staging =
            folders.into_iter().map(|(part, folder)| (part, folder.into())).collect();
        review.opened.save().map(|()| Self { files, links: HashMap::new() })
    }

    /// Writes every file, and returns where each item's is, once all are on the disk.
    pub fn write_files(&mut self, review: &Review<'_>, choices: &[Choice]) -> Result<HashMap<usize, Staged>> {
        // A build on the host must see the files as new, and as older or newer than one another as they were.
        let modified = |at: usize| review.items[at].change.new.map_or(0, |new| Stamp::of(&new).modified_ns);
        let times: Vec<_> =
            self.files.iter().map(|(at, _)| modified(*at)).collect::<BTreeSet<_>>().into_iter().collect();
        let (start, prefix) = (now_ns() - times.len() as i64, prefix(&review.opened));
        let one_by_one = self.files.len() <= MAX_SINGLE_FLUSHES;
        let mut staged = HashMap::new();
        for (at, folder) in std::mem::take(&mut self.files) {
            let (change, place) =
                (&review.items[at].change, Staged { folder, name: format!("{prefix}{start:x}-{at}") });
            let time = start + times.partition_point(|time| *time < modified(at)) as i64;
            let written = self.write(review, change, &place, choices[at], time);
            let flushed =
                written.and_then(|file| file.filter(|_| one_by_one).map_or(Ok(()), |file| file.sync_all()));
            flushed.context(|| {
                format!("cannot apply {}, so nothing was applied", escaped(&review.shown(change)))
            })?;
            staged.insert(at, place);
        }
        if !one_by_one {
            flush_filesystems(
                review,
                staged
                    .iter()
                    .map(|(at, place)| (review.items[*at].change.part, place.folder.as_path()))
                    .collect(),
            )?;
        }
        Ok(staged)
    }

    fn write(
        &mut self,
        review: &Review<'_>,
        change: &Change,
        place: &Staged,
        choice: Choice,
        time_ns: i64,
    ) -> io::Result<Option<File>> {
        let part = &review.opened.parts[change.part];
        let (new, dir) = part
            .stack
            .get(&change.path)?
            .node()
            .zip(part.host.folder(&place.folder)?)
            .ok_or(io::ErrorKind::NotFound)?;
        let (name, inode) = (Path::new(&place.name), (change.part, new.stat.st_ino));
        if let Some(first) = self.links.get(&inode).filter(|_| choice == Choice::Take)
            && let Some(from) = part.host.folder(&first.folder)?
            && fs::linkat(&*from, &first.name, &*dir, name, AtFlags::empty()).is_ok()
        {
            return Ok(None);
        }
        let mode = Mode::from_raw_mode(new.stat.st_mode) - (Mode::SUID | Mode::SGID);
        let file = match kind(&new.stat) {
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(new.dir, new.path, Vec::new())?, &*dir, name).map(|()| None)?
            }
            FileType::Fifo => {
                fs::mknodat(&*dir, name, FileType::Fifo, Mode::RUSR, 0)?;
                let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                fs::fchmod(fs::openat(&*dir, name, flags, Mode::empty())?, mode).map(|()| None)?
            }
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(&*dir, name, flags, Mode::RUSR | Mode::WUSR)?);
                fill(&mut file, part, change, &new, choice)?;
                Some(file)
            }
        };
        set_owner(dir.as_fd(), name, change.old.as_ref(), review.caller.is_root);
        file.as_ref().map(|file| fs::fchmod(file, mode)).transpose()?;
        let time = Timespec { tv_sec: time_ns / 1_000_000_000, tv_nsec: time_ns % 1_000_000_000 };
        fs::utimensat(
            &*dir,
            name,
            &Timestamps { last_access: time, last_modification: time },
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        if new.stat.st_nlink > 1 && choice == Choice::Take {
            self.links.insert(inode, Staged { folder: place.folder.clone(), name: place.name.clone() });
        }
        Ok(file)
    }
}

/// Gives `file` the content that is to arrive, and the ACL of the file that it replaces.
fn fill(file: &mut File, part: &Part, change: &Change, new: &Node<'_>, choice: Choice) -> io::Result<()> {
    match choice {
        Choice::TakeSafeConfig => {
            let pending = new.read(safe_config::MAX_BYTES)?.unwrap_or_default();
            file.write_all(&safe_config::generate(&pending).text)?;
        }
        _ if change.merges => file.write_all(&merged_log(part, &change.path, new)?)?,
        _ => copy(new, file)?,
    }
    let old = part.host.get(&change.path)?.filter(|old| kind(&old.stat).is_file());
    if let Some(Ok(old)) = old.map(|old| old.node().open()) {
        copy_attributes(&old, file, |name| name == b"system.posix_acl_access");
    }
    Ok(())
}

/// Copies a regular file with its holes and its users' attributes.
fn copy(from: &Node<'_>, to: &mut File) -> io::Result<()> {
    let (source, size) = (from.open()?, from.stat.st_size as u64);
    if from.stat.st_blocks as u64 * 512 >= size {
        io::copy(&mut (&source).take(size), to)?;
    } else {
        copy_content(&source, to, size)?;
    }
    copy_attributes(&source, to, |name| name.starts_with(b"user.") && !name.starts_with(b"user.overlay."));
    Ok(())
}

/// As far as the filesystem takes them.
fn copy_attributes(from: &File, to: &File, wanted: fn(&[u8]) -> bool) {
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let length = fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| wanted(name)) {
        let _ = fs::fgetxattr(from, name, &mut value[..])
            .and_then(|length| fs::fsetxattr(to, name, &value[..length], XattrFlags::empty()));
    }
}

/// A replacement keeps the old file's owner and group, as far as the caller may give them. For root, a new
/// file has its folder's, and never the ones that the sandbox chose.
pub fn set_owner(dir: BorrowedFd<'_>, name: &Path, old: Option<&Stat>, as_root: bool) {
    if let Some(like) = old.copied().or_else(|| as_root.then(|| fs::fstat(dir).ok())?) {
        let _ = fs::chownat(
            dir,
            name,
            as_root.then(|| Uid::from_raw(like.st_uid)),
            Some(Gid::from_raw(like.st_gid)),
            AtFlags::SYMLINK_NOFOLLOW,
        );
    }
}

/// Waits until the entries of these host folders are on the disk.
pub fn flush<'a>(review: &Review<'_>, folders: impl Iterator<Item = (usize, &'a Path)>) -> Result<()> {
    let folders: BTreeSet<_> = folders.collect();
    if folders.len() > MAX_SINGLE_FLUSHES {
        return flush_filesystems(review, folders);
    }
    for_each_folder(review, folders, |folder| fs::fsync(folder))
}

fn flush_filesystems(review: &Review<'_>, folders: BTreeSet<(usize, &Path)>) -> Result<()> {
    let mut flushed = BTreeSet::new();
    for_each_folder(review, folders, |folder| {
        if flushed.insert(fs::fstat(folder)?.st_dev) { fs::syncfs(folder) } else { Ok(()) }
    })
}

fn for_each_folder(
    review: &Review<'_>,
    folders: BTreeSet<(usize, &Path)>,
    mut act: impl FnMut(BorrowedFd<'_>) -> rustix::io::Result<()>,
) -> Result<()> {
    for (part, path) in folders {
        // A folder may have been removed, or have lost its read permission.
        let Some(folder) = review.opened.parts[part]
            .host
            .folder(path)
            .ok()
            .flatten()
            .and_then(|dir| open_dir(&*dir, "").ok())
        else {
            continue;
        };
        act(folder.as_fd()).context(|| "cannot write the changes to the disk")?;
    }
    Ok(())
}

/// Removes the temporary files that an `apply` left when it failed or was killed.
pub fn clear_staging(opened: &mut Opened<'_>) -> Result<()> {
    let prefix = prefix(opened);
    let clear = |part: usize, folder: &Path| {
        let host = &opened.parts[part].host;
        host.forget();
        let is_staged = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
        };
        for path in host.children(folder)?.into_iter().filter(is_staged) {
            host.get(&path)?
                .map_or(Ok(()), |found| fs::unlinkat(&*found.dir, found.name, AtFlags::empty()))?;
        }
        Ok::<_, io::Error>(())
    };
    for (part, folder) in &opened.head.staging {
        clear((*part).into(), Path::new(folder))
            .context(|| "cannot remove the temporary files of an apply")?;
    }
    opened.head.staging.clear();
    Ok(())
}

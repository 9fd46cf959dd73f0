//! Writes an archive's entries into a folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::tree::{open_dir, remove_tree};
use aio_sys::{Context, Errno, Result};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};

use crate::cursor::Cursor;
use crate::metadata::Metadata;
use crate::pipeline::{self, Stream};
use crate::stack::is_whiteout;
use crate::{
    Compression, Digest, Entries, Entry, EntryKind, Item, ItemKind, Limits, OPAQUE_MARKER, Stack,
    WHITEOUT_PREFIX, invalid, owner,
};

/// A run of zeros at least this long becomes a hole.
const MIN_HOLE: usize = 64 << 10;
/// Names that AUFS kept for itself, which old layers still hold.
const AUFS_PREFIX: &[u8] = b".wh..wh.";

pub struct Unpacked {
    /// The digest of the tar stream.
    pub diff_id: Digest,
    pub compression: Compression,
    /// On other lower layers, the folder would have come out differently.
    pub depends_on_lower: bool,
    /// Without it, the stream may have been cut between two entries.
    pub has_end_marker: bool,
    /// What the limits leave for further layers.
    pub left: Limits,
}

/// Unpacks an image's layer into the empty folder `into`, as a layer for an overlay on top of `lower`.
/// Owners are kept only if `keeps_owners`, which takes root.
pub fn extract_layer(
    source: impl Read + Send,
    into: &Path,
    lower: &Stack,
    keeps_owners: bool,
    limits: Limits,
) -> Result<Unpacked> {
    let mut writer = Writer::new(into, Some(lower), keeps_owners, limits)?;
    let ((compression, has_end_marker, bytes), digests) = pipeline::run(source, limits, |stream| {
        stream.mark();
        let has_end_marker = writer.write_all(stream, Writer::write_to_layer)?;
        stream.mark();
        Ok((stream.compression, has_end_marker, stream.length))
    })?;
    let depends_on_lower = writer.cursor.looked_beneath;
    let left = Limits { bytes: limits.bytes - bytes, entries: writer.cursor.entries_left };
    Ok(Unpacked { diff_id: digests[0], compression, depends_on_lower, has_end_marker, left })
}

/// Unpacks folders, files and links into the empty folder `into`, with no metadata but times and whether a file
/// is executable. Returns what it wrote, sorted by path.
pub fn extract_files(source: impl Read + Send, into: &Path, limits: Limits) -> Result<Vec<Item>> {
    let mut writer = Writer::new(into, None, false, limits)?;
    // With each file goes the place of its digest, which is only known at the end.
    let (mut items, mut files) = (BTreeMap::<PathBuf, (ItemKind, usize)>::new(), 0);
    let ((), digests) = pipeline::run(source, limits, |stream| {
        let is_plain = stream.compression == Compression::None;
        let has_end_marker = writer.write_all(stream, |writer, mut entry, content| {
            let path = inside(&entry.path, false)?;
            let executable = entry.mode & 0o111 != 0 || entry.kind == EntryKind::Folder;
            (entry.mode, entry.xattrs) = (if executable { 0o755 } else { 0o644 }, Vec::new());
            let item = match &entry.kind {
                EntryKind::Folder if path.file_name().is_none() => return Ok(()),
                EntryKind::Folder => (ItemKind::Folder, 0),
                EntryKind::Link(target) => (ItemKind::Link(target.clone()), 0),
                EntryKind::HardLink(target) => {
                    items.get(&inside(target, false)?).cloned().ok_or_else(no_target)?
                }
                EntryKind::File if entry.segments.is_none() => {
                    files += 1;
                    (ItemKind::File { size: entry.size, digest: Digest([0; 32]), executable }, files - 1)
                }
                _ => return Err(invalid("it is a device, a FIFO or a sparse file")),
            };
            let marks = usize::from(entry.kind == EntryKind::File);
            (0..marks).for_each(|_| content.source().mark());
            writer.write(&path, entry, content)?;
            (0..marks).for_each(|_| content.source().mark());
            items.insert(path, item);
            Ok(())
        })?;
        if is_plain && !has_end_marker {
            aio_sys::fail!("the archive is truncated");
        }
        Ok(())
    })?;
    items.extend(writer.cursor.implied.into_iter().map(|path| (path, (ItemKind::Folder, 0))));
    let complete = |(path, (mut kind, at)): (PathBuf, (ItemKind, usize))| {
        if let ItemKind::File { digest, .. } = &mut kind {
            *digest = digests[at];
        }
        Item { path, kind }
    };
    Ok(items.into_iter().map(complete).collect())
}

type Content<'a> = Entries<&'a mut Stream>;

struct Writer<'a> {
    cursor: Cursor<'a>,
    is_layer: bool,
    limits: Limits,
    own_ids: (u32, u32),
    /// The bits of a mode that making a file is known to set. The umask and default ACLs take others away.
    settable: u32,
}

impl<'a> Writer<'a> {
    fn new(into: &Path, lower: Option<&'a Stack>, keeps_owners: bool, limits: Limits) -> Result<Self> {
        let top = open_dir(CWD, into).context(|| format!("cannot open {}", escaped(into)))?;
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let probe = fs::openat(&top, ".", flags, Mode::from(0o777)).and_then(fs::fstat);
        Ok(Self {
            cursor: Cursor::new(top, lower, keeps_owners, limits.entries),
            is_layer: lower.is_some(),
            limits,
            own_ids: owner::own_ids(),
            settable: probe.map_or(0, |stat| stat.st_mode & 0o777),
        })
    }

    /// Returns whether the archive had its end marker.
    fn write_all(
        &mut self,
        stream: &mut Stream,
        mut write: impl FnMut(&mut Self, Entry, &mut Content<'_>) -> io::Result<()>,
    ) -> Result<bool> {
        let cannot_read = || "cannot read the archive";
        let mut entries = Entries::new(stream);
        while let Some(entry) = entries.next().context(cannot_read)? {
            let name = entry.path.clone();
            (self.limits.check(entries.position().saturating_add(entries.unread())))
                .and_then(|()| self.cursor.count_entry())
                .and_then(|()| write(self, entry, &mut entries))
                .context(|| format!("cannot unpack {:.200}", escaped(&name).to_string()))?;
        }
        entries.source().drain().context(cannot_read)?;
        self.cursor.finish().context(|| "cannot finish the folders")?;
        Ok(entries.has_end_marker())
    }

    fn write_to_layer(&mut self, entry: Entry, content: &mut Content<'_>) -> io::Result<()> {
        let path = inside(&entry.path, true)?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            // The sandbox's own upper layer gives the top its metadata.
            return if entry.kind == EntryKind::Folder {
                Ok(())
            } else {
                Err(invalid("the top must be a folder"))
            };
        };
        if path.iter().any(|name| name.as_bytes().starts_with(AUFS_PREFIX) && name != OPAQUE_MARKER) {
            return Ok(());
        }
        match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            None => self.write(&path, entry, content),
            Some(b"" | b"." | b"..") => Err(invalid("it is a whiteout of no name")),
            Some(_) if !self.cursor.go_to(parent, false)? => Ok(()),
            Some(_) if name == OPAQUE_MARKER => self.cursor.make_opaque(),
            Some(hidden) => self.cursor.white_out(OsStr::from_bytes(hidden)),
        }
    }

    fn write(&mut self, path: &Path, entry: Entry, content: &mut Content<'_>) -> io::Result<()> {
        let Entry { kind, size, mode, owner, mtime, mut xattrs, segments, .. } = entry;
        xattrs.retain(|(name, _)| name != owner::ATTRIBUTE);
        if self.is_layer && !self.cursor.keeps_owners && owner != (0, 0) {
            xattrs.push((owner::ATTRIBUTE.into(), owner::encode(owner)));
        }
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or_else(|| invalid("the top must be a folder"))?;
        let is_new_owner = owner != self.own_ids || kind == EntryKind::Folder;
        let owner = (self.cursor.keeps_owners && is_new_owner).then_some(owner);
        let metadata = Metadata { mode, owner, mtime, xattrs };
        if let EntryKind::HardLink(target) = &kind {
            return self.link(&inside(target, self.is_layer)?, parent, name);
        }
        self.cursor.go_to(parent, true)?;
        match kind {
            EntryKind::Folder => self.cursor.make_folder(name, metadata),
            EntryKind::Link(target) => {
                self.create(name, |folder| fs::symlinkat(&target, folder, name))?;
                self.describe(name, &metadata)
            }
            EntryKind::Fifo => {
                self.create(name, |folder| fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0))?;
                fs::chmodat(self.cursor.folder(), name, Mode::from(mode & 0o777), AtFlags::empty())?;
                self.describe(name, &metadata)
            }
            // A device is an empty file. No sandbox could open it, and it must not be usable on the host.
            _ => {
                let has_mode = mode & !self.settable == 0 && metadata.xattrs.is_empty();
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let first_mode = Mode::from(if has_mode { mode } else { 0o600 });
                let file =
                    File::from(self.create(name, |folder| fs::openat(folder, name, flags, first_mode))?);
                fill(&file, size, segments.as_deref().unwrap_or(&[(0, size)]), content)?;
                metadata.apply(file.as_fd(), has_mode)
            }
        }
    }

    /// In a layer, a later entry replaces an earlier one.
    fn create<T>(&self, name: &OsStr, make: impl Fn(BorrowedFd<'_>) -> Result<T, Errno>) -> io::Result<T> {
        let folder = self.cursor.folder();
        match make(folder) {
            Err(Errno::EXIST) if self.is_layer => remove_tree(folder, name).and_then(|()| Ok(make(folder)?)),
            Err(Errno::EXIST) => Err(invalid("the archive holds it twice")),
            made => Ok(made?),
        }
    }

    /// For what cannot be opened.
    fn describe(&self, name: &OsStr, metadata: &Metadata) -> io::Result<()> {
        let (folder, flags) = (self.cursor.folder(), AtFlags::SYMLINK_NOFOLLOW);
        metadata.ids().map_or(Ok(()), |(uid, gid)| fs::chownat(folder, name, uid, gid, flags))?;
        Ok(fs::utimensat(folder, name, &metadata.times(), flags)?)
    }

    fn link(&mut self, target: &Path, parent: &Path, name: &OsStr) -> io::Result<()> {
        let (folder, old) = target.parent().zip(target.file_name()).ok_or_else(no_target)?;
        if !self.cursor.go_to(folder, false)? {
            return Err(no_target());
        }
        let (stat, from): (_, PathBuf) = match self.cursor.here(old)? {
            Some(stat) => (stat, old.into()),
            None => self.cursor.beneath(old)?.map(|lower| (lower.stat, lower.place)).ok_or_else(no_target)?,
        };
        if is_whiteout(&stat) || FileType::from_raw_mode(stat.st_mode).is_dir() {
            return Err(no_target());
        }
        let folder = self.cursor.folder().try_clone_to_owned()?;
        self.cursor.go_to(parent, true)?;
        if self.cursor.here(name)?.is_some_and(|present| present.st_ino == stat.st_ino) {
            return Ok(());
        }
        self.create(name, |to| fs::linkat(&folder, &from, to, name, AtFlags::empty()))
    }
}

fn no_target() -> io::Error {
    invalid("it is a hard link to nothing that the archive holds")
}

/// `name` as a plain relative path. Some builders of images write absolute names, which engines accept.
fn inside(name: &Path, may_be_absolute: bool) -> io::Result<PathBuf> {
    let plain = |part| match part {
        Component::CurDir => None,
        Component::RootDir if may_be_absolute => None,
        Component::Normal(name) => Some(Ok(name)),
        _ => Some(Err(invalid("it leads outside the archive"))),
    };
    name.components().filter_map(plain).collect()
}

fn fill(file: &File, size: u64, segments: &[(u64, u64)], content: &mut impl BufRead) -> io::Result<()> {
    let mut written_to = 0;
    for (start, length) in segments {
        let (mut at, end) = (*start, start + length);
        while at < end {
            let bytes = content.fill_buf()?;
            let bytes = &bytes[..(end - at).min(bytes.len() as u64) as usize];
            let is_hole =
                bytes.len() >= MIN_HOLE && bytes.chunks(512).all(|part| *part == [0; 512][..part.len()]);
            let length = bytes.len();
            if !is_hole {
                file.write_all_at(bytes, at)?;
                written_to = at + length as u64;
            }
            content.consume(length);
            at += length as u64;
        }
    }
    if written_to < size { file.set_len(size) } else { Ok(()) }
}

//! Writes a folder as a tar stream.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Stat, StatxAttributes, StatxFlags};
use tar::EntryType;

use crate::listing::not_plain;
use crate::metadata::{is_content, read_xattrs};
use crate::stack::is_whiteout;
use crate::walk::{Node, open_top, walk};
use crate::writer::{Record, TarWriter};
use crate::{OPAQUE_ATTRIBUTE, OPAQUE_MARKER, Stack, WHITEOUT_PREFIX, invalid, owner};

/// Given a link's path and its target, the folder whose files are packed in its place, if any.
pub type Graft<'a> = &'a dyn Fn(&Path, &Path) -> Result<Option<OwnedFd>>;

/// Given a path, its metadata and the owner that it would get, the owner that it is to have.
pub type Owner<'a> = &'a dyn Fn(&Path, &Stat, (u32, u32)) -> (u32, u32);

#[derive(Clone, Copy, Default)]
pub struct LayerOptions<'a> {
    /// The folder is an overlay's upper layer, with whiteouts and opaque folders.
    pub is_upper: bool,
    pub graft: Option<Graft<'a>>,
    pub owner: Option<Owner<'a>>,
    /// Files to leave out.
    pub without: &'a [PathBuf],
}

/// The same bytes for the same content, whatever the times, owners and umask. The name `first` leads.
pub fn pack_files(folder: &Path, first: Option<&str>, out: impl Write) -> Result<()> {
    let mut packer = Packer::new(out);
    walk(open_top(folder)?.as_fd(), Path::new(""), first, &mut |node| packer.add_plain(node, node.path))?;
    packer.tar.finish()
}

/// A layer that puts the file `source`, or the content of that folder, at the relative path `to`, as plainly as
/// [`pack_files`]. The folders that `base` has, and its links to folders, stay as they are.
pub fn pack_copy(source: File, to: &Path, base: &Stack, out: impl Write) -> Result<()> {
    let mut packer = Packer::new(out);
    let stat = fs::fstat(&source).context(|| "cannot read it")?;
    let add = |packer: &mut Packer<_>, node: &Node<'_>| {
        let name = node.path.file_name().filter(|_| !node.kind().is_dir());
        let folder = node.path.parent().filter(|_| name.is_some()).unwrap_or(node.path);
        let (mut place, kind) =
            check_name(node.path).and_then(|()| base.follow(folder)).context(|| cannot_pack(node))?;
        place.extend(name);
        if name.is_none() && kind.is_some_and(FileType::is_dir) {
            Ok(())
        } else {
            packer.add_plain(node, &place)
        }
    };
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => {
            if !matches!(base.follow(to), Ok((_, Some(FileType::Directory)))) {
                packer.add_folder(to).context(|| "cannot pack it")?;
            }
            walk(source.as_fd(), to, None, &mut |node| add(&mut packer, node))
        }
        FileType::RegularFile => {
            let record = Record { mode: plain_mode(&stat), size: stat.st_size as u64, ..Record::default() };
            check_name(to)
                .and_then(|()| packer.tar.add(to, &record, Some(source)))
                .context(|| "cannot pack it")
        }
        _ => Err(not_plain()).context(|| "cannot pack it"),
    }?;
    packer.tar.finish()
}

/// An image's layer, with all metadata. What belongs to the caller belongs to root in it.
pub fn pack_layer(folder: &Path, options: &LayerOptions<'_>, out: impl Write) -> Result<()> {
    let mut packer = Packer::new(out);
    walk(open_top(folder)?.as_fd(), Path::new(""), None, &mut |node| {
        if !node.kind().is_dir() && options.without.iter().any(|path| path == node.path) {
            return Ok(());
        }
        if let (Some(graft), FileType::Symlink) = (options.graft, node.kind())
            && let Some(files) = graft(node.path, &node.target().context(|| cannot_pack(node))?)?
        {
            // The link hid what the lower layers have there, and a folder would merge with it.
            (packer.add_folder(node.path))
                .and_then(|()| packer.tar.add(&node.path.join(OPAQUE_MARKER), &Record::default(), None))
                .context(|| cannot_pack(node))?;
            return walk(files.as_fd(), node.path, None, &mut |node| packer.add_plain(node, node.path));
        }
        packer.add_to_layer(node, options).context(|| cannot_pack(node))
    })?;
    packer.tar.finish()
}

fn plain_mode(stat: &Stat) -> u32 {
    if stat.st_mode & 0o111 != 0 { 0o755 } else { 0o644 }
}

fn check_name(path: &Path) -> io::Result<()> {
    match path.file_name().is_some_and(|name| name.as_bytes().starts_with(WHITEOUT_PREFIX)) {
        true => Err(invalid("in a layer, a name that starts with .wh. means a deletion")),
        false => Ok(()),
    }
}

fn cannot_pack(node: &Node<'_>) -> String {
    format!("cannot pack {}", escaped(node.path))
}

struct Packer<W: Write> {
    tar: TarWriter<W>,
    /// The first path of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    own_ids: (u32, u32),
}

impl<W: Write> Packer<W> {
    fn new(out: W) -> Self {
        Self { tar: TarWriter::new(out), linked: HashMap::new(), own_ids: owner::own_ids() }
    }

    fn add_folder(&mut self, path: &Path) -> io::Result<()> {
        self.tar.add(path, &Record { kind: EntryType::Directory, mode: 0o755, ..Record::default() }, None)
    }

    fn add_plain(&mut self, node: &Node<'_>, path: &Path) -> Result<()> {
        let mut add = || {
            let mut record = Record { mode: plain_mode(&node.stat), ..Record::default() };
            let content = node.kind().is_file().then(|| node.open()).transpose()?;
            match node.kind() {
                FileType::RegularFile => record.size = node.stat.st_size as u64,
                FileType::Directory => record.kind = EntryType::Directory,
                FileType::Symlink => (record.kind, record.target) = (EntryType::Symlink, node.target()?),
                _ => return Err(not_plain()),
            }
            self.tar.add(path, &record, content)
        };
        add().context(|| cannot_pack(node))
    }

    fn add_to_layer(&mut self, node: &Node<'_>, options: &LayerOptions<'_>) -> io::Result<()> {
        let is_upper = options.is_upper;
        let (stat, name) = (&node.stat, node.path.file_name().unwrap_or_default().as_bytes());
        check_name(node.path)?;
        if is_upper && is_whiteout(stat) {
            let marker = node.path.with_file_name(OsString::from_vec([WHITEOUT_PREFIX, name].concat()));
            return self.tar.add(&marker, &Record::default(), None);
        }
        let chosen = |usual| options.owner.map_or(usual, |choose| choose(node.path, stat, usual));
        let mut record = Record {
            mode: stat.st_mode & 0o7777,
            owner: owner::of(stat, self.own_ids, None),
            mtime: stat.st_mtime.max(0) as u64,
            may_be_sparse: true,
            ..Record::default()
        };
        if let Some(first) = self.earlier_name(node.path, stat) {
            let link = Record { kind: EntryType::Link, target: first, owner: chosen(record.owner), ..record };
            return self.tar.add(node.path, &link, None);
        }
        let opened = (node.kind().is_file() || node.kind().is_dir()).then(|| node.open()).transpose()?;
        if let Some(opened) = &opened {
            let found = fs::statx(opened, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
            if node.kind().is_dir() && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
                return Err(invalid("it is a mount point"));
            }
            record.xattrs = read_xattrs(opened.as_fd())?;
        }
        let is_opaque =
            record.xattrs.iter().any(|(name, value)| name == OPAQUE_ATTRIBUTE.as_bytes() && value == b"y");
        let noted = record.xattrs.iter().find(|(name, _)| name == owner::ATTRIBUTE);
        record.owner = chosen(owner::of(stat, self.own_ids, noted.map(|(_, value)| value.as_slice())));
        record.xattrs.retain(|(name, _)| is_content(name) && name != owner::ATTRIBUTE);
        match node.kind() {
            FileType::RegularFile => record.size = stat.st_size as u64,
            FileType::Directory => record.kind = EntryType::Directory,
            FileType::Symlink => (record.kind, record.target) = (EntryType::Symlink, node.target()?),
            FileType::Fifo => record.kind = EntryType::Fifo,
            FileType::CharacterDevice => (record.kind, record.device) = (EntryType::Char, stat.st_rdev),
            FileType::BlockDevice => (record.kind, record.device) = (EntryType::Block, stat.st_rdev),
            // Tar has no sockets, and one is of no use without its server.
            FileType::Socket | FileType::Unknown => return Ok(()),
        }
        self.tar.add(node.path, &record, opened.filter(|_| record.size > 0))?;
        if is_upper && is_opaque && node.kind().is_dir() {
            self.tar.add(&node.path.join(OPAQUE_MARKER), &Record::default(), None)?;
        }
        Ok(())
    }

    fn earlier_name(&mut self, path: &Path, stat: &Stat) -> Option<PathBuf> {
        if stat.st_nlink < 2
            || matches!(FileType::from_raw_mode(stat.st_mode), FileType::Directory | FileType::Socket)
        {
            return None;
        }
        let first = self.linked.entry((stat.st_dev, stat.st_ino)).or_insert_with(|| path.into());
        (first != path).then(|| first.clone())
    }
}

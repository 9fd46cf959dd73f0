//! Writes a folder as a tar stream.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, Stat, StatxAttributes, StatxFlags};
use rustix::process::{getegid, geteuid};
use tar::{EntryType, Header};

use crate::header::{XATTR_PREFIX, write_record};
use crate::listing::not_plain;
use crate::metadata::{Xattr, is_content, read_xattrs};
use crate::stack::is_whiteout;
use crate::walk::{Node, open_top, walk};
use crate::{OPAQUE_ATTRIBUTE, OPAQUE_MARKER, WHITEOUT_PREFIX, invalid};

/// The time of every file in a package: 2000-01-01. The zip format, and so Python's wheels, refuses 1970.
const FIXED_TIME: u64 = 946_684_800;

/// Given a link's path and its target, the folder whose files are packed in its place, if any.
pub type Graft<'a> = &'a dyn Fn(&Path, &Path) -> Result<Option<OwnedFd>>;

#[derive(Default)]
pub struct LayerOptions<'a> {
    /// The folder is an overlay's upper layer, with whiteouts and opaque folders.
    pub is_upper: bool,
    pub graft: Option<Graft<'a>>,
}

/// The same bytes for the same content, whatever the times, owners and umask. The name `first` leads.
pub fn pack_files(folder: &Path, first: Option<&str>, out: impl Write) -> Result<()> {
    let mut packer = Packer::new(out);
    walk(open_top(folder)?.as_fd(), Path::new(""), first, &mut |node| packer.add_plain(node))?;
    packer.finish()
}

/// A layer that puts the file `source`, or the content of that folder, at the relative path `to`, as plainly as
/// [`pack_files`]. The folders above are left out, so that they stay as the image has them.
pub fn pack_copy(source: File, to: &Path, out: impl Write) -> Result<()> {
    let mut packer = Packer::new(out);
    let stat = fs::fstat(&source).context(|| "cannot read it")?;
    let mut add = |node: &Node<'_>| {
        check_name(node.path).context(|| cannot_pack(node))?;
        packer.add_plain(node)
    };
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => walk(source.as_fd(), to, None, &mut add),
        FileType::RegularFile => {
            let record = Record { mode: plain_mode(&stat), size: stat.st_size as u64, ..Record::default() };
            check_name(to).and_then(|()| packer.add(to, &record, Some(source))).context(|| "cannot pack it")
        }
        _ => Err(not_plain()).context(|| "cannot pack it"),
    }?;
    packer.finish()
}

/// An image's layer, with all metadata. What belongs to the caller belongs to root in it.
pub fn pack_layer(folder: &Path, options: &LayerOptions<'_>, out: impl Write) -> Result<()> {
    let mut packer = Packer::new(out);
    walk(open_top(folder)?.as_fd(), Path::new(""), None, &mut |node| {
        if let (Some(graft), FileType::Symlink) = (options.graft, node.kind())
            && let Some(files) = graft(node.path, &node.target().context(|| cannot_pack(node))?)?
        {
            // The link hid what the lower layers have there, and a folder would merge with it.
            let folder = Record { kind: EntryType::Directory, mode: 0o755, ..Record::default() };
            (packer.add(node.path, &folder, None))
                .and_then(|()| packer.add(&node.path.join(OPAQUE_MARKER), &Record::default(), None))
                .context(|| cannot_pack(node))?;
            return walk(files.as_fd(), node.path, None, &mut |node| packer.add_plain(node));
        }
        packer.add_to_layer(node, options.is_upper).context(|| cannot_pack(node))
    })?;
    packer.finish()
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

/// What a header says besides the name.
struct Record {
    kind: EntryType,
    mode: u32,
    owner: (u32, u32),
    mtime: u64,
    size: u64,
    target: PathBuf,
    device: u64,
    xattrs: Vec<Xattr>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            kind: EntryType::Regular,
            mode: 0o644,
            owner: (0, 0),
            mtime: FIXED_TIME,
            size: 0,
            target: PathBuf::new(),
            device: 0,
            xattrs: Vec::new(),
        }
    }
}

struct Packer<W: Write> {
    out: BufWriter<W>,
    /// The first path of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    own_ids: (u32, u32),
}

impl<W: Write> Packer<W> {
    fn new(out: W) -> Self {
        let own_ids = (geteuid().as_raw(), getegid().as_raw());
        Self { out: BufWriter::with_capacity(256 << 10, out), linked: HashMap::new(), own_ids }
    }

    fn add_plain(&mut self, node: &Node<'_>) -> Result<()> {
        let mut add = || {
            let mut record = Record { mode: plain_mode(&node.stat), ..Record::default() };
            let content = node.kind().is_file().then(|| node.open()).transpose()?;
            match node.kind() {
                FileType::RegularFile => record.size = node.stat.st_size as u64,
                FileType::Directory => record.kind = EntryType::Directory,
                FileType::Symlink => (record.kind, record.target) = (EntryType::Symlink, node.target()?),
                _ => return Err(not_plain()),
            }
            self.add(node.path, &record, content)
        };
        add().context(|| cannot_pack(node))
    }

    fn add_to_layer(&mut self, node: &Node<'_>, is_upper: bool) -> io::Result<()> {
        let (stat, name) = (&node.stat, node.path.file_name().unwrap_or_default().as_bytes());
        check_name(node.path)?;
        if is_upper && is_whiteout(stat) {
            let marker = node.path.with_file_name(OsString::from_vec([WHITEOUT_PREFIX, name].concat()));
            return self.add(&marker, &Record::default(), None);
        }
        let id = |id, own| if id == own { 0 } else { id };
        let mut record = Record {
            mode: stat.st_mode & 0o7777,
            owner: (id(stat.st_uid, self.own_ids.0), id(stat.st_gid, self.own_ids.1)),
            mtime: stat.st_mtime.max(0) as u64,
            ..Record::default()
        };
        if let Some(first) = self.earlier_name(node.path, stat) {
            return self.add(node.path, &Record { kind: EntryType::Link, target: first, ..record }, None);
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
        record.xattrs.retain(|(name, _)| is_content(name));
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
        self.add(node.path, &record, opened.filter(|_| record.size > 0))?;
        if is_upper && is_opaque && node.kind().is_dir() {
            self.add(&node.path.join(OPAQUE_MARKER), &Record::default(), None)?;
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

    fn add(&mut self, path: &Path, record: &Record, content: Option<File>) -> io::Result<()> {
        let (mut header, mut extensions) = (Header::new_ustar(), Vec::new());
        let name = [path.as_os_str().as_bytes(), if record.kind.is_dir() { b"/" } else { b"" }].concat();
        let old = header.as_old_mut();
        for (key, value, field) in [
            (b"path".as_slice(), name.as_slice(), &mut old.name),
            (b"linkpath", record.target.as_os_str().as_bytes(), &mut old.linkname),
        ] {
            let fitting = value.len().min(field.len());
            field[..fitting].copy_from_slice(&value[..fitting]);
            if fitting < value.len() {
                write_record(&mut extensions, key, value);
            }
        }
        for (name, value) in &record.xattrs {
            write_record(&mut extensions, &[XATTR_PREFIX.as_bytes(), name].concat(), value);
        }
        if !extensions.is_empty() {
            let mut header = Header::new_ustar();
            header.set_path("PaxHeader")?;
            let record =
                Record { kind: EntryType::XHeader, size: extensions.len() as u64, ..Record::default() };
            self.write(header, &record, extensions.as_slice())?;
        }
        match content {
            Some(file) => self.write(header, record, file),
            None => self.write(header, record, io::empty()),
        }
    }

    fn write(&mut self, mut header: Header, record: &Record, content: impl Read) -> io::Result<()> {
        header.set_entry_type(record.kind);
        header.set_mode(record.mode);
        header.set_uid(record.owner.0.into());
        header.set_gid(record.owner.1.into());
        header.set_mtime(record.mtime);
        header.set_size(record.size);
        header.set_device_major(fs::major(record.device))?;
        header.set_device_minor(fs::minor(record.device))?;
        header.set_cksum();
        self.out.write_all(header.as_bytes())?;
        if io::copy(&mut content.take(record.size), &mut self.out)? < record.size {
            return Err(invalid("it shrank while it was read"));
        }
        self.out.write_all(&[0; 512][..(record.size.wrapping_neg() % 512) as usize])
    }

    fn finish(mut self) -> Result<()> {
        self.out.write_all(&[0; 1024]).and_then(|()| self.out.flush()).context(|| "cannot write the archive")
    }
}

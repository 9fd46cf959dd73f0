//! The files of an image's folder or archive. They are hostile: none leads outside, and none can block a reader.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use aio_archive::{Digest, Entries, EntryKind};
use aio_store::oci::MAX_DOCUMENT_BYTES;
use aio_sys::paths::normalize_in_root;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, Root, fail, tree};
use rustix::fs::{FileType, OFlags, fstat};

/// Names at the top that a root filesystem has, and an image's archive has not.
const ROOT_NAMES: [&str; 14] =
    ["bin", "boot", "dev", "etc", "home", "lib", "lib64", "nix", "opt", "proc", "root", "sbin", "usr", "var"];
/// An archive with more entries is a root filesystem.
const MAX_MEMBERS: usize = 20_000;
/// No image's archive has a longer name.
const MAX_NAME_BYTES: usize = 255;
const MAX_LINKS: usize = 8;

pub enum Member {
    File { offset: u64, size: u64 },
    Link(PathBuf),
    Other,
}

pub type Members = HashMap<PathBuf, Member>;

pub enum Files {
    Folder(Root),
    /// Uncompressed, so that it is read in place.
    Archive(File, Members),
}

/// A file, or a part of an archive.
pub struct Content {
    file: File,
    offset: u64,
    /// What is left to read.
    pub size: u64,
}

/// Lists an archive, or gives `None` as soon as it proves to be a root filesystem. `skip` passes over content.
pub fn scan<R: BufRead>(
    source: R,
    skip: impl Fn(&mut Entries<R>) -> io::Result<()>,
) -> io::Result<Option<Members>> {
    let (mut entries, mut members) = (Entries::new(source), Members::new());
    for _ in 0..MAX_MEMBERS {
        let Some(entry) = entries.next()? else {
            return if entries.position() == 0 {
                Err(io::Error::other("it is empty"))
            } else {
                Ok(Some(members))
            };
        };
        let path = inside(&entry.path);
        if ROOT_NAMES.iter().any(|name| path.starts_with(name)) {
            return Ok(None);
        }
        let member = match entry.kind {
            EntryKind::File if entry.segments.is_none() => {
                Member::File { offset: entries.position(), size: entry.size }
            }
            EntryKind::Link(target) if is_short(&target) => {
                Member::Link(inside(&path.with_file_name("").join(target)))
            }
            EntryKind::HardLink(target) if is_short(&target) => Member::Link(inside(&target)),
            _ => Member::Other,
        };
        members.extend(is_short(&path).then_some((path, member)));
        skip(&mut entries)?;
    }
    Ok(None)
}

fn is_short(path: &Path) -> bool {
    path.as_os_str().len() <= MAX_NAME_BYTES
}

fn inside(path: &Path) -> PathBuf {
    normalize_in_root(path).iter().skip(1).collect()
}

impl Files {
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        match self {
            Self::Folder(root) => root.resolve(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW).is_ok(),
            Self::Archive(_, members) => members.contains_key(path.as_ref()),
        }
    }

    pub fn is_root_filesystem(&self) -> bool {
        ROOT_NAMES.iter().any(|name| self.has(name))
    }

    /// Whether it has the layers of an image, whatever else it lacks.
    pub fn has_layers(&self) -> bool {
        let is_layer = |path: &Path| {
            let top = path.iter().next().and_then(|top| top.to_str()).unwrap_or_default();
            path.starts_with("blobs/sha256") || Digest::from_hex(top.trim_end_matches(".tar")).is_some()
        };
        match self {
            Self::Folder(root) => {
                self.has("blobs/sha256")
                    || tree::list(root, "").unwrap_or_default().iter().any(|name| is_layer(name.as_ref()))
            }
            Self::Archive(_, members) => members.keys().any(|path| is_layer(path)),
        }
    }

    pub fn open(&self, path: impl AsRef<Path>) -> Result<Content> {
        let path = path.as_ref();
        let content = match self {
            Self::Folder(root) => open_in_folder(root, path),
            Self::Archive(file, members) => open_member(file, members, inside(path)),
        };
        content.context(|| format!("cannot read {}", escaped(path)))
    }

    /// A JSON document.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let (mut content, name) = (self.open(&path)?, escaped(path.as_ref()));
        if content.size > MAX_DOCUMENT_BYTES {
            fail!("{name} is larger than the limit of {MAX_DOCUMENT_BYTES} bytes");
        }
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes).context(|| format!("cannot read {name}")).map(|_| bytes)
    }
}

fn not_regular() -> io::Error {
    io::Error::other("it is not a regular file")
}

/// A device is refused before it is opened, and the check is repeated in case the name was swapped.
fn open_in_folder(root: &Root, path: &Path) -> io::Result<Content> {
    let regular = |flags| {
        let fd = root.resolve(path, flags)?;
        let stat = fstat(&fd)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(not_regular());
        }
        Ok(Content { file: fd.into(), offset: 0, size: stat.st_size as u64 })
    };
    regular(OFlags::PATH).and_then(|_| regular(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY))
}

fn open_member(file: &File, members: &Members, path: PathBuf) -> io::Result<Content> {
    let mut path = &path;
    for _ in 0..=MAX_LINKS {
        match members.get(path).ok_or_else(|| io::Error::other("it is not in the archive"))? {
            &Member::File { offset, size } => return Ok(Content { file: file.try_clone()?, offset, size }),
            Member::Link(target) => path = target,
            Member::Other => return Err(not_regular()),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        (self.offset, self.size) = (self.offset + length as u64, self.size - length as u64);
        Ok(length)
    }
}

//! The catalogue's files. Others write them, so no link leads out of the folder, and every read has a bound.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aio_sys::paths::if_exists;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result, Root, fail};
use rustix::fs::OFlags;

use crate::name::{Name, Version};

pub const MAX_FILE_BYTES: u64 = 256 << 10;
const MAX_ENTRIES: usize = 10_000;

pub struct Folder {
    pub path: PathBuf,
    /// `None` until it exists.
    root: Option<Root>,
}

impl Folder {
    pub fn open(path: PathBuf) -> Result<Self> {
        let root = if_exists(Root::open(&path))
            .context(|| format!("cannot open the catalogue {}", escaped(&path)))?;
        Ok(Self { path, root })
    }

    pub fn exists(&self) -> bool {
        self.root.is_some()
    }

    /// Whatever else is there, such as a README, is passed over.
    pub fn names(&self) -> Result<Vec<Name>> {
        let entries = self.entries(Path::new("."))?;
        Ok(entries
            .iter()
            .filter_map(|entry| entry.parse().ok().filter(|name: &Name| name.as_str() == entry))
            .collect())
    }

    /// The newest comes first.
    pub fn versions(&self, name: &Name) -> Result<Vec<Version>> {
        let version =
            |entry: &String| entry.parse().ok().filter(|version: &Version| version.as_str() == entry);
        let mut versions = Vec::from_iter(self.entries(Path::new(name.as_str()))?.iter().filter_map(version));
        versions.sort();
        versions.reverse();
        Ok(versions)
    }

    /// Sorted, and empty if there is no such folder.
    pub fn entries(&self, folder: &Path) -> Result<Vec<String>> {
        let list = || match self
            .root
            .as_ref()
            .map(|root| root.resolve(folder, OFlags::RDONLY | OFlags::DIRECTORY))
        {
            None | Some(Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => Ok(Vec::new()),
            Some(opened) => {
                rustix::fs::Dir::new(opened?)?.take(MAX_ENTRIES + 3).collect::<Result<Vec<_>, _>>()
            }
        };
        let entries = list().context(|| format!("cannot list {}", escaped(&self.path.join(folder))))?;
        if entries.len() > MAX_ENTRIES + 2 {
            fail!("{} has more than {MAX_ENTRIES} entries", escaped(&self.path.join(folder)));
        }
        let mut names = Vec::from_iter(
            entries.iter().filter_map(|entry| entry.file_name().to_str().ok().map(String::from)),
        );
        names.sort();
        Ok(names)
    }

    /// The text as it was written, whatever line ends a checkout has given it.
    pub fn read(&self, file: &Path, limit: u64) -> Result<String> {
        let bytes =
            self.root.as_ref().ok_or(io::ErrorKind::NotFound.into()).and_then(|root| root.read(file, limit));
        let text = bytes.and_then(|bytes| io::read_to_string(bytes.as_slice()));
        let text = text.context(|| format!("cannot read {}", escaped(&self.path.join(file))))?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// The file appears whole. Returns false if there is one already, unless that is to be replaced.
    pub fn write(&self, folder: &Path, name: &str, text: &str, replaces: bool) -> Result<bool> {
        let write = || {
            fs::create_dir_all(&self.path)?;
            let parent = Root::open(&self.path)?.ensure_dir(folder)?;
            let parent = &PathBuf::from(format!("/proc/self/fd/{}", parent.as_raw_fd()));
            let mut staged =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(parent)?;
            staged.write_all(text.as_bytes()).and_then(|()| staged.as_file().sync_data())?;
            let target = parent.join(name);
            match if replaces { staged.persist(target) } else { staged.persist_noclobber(target) } {
                Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                named => named.map(|_| true).map_err(io::Error::from),
            }
        };
        write().context(|| format!("cannot write {}", escaped(&self.path.join(folder).join(name))))
    }
}

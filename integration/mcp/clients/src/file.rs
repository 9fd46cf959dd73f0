//! Reads and replaces one file of settings, keeping its links, mode, owner and byte order mark.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result, Root, fail, paths};
use rustix::fs::{AtFlags, Mode, OFlags, XattrFlags, fgetxattr, fsetxattr, openat, renameat, unlinkat};

/// Claude Code keeps history beside its servers, and that file grows to tens of megabytes.
const MAX_BYTES: u64 = 256 << 20;
const ACL: &str = "system.posix_acl_access";
const BOM: &str = "\u{feff}";

pub struct SettingsFile {
    /// The project, so that a link swapped in later cannot lead out of it, or else `/`.
    root: Root,
    /// Below `root`, without links.
    real: PathBuf,
    path: PathBuf,
    content: Option<String>,
    new_mode: Mode,
    /// How many of the folders above it do not exist.
    pub missing_folders: usize,
}

impl SettingsFile {
    pub fn open(path: &Path, project: Option<&Path>) -> Result<Self> {
        let name = escaped(path);
        let real = paths::real_or_future(path);
        if let Some(link) = real.ancestors().find(|part| part.is_symlink()) {
            fail!("cannot edit {name}: the link {} leads nowhere; repair or remove it", escaped(link));
        }
        let top = project.unwrap_or(Path::new("/"));
        let Ok(below) = real.strip_prefix(top) else {
            fail!("cannot edit {name}: a link leads out of the project, to {}; remove it", escaped(&real));
        };
        if project.is_some() && below.iter().any(|part| part == ".git") {
            fail!("cannot edit {name}: a link leads to git's own {}; remove it", escaped(&real));
        }
        let root = Root::open(top).context(|| format!("cannot open {}", escaped(top)))?;
        Ok(Self {
            content: read(&root, below).context(|| format!("cannot read {name}"))?,
            root,
            real: below.into(),
            path: path.into(),
            new_mode: Mode::from(if project.is_some() { 0o666 } else { 0o600 }),
            missing_folders: real.ancestors().skip(1).take_while(|folder| !folder.exists()).count(),
        })
    }

    pub fn text(&self) -> Option<&str> {
        self.content.as_deref().map(|content| content.strip_prefix(BOM).unwrap_or(content))
    }

    /// Whether removing it would take nothing but its text from the user.
    pub fn is_plain(&self) -> bool {
        !self.path.is_symlink()
    }

    pub fn write(&self, text: &str) -> Result<()> {
        self.check_unchanged()?;
        let bom =
            if self.content.as_ref().is_some_and(|content| content.starts_with(BOM)) { BOM } else { "" };
        self.replace(&[bom, text].concat())
    }

    /// Undoes a write or a removal.
    pub fn put_back(&self) -> Result<()> {
        let Some(content) = &self.content else {
            self.unlink(&self.real, AtFlags::empty()).context(|| "cannot remove it")?;
            self.remove_folders(self.missing_folders);
            return Ok(());
        };
        self.replace(content)
    }

    fn replace(&self, content: &str) -> Result<()> {
        let staged = format!(".aio-mcp.{}.new", std::process::id());
        let written = self.root.in_parent(&self.real, |folder, name| {
            let open = |access| {
                openat(folder, name, access | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
                    .map(File::from)
            };
            let old = paths::if_exists(open(OFlags::RDONLY))?;
            let old = old.map(|file| file.metadata().map(|found| (file, found))).transpose()?;
            // A rename would part it from its other names.
            if old.as_ref().is_some_and(|(_, found)| found.nlink() > 1) {
                let mut file = open(OFlags::WRONLY)?;
                return file.write_all(content.as_bytes()).and_then(|()| file.set_len(content.len() as u64));
            }
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mode = if self.content.is_some() { Mode::from(0o600) } else { self.new_mode };
            let mut file = File::from(openat(folder, &staged, flags, mode)?);
            let mut fill = || {
                if let Some((old, found)) = &old {
                    fchown(&file, Some(found.uid()), Some(found.gid()))?;
                    // Without its ACL, the mode would give the group what only the named users had.
                    let mut acl = vec![0; 64 << 10];
                    if let Ok(length) = fgetxattr(old, ACL, &mut acl[..]) {
                        fsetxattr(&file, ACL, &acl[..length], XattrFlags::empty())?;
                    }
                    file.set_permissions(found.permissions())?;
                }
                file.write_all(content.as_bytes())?;
                file.sync_data()?;
                io::Result::Ok(renameat(folder, &staged, folder, name)?)
            };
            fill().inspect_err(|_| _ = unlinkat(folder, &staged, AtFlags::empty()))
        });
        written.context(|| format!("cannot write {}", escaped(&self.path)))
    }

    pub fn remove(&self) -> Result<()> {
        self.check_unchanged()?;
        self.unlink(&self.real, AtFlags::empty()).context(|| format!("cannot remove {}", escaped(&self.path)))
    }

    /// Removes up to `count` folders above it, as far as they are empty.
    pub fn remove_folders(&self, count: usize) {
        for folder in self.real.ancestors().skip(1).take(count) {
            let _ = self.unlink(folder, AtFlags::REMOVEDIR);
        }
    }

    fn unlink(&self, path: &Path, flags: AtFlags) -> rustix::io::Result<()> {
        let parent = self.root.resolve(path.parent().unwrap_or(path), OFlags::PATH | OFlags::DIRECTORY)?;
        unlinkat(parent, path.file_name().unwrap_or_default(), flags)
    }

    /// A running client rewrites its own settings.
    fn check_unchanged(&self) -> Result<()> {
        let name = escaped(&self.path);
        if read(&self.root, &self.real).context(|| format!("cannot read {name}"))? != self.content {
            fail!("cannot write {name}: it changed in the meantime; run this again");
        }
        Ok(())
    }
}

fn read(root: &Root, path: &Path) -> io::Result<Option<String>> {
    let bytes = paths::if_exists(root.read(path, MAX_BYTES))?;
    bytes.map(String::from_utf8).transpose().map_err(|_| io::Error::other("it is not UTF-8"))
}

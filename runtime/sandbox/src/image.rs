//! The image that a policy names: finding it, and looking at its files and accounts before a launch.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use aio_archive::Stack;
use aio_profiles::User;
use aio_store::oci::Settings;
use aio_store::{Reference, Store};
use aio_sys::follow::{Found, follow};
use aio_sys::process::die_with_caller;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, Root, fail};
use rustix::fs::{FileType, OFlags};

use crate::caller::{Account, Caller, line_with_id};
use crate::paths::{self, if_exists};

const MAX_ACCOUNTS_BYTES: u64 = 16 << 20;
const MAX_GROUPS: usize = 65536;
const REMEDY: &str = "--image takes host, a folder that holds a root filesystem, or an image's name";

pub struct Image {
    pub files: Files,
    /// Empty for a folder.
    pub settings: Settings,
}

pub enum Files {
    /// A folder, which may change at any moment, and its path without links.
    Folder(Root, PathBuf),
    /// The store keeps them for as long as this lives.
    Layers { folder: PathBuf, stored: Box<aio_store::Image>, stack: Stack },
}

impl Image {
    /// `None` for the `host` image.
    pub fn open(caller: &Caller, image: &aio_profiles::Image, may_pull: bool) -> Result<Option<Self>> {
        match image {
            aio_profiles::Image::Host => Ok(None),
            aio_profiles::Image::Dir(path) => Self::folder(path).map(Some),
            aio_profiles::Image::Named { name, folder } => {
                Self::named(caller, name, folder, may_pull).map(Some)
            }
        }
    }

    fn folder(path: &Path) -> Result<Self> {
        let opened = paths::real(path).and_then(|(real, _)| Ok(Files::Folder(Root::open(&real)?, real)));
        let files =
            opened.context(|| format!("cannot use {} as the image", escaped(path))).map_err(|error| {
                let is_file = error.errno() == Some(Errno::NOTDIR);
                error.with_remedy(if is_file {
                    "an archive needs \"aio-image import FILE NAME\" first"
                } else {
                    REMEDY
                })
            })?;
        Ok(Self { files, settings: Settings::default() })
    }

    /// A project chooses its folders and links, so they come after the store, never stand for a tag or a digest, and
    /// never lead elsewhere on the host.
    fn named(caller: &Caller, name: &str, folder: &Path, may_pull: bool) -> Result<Self> {
        let (store, may_be_folder) = (Store::new(&caller.state), !name.contains([':', '@']));
        let as_path = || format!("for a folder, write --image ./{name}");
        match name.parse::<Reference>() {
            Err(_) if may_be_folder => return Self::folder(folder),
            parsed => {
                parsed.map_err(|error| if folder.exists() { error.with_remedy(as_path()) } else { error })?
            }
        };
        let mut stored = match store.lookup(name)? {
            Some(stored) => stored,
            None if may_be_folder && folder.symlink_metadata().is_ok() => {
                if folder.ancestors().take(name.split('/').count()).any(Path::is_symlink) {
                    return Err(Error::new(format!("{name} is no stored image, and a link here"))
                        .with_remedy(as_path()));
                }
                return Self::folder(folder);
            }
            None if may_pull && !name.starts_with("sha256:") => {
                pull(name)?;
                store.lookup(name)?.ok_or_else(|| Error::new(format!("{name} was removed after its pull")))?
            }
            None => {
                let error = Error::new(format!("{name} is neither a stored image nor a folder"));
                return Err(error.with_remedy("see \"aio-image list\" and \"aio-image pull\""));
            }
        };
        let (folder, stack) = (store.layers(), store.stack(&stored));
        Ok(Self {
            settings: std::mem::take(&mut stored.settings),
            files: Files::Layers { folder, stored: stored.into(), stack },
        })
    }

    /// A regular file of at most `limit` bytes, if the image has it.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        let content = match &self.files {
            Files::Folder(root, _) => root.read(path, limit),
            Files::Layers { stack, .. } => stack.follow(path).and_then(|(real, _)| {
                paths::read_untrusted(&stack.find(&real)?.ok_or(Errno::NOENT)?.place, limit)
            }),
        };
        if_exists(content).context(|| format!("cannot read the image's {}", escaped(path)))
    }

    /// `/etc/passwd` or `/etc/group`.
    pub fn accounts(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.read(Path::new(path), MAX_ACCOUNTS_BYTES)
    }

    /// The names in a folder, sorted. Some may have been deleted.
    pub fn names_in(&self, path: &Path) -> BTreeSet<OsString> {
        let names = match &self.files {
            Files::Folder(root, _) => (root.resolve(path, OFlags::PATH).map_err(Into::into))
                .and_then(|folder| aio_sys::tree::list(folder, ""))
                .map(BTreeSet::from_iter),
            Files::Layers { stack, .. } => stack.follow(path).and_then(|(real, _)| stack.names_in(&real)),
        };
        names.unwrap_or_default()
    }

    /// The ids and the supplementary groups of the user that the image names, if it names one.
    pub fn user(&self) -> Result<Option<(User, Vec<u32>)>> {
        let named = &self.settings.user;
        if named.is_empty() {
            return Ok(None);
        }
        let [passwd, group] = ["/etc/passwd", "/etc/group"].map(|path| self.accounts(path));
        let (passwd, group) = (passwd?.unwrap_or_default(), group?.unwrap_or_default());
        let Some(user) = find_ids(named, &passwd, &group) else {
            let error =
                Error::new(format!("the image runs as \"{named:.100}\", which its accounts do not have"));
            return Err(error.with_remedy("choose the ids with --user"));
        };
        // Naming a group replaces all of the account's.
        let account = Account::find(&passwd, user.uid).filter(|_| !named.contains(':'));
        Ok(Some((user, account.map(|account| groups_of(account.name, &group)).unwrap_or_default())))
    }

    /// Builders write `/` where nobody chose one.
    pub fn working_directory(&self) -> Option<PathBuf> {
        Some(paths::normalize(&Path::new("/").join(&self.settings.working_dir)))
            .filter(|path| path.parent().is_some())
    }

    /// Where a folder at `path` is or would be made, relative to the top. `None` if something else is in the way.
    pub fn folder_at(&self, path: &Path) -> Option<PathBuf> {
        if let Files::Folder(root, _) = &self.files {
            // Most paths hold no link, which one call shows.
            if let Ok(_) | Err(Errno::NOENT) =
                root.resolve_without_links(path, OFlags::PATH | OFlags::DIRECTORY)
            {
                return paths::normalize(path).strip_prefix("/").ok().map(Into::into);
            }
        }
        self.follow(path).ok().filter(|(_, kind)| kind.is_none_or(FileType::is_dir)).map(|(real, _)| real)
    }

    /// Whether `path` leads to anything.
    pub fn leads_somewhere(&self, path: &Path) -> bool {
        match &self.files {
            Files::Folder(root, _) => root.resolve(path, OFlags::PATH).is_ok(),
            Files::Layers { .. } => self.follow(path).is_ok_and(|(_, kind)| kind.is_some()),
        }
    }

    /// Whether there is nothing at `real`, which is relative and holds no link, not even a link.
    pub fn is_free(&self, real: &Path) -> bool {
        match &self.files {
            Files::Folder(root, _) => matches!(look(root, real), Ok(None)),
            Files::Layers { stack, .. } => matches!(stack.find(real), Ok(None)),
        }
    }

    fn follow(&self, path: &Path) -> io::Result<(PathBuf, Option<FileType>)> {
        match &self.files {
            Files::Folder(root, _) => follow(path, |real| look(root, real)),
            Files::Layers { stack, .. } => stack.follow(path),
        }
    }
}

fn look(root: &Root, real: &Path) -> io::Result<Option<Found>> {
    let Some(found) = if_exists(root.resolve_without_links(real, OFlags::PATH | OFlags::NOFOLLOW))? else {
        return Ok(None);
    };
    let kind = paths::kind(&rustix::fs::fstat(&found)?);
    let target = kind.is_symlink().then(|| rustix::fs::readlinkat(&found, "", Vec::new())).transpose()?;
    Ok(Some((kind, OsString::from_vec(target.unwrap_or_default().into_bytes()).into())))
}

fn pull(name: &str) -> Result<()> {
    let Some(program) = paths::companion("aio-image") else {
        fail!("{name} is not stored, and aio-image, which would pull it, is not installed")
    };
    let mut command = Command::new(program);
    let status = die_with_caller(&mut command)
        .args(["pull", "--", name])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .status();
    match status.context(|| "cannot run aio-image")?.success() {
        true => Ok(()),
        false => Err(Error::new(format!("{name} is not stored, and its pull failed"))),
    }
}

/// `USER[:GROUP]`, each a name or a number. Without a group, it is the account's, or else 0.
pub fn find_ids(named: &str, passwd: &[u8], group: &[u8]) -> Option<User> {
    let number = |text: &[u8]| str::from_utf8(text).ok()?.parse().ok().filter(|id| *id != u32::MAX);
    let line_named = |table: &[u8], name: &str| {
        let mut lines = table.split(|byte| *byte == b'\n').map(|line| line.split(|byte| *byte == b':'));
        let mut ids =
            lines.find(|fields| fields.clone().next() == Some(name.as_bytes()))?.skip(2).map(number);
        Some((ids.next()??, ids.next().flatten()))
    };
    let id_of = |table: &[u8], name: &str| match (number(name.as_bytes()), line_named(table, name)) {
        (Some(id), _) => Some((id, line_with_id(table, id).and_then(|fields| number(fields.get(3)?)))),
        (None, None) if matches!(name, "root" | "") => Some((0, None)),
        (None, found) => found,
    };
    let (user, chosen) = named.split_once(':').unwrap_or((named, ""));
    let (uid, own_group) = id_of(passwd, user)?;
    Some(User { uid, gid: if chosen.is_empty() { own_group.unwrap_or(0) } else { id_of(group, chosen)?.0 } })
}

pub fn groups_of(name: &str, group: &[u8]) -> Vec<u32> {
    let id_if_member = |line: &str| {
        let mut fields = line.split(':').skip(2);
        let (id, members) = fields.next().zip(fields.next())?;
        members
            .split(',')
            .any(|member| member == name)
            .then(|| id.parse().ok().filter(|id| *id != u32::MAX))?
    };
    String::from_utf8_lossy(group).lines().filter_map(id_if_member).take(MAX_GROUPS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_name_or_a_number_with_an_optional_group() {
        let ids = |named| {
            find_ids(named, b"app:x:7:8::/:/bin/sh\n", b"web:x:9:\n").map(|user| (user.uid, user.gid))
        };
        let found = ["app", "7", "5", "app:web", "5:6", "root"].map(ids);
        assert_eq!(found, [(7, 8), (7, 8), (5, 0), (7, 9), (5, 6), (0, 0)].map(Some));
        assert_eq!(["nobody", "app:none", "-1", "4294967295"].map(ids), [None; 4]);
    }

    #[test]
    fn a_group_with_an_id_that_the_kernel_refuses_is_left_out() {
        assert_eq!(groups_of("app", b"none:x:4294967295:app\nweb:x:9:other,app\n"), [9]);
    }
}

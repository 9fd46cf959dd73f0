//! What unpacked layers show together, found without mounting them.
//!
//! It works by path. That is safe because a layer never changes, and a name is looked up only in layers where
//! each folder above it was found to be a real one.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use aio_sys::follow::follow;
use aio_sys::paths::if_exists;
use aio_sys::tree::list;
use rustix::fs::{self, FileType, Stat};

use crate::{OPAQUE_ATTRIBUTE, owner};

const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Stack {
    /// The topmost first.
    layers: Vec<PathBuf>,
    /// For a folder, the layers that make up its content.
    folders: RefCell<HashMap<PathBuf, Rc<[usize]>>>,
}

pub struct Found {
    /// Its path on the host.
    pub place: PathBuf,
    pub stat: Stat,
}

impl Found {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// As the image has it, whoever unpacked that.
    pub fn owner(&self) -> (u32, u32) {
        let mut value = [0; 16];
        let length = fs::lgetxattr(&self.place, owner::ATTRIBUTE, &mut value).ok();
        owner::of(&self.stat, owner::own_ids(), length.map(|length| &value[..length]))
    }
}

pub fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}

impl Stack {
    /// `layers` are absolute paths, the topmost first.
    pub fn new(layers: Vec<PathBuf>) -> Self {
        Self { layers, folders: RefCell::default() }
    }

    /// What is at `path`, which is relative and holds no `..`. No link is followed, even on the way.
    pub fn find(&self, path: &Path) -> io::Result<Option<Found>> {
        for at in self.layers_of(path.parent().unwrap_or(path))?.iter() {
            let place = self.layers[*at].join(path);
            if let Some(stat) = if_exists(fs::lstat(&place))? {
                return Ok((!is_whiteout(&stat)).then_some(Found { place, stat }));
            }
        }
        Ok(None)
    }

    /// Resolves the links of `path`. Returns the result, relative to the top, and what is there.
    pub fn follow(&self, path: &Path) -> io::Result<(PathBuf, Option<FileType>)> {
        follow(path, |real| {
            let Some(found) = self.find(real)? else { return Ok(None) };
            let target = found.kind().is_symlink().then(|| found.place.read_link()).transpose()?;
            Ok(Some((found.kind(), target.unwrap_or_default())))
        })
    }

    /// The names that the layers have in a folder, which [`find`](Self::find) may yet show to be deleted.
    pub fn names_in(&self, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for at in self.layers_of(folder)?.iter() {
            names.extend(list(fs::CWD, self.layers[*at].join(folder))?);
        }
        Ok(names)
    }

    fn layers_of(&self, folder: &Path) -> io::Result<Rc<[usize]>> {
        let Some(parent) = folder.parent() else { return Ok((0..self.layers.len()).collect()) };
        if let Some(known) = self.folders.borrow().get(folder) {
            return Ok(known.clone());
        }
        let mut merged: Vec<usize> = Vec::new();
        for at in self.layers_of(parent)?.iter() {
            let Some(stat) = if_exists(fs::lstat(self.layers[*at].join(folder)))? else { continue };
            let is_opaque = |above: &usize| {
                let mut value = [0];
                fs::lgetxattr(self.layers[*above].join(folder), OPAQUE_ATTRIBUTE, &mut value).is_ok()
            };
            if !FileType::from_raw_mode(stat.st_mode).is_dir() || merged.last().is_some_and(is_opaque) {
                break;
            }
            merged.push(*at);
        }
        let mut folders = self.folders.borrow_mut();
        if folders.len() == MAX_REMEMBERED {
            folders.clear();
        }
        Ok(folders.entry(folder.into()).or_insert(merged.into()).clone())
    }
}

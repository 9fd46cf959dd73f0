//! What a stack of layers shows, by the kernel's rules for an overlay.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::files::{Node, is_dir};
use super::layer::{Layer, is_whiteout};

pub struct Stack {
    /// The topmost first.
    pub layers: Vec<Layer>,
    folders: RefCell<HashMap<OsString, Rc<Folder>>>,
}

/// The layers that contribute to a folder.
struct Folder {
    layers: Vec<usize>,
    shows_host: bool,
}

#[derive(Clone, Copy)]
pub enum Found<'a> {
    /// The layers say nothing of the path.
    Host,
    Removed,
    Node(Node<'a>),
}

impl<'a> Found<'a> {
    pub fn node(self) -> Option<Node<'a>> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

impl Stack {
    pub fn open(paths: impl IntoIterator<Item = PathBuf>) -> io::Result<Self> {
        let layers = paths.into_iter().map(|path| Layer::open(&path)).collect::<io::Result<_>>()?;
        Ok(Self { layers, folders: RefCell::default() })
    }

    /// Call after editing a layer's folders.
    pub fn forget(&self) {
        self.folders.take();
    }

    /// Call after removing `path` from a layer.
    pub fn forget_folder(&self, path: &Path) {
        self.folders.borrow_mut().remove(path.as_os_str());
    }

    pub fn get<'a>(&'a self, path: &'a Path) -> io::Result<Found<'a>> {
        let parent = self.folder(path.parent().unwrap_or(path))?;
        for layer in parent.layers.iter().map(|at| &self.layers[*at]) {
            if let Some(stat) = layer.stat(path)? {
                return Ok(if is_whiteout(&stat) {
                    Found::Removed
                } else {
                    Found::Node(layer.node(path, stat))
                });
            }
        }
        Ok(if parent.shows_host { Found::Host } else { Found::Removed })
    }

    /// Whether what the host has in `folder` shows, apart from what the layers name.
    pub fn shows_host_in(&self, folder: &Path) -> io::Result<bool> {
        Ok(self.folder(folder)?.shows_host)
    }

    fn folder(&self, path: &Path) -> io::Result<Rc<Folder>> {
        if let Some(known) = self.folders.borrow().get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let folder = Rc::new(match path.parent() {
            None => Folder { layers: (0..self.layers.len()).collect(), shows_host: true },
            Some(parent) => self.descend(&*self.folder(parent)?, path)?,
        });
        self.folders.borrow_mut().insert(path.into(), folder.clone());
        Ok(folder)
    }

    fn descend(&self, parent: &Folder, path: &Path) -> io::Result<Folder> {
        let mut layers = Vec::new();
        for &at in &parent.layers {
            let Some(stat) = self.layers[at].stat(path)? else { continue };
            layers.extend(is_dir(&stat).then_some(at));
            if !is_dir(&stat) || self.layers[at].is_opaque(path)? {
                return Ok(Folder { layers, shows_host: false });
            }
        }
        Ok(Folder { layers, shows_host: parent.shows_host })
    }
}

//! A list of files by their place in a package. Links are followed in the list, never on disk.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use aio_sys::Result;
use aio_sys::follow::MAX_LINKS;

use crate::disk::{read, read_up_to};
use crate::places::joined;

/// Of a file that has to be changed, and so is held in memory.
const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// Only an empty one needs listing.
    Folder,
    File {
        from: PathBuf,
        executable: bool,
    },
    Made {
        content: Vec<u8>,
        executable: bool,
    },
    /// To another place in the package.
    Link(String),
    /// To an absolute path, which is the image's to provide.
    Outward(String),
}

impl Node {
    pub fn file(from: PathBuf, metadata: &Metadata) -> Self {
        Self::File { from, executable: metadata.mode() & 0o111 != 0 }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Made { .. })
    }

    pub fn is_executable(&self) -> bool {
        matches!(self, Self::File { executable: true, .. } | Self::Made { executable: true, .. })
    }

    /// Enough to tell what kind of file it is.
    pub fn head(&self) -> Result<Vec<u8>> {
        const BYTES: usize = 512;
        match self {
            Self::File { from, .. } => read_up_to(from, BYTES as u64),
            Self::Made { content, .. } => Ok(content[..content.len().min(BYTES)].into()),
            _ => Ok(Vec::new()),
        }
    }

    pub fn content(&self) -> Result<Vec<u8>> {
        match self {
            Self::File { from, .. } => read(from, MAX_FILE_BYTES),
            Self::Made { content, .. } => Ok(content.clone()),
            _ => Ok(Vec::new()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Tree(BTreeMap<String, Node>);

impl Tree {
    /// The first node at a place stays, unless it is a link and the next is a file. Returns whether this one does.
    pub fn add(&mut self, path: &str, node: Node) -> bool {
        let is_free = self.0.get(path).is_none_or(|old| matches!(old, Node::Link(_)) && node.is_file());
        // Merging /usr turns the link from /bin/x to /usr/bin/x into one to itself.
        let is_added = is_free && !path.is_empty() && !matches!(&node, Node::Link(target) if target == path);
        if is_added {
            self.set(path, node);
        }
        is_added
    }

    pub fn set(&mut self, path: &str, node: Node) {
        self.0.insert(path.into(), node);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|path, _| keep(path));
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.iter().filter(|(_, node)| node.is_file())
    }

    /// All that is in `folder`, at any depth.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &Node)> + use<'_> {
        // The character after the slash is a zero.
        let range = (Bound::Included(format!("{folder}/")), Bound::Excluded(format!("{folder}0")));
        self.0.range(range).map(|(path, node)| (path.as_str(), node))
    }

    pub fn is_folder(&self, path: &str) -> bool {
        path.is_empty() || self.get(path) == Some(&Node::Folder) || self.below(path).next().is_some()
    }

    /// The place of what `path` leads to, if that exists.
    pub fn resolve(&self, path: &str) -> Option<String> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
            let link = ends.find_map(|end| match self.get(&path[..end]) {
                Some(Node::Link(target)) if !self.is_folder(&path[..end]) => Some((target, end)),
                _ => None,
            });
            match link {
                Some((target, end)) => path = joined(target, path[end..].trim_start_matches('/')),
                None => return (self.get(&path).is_some() || self.is_folder(&path)).then_some(path),
            }
        }
        None
    }

    /// The regular file that `path` leads to, and its place.
    pub fn file(&self, path: &str) -> Option<(String, &Node)> {
        let real = self.resolve(path)?;
        self.get(&real).filter(|node| node.is_file()).map(|node| (real, node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_in_every_component_and_loops_end() {
        let mut tree = Tree::default();
        tree.add("lib/real/x", Node::Made { content: Vec::new(), executable: false });
        for (path, target) in [("lib64", "lib"), ("lib/alias", "lib64/real"), ("a", "b"), ("b", "a/c")] {
            tree.add(path, Node::Link(target.into()));
        }
        assert_eq!(tree.resolve("lib64/alias/x").as_deref(), Some("lib/real/x"));
        assert_eq!((tree.resolve("a"), tree.resolve("lib/rea")), (None, None));
    }
}

//! A list of files by their place in a package. Links are followed in the list, never on disk.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::ops::Bound;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use aio_sys::{Context, Result, fail, text};
use rustix::fs::OFlags;

use crate::machine::LIBRARY_FOLDERS;

/// Of a file that has to be changed, and so is held in memory.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_LINKS: usize = 40;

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

/// Opens a regular file. A FIFO in its place does not hang.
pub fn open(path: &Path) -> Result<File> {
    let failed = || format!("cannot read {}", path.display());
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path).context(failed)?;
    if !file.metadata().context(failed)?.is_file() {
        fail!("{} is not a regular file", path.display());
    }
    Ok(file)
}

fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    open(path)?
        .take(limit)
        .read_to_end(&mut content)
        .context(|| format!("cannot read {}", path.display()))?;
    Ok(content)
}

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    if fs::metadata(path).is_ok_and(|metadata| metadata.len() > limit) {
        fail!("{} is larger than {}", path.display(), text::byte_size(limit));
    }
    read_up_to(path, limit)
}

/// What is below `top`, sorted, by relative path. No link is followed, and no folder that `enter` refuses.
pub fn walk(top: &Path, enter: impl Fn(&str, &Metadata) -> bool) -> Result<Vec<(String, Metadata)>> {
    let (mut found, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let failed = || format!("cannot list {}", top.join(&folder).display());
        for entry in fs::read_dir(top.join(&folder)).context(failed)? {
            let entry = entry.context(failed)?;
            let Ok(name) = entry.file_name().into_string() else {
                fail!("the name of {} is not UTF-8", text::escaped(&entry.path()));
            };
            let (path, metadata) = (joined(&folder, &name), entry.metadata().context(failed)?);
            if found.len() == MAX_ENTRIES {
                fail!("{} has more than {MAX_ENTRIES} entries", top.display());
            }
            if enter(&path, &metadata) {
                folders.extend(metadata.is_dir().then(|| path.clone()));
                found.push((path, metadata));
            }
        }
    }
    found.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(found)
}

pub fn read_link(path: &Path) -> Result<String> {
    let target = fs::read_link(path).context(|| format!("cannot read the link {}", path.display()))?;
    let Some(target) = target.to_str() else { fail!("the target of {} is not UTF-8", path.display()) };
    Ok(target.into())
}

pub fn joined(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() { format!("{folder}{name}") } else { format!("{folder}/{name}") }
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Where `target` leads from `folder`, without a leading slash. `None` if that is above the top.
pub fn follow(folder: &str, target: &str) -> Option<String> {
    let start = if target.starts_with('/') { "" } else { folder };
    let mut names = Vec::new();
    for name in start.split('/').chain(target.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            name => names.push(name),
        }
    }
    Some(names.join("/"))
}

/// The text of a link at `path` that leads to `target`.
pub fn relative(path: &str, target: &str) -> String {
    let [from, to] = [parent(path), target].map(|path| path.split_terminator('/').collect::<Vec<_>>());
    let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let steps = [vec![".."; from.len() - shared], to[shared..].into()].concat();
    if steps.is_empty() { ".".into() } else { steps.join("/") }
}

/// The place in a package of a system's path: `/usr/bin/jq` and `/bin/jq` are both `bin/jq`.
pub fn place(path: &str, origins: &[String]) -> String {
    let path = path.trim_start_matches('/');
    let mut tops = origins.iter().map(|origin| origin.trim_start_matches('/')).chain(["usr"]);
    let below = |top| path.strip_prefix(top).filter(|rest: &&str| rest.is_empty() || rest.starts_with('/'));
    tops.find_map(below).unwrap_or(path).trim_start_matches('/').into()
}

/// Whether this is where the loader would find a library by its name.
pub fn is_shared_library(path: &str) -> bool {
    let name = base_name(path);
    (name.ends_with(".so") || name.contains(".so."))
        && LIBRARY_FOLDERS.iter().any(|folder| folder == parent(path))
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

    #[test]
    fn paths_are_placed_and_never_leave_the_top() {
        assert_eq!(place("/usr/bin/jq", &[]), "bin/jq");
        assert_eq!(place("/usrx/jq", &[]), "usrx/jq");
        assert_eq!(place("/usr/local/bin/git", &["/usr/local".into()]), "bin/git");
        assert_eq!(follow("lib/a", "../../etc/./x").as_deref(), Some("etc/x"));
        assert_eq!(follow("lib", "../../etc"), None);
        assert_eq!(relative("lib/ssl/cert.pem", "etc/ca.crt"), "../../etc/ca.crt");
        assert_eq!((relative("bin/a", "bin/b"), relative("bin/a", "bin")), ("b".into(), ".".into()));
    }
}

//! One folder of a project: the host's copy, the layers over it, and how two versions of a path compare.

use std::cell::RefCell;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use sha2::{Digest, Sha256};

use super::files::{Node, is_dir};
use super::git_file::{GitFile, git_file};
use super::host::{Host, HostNode};
use super::places::{Place, Places, above};
use super::stack::{Found, Stack};
use super::state::{Base, Record, Records, Stamp};
use crate::git::index::{self, Index};
use crate::git::packed_refs::{self, Refs};

pub struct Part {
    pub host: Host,
    pub stack: Stack,
    pub places: Places,
    pub records: Records,
    /// The host's `packed-refs` that was last read, and its stamp.
    packed: RefCell<Option<(Stamp, Refs)>>,
    /// The top layer is a running sandbox's.
    pub is_live: bool,
    /// For a named sandbox: the index of the project's work tree, if it is in this part.
    pub index: Option<PathBuf>,
}

impl Part {
    pub fn new(host: Host, stack: Stack, home: &Path, records: Records) -> Self {
        let (places, packed) = (Places::new(home), RefCell::default());
        Self { host, stack, places, records, packed, is_live: false, index: None }
    }

    pub fn place(&self, path: &Path, is_dir: bool) -> io::Result<Place> {
        let is_known = || {
            let was_there = self.records.get(path).is_some_and(|record| record.base.mode != 0);
            Ok(was_there || self.host.stat(path)?.is_some())
        };
        self.places.of(path, is_dir, is_known, &self.host, &self.stack)
    }

    /// The place of a path that the layers or the host have.
    pub fn place_of(&self, path: &Path, new: Option<&Stat>, old: Option<&Stat>) -> io::Result<Place> {
        let (new, old) = (new.map(is_dir), old.map(is_dir));
        let place = self.place(path, new.or(old).unwrap_or(false))?;
        // An ignored folder in place of a file that is not ignored is a change to that file, and vice versa.
        match old.filter(|old| place.ignored.is_some() && new == Some(!old)) {
            Some(old) => self.place(path, old),
            None => Ok(place),
        }
    }

    pub fn records_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Record)> {
        let after = self.records.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.take_while(move |(path, _)| path.starts_with(folder))
    }

    /// Whether two versions of `path` come to the same.
    pub fn same(
        &self,
        path: &Path,
        place: Place,
        one: Option<Node<'_>>,
        other: Option<Node<'_>>,
    ) -> io::Result<bool> {
        let (Some(one), Some(other)) = (one, other) else { return Ok(one.is_none() && other.is_none()) };
        if one.equals(&other)? {
            return Ok(true);
        }
        if git_file(path, place) != Some(GitFile::Index) {
            return Ok(false);
        }
        let staged = self.staged(path, &one)?;
        Ok(staged.is_some() && staged == self.staged(path, &other)?)
    }

    /// The digest of what the index at `path` has staged, if it is one.
    pub fn staged(&self, path: &Path, node: &Node<'_>) -> io::Result<Option<[u8; 32]>> {
        Ok(node.read(index::MAX_BYTES)?.and_then(|bytes| self.staged_in(path, &bytes)))
    }

    pub fn staged_in(&self, path: &Path, bytes: &[u8]) -> Option<[u8; 32]> {
        let sibling = |name: &str| {
            let path = path.with_file_name(name);
            let pending = self.stack.get(&path).ok()?.node().map(|node| node.read(index::MAX_BYTES));
            pending.unwrap_or_else(|| self.host.read(&path, index::MAX_BYTES)).ok()?
        };
        Index::parse(bytes, sibling).map(|index| index.digest())
    }

    /// What the sandbox sees at `path`, if that is a file of at most `limit` bytes.
    pub fn read_merged(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        match self.stack.get(path)? {
            Found::Host => self.host.read(path, limit),
            Found::Removed => Ok(None),
            Found::Node(node) => node.read(limit),
        }
    }

    /// Describes what the host has at `path` now.
    pub fn base(&self, path: &Path, place: Place, old: Option<&HostNode<'_>>) -> io::Result<Base> {
        let kind = git_file(path, place);
        // Reading these could take long, and their stamps serve as well.
        let unread = place.ignored.is_some() || kind == Some(GitFile::Object);
        let digest = if unread { None } else { self.host_digest(path, place, old)? };
        let stamp = old.and_then(|old| {
            if digest.is_some() { Stamp::settled(&old.stat) } else { Some(Stamp::of(&old.stat)) }
        });
        Ok(Base { mode: old.map_or(0, |old| old.stat.st_mode), stamp, digest, lost: false })
    }

    /// Whether the host still has `base` at `path`. For a folder, only its mode counts.
    pub fn base_holds(
        &self,
        path: &Path,
        place: Place,
        base: &Base,
        old: Option<&HostNode<'_>>,
    ) -> io::Result<bool> {
        let (mode, stamp) = old.map_or((0, None), |old| (old.stat.st_mode, Some(Stamp::of(&old.stat))));
        let is_folder = |mode| FileType::from_raw_mode(mode).is_dir();
        let is_ref = git_file(path, place) == Some(GitFile::Ref)
            && place.ignored.is_none()
            && !is_folder(mode)
            && !is_folder(base.mode);
        if base.lost || mode != base.mode && !is_ref {
            return Ok(false);
        }
        if is_folder(mode) || stamp.is_some() && stamp == base.stamp || mode == 0 && !is_ref {
            return Ok(true);
        }
        Ok((base.digest.is_some() || is_ref) && self.host_digest(path, place, old)? == base.digest)
    }

    fn host_digest(
        &self,
        path: &Path,
        place: Place,
        old: Option<&HostNode<'_>>,
    ) -> io::Result<Option<[u8; 32]>> {
        let kind = git_file(path, place);
        let Some(node) = old.map(HostNode::node).filter(|node| !is_dir(&node.stat)) else {
            let packed = (kind == Some(GitFile::Ref) && old.is_none())
                .then(|| self.host_ref(path, place))
                .transpose()?;
            return Ok(packed.flatten().map(|line| Sha256::digest(line).into()));
        };
        node.unless_foreign(self.digest(path, place, &node))
    }

    /// Of a file's content, or of what that means to git.
    pub fn digest(&self, path: &Path, place: Place, node: &Node<'_>) -> io::Result<[u8; 32]> {
        if git_file(path, place) == Some(GitFile::Index)
            && let Some(staged) = self.staged(path, node)?
        {
            return Ok(staged);
        }
        let mut sum = Sha256::new();
        io::copy(&mut node.content()?, &mut sum)?;
        Ok(sum.finalize().into())
    }

    /// Whether `node` is the file that `version` describes.
    pub fn is_copy(
        &self,
        path: &Path,
        place: Place,
        node: Option<Node<'_>>,
        version: &Base,
    ) -> io::Result<bool> {
        let Some(node) = node.filter(|node| node.stat.st_mode == version.mode) else { return Ok(false) };
        Ok(version.digest == Some(self.digest(path, place, &node)?))
    }

    /// The host's value of the ref at `path`, loose or packed, as a loose file would hold it.
    pub fn host_ref(&self, path: &Path, place: Place) -> io::Result<Option<Vec<u8>>> {
        let (Some(depth), Some(name)) = (place.git, place.in_git(path)) else { return Ok(None) };
        if self.host.stat(path)?.is_some() {
            return self.host.read(path, packed_refs::MAX_BYTES);
        }
        let file = above(path, depth).join(packed_refs::NAME);
        let Some(stamp) = self.host.stat(&file)?.as_ref().map(Stamp::of) else { return Ok(None) };
        let mut packed = self.packed.borrow_mut();
        if packed.as_ref().is_none_or(|(known, _)| *known != stamp) {
            *packed = Some((
                stamp,
                packed_refs::parse(&self.host.read(&file, packed_refs::MAX_BYTES)?.unwrap_or_default()),
            ));
        }
        Ok(packed.as_ref().and_then(|(_, refs)| refs.get(name).cloned()))
    }
}

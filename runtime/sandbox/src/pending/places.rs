//! What a path is to git: inside a git folder, or ignored. Only the host's ignore rules count.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::host::Host;
use super::stack::Stack;
use crate::git::config;
use crate::git::ignore::{self, Rules};
use crate::git::index::{self, Index};
use crate::git::layout::Repository;
use crate::paths::read_untrusted;
use crate::protected::is_git_folder;

/// Depths count a path's components.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    /// The depth of the innermost git folder that holds the path.
    pub git: Option<usize>,
    /// The depth at which the path, or a folder above it, is ignored.
    pub ignored: Option<usize>,
}

impl Place {
    /// `path` relative to its git folder.
    pub fn in_git<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.git.map(|depth| below(path, depth))
    }
}

/// `path` without its first `depth` components.
pub fn below(path: &Path, depth: usize) -> &Path {
    let mut components = path.components();
    components.by_ref().take(depth).for_each(drop);
    components.as_path()
}

/// The first `depth` components of `path`.
pub fn above(path: &Path, depth: usize) -> &Path {
    path.ancestors().nth(path.components().count().saturating_sub(depth)).unwrap_or(path)
}

/// `a`, `a/b` and `a/b/c` for `a/b/c`.
pub fn down_to(path: &Path) -> Vec<&Path> {
    let mut steps: Vec<_> = path.ancestors().filter(|step| step.file_name().is_some()).collect();
    steps.reverse();
    steps
}

#[derive(Default)]
pub struct Places {
    home: PathBuf,
    folders: RefCell<HashMap<OsString, Rc<Folder>>>,
    /// The files that decided what is ignored, as absolute paths.
    pub sources: RefCell<Vec<PathBuf>>,
}

/// What a folder passes on to its entries.
#[derive(Clone, Default)]
struct Folder {
    depth: usize,
    place: Place,
    /// Each file's rules and the depth that they start from. The last has the most weight.
    rules: Vec<(usize, Rc<Rules>)>,
    work_tree: Option<Rc<WorkTree>>,
}

struct WorkTree {
    depth: usize,
    git_dir: PathBuf,
    index: OnceCell<Option<Index>>,
    is_source: Cell<bool>,
}

impl Places {
    pub fn new(home: &Path) -> Self {
        Self { home: home.into(), ..Self::default() }
    }

    /// `is_known` tells whether the host has the path, or had it.
    pub fn of(
        &self,
        path: &Path,
        is_dir: bool,
        is_known: impl FnOnce() -> io::Result<bool>,
        host: &Host,
        stack: &Stack,
    ) -> io::Result<Place> {
        let parent = self.folder(path.parent().unwrap_or(path), host, stack)?;
        let mut place = parent.place;
        // The second version of a file that two runs changed goes where the first does.
        let path = &*super::clash::original_name(path);
        place.ignored = parent.ignored_from(path, is_dir);
        if let (Some(_), Some(tree)) = (place.ignored, &parent.work_tree)
            && !tree.is_source.replace(true)
        {
            self.sources.borrow_mut().push(tree.git_dir.join("index"));
        }
        // No rule applies to what git tracks. The index can be large, so it is read for known paths only.
        if let (Some(_), None, Some(tree)) = (place.ignored, place.git, &parent.work_tree)
            && is_known()?
            && tree.tracks(below(path, tree.depth))
        {
            place.ignored = None;
        }
        Ok(place)
    }

    fn folder(&self, path: &Path, host: &Host, stack: &Stack) -> io::Result<Rc<Folder>> {
        if let Some(known) = self.folders.borrow().get(path.as_os_str()) {
            return Ok(known.clone());
        }
        let mut folder = Folder::default();
        if let Some(parent) = path.parent() {
            folder = Folder::clone(&*self.folder(parent, host, stack)?);
            folder.place.ignored = folder.ignored_from(path, true);
            folder.depth += 1;
        }
        let on_host = |name: &str| matches!(host.stat(&path.join(name)), Ok(Some(_)));
        let in_layers = |name: &str| stack.get(&path.join(name)).is_ok_and(|found| found.node().is_some());
        let absolute = host.path.join(path);
        if is_git_folder(absolute.file_name(), |name| on_host(name) || in_layers(name)) {
            folder.place.git = Some(folder.depth);
        } else if folder.place.ignored.is_none() && folder.place.git.is_none() {
            if on_host(".git") {
                self.enter_work_tree(&mut folder, &absolute);
            }
            if let Some(text) = host.read(&path.join(".gitignore"), ignore::MAX_BYTES)? {
                self.add_rules(&mut folder, absolute.join(".gitignore"), &text);
            }
        }
        let folder = Rc::new(folder);
        self.folders.borrow_mut().insert(path.into(), folder.clone());
        Ok(folder)
    }

    /// An outer repository's rules stop at a nested one.
    fn enter_work_tree(&self, folder: &mut Folder, absolute: &Path) {
        let Some(Repository { git_dir, common_dir }) = Repository::of(absolute) else { return };
        let settings = config::read_all(&common_dir, &git_dir, &self.home);
        let named = settings
            .iter()
            .rfind(|setting| setting.is("core.excludesfile"))
            .map(|setting| setting.path(absolute, &self.home));
        folder.rules.clear();
        for file in [
            named.unwrap_or_else(|| config::user_folder(&self.home).join("ignore")),
            common_dir.join("info/exclude"),
        ] {
            if let Ok(text) = read_untrusted(&file, ignore::MAX_BYTES) {
                self.add_rules(folder, file, &text);
            }
        }
        folder.work_tree = Some(Rc::new(WorkTree {
            depth: folder.depth,
            git_dir,
            index: OnceCell::new(),
            is_source: Cell::new(false),
        }));
    }

    fn add_rules(&self, folder: &mut Folder, file: PathBuf, text: &[u8]) {
        folder.rules.push((folder.depth, Rc::new(Rules::parse(text))));
        self.sources.borrow_mut().push(file);
    }
}

impl Folder {
    /// The depth from which its entry at `path` is ignored.
    fn ignored_from(&self, path: &Path, is_dir: bool) -> Option<usize> {
        if self.place.ignored.is_some() || self.place.git.is_some() || path.file_name()? == ".git" {
            return self.place.ignored;
        }
        let mut files = self.rules.iter().rev();
        files.find_map(|(depth, rules)| rules.verdict(below(path, *depth), is_dir))?.then_some(self.depth + 1)
    }
}

impl WorkTree {
    fn tracks(&self, path: &Path) -> bool {
        let read = |name: &str| read_untrusted(&self.git_dir.join(name), index::MAX_BYTES).ok();
        let index = self.index.get_or_init(|| Index::parse(&read("index")?, read));
        index.as_ref().is_some_and(|index| index.tracks(path.as_os_str().as_bytes()))
    }
}

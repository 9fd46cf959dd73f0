//! Choosing, of all that a source offers, the files that make the package work on its own.

mod content;
mod libraries;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use aio_sys::{Result, fail, text};
pub use content::CHARSET_FOLDER;
pub use libraries::{LIBRARY_FOLDER, Linking};

use crate::offer::{Offer, Role};
use crate::places::{base_name, is_shared_library, parent};
use crate::rules::{ContentRule, RULES, selects};
use crate::script::{self, Shebang};
use crate::sources::dpkg;
use crate::tree::{Node, Tree};
use crate::{Source, elf};

pub const PROGRAM_FOLDERS: [&str; 3] = ["bin", "sbin", "games"];

/// How much of a part is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    /// The data and plug-ins that go with a library.
    Companions,
    Whole,
}

impl Extent {
    fn includes(self, path: &str) -> bool {
        let is_spare = || is_shared_library(path) || selects(&RULES.leave_out_of_libraries, path);
        !selects(&RULES.leave_out, path) && (self == Self::Whole || !is_spare())
    }
}

pub struct Bundle<'a> {
    pub source: Source,
    pub offer: &'a Offer,
    pub tree: Tree,
    pub programs: BTreeMap<String, String>,
    pub libraries: BTreeSet<String>,
    /// By the place of each file that the loader links.
    pub linking: BTreeMap<String, Linking>,
    /// By the place of each of conda's shell scripts, the names of the bundled programs that it starts.
    pub started: BTreeMap<String, BTreeSet<String>>,
    /// Those that apply.
    pub rules: Vec<&'static ContentRule>,
    /// The files of all parts, and the part that each is from.
    stock: Tree,
    owners: BTreeMap<&'a str, usize>,
    taken: BTreeMap<usize, Extent>,
    /// New files to examine: the place in the package, and the one in the stock.
    queue: VecDeque<(String, String)>,
    /// The functions that rules ask about, and that something calls.
    calls: BTreeSet<&'static str>,
    /// Libraries that came from this machine.
    borrowed: BTreeSet<PathBuf>,
    inherited: libraries::Inherited,
}

impl<'a> Bundle<'a> {
    pub fn gather(source: Source, offer: &'a Offer, say: &dyn Fn(&str)) -> Result<Self> {
        let mut bundle = Self::new(source, offer);
        for (at, part) in offer.parts.iter().enumerate() {
            if part.role == Role::Own || (part.role == Role::Added && !part.is_library()) {
                bundle.take(at, Extent::Whole);
            }
        }
        while !bundle.queue.is_empty() {
            while let Some((path, origin)) = bundle.queue.pop_front() {
                bundle.examine(&path, &origin)?;
            }
            bundle.apply_rules()?;
        }
        for (path, node) in dpkg::copyrights(&bundle.borrowed).iter() {
            bundle.tree.add(path, node.clone());
        }
        if source != Source::Dir {
            let links = bundle.tree.clone();
            bundle.tree.retain(|path| links.resolve(path).is_some());
        }
        bundle.choose_programs()?;
        bundle.check_libraries(say)?;
        Ok(bundle)
    }

    fn new(source: Source, offer: &'a Offer) -> Self {
        let (mut stock, mut owners) = (Tree::default(), BTreeMap::new());
        for (at, part) in offer.parts.iter().enumerate() {
            for (path, node) in part.files.iter() {
                if stock.add(path, node.clone()) {
                    owners.insert(path, at);
                }
            }
        }
        Self {
            source,
            offer,
            stock,
            owners,
            tree: Tree::default(),
            programs: BTreeMap::new(),
            libraries: BTreeSet::new(),
            linking: BTreeMap::new(),
            started: BTreeMap::new(),
            rules: Vec::new(),
            taken: BTreeMap::new(),
            queue: VecDeque::new(),
            calls: BTreeSet::new(),
            borrowed: BTreeSet::new(),
            inherited: libraries::Inherited::default(),
        }
    }

    /// What the user's own files need may come from this machine. A download never chooses a file of it.
    pub fn trusts_machine(&self) -> bool {
        matches!(self.source, Source::Host | Source::Dir)
    }

    fn add(&mut self, path: &str, origin: &str, node: Node) {
        if self.tree.add(path, node) {
            self.queue.push_back((path.into(), origin.into()));
        }
    }

    /// Takes a part, and those that it depends on for anything but their libraries.
    fn take(&mut self, first: usize, extent: Extent) {
        let parts = &self.offer.parts;
        let mut pending = vec![(first, extent)];
        while let Some((at, extent)) = pending.pop() {
            if self.taken.get(&at).is_some_and(|&taken| taken >= extent) {
                continue;
            }
            self.taken.insert(at, extent);
            for (path, node) in parts[at].files.iter() {
                if self.source == Source::Dir || extent.includes(path) {
                    self.add(path, path, node.clone());
                }
            }
            let needed = parts.iter().enumerate().filter(|(_, part)| parts[at].depends.contains(&part.name));
            for (at, part) in needed {
                // Perl does not link to libperl, and needs the modules that come with it.
                let has_plug_ins = || {
                    part.files
                        .files()
                        .any(|(path, _)| path.ends_with(".so") && Extent::Companions.includes(path))
                };
                if !part.is_library() {
                    pending.push((at, Extent::Whole));
                } else if extent == Extent::Whole && has_plug_ins() {
                    pending.push((at, Extent::Companions));
                }
            }
        }
    }

    fn take_owner(&mut self, path: &str, extent: Extent) {
        if let Some(&owner) = self.owners.get(path) {
            self.take(owner, extent);
        }
    }

    fn examine(&mut self, path: &str, origin: &str) -> Result<()> {
        let Some(node) = self.tree.get(path).cloned() else { return Ok(()) };
        if matches!(node, Node::Link(_)) && self.tree.resolve(path).is_none() {
            if let Some((real, node)) =
                self.stock.file(origin).filter(|(real, _)| !selects(&RULES.leave_out, real))
            {
                self.add(&real, &real, node.clone());
                self.tree.set(path, Node::Link(real));
            }
            return Ok(());
        }
        let head = node.head()?;
        if elf::is_native(&head) {
            return self.link(path, origin, &node);
        }
        // An interpreter is large, so only a program brings it in, and no sample or helper does.
        let Some(line) = Shebang::parse(&head).filter(|_| self.is_own_program(path)) else { return Ok(()) };
        if let Some(interpreter) = line.find(&self.stock, &self.offer.origins) {
            for path in [self.stock.resolve(&interpreter), Some(interpreter)].into_iter().flatten() {
                self.take_owner(&path, Extent::Whole);
            }
        }
        if self.source == Source::Conda {
            self.take_started(path, &node.content()?);
        }
        Ok(())
    }

    /// conda's scripts expect an activated environment, where the dependencies' programs come first on PATH.
    fn take_started(&mut self, path: &str, content: &[u8]) {
        for (_, name) in script::commands(content) {
            self.started.entry(path.into()).or_default();
            let program = format!("bin/{name}");
            if let Some((real, node)) = self.stock.file(&program).filter(|(_, node)| node.is_executable()) {
                let node = node.clone();
                let is_native = node.head().is_ok_and(|head| elf::is_native(&head));
                self.add(&real, &real, node);
                self.add(&program, &program, Node::Link(real.clone()));
                self.take_owner(&real, if is_native { Extent::Companions } else { Extent::Whole });
                self.started.entry(path.into()).or_default().insert(name.into());
            }
        }
    }

    fn is_own_program(&self, path: &str) -> bool {
        self.own_programs().any(|program| self.stock.resolve(program).is_some_and(|real| real == path))
    }

    fn own_programs(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let own = self.offer.parts.iter().filter(|part| part.role == Role::Own);
        let listed = own.flat_map(|part| PROGRAM_FOLDERS.iter().flat_map(|folder| part.files.below(folder)));
        listed.map(|(path, _)| path).filter(|path| PROGRAM_FOLDERS.contains(&parent(path)))
    }

    fn choose_programs(&mut self) -> Result<()> {
        let is_program = |path: &str| self.tree.file(path).is_some_and(|(_, node)| node.is_executable());
        if let Some(chosen) = &self.offer.programs {
            if let Some((name, path)) = chosen.iter().find(|(_, path)| !is_program(path)) {
                match self.tree.file(path) {
                    Some(_) => fail!(
                        "{path} is not an executable file, so it cannot be the program {name}; run chmod +x on it"
                    ),
                    None => fail!("the folder has no file {path} for the program {name}"),
                }
            }
            self.programs = chosen.clone();
        } else {
            for path in self.own_programs().filter(|path| is_program(path) && !path.contains(text::misleads))
            {
                self.programs.entry(base_name(path).into()).or_insert(path.into());
            }
        }
        if self.source != Source::Dir {
            for (name, other) in self.rules.iter().flat_map(|rule| &rule.programs) {
                if let Some(path) = self.programs.get(other).cloned() {
                    self.programs.entry(name.clone()).or_insert(path);
                }
            }
        }
        Ok(())
    }
}

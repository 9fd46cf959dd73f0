//! Finding the loader and the libraries that a file's headers ask for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aio_sys::{Context, Error, Result, fail};

use super::{Bundle, Extent};
use crate::elf::{self, Elf};
use crate::machine::{self, LIBRARY_FOLDERS};
use crate::places::{base_name, follow, joined, parent, place};
use crate::rules::{RULES, matches};
use crate::tree::Node;
use crate::{PREFIX, Source};

/// Where the loader and every bundled library go.
pub const LIBRARY_FOLDER: &str = "lib";
const MAX_NAMED_IN_WARNING: usize = 5;

/// How a file is linked in the package. All paths are places in it.
#[derive(Default)]
pub struct Linking {
    pub loader: Option<String>,
    /// Its own folders of libraries, which come before [`LIBRARY_FOLDER`].
    pub folders: Vec<String>,
    /// Folders in other packages, as absolute paths.
    pub foreign: Vec<String>,
    uses: Vec<String>,
    missing: Vec<String>,
}

/// Where the programs seen so far look for libraries.
#[derive(Default)]
pub struct Inherited {
    places: BTreeSet<String>,
    on_disk: BTreeSet<PathBuf>,
    /// The folder of their loader, whose C library is the one beside it.
    glibc: Option<PathBuf>,
}

fn is_glibc(name: &str) -> bool {
    RULES.glibc.iter().any(|pattern| matches(pattern, name))
}

impl Bundle<'_> {
    pub(super) fn link(&mut self, path: &str, origin: &str, node: &Node) -> Result<()> {
        let content = node.content()?;
        // Damaged files are among some packages' test data. A program that is one is reported later.
        let Some(file) = Elf::parse(&content).ok().flatten().filter(Elf::needs_anything) else {
            return Ok(());
        };
        if !is_glibc(base_name(path)) {
            let calls = RULES.content.iter().filter_map(|rule| rule.calls.as_deref());
            self.calls.extend(calls.filter(|name| file.mentions(name)));
        }

        let places: Vec<_> =
            file.run_path.iter().filter_map(|folder| self.place_of(folder, origin)).collect();
        let on_disk = folders_on_disk(&file.run_path, node);
        let mut linking = Linking::default();
        if self.source == Source::Dir {
            let own = format!("{PREFIX}/{}", self.offer.name);
            let foreign =
                file.run_path.iter().filter(|folder| matches(PREFIX, folder) && !matches(&own, folder));
            linking.foreign.extend(foreign.map(|&folder| folder.into()));
        }
        if let Some(loader) = file.interpreter {
            self.hand_down(loader, &places, &on_disk);
            linking.loader = self.provide(base_name(loader), &[], &[]);
            linking.missing.extend(linking.loader.is_none().then(|| loader.into()));
        }
        for &name in &file.needed {
            let mut beside = places.iter().map(|folder| joined(folder, name));
            let found = beside.find(|path| self.tree.file(path).is_some() && !name.contains('/'));
            match found.or_else(|| self.provide(name, &places, &on_disk)) {
                Some(library) => linking.uses.push(library),
                None if linking.foreign.is_empty() => linking.missing.push(name.into()),
                None => {}
            }
        }
        for folder in places {
            let is_private = folder != LIBRARY_FOLDER && self.tree.resolve(&folder).is_some();
            if is_private && !linking.folders.contains(&folder) {
                linking.folders.push(folder);
            }
        }
        self.linking.insert(path.into(), linking);
        Ok(())
    }

    /// A program's libraries inherit its run path, and use the C library of its loader.
    fn hand_down(&mut self, loader: &str, places: &[String], on_disk: &[PathBuf]) {
        self.inherited.places.extend(places.iter().cloned());
        self.inherited.on_disk.extend(on_disk.iter().cloned());
        if self.trusts_machine() && self.inherited.glibc.is_none() {
            let real = Path::new(loader).canonicalize().ok();
            self.inherited.glibc = real.as_deref().and_then(Path::parent).map(Into::into);
        }
    }

    /// The place that a folder of the run path of the file at `origin` stands for.
    fn place_of(&self, folder: &str, origin: &str) -> Option<String> {
        if folder.starts_with('/') {
            return Some(place(&follow("", folder)?, &self.offer.origins));
        }
        follow(parent(origin), &expanded(folder, ".")).filter(|_| folder.starts_with('$'))
    }

    /// Puts a library into [`LIBRARY_FOLDER`], and returns its place.
    pub(super) fn provide(&mut self, name: &str, places: &[String], on_disk: &[PathBuf]) -> Option<String> {
        if name.contains('/') || ["", ".", ".."].contains(&name) {
            return None;
        }
        let path = joined(LIBRARY_FOLDER, name);
        if self.tree.file(&path).is_none() {
            let mut stocked = places
                .iter()
                .chain(&self.inherited.places)
                .chain(&*LIBRARY_FOLDERS)
                .filter_map(|folder| self.stock.file(&joined(folder, name)));
            if let Some((real, node)) =
                stocked.find(|(_, node)| node.head().is_ok_and(|head| elf::is_native(&head)))
            {
                let node =
                    if self.tree.get(&real).is_some() { Node::Link(real.clone()) } else { node.clone() };
                self.add(&path, &real, node);
                self.take_owner(&real, Extent::Companions);
            } else {
                let beside_loader = self.inherited.glibc.iter().filter(|_| is_glibc(name));
                let first = beside_loader.chain(on_disk).chain(&self.inherited.on_disk);
                let from = match self.source {
                    Source::Host => machine::library(name, first)?,
                    // A folder may be a stranger's, and every sandbox can read the package.
                    Source::Dir => {
                        machine::library(name, first).filter(|from| machine::is_open_to_all(from))?
                    }
                    Source::Conda if is_glibc(name) => machine::library(name, [])?,
                    Source::Conda | Source::Apt => return None,
                };
                self.borrowed.insert(from.clone());
                self.add(&path, &path, Node::File { from, executable: true });
            }
        }
        self.libraries.insert(name.into());
        Some(path)
    }

    /// A program that could not start is an error. Anything else that lacks a library gets a warning.
    pub(super) fn check_libraries(&self, say: &dyn Fn(&str)) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (name, program) in &self.programs {
            self.check_program(program).context(|| format!("cannot package the program {name}"))?;
            let mut pending = vec![program];
            while let Some(path) = pending.pop() {
                let Some(real) = self.tree.resolve(path).filter(|real| seen.insert(real.clone())) else {
                    continue;
                };
                let Some(linking) = self.linking.get(&real) else { continue };
                if let Some(library) = linking.missing.first() {
                    let place = match self.source {
                        Source::Host => "this machine",
                        Source::Dir => "the folder and from what any user of this machine may read",
                        Source::Apt | Source::Conda => "its dependencies",
                    };
                    return Err(Error::new(format!("{real} needs {library}, which is missing from {place}")));
                }
                pending.extend(&linking.uses);
            }
        }
        let missing: BTreeSet<_> = self.linking.values().flat_map(|linking| &linking.missing).collect();
        if !missing.is_empty() {
            let names: Vec<_> = missing.iter().take(MAX_NAMED_IN_WARNING).map(|name| name.as_str()).collect();
            let more = if missing.len() > names.len() { " and more" } else { "" };
            let names = aio_sys::text::escaped(&names.join(", ")).to_string();
            say(&format!(
                "some plug-ins of {} will work only on an image with {names}{more}",
                self.offer.name
            ));
        }
        Ok(())
    }

    fn check_program(&self, path: &str) -> Result<()> {
        let Some((real, node)) = self.tree.file(path) else { return Ok(()) };
        let head = node.head()?;
        if !elf::is_elf(&head) || self.linking.contains_key(&real) {
            return Ok(());
        }
        if !elf::is_native(&head) {
            fail!("it is not a 64-bit program for {}", std::env::consts::ARCH);
        }
        Elf::parse(&node.content()?).map(drop)
    }
}

/// The folders of this machine that the run path of the file `node` names.
fn folders_on_disk(run_path: &[&str], node: &Node) -> Vec<PathBuf> {
    let Node::File { from, .. } = node else { return Vec::new() };
    let home = from.parent().unwrap_or(from).to_string_lossy();
    let folders = run_path.iter().map(|folder| PathBuf::from(expanded(folder, &home)));
    folders.filter(|folder| folder.is_absolute()).collect()
}

fn expanded(folder: &str, origin: &str) -> String {
    folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
}

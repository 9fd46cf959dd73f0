//! A folder of the user's, with an optional description.

use std::collections::BTreeMap;
use std::path::Path;

use aio_packages::Manifest;
use aio_sys::{Context, Error, Result, fail};
use serde::Deserialize;

use crate::bundle::LIBRARY_FOLDER;
use crate::offer::{self, Answer, Offer, Part, Role};
use crate::places::{base_name, follow, joined, parent, place};
use crate::tree::{Node, Tree};
use crate::{PREFIX, Request, disk, machine};

const DESCRIPTION: &str = "aio-pkg.toml";
const MAX_DESCRIPTION_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Description {
    name: Option<String>,
    version: Option<String>,
    summary: String,
    license: String,
    dependencies: Vec<String>,
    programs: Option<Programs>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of paths, or a table of names and paths")]
enum Programs {
    Paths(Vec<String>),
    Named(BTreeMap<String, String>),
}

pub fn ask(request: &Request<'_>) -> Result<Answer> {
    let Some(top) = Path::new(request.name).canonicalize().ok().filter(|top| top.is_dir()) else {
        return Ok(Answer::Lacks("no such folder".into()));
    };
    if request.tree.canonicalize().is_ok_and(|tree| tree.starts_with(&top)) {
        fail!("the folder contains the place where packages are built");
    }
    let description = describe(&top.join(DESCRIPTION))?;
    let name = description.name.unwrap_or_else(|| top.file_name().unwrap_or_default().display().to_string());
    offer::check_name(&name)
        .context(|| format!("cannot take the name from the folder or its {DESCRIPTION}"))?;
    let version = description.version.or(request.version.map(Into::into)).unwrap_or("0".into());
    if !offer::fits(&version, request.version) {
        return Ok(Answer::Lacks(format!("its version is {version}")));
    }
    let prefix = format!("{PREFIX}/{name}");
    let files = list(&top, &prefix)?;
    Ok(Answer::Has(Box::new(Offer {
        parts: vec![Part { name: name.clone(), role: Role::Own, depends: Vec::new(), files }],
        programs: description.programs.map(programs).transpose()?,
        origins: vec![prefix, "/usr/local".into()],
        name,
        version,
        summary: description.summary,
        license: description.license,
        dependencies: description.dependencies,
    })))
}

fn describe(file: &Path) -> Result<Description> {
    if file.symlink_metadata().is_err() {
        return Ok(Description::default());
    }
    let Ok(text) = String::from_utf8(disk::read(file, MAX_DESCRIPTION_BYTES)?) else {
        fail!("{} is not UTF-8", file.display());
    };
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Error::new(format!("{}, line {line}: {}", file.display(), error.message()))
    })
}

fn programs(listed: Programs) -> Result<BTreeMap<String, String>> {
    let pairs: Vec<_> = match listed {
        Programs::Paths(paths) => paths.into_iter().map(|path| (base_name(&path).to_owned(), path)).collect(),
        Programs::Named(named) => named.into_iter().collect(),
    };
    let mut programs = BTreeMap::new();
    for (name, path) in pairs {
        let Some(inside) = follow("", &path).filter(|_| !path.starts_with('/')) else {
            fail!("the program {path} of {DESCRIPTION} is outside the folder");
        };
        if ["", ".", ".."].contains(&name.as_str())
            || name.contains('/')
            || name.contains(aio_sys::text::misleads)
        {
            fail!("{name:?} in {DESCRIPTION} cannot be the name of a program");
        }
        if programs.insert(name.clone(), inside).is_some() {
            fail!("{DESCRIPTION} lists two programs called {name}");
        }
    }
    Ok(programs)
}

fn list(top: &Path, prefix: &str) -> Result<Tree> {
    let (mut files, is_open) =
        (Tree::default(), top.metadata().is_ok_and(|found| machine::is_public(&found)));
    for (path, metadata) in disk::walk(top, |path, _| ![DESCRIPTION, ".git"].contains(&path))? {
        let from = top.join(&path);
        let node = match metadata.file_type() {
            _ if path == Manifest::FILE => fail!("the name {path} is reserved for the package's manifest"),
            // Under a strict umask the folder is private too, and the mode says nothing.
            kind if is_open && !kind.is_symlink() && !machine::is_public(&metadata) => {
                return Err(Error::new(format!("{path} is private, and every sandbox can read a package"))
                    .with_remedy("move it out of the folder, or run chmod o+r on it"));
            }
            kind if kind.is_dir() => Node::Folder,
            kind if kind.is_file() => Node::file(from, &metadata),
            kind if kind.is_symlink() => link(&path, disk::read_link(&from)?, top, prefix)?,
            _ => fail!("{} is not a file, a folder or a symbolic link", from.display()),
        };
        files.set(&path, node);
    }
    // The bundled libraries go there, so it has to be a real folder.
    if let Some(real) =
        files.resolve(LIBRARY_FOLDER).filter(|real| real != LIBRARY_FOLDER && files.is_folder(real))
    {
        let names: Vec<_> =
            files.iter().map(|(path, _)| path.to_owned()).filter(|path| parent(path) == real).collect();
        files.set(LIBRARY_FOLDER, Node::Folder);
        for path in names {
            files.set(&joined(LIBRARY_FOLDER, base_name(&path)), Node::Link(path));
        }
    }
    Ok(files)
}

fn link(path: &str, target: String, top: &Path, prefix: &str) -> Result<Node> {
    let Some(reached) = follow(parent(path), &target) else {
        fail!("the link {path} leads out of the folder, to {target}");
    };
    if !target.starts_with('/') {
        return Ok(Node::Link(reached));
    }
    let homes = [top.display().to_string(), prefix.into()];
    let is_inside = homes.iter().any(|home| Path::new("/").join(&reached).starts_with(home));
    Ok(if is_inside { Node::Link(place(&reached, &homes)) } else { Node::Outward(target) })
}

//! A program that is installed on this machine.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aio_sys::{Context, Result, fail};

use super::{debian, dpkg};
use crate::bundle::PROGRAM_FOLDERS;
use crate::offer::{self, Answer, Offer, Part, Role};
use crate::places::{base_name, follow, joined, parent, place};
use crate::rules::RULES;
use crate::script::Shebang;
use crate::tree::{Node, Tree};
use crate::{Request, Source, disk, machine};

/// Programs that pick another one by the name they are called by, from the user's configuration.
const DISPATCHERS: [&str; 6] = ["rustup", "mise", "volta-shim", "snap", "ccache", "proto-shim"];
const DATA_FOLDERS: [&str; 4] = ["lib", "lib64", "libexec", "share"];

pub fn ask(request: &Request<'_>) -> Result<Answer> {
    let names = [Some(request.name), RULES.alias(Source::Host, request.name)];
    let mut reason = "no such program on PATH".to_owned();
    for (name, path) in names
        .into_iter()
        .flatten()
        .flat_map(|name| machine::programs(name).into_iter().map(move |path| (name, path)))
    {
        let real = path.canonicalize().context(|| format!("cannot find {}", path.display()))?;
        if is_shim(name, &path, &real) {
            reason = format!("{} is only a version manager's shim", path.display());
            continue;
        }
        let offer = describe(request.name, name, &real)?;
        if offer::fits(&offer.version, request.version) {
            (request.say)(&format!("taking {}", aio_sys::text::escaped(&path)));
            return Ok(Answer::Has(Box::new(offer)));
        }
        reason = format!("{} is of version {}", path.display(), offer.version);
    }
    Ok(Answer::Lacks(reason))
}

fn is_shim(name: &str, path: &Path, real: &Path) -> bool {
    [path, real].iter().any(|path| path.parent().is_some_and(|folder| folder.ends_with("shims")))
        || DISPATCHERS.iter().any(|&dispatcher| {
            // Some are hard links.
            let is_same = || same_file(real, &real.with_file_name(dispatcher));
            dispatcher != name && (real.ends_with(dispatcher) || is_same())
        })
}

fn same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one).is_some_and(|found| Some(found) == identity(other))
}

/// `program` is the name that led to the file `real`.
fn describe(name: &str, program: &str, real: &Path) -> Result<Offer> {
    let Some(path) = real.to_str() else { fail!("the path of {} is not UTF-8", real.display()) };
    let interpreter = interpreter_of(real)?;
    let packages = dpkg::installed();
    let paths = BTreeSet::from_iter(
        [Some(real.to_owned()), interpreter.as_ref().map(|(_, real)| real.clone())].into_iter().flatten(),
    );
    let owners = dpkg::owners(&packages, &paths);

    // `python3` leads to a file of python3.11-minimal, which is only a piece of the package `python3`.
    let whole = |program: &str, real: &Path| {
        let owner = *owners.get(real)?;
        let leads_there = |root| packages.parts(Some(root), &[]).iter().any(|part| part.name == owner.name());
        Some(packages.0.get(program).filter(|&root| leads_there(root)).unwrap_or(owner))
    };
    let root = whole(program, real);
    let runtime = interpreter.as_ref().and_then(|(name, real)| whole(name, real));
    let mut parts = packages.parts(root, &Vec::from_iter(runtime.map(|record| record.name().to_owned())));
    for part in &mut parts {
        part.files = dpkg::files(&packages.0[&part.name])?;
        if runtime.is_some_and(|runtime| runtime.name() == part.name) && part.role != Role::Own {
            part.role = Role::Added;
        }
    }
    let mut offer = match root {
        Some(root) => debian::offer(name, root, parts)?,
        None => {
            let (files, origin) = unpackaged(program, path)?;
            parts.insert(0, Part { name: String::new(), role: Role::Own, depends: Vec::new(), files });
            let summary = format!("{program}, as installed on the machine that built this package");
            let (name, version) = (name.into(), version_in(path).into());
            Offer { name, version, summary, parts, origins: origin.into_iter().collect(), ..Offer::default() }
        }
    };
    if root.is_some() {
        offer.parts[0].files.add(&format!("bin/{program}"), Node::Link(place(path, &[])));
    }
    if let Some((name, real)) = interpreter {
        let path = real.to_string_lossy();
        let mut part = Part { name: format!("/{name}"), role: Role::Added, ..Part::default() };
        if runtime.is_some() {
            part.files.add(&format!("bin/{name}"), Node::Link(place(&path, &[])));
        } else {
            let (files, origin) = unpackaged(&name, &path)?;
            part.files = files;
            offer.origins.extend(origin.filter(|origin| !offer.origins.contains(origin)));
        }
        offer.parts.push(part);
    }
    Ok(offer)
}

/// The name and the real path of what runs a script, unless that is the shell.
fn interpreter_of(program: &Path) -> Result<Option<(String, PathBuf)>> {
    let head = Node::File { from: program.into(), executable: true }.head()?;
    let Some(line) = Shebang::parse(&head).filter(|line| !line.is_shell() && line.name() != "env") else {
        return Ok(None);
    };
    let candidates = if line.interpreter.starts_with('/') {
        vec![line.interpreter.into()]
    } else {
        machine::programs(line.name())
    };
    let usable = |path: PathBuf| path.canonicalize().ok().filter(|real| !is_shim(line.name(), &path, real));
    match candidates.into_iter().find_map(usable) {
        Some(real) => Ok(Some((line.name().into(), real))),
        None => fail!("{} is a script for {}, which is not installed", program.display(), line.interpreter),
    }
}

/// A program that no package manager knows, with what is named after it in the folder that it was installed
/// to. Returns that folder too.
fn unpackaged(program: &str, path: &str) -> Result<(Tree, Option<String>)> {
    let (mut files, own_name) = (Tree::default(), base_name(path));
    files.add(&format!("bin/{own_name}"), Node::File { from: path.into(), executable: true });
    files.add(&format!("bin/{program}"), Node::Link(format!("bin/{own_name}")));
    let top = parent(parent(path));
    // What is named after a program in these is the user's own data.
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let is_personal = home.is_some_and(|home| home == Path::new(top)) || base_name(top).starts_with('.');
    if is_personal || top.is_empty() || !PROGRAM_FOLDERS.contains(&base_name(parent(path))) {
        return Ok((files, None));
    }
    let origins = [top.to_owned()];
    let is_named = |name: &str| {
        [program, own_name]
            .iter()
            .any(|stem| name.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with('-')))
    };
    for folder in DATA_FOLDERS.iter().chain(&["bin"]) {
        let is_wanted = |path: &str, metadata: &_| {
            let first = path.split('/').next().unwrap_or_default();
            // In `bin`, other software may share the start of the name. Only the program's other names are safe.
            let is_own = *folder != "bin"
                || same_file(
                    Path::new(&format!("{top}/bin/{path}")),
                    Path::new(&format!("{top}/bin/{own_name}")),
                );
            is_named(first) && is_own && machine::is_public(metadata) && !base_name(path).starts_with('.')
        };
        let start = Path::new(top).join(folder);
        if start.is_symlink() || !start.is_dir() {
            continue;
        }
        for (name, metadata) in disk::walk(&start, is_wanted)? {
            let (from, at) = (start.join(&name), joined(folder, &name));
            if metadata.is_file() {
                files.add(&at, Node::file(from, &metadata));
            } else if metadata.is_symlink()
                && let Some(target) = follow(parent(&joined(top, &at)), &disk::read_link(&from)?)
            {
                files.add(&at, Node::Link(place(&target, &origins)));
            }
        }
    }
    Ok((files, Some(top.to_owned()).filter(|top| top != "/usr")))
}

/// Version managers name a folder after the version. The program itself is never asked.
fn version_in(path: &str) -> &str {
    let mut names = parent(path).rsplit('/').map(|name| name.trim_start_matches('v'));
    let is_version = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_digit())
            && name.contains('.')
            && offer::check_version(name).is_ok()
    };
    names.find(is_version).unwrap_or("0")
}

//! Python's compiled modules. An installed package is read-only and its times are fixed, so Python could
//! neither trust the usual ones nor write new ones, and would compile its library at every start.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use aio_sys::paths::companion;
use aio_sys::{Context, Error, Result, text};

use crate::disk::{create, make_folder};
use crate::places::{base_name, joined, parent};
use crate::rules::matches;
use crate::tree::{Node, Tree};
use crate::{Request, tool};

const CACHE: &str = "__pycache__";
const HEADER_BYTES: usize = 16;
/// The flags of a module that is used without a look at its source.
const UNCHECKED: [u8; 4] = [1, 0, 0, 0];
const COMPILER: &str = include_str!("compile.py");

/// The source that a file in a cache folder was compiled from.
fn source_of(path: &str) -> Option<String> {
    let (module, _tag) = base_name(path).strip_suffix(".pyc")?.split_once(".cpython-")?;
    (base_name(parent(path)) == CACHE).then(|| joined(parent(parent(path)), &format!("{module}.py")))
}

/// Marks the modules that came with their sources as valid, and drops those whose sources differ.
pub fn adopt(tree: &mut Tree, is_as_shipped: bool) -> Result<()> {
    let (mut valid, mut stale) = (Vec::new(), BTreeSet::new());
    for (path, node) in tree.files() {
        let Some(source) = source_of(path) else { continue };
        let mut content = node.content()?;
        let stamp = match tree.file(&source) {
            Some((_, Node::File { from, .. })) => {
                from.metadata().ok().map(|found| (found.mtime() as u32, found.len() as u32))
            }
            _ => None,
        };
        // A distribution's modules were compiled from the very sources beside them, whatever their times are now.
        let is_current = |header: &[u8], (time, size): (u32, u32)| match (is_as_shipped, header[0] & 1 == 1) {
            (true, is_hashed) => is_hashed || header[8..] == size.to_le_bytes(),
            (false, is_hashed) => {
                !is_hashed && header[4..] == [time.to_le_bytes(), size.to_le_bytes()].concat()
            }
        };
        match (content.get_mut(4..HEADER_BYTES), stamp) {
            (Some(header), Some(stamp)) if is_current(header, stamp) => {
                header.fill(0);
                header[..4].copy_from_slice(&UNCHECKED);
                valid.push((path.to_owned(), content));
            }
            _ => drop(stale.insert(path.to_owned())),
        }
    }
    tree.retain(|path| !stale.contains(path));
    valid.into_iter().for_each(|(path, content)| tree.set(&path, Node::Made { content, executable: false }));
    Ok(())
}

/// Has the package's Python compile the remaining modules, in a sandbox that can write nothing.
pub fn complete(tree: &Tree, prefix: &str, request: &Request<'_>) -> Result<()> {
    let library = tree.files().map(|(path, _)| path).find(|path| matches("lib*/python3.*/os.py", path));
    let python = library.map(|path| format!("bin/{}", base_name(parent(path))));
    let Some(python) = python.filter(|python| tree.file(python).is_some()) else { return Ok(()) };
    let compiled: BTreeSet<_> = tree.files().filter_map(|(path, _)| source_of(path)).collect();
    let is_plain =
        |path: &str| tree.get(&joined(parent(path), CACHE)).is_none_or(|node| *node == Node::Folder);
    let sources = tree.iter().map(|(path, _)| path).filter(|path| matches("lib*/python3**.py", path));
    let sources: Vec<_> = sources
        .filter(|path| tree.file(path).is_some() && !compiled.contains(*path) && is_plain(path))
        .collect();
    if sources.is_empty() {
        return Ok(());
    }
    (request.say)(&format!("compiling {} in a sandbox", text::count(sources.len(), "Python module")));
    let output = match compile(&python, &sources, prefix, request) {
        Ok(output) => output,
        Err(error) => {
            (request.say)(&format!("Python will start slowly: {error}"));
            return Ok(());
        }
    };
    let garbled = || Error::new("its Python gave a garbled answer when asked to compile its modules");
    let mut rest = &output[..];
    let tag = record(&mut rest).and_then(|tag| str::from_utf8(tag).ok());
    let tag =
        tag.filter(|tag| tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')).ok_or_else(garbled)?;
    for source in sources {
        let module = record(&mut rest).ok_or_else(garbled)?;
        let folder = joined(parent(source), CACHE);
        let path = format!("{folder}/{}.{tag}.pyc", base_name(source).trim_end_matches(".py"));
        // A template, or code for another version, does not compile.
        if !module.is_empty() && tree.get(&path).is_none() {
            make_folder(request.tree, &folder)
                .and_then(|()| create(&request.tree.join(&path), module, false))
                .context(|| format!("cannot write {path}"))?;
        }
    }
    Ok(())
}

/// Takes a length and that many bytes.
fn record<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    let (record, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *rest = after;
    Some(record)
}

fn compile(python: &str, sources: &[&str], prefix: &str, request: &Request<'_>) -> Result<Vec<u8>> {
    let runner = companion("aio-run").ok_or(Error::new("aio-run is neither beside aio-pkg nor on PATH"))?;
    let folder = request.scratch.join("bytecode");
    let paths: Vec<_> = sources.iter().map(|source| joined(prefix, source)).collect();
    fs::create_dir(&folder)
        .and_then(|()| make_folder(&folder, "image"))
        .and_then(|()| create(&folder.join("image/sources"), paths.join("\0").as_bytes(), false))
        .and_then(|()| std::os::unix::fs::symlink(request.tree, folder.join("tree")))
        .context(|| "cannot prepare a sandbox")?;
    let mut command = Command::new(runner);
    // With a state and a home of its own, no setting of the user's widens the sandbox.
    command
        .env_clear()
        .env("AIO_HOME", folder.join("state"))
        .env("HOME", folder.join("home"))
        .current_dir(&folder);
    command.args(["--image", "./image", "--workspace", "none", "--net", "none", "-e", "PYTHONHASHSEED=0"]);
    command.args(["-v", &format!("./tree:{prefix}:ro"), "--", &joined(prefix, python)]);
    tool::run(command.args(["-B", "-S", "-W", "ignore", "-c", COMPILER]), request.scratch)?.checked()
}

//! Undoes a run's packing of git's refs, so that each ref is a change, or a conflict, of its own.
//!
//! Otherwise a `git gc` inside would shadow every branch of the host's. Only the deletion of a ref that was
//! packed at the outset still changes `packed-refs`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, Stat, openat, renameat};
use rustix::io::Errno;

use super::files::{is_dir, open_below, remove_tree};
use super::give_way::put_through;
use super::layer::{Layer, SPARE, is_whiteout};
use super::outset::Outset;
use super::part::Part;
use super::places::down_to;
use super::stack::{Found, Stack};
use super::state::Stamp;
use crate::git::packed_refs::{self, MAX_BYTES};
use crate::paths::kind;

/// Where the edits go.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Layer,
    /// The layer is mounted here, and its sandbox is paused.
    Mount(&'a OwnedFd),
}

/// Where a part has the project's repository, if it does.
pub fn git_folder(part: usize) -> &'static Path {
    Path::new(if part == 0 { ".git" } else { "" })
}

/// Edits `ours`, the single layer of a run, for the repository at `git`. Its refs keep their values.
pub fn unpack_refs(
    part: &Part,
    ours: &Stack,
    outset: &Outset<'_>,
    git: &Path,
    target: Target<'_>,
) -> io::Result<()> {
    let (layer, file) = (&ours.layers[0], git.join(packed_refs::NAME));
    let Some(packed) = ours.get(&file)?.node().filter(|node| kind(&node.stat).is_file()) else {
        return Ok(());
    };
    let (Some(folder), Some(text)) = (part.host.stat(&git.join("refs"))?, packed.read(MAX_BYTES)?) else {
        return Ok(());
    };
    if !ours.shows_host_in(git)? || !outset.layers.shows_host_in(git)? {
        return Ok(());
    }
    let put = |path: &Path, content: &[u8]| match target {
        Target::Layer => write(layer, path, content, &packed.stat),
        Target::Mount(mount) => put_through(mount, path, Some((packed.stat, &mut &*content))),
    };
    let at_outset = |path: &Path| match outset.layers.get(path)? {
        Found::Host => part.host.read(path, MAX_BYTES),
        found => found.node().map_or(Ok(None), |node| node.read(MAX_BYTES)),
    };
    let first_file = at_outset(&file)?;
    let first_text = first_file.as_deref().unwrap_or_default();
    let (first, now) = (packed_refs::parse(first_text), packed_refs::parse(&text));
    for (name, value) in &now {
        let path = git.join(name);
        let found = ours.get(&path)?;
        let is_needed = match (found, at_outset(&path)?) {
            (Found::Node(_), _) | (Found::Host, Some(_)) => false,
            (_, loose) => loose.is_some() || first.get(name) != Some(value),
        };
        if is_needed {
            let has_parents = match target {
                Target::Layer => make_parents(layer, &path, &folder)?,
                Target::Mount(mount) => make_parents_through(mount, &path, &folder),
            };
            if !has_parents {
                return Ok(());
            }
            put(&path, value)?;
            ours.forget();
        }
    }
    // A ref that the host has packed meanwhile would look like one that the run deleted.
    let on_host = part.host.get(&file)?;
    let is_repacked = match outset.journal.and(part.records.get(&file)) {
        Some(known) => !part.base_holds(&file, part.place(&file, false)?, &known.base, on_host.as_ref())?,
        None => on_host.is_some_and(|found| Stamp::of(&found.stat).changed_ns >= outset.time_of(&file)),
    };
    match (is_repacked || first.keys().all(|name| now.contains_key(name)), target, &first_file) {
        (false, ..) => put(&file, &packed_refs::filter(first_text, |name| now.contains_key(name))),
        (true, Target::Layer, _) => layer.remove(&file),
        (true, Target::Mount(_), Some(text)) => put(&file, text),
        (true, Target::Mount(mount), None) => put_through(mount, &file, None),
    }
}

fn parents(path: &Path) -> Vec<&Path> {
    path.parent().map(down_to).unwrap_or_default()
}

fn make_parents_through(mount: &OwnedFd, path: &Path, like: &Stat) -> bool {
    parents(path).into_iter().all(|folder| {
        match open_below(mount, folder, OFlags::PATH | OFlags::DIRECTORY) {
            Err(Errno::NOENT) => put_through(mount, folder, Some((*like, &mut io::empty()))).is_ok(),
            found => found.is_ok(),
        }
    })
}

/// Returns false if the layer has a file in the way.
fn make_parents(layer: &Layer, path: &Path, like: &Stat) -> io::Result<bool> {
    for folder in parents(path) {
        match layer.stat(folder)? {
            None => layer.add_folder(folder, like)?,
            Some(stat) if is_whiteout(&stat) => layer.replace_whiteout(folder, like)?,
            Some(stat) if !is_dir(&stat) => return Ok(false),
            Some(_) => {}
        }
    }
    Ok(true)
}

fn write(layer: &Layer, path: &Path, content: &[u8], like: &Stat) -> io::Result<()> {
    remove_tree(layer, SPARE)?;
    let file =
        openat(layer, SPARE, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::RUSR)?;
    File::from(file).write_all(content)?;
    layer.set_attributes(Path::new(SPARE), like)?;
    Ok(renameat(layer, SPARE, layer, path)?)
}

//! Undoes a run's packing of git's refs, so that each ref is a change, or a conflict, of its own.
//!
//! Otherwise a `git gc` inside would shadow every branch of the host's. Only the deletion of a ref that was
//! packed at the outset still changes `packed-refs`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags, Stat, openat, renameat};

use super::files::{is_dir, remove_tree};
use super::layer::{Layer, SPARE, is_whiteout};
use super::outset::Outset;
use super::part::Part;
use super::stack::{Found, Stack};
use super::state::Stamp;
use crate::git::packed_refs::{self, MAX_BYTES};
use crate::paths::kind;

/// Edits `ours`, the single layer of a run, for the repository at `git`. Its refs keep their values.
pub fn unpack_refs(part: &Part, ours: &Stack, outset: &Outset<'_>, git: &Path) -> io::Result<()> {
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
    let at_outset = |path: &Path| match outset.layers.get(path)? {
        Found::Host => part.host.read(path, MAX_BYTES),
        found => found.node().map_or(Ok(None), |node| node.read(MAX_BYTES)),
    };
    let first_text = at_outset(&file)?.unwrap_or_default();
    let (first, now) = (packed_refs::parse(&first_text), packed_refs::parse(&text));
    for (name, value) in &now {
        let path = git.join(name);
        let found = ours.get(&path)?;
        let is_needed = match (found, at_outset(&path)?) {
            (Found::Node(_), _) | (Found::Host, Some(_)) => false,
            (_, loose) => loose.is_some() || first.get(name) != Some(value),
        };
        if is_needed {
            if !make_parents(layer, &path, &folder)? {
                return Ok(());
            }
            write(layer, &path, value, &packed.stat)?;
            ours.forget();
        }
    }
    // A ref that the host has packed meanwhile would look like one that the run deleted.
    let is_repacked =
        part.host.stat(&file)?.is_some_and(|stat| Stamp::of(&stat).changed_ns >= outset.time_ns);
    if is_repacked || first.keys().all(|name| now.contains_key(name)) {
        return layer.remove(&file);
    }
    write(layer, &file, &packed_refs::filter(&first_text, |name| now.contains_key(name)), &packed.stat)
}

/// Returns false if the layer has a file in the way.
fn make_parents(layer: &Layer, path: &Path, like: &Stat) -> io::Result<bool> {
    let folders: Vec<_> = path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()).collect();
    for folder in folders.into_iter().rev() {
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

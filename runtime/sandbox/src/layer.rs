//! What a run changed in its root, as a layer for an image.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use aio_archive::{Digest, LayerOptions, pack_layer};
use aio_launch::Plan;
use aio_launch::plan::{EntryKind, Source};
use aio_packages::{Index, MOUNT, PREFIX};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result, Root};
use rustix::fs::OFlags;

use crate::caller::Caller;
use crate::identity::in_namespace;

/// The generated files in `/etc` that describe a run, and with `--net host` the host.
pub const FILES_OF_A_RUN: [&str; 3] = ["hosts", "hostname", "resolv.conf"];

/// Writes the overlay's folder `upper` to `out`.
pub fn save(caller: &Caller, plan: &Plan, upper: &Path, repository: Option<&Path>, out: &File) -> Result<()> {
    // Through a writable share, the command may have written to it.
    let _ = out.set_len(0);
    let options = LayerOptions { without: &files_of_the_run(plan), ..LayerOptions::default() };
    match plan.ids.as_ref().filter(|_| !caller.is_root) {
        // Under the sandbox's own maps, every file is readable and has the owner that it had inside.
        Some(maps) => in_namespace(maps, || pack(upper, repository, options, out))?,
        None => pack(upper, repository, options, out),
    }
}

/// Installed packages are links into `repository`, which another machine lacks, so their files go in their place.
pub fn pack(upper: &Path, repository: Option<&Path>, options: LayerOptions<'_>, out: &File) -> Result<()> {
    let (copies, grafted) = (Path::new(MOUNT).join(Index::COPIES), RefCell::new(HashSet::new()));
    let graft = |link: &Path, target: &Path| {
        let is_package = link.parent().and_then(Path::file_name) == Path::new(PREFIX).file_name();
        let id = target.strip_prefix(&copies).ok().and_then(Path::to_str).and_then(Digest::from_hex);
        // Once only, or a few links would have the host write without bound.
        let Some(id) = id.filter(|id| is_package && grafted.borrow_mut().insert(*id)) else {
            return Ok(None);
        };
        let copy = Path::new(Index::COPIES).join(id.hex());
        (repository.ok_or(Errno::NOENT).and_then(Root::open))
            .and_then(|root| root.resolve_without_links(&copy, OFlags::RDONLY | OFlags::DIRECTORY))
            .map(Some)
            .context(|| format!("cannot find the package that /{} links to", escaped(link)))
    };
    pack_layer(upper, &LayerOptions { is_upper: true, graft: Some(&graft), ..options }, out)
}

/// They are left out, whatever the command adds to them.
fn files_of_the_run(plan: &Plan) -> Vec<PathBuf> {
    let Some(Source::Overlay(root)) = plan.mounts().next().map(|mount| &mount.source) else {
        return Vec::new();
    };
    let files =
        root.entries.iter().filter(|entry| matches!(entry.kind, EntryKind::File(_))).map(|entry| &entry.path);
    files.filter(|path| FILES_OF_A_RUN.iter().any(|name| path.ends_with(name))).cloned().collect()
}

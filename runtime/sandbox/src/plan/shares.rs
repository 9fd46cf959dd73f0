//! `--mount`, and the writable share that `--workspace write` is too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aio_launch::plan::{HostPath, MountIds, Source, Step};
use aio_profiles::Share;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use rustix::fs::FileType;

use super::tree::{Tree, View, mount};
use crate::hints::UNMAPPABLE_SHARE_REMEDY;
use crate::paths;
use crate::project::is_kernel_path;

pub fn add(tree: &mut Tree<'_>, share: &Share) -> Result<()> {
    let cannot = || format!("cannot share {}", escaped(&share.host));
    let refuse =
        |why: &str, remedy: &str| Err(Error::new(format!("{}: {why}", cannot())).with_remedy(remedy));
    let (host, stat) = paths::real(&share.host).context(cannot).map_err(|error| {
        match share.host.to_string_lossy().contains(':') {
            true => error.with_remedy("the path in the sandbox must start with /, and the mode be ro or rw"),
            false => error,
        }
    })?;
    let target = share.guest.clone().unwrap_or_else(|| paths::normalize(&share.host));
    let id_map = tree.inputs.identity.as_owner_of((stat.st_uid, stat.st_gid));
    match paths::kind(&stat) {
        FileType::CharacterDevice | FileType::BlockDevice => refuse("it is a device", "use --device"),
        _ if host.parent().is_none() || is_kernel_path(&host) => {
            refuse("it holds the host's processes or devices", "share other folders")
        }
        _ if tree.state_paths.iter().any(|state| host.starts_with(state)) => {
            refuse("it is the sandbox's own data", "share a copy")
        }
        _ if share.writable => {
            let protected = protected_in(tree, &host);
            add_writable(tree, &host, &target, id_map, &protected)
        }
        FileType::Directory => tree.add_view(View { host, target, id_map, ..View::default() }),
        FileType::RegularFile => {
            let source = Source::Bind(tree.host_path(&host, id_map));
            tree.add(&target, [mount(&target, source, true)]);
            Ok(())
        }
        _ => refuse("a socket or a FIFO cannot be made read-only", "add :rw to let the sandbox use it"),
    }
}

/// The project's protected paths that a second writable view of it, or of a part of it, would expose.
fn protected_in(tree: &Tree<'_>, host: &Path) -> Vec<PathBuf> {
    let parts = tree.inputs.workspace.iter().flat_map(|workspace| &workspace.parts);
    let protected = parts.flat_map(|part| part.protected.iter().map(|path| part.host.join(path)));
    // Naming a protected path itself is the way to make it writable.
    protected
        .filter_map(|path| {
            path.strip_prefix(host).ok().filter(|rest| rest.file_name().is_some()).map(Into::into)
        })
        .collect()
}

/// Binds `host` at `target`. The `protected` paths, relative to it, are read-only and cannot be moved aside.
pub fn add_writable(
    tree: &mut Tree<'_>,
    host: &Path,
    target: &Path,
    id_map: Option<MountIds>,
    protected: &[PathBuf],
) -> Result<()> {
    if id_map.is_some() && !tree.can_id_map(host) {
        let error = format!(
            "cannot share {} writable as root: its filesystem cannot be id-mapped here",
            escaped(host)
        );
        return Err(Error::new(error).with_remedy(UNMAPPABLE_SHARE_REMEDY));
    }
    let state = &tree.inputs.caller.state;
    let hidden: Vec<PathBuf> =
        tree.state_paths.iter().filter_map(|path| path.strip_prefix(host).ok()).map(Into::into).collect();
    if !hidden.is_empty() && !tree.inputs.for_display {
        // Otherwise the sandbox could create it.
        state.create("")?;
    }
    let bind = mount(target, Source::Bind(HostPath { path: host.into(), id_map }), false);
    let guarded = protected.iter().chain(&hidden);
    let parents: BTreeSet<_> = guarded
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|parent| parent.file_name().is_some())
        .collect();
    let mut steps = vec![bind.clone()];
    if !parents.is_empty() {
        // A mount point cannot be renamed even where it is covered, so a second bind hides the pins, and
        // with them the boundaries that a rename could not cross.
        steps.extend(parents.into_iter().map(|parent| Step::Pin(target.join(parent))).chain([bind]));
    }
    steps.extend(protected.iter().map(|path| Step::ReadOnly(target.join(path))));
    steps.extend(hidden.iter().map(|path| Step::Mask(target.join(path))));
    tree.add(target, steps);
    tree.has_writable_share = true;
    Ok(())
}

//! A named sandbox's upper layers: on disk, durable, and each over its part of a snapshot.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aio_launch::Plan;
use aio_launch::plan::{Entry, EntryKind, HostPath, Mount, MountIds, Source, Step, Upper};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use crate::caller::Caller;
use crate::paths::digest;
use crate::stacks;

/// Gives each upper layer that the plan has in memory a folder in `layers`, the same at every start.
pub fn make_lasting(plan: &mut Plan, caller: &Caller, layers: &Path, id_map: Option<MountIds>) -> Result<()> {
    generate_beneath(&mut plan.filesystem);
    let stored = |path| HostPath { path, id_map: id_map.clone() };
    for step in &mut plan.filesystem {
        let Step::Mount(Mount { target, source: Source::Overlay(overlay), .. }) = step else { continue };
        overlay.upper = match &overlay.upper {
            Upper::Disk(slot) => Upper::Lasting { folder: slot.clone(), earlier: Vec::new() },
            Upper::Memory(mode) => {
                let folder = layers.join(key(target, overlay.only.is_empty()));
                let prepare = || {
                    if !folder.join("upper").exists() {
                        fs::create_dir_all(folder.join("work"))?;
                        fs::create_dir(folder.join("upper"))?;
                        fs::set_permissions(folder.join("upper"), Permissions::from_mode(mode.0))?;
                    }
                    stacks::read(&folder, caller.state.path())
                };
                let earlier = prepare().context(|| format!("cannot make a layer in {}", escaped(&folder)))?;
                let earlier = earlier.into_iter().flatten().rev().map(stored).collect();
                Upper::Lasting { folder: stored(folder), earlier }
            }
            _ => continue,
        };
    }
    Ok(())
}

/// A file name for the overlay at `target`. The toolchains in the home share their target with the home itself.
fn key(target: &Path, is_whole: bool) -> String {
    let kind = if is_whole { "folder" } else { "toolchains" };
    match target.parent() {
        None => "root".into(),
        Some(_) => format!("{kind}-{}", &digest(target.as_os_str().as_bytes())[..12]),
    }
}

/// Moves what the steps would create in an upper layer to a generated one beneath it. There it follows the host's
/// settings from one start to the next, and gives way to what the sandbox has put in its place.
fn generate_beneath(steps: &mut Vec<Step>) {
    let mut kept: Vec<Step> = Vec::new();
    for step in std::mem::take(steps) {
        if let Step::Create(entry) = &step
            && let Some(Mount { target, source: Source::Overlay(overlay), .. }) = mount_under(&mut kept, &entry.path)
            && matches!(overlay.upper, Upper::Memory(_))
            // A generated folder would change the owner of one that a lower layer has.
            && (overlay.lower.is_empty() || matches!(entry.kind, EntryKind::File(_)))
            && let Some(path) = entry.path.strip_prefix(&target).ok().filter(|path| path.file_name().is_some())
        {
            overlay.entries.push(Entry { path: path.into(), kind: entry.kind.clone() });
        } else {
            kept.push(step);
        }
    }
    *steps = kept;
}

fn mount_under<'a>(steps: &'a mut [Step], path: &Path) -> Option<&'a mut Mount> {
    let mut mounts = steps
        .iter_mut()
        .rev()
        .filter_map(|step| if let Step::Mount(mount) = step { Some(mount) } else { None });
    mounts.find(|mount| match &mount.source {
        Source::Overlay(overlay) if !overlay.only.is_empty() => {
            overlay.only.iter().any(|folder| path.starts_with(mount.target.join(folder)))
        }
        _ => path.starts_with(&mount.target),
    })
}

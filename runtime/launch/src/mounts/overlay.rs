//! Mounting one overlay.

use std::os::fd::OwnedFd;

use aio_sys::{Context, Result, Root};
use rustix::mount::MountFlags;

use super::sources::Sources;
use super::stage::{Stage, mount_new, path_of};
use crate::plan::{Entry, Layer, Overlay, Upper};

/// Mounts `overlay` on `target`. `mount_points` are the files and folders that later steps mount on.
pub fn mount(
    overlay: &Overlay,
    mount_points: &[Entry],
    target: &OwnedFd,
    flags: MountFlags,
    (stage, sources): (&mut Stage, &mut Sources<'_>),
) -> Result<()> {
    let mut lower = Vec::new();
    if !overlay.entries.is_empty() && !matches!(overlay.upper, Upper::Memory(_)) {
        lower.push(stage.layer(0o755, &overlay.entries)?);
    }
    for layer in &overlay.lower {
        lower.push(open_layer(layer, stage, sources)?);
    }
    // At the bottom, mount points hide nothing, need no write to a folder that may be another user's, and
    // never count as a change. An overlay without an upper layer needs two lower ones in any case.
    if !mount_points.is_empty() || lower.len() == 1 && matches!(overlay.upper, Upper::None) {
        lower.push(stage.layer(0o755, mount_points)?);
    }
    let (options, _held) = match &overlay.upper {
        Upper::None => (String::new(), Vec::new()),
        Upper::Memory(mode) => {
            let (upper, work) = (stage.layer(mode.0, &overlay.entries)?, stage.layer(0o700, &[])?);
            (format!(",upperdir={},workdir={}", path_of(&upper), path_of(&work)), vec![upper, work])
        }
        Upper::Disk(_) => {
            let folder = stage.adopt(sources.next()).context(|| "cannot attach the upper layer")?;
            (format!(",upperdir={0}/upper,workdir={0}/work,volatile", path_of(&folder)), vec![folder.into()])
        }
    };
    mount_layers(&lower, &options, target, flags)
}

fn open_layer(layer: &Layer, stage: &mut Stage, sources: &mut Sources<'_>) -> Result<Root> {
    let folder = Root::from(stage.adopt(sources.next()).context(|| "cannot attach a layer")?);
    if layer.without.is_empty() {
        return Ok(folder);
    }
    // The kernel refuses layers that lie inside one another. Seen through an overlay of its own, this one is
    // on another filesystem.
    let whiteouts = stage.layer(0o755, &layer.without.iter().map(Entry::whiteout).collect::<Vec<_>>())?;
    let view = stage.folder(0o700).context(|| "cannot make a layer")?;
    mount_layers(&[whiteouts, folder], "", &view.fd, MountFlags::RDONLY)?;
    stage.reopen(&view).map(Root::from).context(|| "cannot open a layer")
}

fn mount_layers(lower: &[Root], more_options: &str, target: &OwnedFd, flags: MountFlags) -> Result<()> {
    let lower: Vec<String> = lower.iter().map(path_of).collect();
    let options = format!("userxattr,lowerdir={}{more_options}", lower.join(":"));
    mount_new("overlay", target, flags | MountFlags::NODEV, &options)
        .context(|| "the kernel refused its layers")
}

//! Mounting one overlay.

use std::os::fd::{AsFd, OwnedFd};

use aio_sys::{Context, Result, Root};
use rustix::fs::OFlags;
use rustix::mount::MountFlags;

use super::sources::Sources;
use super::stage::{Stage, mount_new, path_of};
use crate::plan::{Entry, Layer, Overlay, Upper};

/// A mount's options end after a page. This leaves room for all but the folders' paths.
const ROOM_FOR_FOLDERS: usize = 3800;

/// The lower layers, the topmost first.
#[derive(Default)]
struct Lower {
    paths: Vec<String>,
    /// The descriptors that the paths start from.
    held: Vec<Root>,
}

impl Lower {
    fn push(&mut self, layer: Root) {
        self.paths.push(path_of(&layer));
        self.held.push(layer);
    }

    /// Paths are cheaper than descriptors, which are shorter.
    fn push_folders(&mut self, parent: Root, folders: &[String]) -> Result<()> {
        let paths: Vec<_> = folders.iter().map(|name| format!("{}/{name}", path_of(&parent))).collect();
        if paths.iter().map(|path| path.len() + 1).sum::<usize>() <= ROOM_FOR_FOLDERS {
            self.paths.extend(paths);
            self.held.push(parent);
            return Ok(());
        }
        folders.iter().try_for_each(|name| {
            let opened = parent.resolve_without_links(name.as_ref(), OFlags::PATH | OFlags::DIRECTORY);
            opened.map(|layer| self.push(layer.into())).context(|| format!("cannot open the layer {name}"))
        })
    }
}

/// Mounts `overlay` on `target`. `mount_points` are the files and folders that later steps mount on.
///
/// Returns the overlays that it has made to serve as layers.
pub fn mount(
    overlay: &Overlay,
    mount_points: &[Entry],
    target: &OwnedFd,
    flags: MountFlags,
    (stage, sources): (&mut Stage, &mut Sources<'_>),
) -> Result<Vec<Root>> {
    let (mut lower, mut inner) = (Lower::default(), Vec::new());
    if let Upper::Lasting { earlier, .. } = &overlay.upper {
        for _ in earlier {
            lower.push(stage.adopt(sources.next()).context(|| "cannot attach a layer")?.into());
        }
    }
    if !overlay.entries.is_empty() && !matches!(overlay.upper, Upper::Memory(_)) {
        lower.push(stage.layer(0o755, &overlay.entries)?);
    }
    for layer in &overlay.lower {
        let opened = open_layer(layer, stage, sources)?;
        if !layer.without.is_empty() {
            inner.push(opened.as_fd().try_clone_to_owned().context(|| "cannot open a layer")?.into());
        }
        match layer.folders.as_slice() {
            [] => lower.push(opened),
            folders => lower.push_folders(opened, folders)?,
        }
    }
    // At the bottom, mount points hide nothing, need no write to a folder that may be another user's, and
    // never count as a change. An overlay without an upper layer needs two lower ones in any case.
    let fewest = if matches!(overlay.upper, Upper::None) { 2 } else { 1 };
    if !mount_points.is_empty() || lower.paths.len() < fewest {
        lower.push(stage.layer(0o755, mount_points)?);
    }
    let (options, _held) = match &overlay.upper {
        Upper::None => (String::new(), Vec::new()),
        Upper::Memory(mode) => {
            let (upper, work) = (stage.layer(mode.0, &overlay.entries)?, stage.layer(0o700, &[])?);
            (format!(",upperdir={},workdir={}", path_of(&upper), path_of(&work)), vec![upper, work])
        }
        Upper::Disk(_) | Upper::Lasting { .. } => {
            let folder = stage.adopt(sources.next()).context(|| "cannot attach the upper layer")?;
            let volatile = if matches!(overlay.upper, Upper::Disk(_)) { ",volatile" } else { "" };
            (format!(",upperdir={0}/upper,workdir={0}/work{volatile}", path_of(&folder)), vec![folder.into()])
        }
    };
    mount_layers(&lower, &options, target, flags).map(|()| inner)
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
    let mut lower = Lower::default();
    [whiteouts, folder].into_iter().for_each(|layer| lower.push(layer));
    mount_layers(&lower, "", &view.fd, MountFlags::RDONLY)?;
    stage.reopen(&view).map(Root::from).context(|| "cannot open a layer")
}

fn mount_layers(lower: &Lower, more_options: &str, target: &OwnedFd, flags: MountFlags) -> Result<()> {
    let options = format!("userxattr,lowerdir={}{more_options}", lower.paths.join(":"));
    mount_new("overlay", target, flags | MountFlags::NODEV, &options)
        .context(|| "the kernel refused its layers")
}

//! The overlays through which a resident sandbox sees the host's folders, as its caller holds them.
//!
//! An overlay remembers every name that it has looked up, and so goes on showing a file that the host has
//! replaced. Reconfiguring it makes it forget those that are not in use. Only a process in the sandbox's mount
//! namespace can open its settings, and whoever owns its user namespace can then use them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Result, Root};
use rustix::fs::OFlags;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_flag, fspick};

use crate::channel::{CallerEnd, Report, SandboxEnd, out_of_turn};
use crate::plan::{Plan, Source};

pub struct View {
    /// Empty for one that only serves as another's layer.
    pub target: PathBuf,
    /// The mounted folder, wherever the sandbox moves it.
    pub folder: OwnedFd,
    settings: OwnedFd,
    read_only: bool,
}

impl View {
    /// Hands the caller every overlay but the root, which is the image.
    pub(crate) fn share_all(channel: &SandboxEnd, plan: &Plan, root: &Root) -> Result<()> {
        for mount in plan.mounts().filter(|mount| mount.target.parent().is_some()) {
            let Source::Overlay(overlay) = &mount.source else { continue };
            let place = overlay.only.first().map_or(mount.target.clone(), |folder| mount.target.join(folder));
            let is_covered = plan
                .mounts()
                .skip_while(|other| !std::ptr::eq(*other, mount))
                .skip(1)
                .any(|later| place.starts_with(&later.target) && !has_only_folders(&later.source));
            if !is_covered && !overlay.lower.is_empty() {
                let top = root.resolve(&place, OFlags::PATH | OFlags::DIRECTORY);
                let top = top.context(|| format!("cannot open {}", escaped(&place)))?;
                Self::share(channel, top.as_fd(), Some(&place), mount.read_only)?;
            }
        }
        Ok(())
    }

    pub(crate) fn share(
        channel: &SandboxEnd,
        top: BorrowedFd<'_>,
        target: Option<&Path>,
        read_only: bool,
    ) -> Result<()> {
        let target = target.map(PathBuf::from).unwrap_or_default();
        let settings = fspick(top, "", FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC)
            .context(|| format!("cannot open the settings of the overlay {}", escaped(&target)))?;
        channel.send(&Report::View { target, read_only }, Some(settings.as_fd()))?;
        channel.send(&Report::Folder, Some(top))
    }

    pub(crate) fn receive(
        channel: &CallerEnd,
        target: PathBuf,
        read_only: bool,
        settings: OwnedFd,
    ) -> Result<Self> {
        let Some((Report::Folder, Some(folder))) = channel.receive()? else { return Err(out_of_turn()) };
        Ok(Self { target, folder, settings, read_only })
    }

    /// Makes it look at the host's files anew.
    pub fn refresh(&self) -> Result<()> {
        // Without the flag, the call would ask to make it writable.
        (if self.read_only { fsconfig_set_flag(&self.settings, "ro") } else { Ok(()) })
            .and_then(|()| fsconfig_reconfigure(&self.settings))
            .context(|| format!("cannot refresh the sandbox's view of {}", escaped(&self.target)))
    }
}

fn has_only_folders(source: &Source) -> bool {
    matches!(source, Source::Overlay(overlay) if !overlay.only.is_empty())
}

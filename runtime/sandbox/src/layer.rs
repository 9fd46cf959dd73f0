//! What a run changed in its root, as a layer for an image.

use std::fs::File;
use std::path::Path;

use aio_archive::{LayerOptions, pack_layer};
use aio_packages::{MOUNT, PREFIX};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Result, Root};
use rustix::fs::OFlags;

use crate::caller::Caller;
use crate::identity::{Identity, in_namespace};

/// Writes the overlay's folder `upper` to `out`. Installed packages are links into `repository`, which another
/// machine lacks, so their files go in their place.
pub fn save(
    caller: &Caller,
    identity: &Identity,
    upper: &Path,
    repository: Option<&Path>,
    out: &File,
) -> Result<()> {
    let graft = |link: &Path, target: &Path| {
        let is_package = link.parent().and_then(Path::file_name) == Path::new(PREFIX).file_name();
        let Some(copy) = target.strip_prefix(MOUNT).ok().filter(|_| is_package) else { return Ok(None) };
        (repository.ok_or(Errno::NOENT).and_then(Root::open))
            .and_then(|root| root.resolve_without_links(copy, OFlags::RDONLY | OFlags::DIRECTORY))
            .map(Some)
            .context(|| format!("cannot find the package that /{} links to", escaped(link)))
    };
    // Through a writable share, the command may have written to it.
    let _ = out.set_len(0);
    let pack = || pack_layer(upper, &LayerOptions { is_upper: true, graft: Some(&graft) }, out);
    // Under the sandbox's own maps, every file is readable and has the owner that it had inside.
    if caller.is_root { pack() } else { in_namespace(&identity.maps, pack)? }
}

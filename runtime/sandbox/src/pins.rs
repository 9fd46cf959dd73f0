//! Keeping an image and packages stored for a sandbox that may be stopped, and so can hold no lock.
//!
//! A pin is a hard link to the file that a running sandbox locks. It lasts as long as the folder that it is in.

use std::path::Path;
use std::{fs, io};

use aio_packages::Local;
use aio_store::Store;
use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use crate::caller::Caller;
use crate::image::{Files, Image};
use crate::paths::if_exists;

const IMAGE: &str = "pinned-image";
const PACKAGES: &str = "pinned-packages";

/// Returns the name that finds the image whatever becomes of its others. `None` for a folder.
pub fn pin_image(caller: &Caller, image: &Image, folder: &Path) -> Result<Option<String>> {
    let Files::Layers { stored, .. } = &image.files else { return Ok(None) };
    link(&Store::new(&caller.state).record(stored), &folder.join(IMAGE))
        .context(|| format!("cannot keep the image for {}", escaped(folder)))?;
    Ok(Some(stored.digest.to_string()))
}

/// Keeps each package that the local repository lists now or later. An earlier pin covers that too, and stays.
pub fn pin_packages(caller: &Caller, folder: &Path) -> Result<()> {
    let local = Local::new(&caller.state);
    loop {
        let _lease = local.lease()?;
        // It may have been retired in between.
        let linked = if_exists(link(&local.lease_file(), &folder.join(PACKAGES)));
        if linked.context(|| format!("cannot keep the packages for {}", escaped(folder)))?.is_some() {
            return Ok(());
        }
        folder.metadata().context(|| format!("cannot use {}", escaped(folder)))?;
    }
}

/// Call it before pinning anything else in `to`.
pub fn copy_pins(from: &Path, to: &Path) -> Result<()> {
    let copy = |name| if_exists(link(&from.join(name), &to.join(name))).map(drop);
    [IMAGE, PACKAGES]
        .into_iter()
        .try_for_each(copy)
        .context(|| format!("cannot keep what {} uses", escaped(from)))
}

fn link(file: &Path, pin: &Path) -> io::Result<()> {
    match fs::hard_link(file, pin) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

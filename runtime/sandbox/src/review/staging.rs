//! The temporary files that `apply` makes on the host.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_sys::{Context, Result};
use rustix::fs::{AtFlags, unlinkat};

use crate::pending::Opened;

pub fn prefix(opened: &Opened<'_>) -> String {
    format!(".aio-apply-{}-", opened.set.name)
}

/// Removes those that an `apply` left when it failed or was killed.
pub fn clear_staging(opened: &mut Opened<'_>) -> Result<()> {
    let prefix = prefix(opened);
    let clear = |part: usize, folder: &Path| {
        let host = &opened.parts[part].host;
        let is_staged = |path: &std::path::PathBuf| {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
        };
        for path in host.children(folder)?.into_iter().filter(is_staged) {
            host.get(&path)?.map_or(Ok(()), |found| unlinkat(&*found.dir, found.name, AtFlags::empty()))?;
        }
        Ok::<_, std::io::Error>(())
    };
    for (part, folder) in &opened.head.staging {
        clear((*part).into(), Path::new(folder))
            .context(|| "cannot remove the temporary files of an earlier apply")?;
    }
    opened.head.staging.clear();
    Ok(())
}

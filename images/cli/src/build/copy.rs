//! A recipe's `copy` step.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use aio_archive::{Stack, pack_copy};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, Root};
use rustix::fs::{FileType, OFlags};

/// Writes the layer that copies `from`, in the recipe's `folder`, to `to` in the image `base`.
pub fn write(
    folder: Option<&Root>,
    from: &Path,
    to: &str,
    base: &Stack,
    state: &Path,
    out: impl Write,
) -> Result<()> {
    // A link is followed as if the recipe's folder were the root.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let source = folder.ok_or(Errno::NOENT).and_then(|folder| folder.resolve(from, flags)).map(File::from);
    let source = (source.context(|| format!("cannot open {}", escaped(from)))).map_err(|error| {
        error.with_remedy("copy takes one file or folder in the recipe's folder, and no pattern")
    })?;
    let real = fs::read_link(format!("/proc/self/fd/{}", source.as_raw_fd())).context(|| "cannot find it")?;
    if state.starts_with(&real) || real.starts_with(state) {
        let error = Error::new(format!("it would copy from the sandboxes' own data, {}", escaped(state)));
        return Err(error.with_remedy("set AIO_HOME to a folder outside it"));
    }
    let (mut place, kind) =
        base.follow(Path::new(to)).context(|| format!("cannot find {to} in the image"))?;
    let is_folder = source.metadata().is_ok_and(|found| found.is_dir());
    if !is_folder && (to.ends_with('/') || kind.is_some_and(FileType::is_dir)) {
        place.extend(from.file_name());
    }
    pack_copy(source, &place, base, out)
}

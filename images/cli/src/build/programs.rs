//! A recipe's `programs` step, which puts this product in an image that is to make sandboxes itself.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use aio_archive::Stack;
use aio_sys::paths::companion;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use rustix::fs::FileType;
use tar::{Builder, EntryType};

use crate::tar_header::header;

/// Each is static, so it runs in any image.
const NAMES: [&str; 4] = ["aio-image", "aio-mcp", "aio-pkg", "aio-run"];

/// Writes the layer that adds them to the folder `to` of the image `base`.
pub fn write(to: &str, base: &Stack, out: impl Write) -> Result<()> {
    let (folder, kind) = base.follow(Path::new(to)).context(|| format!("cannot find {to} in the image"))?;
    if kind.is_some_and(|kind| kind != FileType::Directory) {
        fail!("{to} is not a folder");
    }
    let mut archive = Builder::new(out);
    for name in NAMES {
        let Some(path) = companion(name) else { fail!("it needs {name}, which is not installed") };
        let mut add = || -> io::Result<()> {
            let file = File::open(&path)?;
            let mut header = header(EntryType::Regular, 0o755, file.metadata()?.len());
            archive.append_data(&mut header, folder.join(name), file)
        };
        add().context(|| format!("cannot copy {}", escaped(&path)))?;
    }
    archive.finish().context(|| "cannot write the layer")
}

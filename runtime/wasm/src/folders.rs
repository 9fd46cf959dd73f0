//! Opening folders to the module.
//!
//! WASI has no working folder. Its C library drops a path's leading `/`, and takes the opened folder whose name
//! matches most of the rest, or of two such the later. So `.` stands for the working folder, and `/tmp` hides a
//! `tmp` in it unless that is opened afterwards. Where the working folder lacks such a name, a write that was meant
//! for it would be lost. So the image's folders then take none, and [`crate::tmp`] saves what is left in `/tmp`.
//!
//! All of the sandbox is the module's to see. Above all it has no `/proc`, where `self/mem` would lead out of
//! wasmtime.

use std::fs;
use std::path::Path;

use aio_sys::{Error, Result};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::protocol::Job;

/// Of the folders in one folder of an image.
const MAX_FOLDERS: usize = 256;

pub fn open(wasi: &mut WasiCtxBuilder, job: &Job) -> Result<()> {
    let mut open_with = |name: &str, permissions| {
        let opened = wasi.preopened_dir(name, name, permissions).map(drop);
        opened.map_err(|error| Error::new(format!("cannot open {name} to the module: {error:#}")))
    };
    // Otherwise the mounts decide what is writable.
    let mut open = |name: &str| {
        let is_forgotten = name.starts_with('/')
            && !job.usual.iter().chain(&job.chosen).any(|top| Path::new(name).starts_with(top));
        open_with(name, if job.keeps_writes && is_forgotten { FsPerms::ReadOnly } else { FsPerms::ReadWrite })
    };
    // Some languages take the first for the working folder.
    open(".")?;
    let is_at_root = std::env::current_dir().is_ok_and(|folder| folder.parent().is_none());
    if is_at_root {
        // For languages that resolve a path before they match it.
        open("/")?;
    }
    // Of the rest, only a folder that the user has named must be readable.
    for count in 1..=job.parents {
        let _ = open(&vec![".."; count].join("/"));
    }
    let of_image = if job.has_image && !is_at_root { folders_in("") } else { Vec::new() };
    for name in of_image.iter().chain(&job.usual) {
        let _ = open(name);
        let own = format!(".{name}");
        if !is_at_root && Path::new(&own).is_dir() && open(&own).is_ok() {
            let only_there = |inner: &String| fs::symlink_metadata(format!(".{inner}")).is_err();
            folders_in(name).into_iter().filter(only_there).for_each(|inner| drop(open(&inner)));
        }
    }
    job.chosen.iter().try_for_each(|name| open(name))
}

/// `parent` is empty for the root.
fn folders_in(parent: &str) -> Vec<String> {
    let entries = fs::read_dir(format!("{parent}/")).into_iter().flatten().flatten();
    let paths = entries.filter_map(|entry| Some(format!("{parent}/{}", entry.file_name().to_str()?)));
    paths.filter(|path| Path::new(path).is_dir()).take(MAX_FOLDERS).collect()
}

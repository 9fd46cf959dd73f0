//! This machine's own libraries, data and programs.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use aio_sys::Result;

use crate::disk;
use crate::elf;
use crate::places::{base_name, joined, parent};
use crate::rules::matches;
use crate::tree::{Node, Tree};

const MAX_CONFIGURATION_BYTES: u64 = 1 << 20;

/// The name of Debian's folder for this architecture.
pub static TRIPLET: LazyLock<String> = LazyLock::new(|| match env::consts::ARCH {
    "powerpc64" => "powerpc64le-linux-gnu".into(),
    name => format!("{name}-linux-gnu"),
});

/// Where a system keeps libraries, as places in a package.
pub static LIBRARY_FOLDERS: LazyLock<[String; 3]> =
    LazyLock::new(|| [format!("lib/{}", *TRIPLET), "lib64".into(), "lib".into()]);

static SEARCHED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut folders = Vec::new();
    configured(Path::new("/etc/ld.so.conf"), &mut BTreeSet::new(), &mut folders);
    folders.extend(
        LIBRARY_FOLDERS.iter().flat_map(|folder| ["/usr", "/"].map(|top| Path::new(top).join(folder))),
    );
    folders
});

fn configured(file: &Path, seen: &mut BTreeSet<PathBuf>, folders: &mut Vec<PathBuf>) {
    if !fs::canonicalize(file).is_ok_and(|real| seen.insert(real)) {
        return;
    }
    let text = disk::read(file, MAX_CONFIGURATION_BYTES).unwrap_or_default();
    for line in String::from_utf8_lossy(&text).lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        let Some(pattern) = line.strip_prefix("include").map(str::trim) else {
            folders.extend(line.starts_with('/').then(|| line.into()));
            continue;
        };
        let folder = file.with_file_name(parent(pattern));
        for name in names_in(&folder).iter().filter(|name| matches(base_name(pattern), name)) {
            configured(&folder.join(name), seen, folders);
        }
    }
}

/// Sorted, and empty for a folder that cannot be listed.
pub fn names_in(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// The real path of the library that the loader would take, looking in `first` before the usual folders. Only a
/// shared library will do, since the name comes from a file's header, and a core dump is an ELF file too.
pub fn library<'a>(name: &str, first: impl IntoIterator<Item = &'a PathBuf>) -> Option<PathBuf> {
    let is_library = |from: &PathBuf| {
        let content = Node::File { from: from.clone(), executable: false }.head();
        content.is_ok_and(|head| elf::is_native(&head) && elf::is_shared(&head))
    };
    first
        .into_iter()
        .chain(&*SEARCHED)
        .filter_map(|folder| fs::canonicalize(folder.join(name)).ok())
        .find(is_library)
}

/// Whether any user may read the file at this real path, and reach it.
pub fn is_open_to_all(path: &Path) -> bool {
    let has = |path: &Path, bit| path.metadata().is_ok_and(|found| found.mode() & bit != 0);
    has(path, 0o004) && path.ancestors().skip(1).all(|folder| has(folder, 0o001))
}

/// Whether any user may read it.
pub fn is_public(metadata: &Metadata) -> bool {
    metadata.mode() & 0o004 != 0
}

/// The system's public files at or below a place, with links replaced by what they lead to.
pub fn data(place: &str) -> Result<Tree> {
    let mut found = Tree::default();
    let mut tops = ["/usr", "/"].into_iter().map(|top| Path::new(top).join(place));
    let Some(top) = tops.find(|top| top.exists()) else { return Ok(found) };
    let names = if top.is_dir() { disk::walk(&top, |_, metadata| is_public(metadata))? } else { Vec::new() };
    for name in names.iter().map(|(name, _)| name.as_str()).chain([""]) {
        let Ok(real) = fs::canonicalize(if name.is_empty() { top.clone() } else { top.join(name) }) else {
            continue;
        };
        if let Some(metadata) =
            real.metadata().ok().filter(|metadata| metadata.is_file() && is_public(metadata))
        {
            found.add(&joined(place, name), Node::file(real, &metadata));
        }
    }
    Ok(found)
}

/// Every program of this name on `PATH`, in order.
pub fn programs(name: &str) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).filter(|folder| folder.is_absolute()).map(|folder| folder.join(name));
    found
        .filter(|path| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0))
        .collect()
}

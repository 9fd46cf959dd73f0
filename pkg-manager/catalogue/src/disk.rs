//! Reading the files of a source within bounds, and writing those of a package.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aio_packages::stored;
use aio_sys::{Context, Result, fail, text};

use crate::places::joined;

const MAX_ENTRIES: usize = 1_000_000;

/// Opens a regular file. A FIFO in its place does not hang.
pub fn open(path: &Path) -> Result<File> {
    stored::open(path).context(|| format!("cannot read {}", path.display()))
}

pub fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    open(path)?
        .take(limit)
        .read_to_end(&mut content)
        .context(|| format!("cannot read {}", path.display()))?;
    Ok(content)
}

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    if fs::metadata(path).is_ok_and(|metadata| metadata.len() > limit) {
        fail!("{} is larger than {}", path.display(), text::byte_size(limit));
    }
    read_up_to(path, limit)
}

/// What is below `top`, sorted, by relative path. No link is followed, and no folder that `enter` refuses.
pub fn walk(top: &Path, enter: impl Fn(&str, &Metadata) -> bool) -> Result<Vec<(String, Metadata)>> {
    let (mut found, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let failed = || format!("cannot list {}", top.join(&folder).display());
        for entry in fs::read_dir(top.join(&folder)).context(failed)? {
            let entry = entry.context(failed)?;
            let Ok(name) = entry.file_name().into_string() else {
                fail!("the name of {} is not UTF-8", text::escaped(&entry.path()));
            };
            let (path, metadata) = (joined(&folder, &name), entry.metadata().context(failed)?);
            if found.len() == MAX_ENTRIES {
                fail!("{} has more than {MAX_ENTRIES} entries", top.display());
            }
            if enter(&path, &metadata) {
                folders.extend(metadata.is_dir().then(|| path.clone()));
                found.push((path, metadata));
            }
        }
    }
    found.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(found)
}

pub fn read_link(path: &Path) -> Result<String> {
    let target = fs::read_link(path).context(|| format!("cannot read the link {}", path.display()))?;
    let Some(target) = target.to_str() else { fail!("the target of {} is not UTF-8", path.display()) };
    Ok(target.into())
}

pub fn make_folder(top: &Path, folder: &str) -> io::Result<()> {
    let path = top.join(folder);
    if !path.is_dir() {
        fs::create_dir_all(&path)?;
        for made in path.ancestors().take_while(|&made| made != top) {
            fs::set_permissions(made, Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}

pub fn create(path: &Path, mut content: impl Read, executable: bool) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    io::copy(&mut content, &mut file)?;
    file.set_permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))
}

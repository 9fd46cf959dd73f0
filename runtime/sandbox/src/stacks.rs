//! The file `stack` beside an upper folder, which names the snapshot's layers that lie beneath it.
//!
//! It has one path a line, the oldest first, each relative to the data folder so that this can be moved.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::paths::if_exists;

const FILE: &str = "stack";

pub fn read(folder: &Path, state_dir: &Path) -> io::Result<Option<Vec<PathBuf>>> {
    let text = if_exists(fs::read_to_string(folder.join(FILE)))?;
    Ok(text.map(|text| text.lines().map(|line| state_dir.join(line)).collect()))
}

pub fn write(folder: &Path, state_dir: &Path, layers: &[PathBuf]) -> io::Result<()> {
    let line = |layer: &PathBuf| Some(format!("{}\n", layer.strip_prefix(state_dir).ok()?.to_str()?));
    let text: String = layers.iter().map(line).collect::<Option<_>>().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let file = fs::File::create(folder.join(FILE))?;
    io::Write::write_all(&mut &file, text.as_bytes()).and_then(|()| file.sync_data())
}

//! Reading the log while it is written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use aio_sys::paths::if_exists;
use aio_sys::state::StateDir;
use serde_json::Value;

use crate::chain;

/// A place in the log.
pub struct Reader {
    folder: PathBuf,
    file: u64,
    offset: u64,
}

impl Reader {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, file: 0, offset: 0 }
    }

    pub(crate) fn at_end(folder: &Path) -> io::Result<Self> {
        let Some(file) = chain::files(folder)?.pop() else { return Ok(Self::new(folder.into())) };
        Ok(Self { folder: folder.into(), file, offset: chain::path_of(folder, file).metadata()?.len() })
    }

    /// At the first record that starts within the log's last `bytes`.
    pub fn recent(state: &StateDir, mut bytes: u64) -> io::Result<Self> {
        let folder = state.path().join(crate::FOLDER);
        for first in chain::files(&folder)?.into_iter().rev() {
            let mut file = File::open(chain::path_of(&folder, first))?;
            let length = file.metadata()?.len();
            if length > bytes {
                let start = file.seek(SeekFrom::Start(length - bytes - 1))?;
                let offset = start + BufReader::new(file).skip_until(b'\n')? as u64;
                return Ok(Self { folder, file: first, offset });
            }
            bytes -= length;
        }
        Ok(Self::new(folder))
    }

    /// Hands out each record from here to the log's present end.
    pub fn read_on(&mut self, mut take: impl FnMut(Value) -> io::Result<()>) -> io::Result<()> {
        for first in chain::files(&self.folder)? {
            if first > self.file {
                (self.file, self.offset) = (first, 0);
            }
            let file = if_exists(File::open(chain::path_of(&self.folder, first)))?;
            let Some(mut file) = file.filter(|_| first == self.file) else { continue };
            file.seek(SeekFrom::Start(self.offset))?;
            let (mut lines, mut line) = (BufReader::new(file), Vec::new());
            while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                self.offset += line.len() as u64;
                match serde_json::from_slice(&line) {
                    Ok(record) => take(record)?,
                    Err(_) => {
                        eprintln!("aio-mcp: a record cannot be read; \"aio-mcp audit --verify\" says where")
                    }
                }
                line.clear();
            }
        }
        Ok(())
    }
}

/// The record with this number, if the log still has it.
pub fn find(state: &StateDir, seq: u64) -> io::Result<Option<Value>> {
    let folder = state.path().join(crate::FOLDER);
    let Some(first) = chain::files(&folder)?.into_iter().rfind(|first| *first <= seq) else {
        return Ok(None);
    };
    let mut lines = BufReader::new(File::open(chain::path_of(&folder, first))?).split(b'\n');
    let line = lines.nth((seq - first) as usize).transpose()?;
    Ok(line
        .and_then(|line| serde_json::from_slice::<Value>(&line).ok())
        .filter(|record| record["seq"] == seq))
}

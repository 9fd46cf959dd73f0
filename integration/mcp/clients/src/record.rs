//! What an installation added to a client's files, so that nothing else is taken out of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::state::{StateDir, replace_file};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, paths};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;
const FOLDER: &str = "clients";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// By the file's name, which is unique among a client's files.
    pub files: BTreeMap<String, Added>,
    /// It stands in for a lost one, so it may claim rules that are the user's.
    pub is_guess: bool,
}

/// What was added to one file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Added {
    pub file: bool,
    /// How many of the folders above it.
    pub folders: usize,
    /// The content of a file that held only white space.
    pub blank: Option<String>,
    /// The keys of JSON objects and lists.
    pub containers: BTreeSet<Vec<String>>,
    /// The dotted keys of a list, and an item in it.
    pub items: BTreeSet<(String, String)>,
    /// The user's own entry for this program.
    pub replaced_server: Option<Value>,
    /// Its lines, with their comments, if it was a TOML table.
    pub replaced_lines: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

/// The place of one installation's record.
pub struct Store<'a> {
    state: &'a StateDir,
    path: PathBuf,
}

impl<'a> Store<'a> {
    /// `servers` is the client's file of servers, which differs between clients and between projects.
    pub fn of(state: &'a StateDir, servers: &Path) -> Self {
        let digest = Sha256::digest(servers.as_os_str().as_bytes());
        Self { state, path: state.path().join(FOLDER).join(format!("{digest:.32x}.json")) }
    }

    pub fn load(&self) -> Result<Option<Record>> {
        let cannot = || format!("cannot read the installation's record {}", escaped(&self.path));
        let Some(bytes) = paths::if_exists(fs::read(&self.path)).context(cannot)? else { return Ok(None) };
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { version: VERSION, record }) => Ok(Some(record)),
            _ => Err(Error::new(format!("{}: it is damaged, or of another version", cannot()))
                .with_remedy("use the aio-mcp that wrote it, or remove it")),
        }
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        self.state.create(FOLDER)?;
        let json = serde_json::to_vec(&Versioned { version: VERSION, record }).expect("all keys are strings");
        replace_file(&self.path, &json)
    }

    pub fn remove(&self) -> Result<()> {
        let removed = paths::if_exists(fs::remove_file(&self.path));
        removed.map(drop).context(|| format!("cannot remove {}", escaped(&self.path)))
    }
}

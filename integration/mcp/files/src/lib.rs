//! aio-mcp's file tools, which run inside the sandbox.
//!
//! They act with the workload's own rights, so the sandbox confines their paths and they do not.

mod bounds;
mod delete;
mod edit;
mod glob;
mod image;
mod list;
mod miss;
mod open;
mod page;
mod read;
mod save;
mod search;
mod text;
mod transfer;
mod walk;
mod write;

use std::path::PathBuf;

use aio_sys::{Result, fail};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use bounds::PIECE_BYTES;
pub use delete::{Delete, Deleted};
pub use edit::{Edit, Edited};
pub use list::{Entry, EntryKind, List, Listing};
pub use read::{Contents, Image, Read};
pub use search::{Found, Match, Search};
pub use transfer::{Direction, Transfer, Transferred};
pub use write::{Write, Written};

/// Where paths start.
#[derive(Clone, Debug)]
pub struct Place {
    /// The start of relative paths.
    pub cwd: PathBuf,
    /// What `~` stands for.
    pub home: PathBuf,
}

impl Place {
    fn resolve(&self, path: &str) -> Result<PathBuf> {
        if path.is_empty() || path.contains('\0') {
            fail!("`path` is empty or holds a NUL character; name a file or folder");
        }
        if path.len() > bounds::PATH_BYTES {
            fail!("`path` is over {} bytes long; use a shorter one", bounds::PATH_BYTES);
        }
        Ok(match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.home.join(rest.trim_start_matches('/'))
            }
            _ => self.cwd.join(path),
        })
    }
}

/// A tool's arguments, and the call that they stand for.
pub trait FileTool: DeserializeOwned + JsonSchema {
    const NAME: &str;
    const DESCRIPTION: &str;
    type Output: Serialize + JsonSchema;

    fn run(self, place: &Place) -> Result<Self::Output>;
}

//! `file_delete`: removes a file, a link or a folder.

use std::fs;
use std::path::PathBuf;

use aio_sys::{Context, Errno, Result, fail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FileTool, Place, save};

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    /// What to delete: absolute, relative to the working directory, or under ~/.
    pub path: String,
    /// Delete a folder with all that is in it.
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Deleted {
    /// The path that is gone.
    pub deleted: String,
}

impl FileTool for Delete {
    const NAME: &str = "file_delete";
    const DESCRIPTION: &str = "Delete a file, a symbolic link (never its target) or a folder in the sandbox. \
        A folder that is not empty needs `recursive`.";
    type Output = Deleted;

    fn run(self, place: &Place) -> Result<Deleted> {
        // A final slash would make the kernel follow a link.
        let path: PathBuf = place.resolve(&self.path)?.components().collect();
        let given = self.path.trim_end_matches('/');
        if given == "~" || matches!(given.rsplit('/').next(), Some("" | "." | "..")) {
            fail!("cannot delete \"{}\"; give a path that ends in the folder's own name", self.path);
        }
        let failed = || format!("cannot delete {}", path.display());
        let removed = if !fs::symlink_metadata(&path).context(failed)?.is_dir() {
            let _changing = save::lock();
            fs::remove_file(&path)
        } else if self.recursive {
            fs::remove_dir_all(&path)
        } else {
            fs::remove_dir(&path)
        };
        removed.context(failed).map_err(|error| match error.errno() {
            Some(Errno::NOTEMPTY) if !self.recursive => {
                error.with_remedy("set `recursive` to delete its contents")
            }
            _ => error,
        })?;
        Ok(Deleted { deleted: path.display().to_string() })
    }
}

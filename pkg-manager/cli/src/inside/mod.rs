//! The commands that change what is installed in a root: a sandbox's own, or the one of `--root`.

pub mod install;
mod installed;
pub mod programs;
pub mod remove;
mod transaction;

use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, Root};
pub use installed::{Installed, Prefix};

use crate::in_sandbox;

pub struct Target {
    /// Its links may lead anywhere, so every path is resolved inside it.
    root: Root,
    /// Whether it is this sandbox's root, in which a link to the local repository works.
    is_own: bool,
}

impl Target {
    /// `None` on the host without `--root`.
    pub fn find(folder: Option<PathBuf>) -> Result<Option<Self>> {
        let is_own = folder.is_none();
        let Some(folder) = folder.or_else(|| in_sandbox().then(|| "/".into())) else { return Ok(None) };
        let root = if is_own { Root::own() } else { Root::open(&folder) };
        let root = root.context(|| format!("cannot use {} as the root", escaped(&folder)))?;
        Ok(Some(Self { root, is_own }))
    }

    pub fn required(folder: Option<PathBuf>, command: &str) -> Result<Self> {
        let on_host =
            if command == "remove" { "\"aio-pkg drop\" removes from" } else { "\"aio-pkg build\" adds to" };
        Self::find(folder)?.ok_or_else(|| {
            Error::new(format!("{command} works inside a sandbox, and this is the host")).with_remedy(
                format!("run it under aio-run or give --root DIR; {on_host} the local repository"),
            )
        })
    }

    /// A path by which this process reaches `folder`, which is at `inside` in the root.
    fn path_of(&self, folder: impl AsFd, inside: &Path) -> PathBuf {
        let own = || format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()).into();
        // With the dot, the last name is no link.
        if self.is_own { inside.to_owned() } else { own() }.join(".")
    }
}

//! Where the policy comes from.

use std::io::Read;
use std::path::{Path, PathBuf};

use aio_sys::paths::if_exists;
use aio_sys::state::StateDir;
use aio_sys::{Context, Error, Result, fail};

use crate::Policy;
use crate::settings::BUILT_IN;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    BuiltIn(&'static str),
    File(PathBuf),
}

impl Source {
    /// `flag` is a built-in name or a file. Without it the source is the user's own file, which need not exist.
    pub fn choose(flag: Option<&Path>) -> Result<Self> {
        let source = Self::named(flag)?;
        if let (Some(flag), Self::File(path)) = (flag, &source) {
            let found = path.metadata().context(|| format!("cannot read the policy {}", flag.display()));
            found.map_err(|error| error.with_remedy("give --policy a file, default or guarded"))?;
        }
        Ok(source)
    }

    pub(crate) fn named(flag: Option<&Path>) -> Result<Self> {
        let Some(flag) = flag else { return own_file().map(Self::File) };
        if let Some((name, _)) = BUILT_IN.iter().find(|(name, _)| flag.as_os_str() == *name) {
            return Ok(Self::BuiltIn(name));
        }
        std::path::absolute(flag)
            .map(Self::File)
            .context(|| format!("cannot find the policy {}", flag.display()))
    }

    pub fn load(&self) -> Result<Policy> {
        let name = match self {
            Self::BuiltIn(name) => name,
            Self::File(path)
                if is_own_file(path) && matches!(if_exists(path.symlink_metadata()), Ok(None)) =>
            {
                "default"
            }
            Self::File(path) => return Policy::load(path),
        };
        Policy::built_in(name)
            .ok_or_else(|| Error::new(format!("there is no policy {name}; use default or guarded")))
    }
}

fn own_file() -> Result<PathBuf> {
    Ok(StateDir::find()?.path().join("policy.toml"))
}

pub fn is_own_file(path: &Path) -> bool {
    own_file().is_ok_and(|own| own == path)
}

pub fn read(path: &Path) -> Result<String> {
    let what = || format!("cannot read the policy {}", path.display());
    let metadata = path.metadata().context(what)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        fail!("{}: it must be a regular file of at most 1 MiB", what());
    }
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text))
        .context(what)?;
    Ok(text)
}

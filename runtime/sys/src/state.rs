//! The private folder that holds everything stored: `$AIO_HOME`, else `aio` in the XDG data folder.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::CWD;

use crate::text::escaped;
use crate::{Context, Error, Result, paths, tree};

const REMEDY: &str = "set AIO_HOME to a folder of your own";

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// For a program that has no other use for the home and the current directory.
    pub fn find() -> Result<Self> {
        let cwd = env::current_dir().context(|| "cannot find the current directory")?;
        match env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute()) {
            None if env::var_os("AIO_HOME").is_none() => {
                Err(Error::new("HOME is not set").with_remedy(REMEDY))
            }
            home => Ok(Self::locate(&home.unwrap_or_default(), &cwd)),
        }
    }

    pub fn locate(home: &Path, cwd: &Path) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = || {
            variable("XDG_DATA_HOME")
                .filter(|path| path.is_absolute())
                .unwrap_or_else(|| home.join(".local/share"))
        };
        Self(paths::real_or_future(
            &variable("AIO_HOME").map_or_else(|| data().join("aio"), |path| cwd.join(path)),
        ))
    }

    /// `path` is absolute, and holds no link.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the folder `name` in it. Pending changes can hold setuid files, so others must stay out.
    pub fn create(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let cannot = || format!("cannot use {} for the sandbox's data", escaped(&self.0));
        let create = |path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        let metadata = create(&self.0)
            .and_then(|()| fs::metadata(&self.0))
            .context(cannot)
            .map_err(|error| error.with_remedy(REMEDY))?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(Error::new(format!("{}: it belongs to another user", cannot())).with_remedy(REMEDY));
        }
        if metadata.mode() & 0o1000 != 0 {
            return Err(
                Error::new(format!("{}: it is shared with other users", cannot())).with_remedy(REMEDY)
            );
        }
        if metadata.mode() & 0o077 != 0 {
            fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700)).context(cannot)?;
        }
        let folder = self.0.join(name);
        create(&folder).context(cannot).map(|()| folder.clone())
    }
}

/// A folder for work in progress. It is removed when it is dropped, or by the next process that makes one
/// beside it.
pub struct StagingFolder {
    path: PathBuf,
    _lock: File,
}

impl StagingFolder {
    pub fn create(parent: &Path) -> Result<Self> {
        let (own, leftovers) = claim_new_folder(parent)?;
        leftovers.into_iter().for_each(|(path, _lock)| drop(Self { path, _lock }));
        Ok(Self { path: own.0, _lock: own.1 })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for StagingFolder {
    fn drop(&mut self) {
        let _ = tree::remove_tree(CWD, &self.path);
    }
}

/// A folder, and the lock that shows it to be in use.
pub type Claimed = (PathBuf, File);

/// Makes and claims a folder in `parent`. Also claims the folders there whose makers have died.
pub fn claim_new_folder(parent: &Path) -> Result<(Claimed, Vec<Claimed>)> {
    let create = || {
        let (_guard, leftovers) = claim_leftovers(parent)?;
        let path = unused_name(parent);
        fs::create_dir(&path)?;
        io::Result::Ok((claim(path)?, leftovers))
    };
    create().context(|| format!("cannot make a folder in {}", escaped(parent)))
}

/// Claims the folders in `parent` whose makers have died. While the returned lock on `parent` lasts, no other
/// process takes a new folder for one of those.
pub fn claim_leftovers(parent: &Path) -> io::Result<(File, Vec<Claimed>)> {
    let guard = File::open(parent)?;
    guard.lock()?;
    let names = tree::list(&guard, "")?;
    Ok((guard, names.into_iter().filter_map(|name| claim(parent.join(name)).ok()).collect()))
}

/// Takes `folder` out of use in one step, to where it counts as a leftover unless it is locked. A full disk
/// allows that, and would not allow a new folder to put it in.
pub fn move_aside(folder: &Path, parent: &Path) -> io::Result<PathBuf> {
    let path = unused_name(parent);
    fs::rename(folder, &path).map(|()| path)
}

fn claim(path: PathBuf) -> io::Result<Claimed> {
    let folder = File::from(tree::open_dir(CWD, &path)?);
    folder.try_lock()?;
    Ok((path, folder))
}

fn unused_name(parent: &Path) -> PathBuf {
    parent.join(format!("{}-{}", std::process::id(), UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()))
}

/// Replaces the file at `path`, so that a crash leaves either the old content or the new. What a killed call
/// leaves beside it goes with the next one.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    replace_with(path, content, |staged| {
        loop {
            let mut options = File::options();
            let file = options.append(true).create(true).custom_flags(libc::O_NOFOLLOW).open(staged)?;
            file.lock()?;
            let own = file.metadata()?;
            // Its last holder may have moved it into place.
            match paths::if_exists(fs::symlink_metadata(staged))?.filter(|found| found.ino() == own.ino()) {
                Some(_) if own.len() == 0 => return Ok(file),
                Some(_) => fs::remove_file(staged)?,
                None => {}
            }
        }
    })
}

/// The same in fewer calls, for a caller whose lock keeps all other writers out.
pub fn replace_locked_file(path: &Path, content: &[u8]) -> Result<()> {
    replace_with(path, content, |staged| File::create(staged))
}

fn replace_with(path: &Path, content: &[u8], open: impl FnOnce(&Path) -> io::Result<File>) -> Result<()> {
    let staged = path.with_added_extension("aio.new");
    let write = |mut file: File| {
        (file.write_all(content).and_then(|()| file.sync_data()).and_then(|()| fs::rename(&staged, path)))
            .inspect_err(|_| drop(fs::remove_file(&staged)))
    };
    open(&staged).and_then(write).context(|| format!("cannot write {}", escaped(path)))
}

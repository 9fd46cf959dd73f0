//! Finds what the caller may read in `/etc` and other users may not.
//!
//! An unprivileged process cannot shed its groups, so they would open those files inside the sandbox too.
//! Every file's mode is read on every launch. Only the list of names is cached, since listing costs twice as
//! much, and that list holds while each folder keeps its stamp.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::state::replace_file;
use aio_sys::text::escaped;
use aio_sys::{Background, Context, Error, Result};
use rustix::fs::{Access, AtFlags, CWD, Dir, FileType, Stat, accessat};

use crate::caller::Caller;
use crate::pending::files::{is_dir, open_dir, stat_at};
use crate::pending::state::Stamp;

pub const FOLDER: &str = "/etc";

/// The name carries the format's version: a postcard list of [`Listed`].
const CACHE: &str = "cache/etc-1";
/// A folder nested deeper than this counts as private.
const MAX_DEPTH: usize = 32;

/// A path that is not a link, and its stamp if it is a folder.
type Listed<P> = (P, Option<Stamp>);

/// The search, which runs while the rest of the launch is planned.
#[derive(Default)]
pub struct PrivatePaths {
    job: Cell<Option<Background<Result<Vec<PathBuf>>>>>,
    found: OnceCell<Result<Vec<PathBuf>>>,
}

impl PrivatePaths {
    pub fn search(caller: &Caller, writes_cache: bool) -> Result<Self> {
        let caller = caller.clone();
        let job = Background::start(move || private_paths(&caller, writes_cache))
            .context(|| "cannot start a thread")?;
        Ok(Self { job: Cell::new(Some(job)), found: OnceCell::new() })
    }

    pub fn wait(&self) -> Result<&[PathBuf]> {
        self.found
            .get_or_init(|| self.job.take().map_or(Ok(Vec::new()), Background::finish))
            .as_deref()
            .map_err(Error::clone)
    }
}

fn private_paths(caller: &Caller, writes_cache: bool) -> Result<Vec<PathBuf>> {
    let etc = open_dir(CWD, FOLDER).context(|| "cannot list /etc")?;
    let cache = caller.state.path().join(CACHE);
    let mut scan = Scan { etc, uid: caller.uid, private: Vec::new(), listed: Vec::new(), is_settled: true };
    let cached = fs::read(&cache).unwrap_or_default();
    if postcard::from_bytes::<Vec<Listed<&[u8]>>>(&cached).is_ok_and(|listed| scan.recheck(&listed)) {
        return Ok(scan.private);
    }
    scan.private.clear();
    scan.visit(Path::new(""))?;
    if writes_cache && scan.is_settled && caller.state.path().exists() {
        let bytes = postcard::to_stdvec(&scan.listed).unwrap_or_default();
        // A cache that cannot be written only costs the next launch some time.
        let _ = caller.state.create("cache").and_then(|_| replace_file(&cache, &bytes));
    }
    Ok(scan.private)
}

struct Scan {
    etc: OwnedFd,
    uid: u32,
    private: Vec<PathBuf>,
    listed: Vec<Listed<Vec<u8>>>,
    is_settled: bool,
}

impl Scan {
    /// Returns false as soon as the list proves out of date.
    fn recheck(&mut self, listed: &[Listed<&[u8]>]) -> bool {
        let mut holds = |(path, stamp): &Listed<&[u8]>| {
            let path = Path::new(OsStr::from_bytes(path));
            let Ok(Some(stat)) = stat_at(&self.etc, path) else { return false };
            self.is_public(path, &stat);
            *stamp == is_dir(&stat).then(|| Stamp::of(&stat))
        };
        !listed.is_empty() && listed.iter().all(&mut holds)
    }

    fn visit(&mut self, path: &Path) -> Result<()> {
        let Ok(Some(stat)) = stat_at(&self.etc, path) else { return Ok(()) };
        self.listed.push((path.as_os_str().as_bytes().into(), is_dir(&stat).then(|| Stamp::of(&stat))));
        self.is_settled &= !is_dir(&stat) || Stamp::settled(&stat).is_some();
        let Some(folder) =
            (self.is_public(path, &stat) && is_dir(&stat)).then(|| open_dir(&self.etc, path).ok()).flatten()
        else {
            return Ok(());
        };
        let entries = Dir::new(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        for entry in entries.context(|| format!("cannot list {FOLDER}/{}", escaped(path)))? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." && entry.file_type() != FileType::Symlink {
                self.visit(&path.join(name))?;
            }
        }
        Ok(())
    }

    /// Whether all users may read `path`. If not, and the caller may, it is recorded as private.
    fn is_public(&mut self, path: &Path, stat: &Stat) -> bool {
        let public_bits = if is_dir(stat) { 0o005 } else { 0o004 };
        let too_deep = is_dir(stat) && path.components().count() > MAX_DEPTH;
        if stat.st_mode & public_bits == public_bits && !too_deep || path.as_os_str().is_empty() {
            return true;
        }
        // With an ACL, the group bits are the most that any named user or group gets.
        let could_apply = stat.st_uid == self.uid || stat.st_mode & 0o077 != 0;
        let allowed = |access| accessat(&self.etc, path, access, AtFlags::empty()).is_ok();
        if could_apply && (allowed(Access::READ_OK) || is_dir(stat) && allowed(Access::EXEC_OK)) {
            self.private.push(Path::new(FOLDER).join(path));
        }
        false
    }
}

//! Who is calling, and from where.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

use aio_sys::state::StateDir;
use aio_sys::{Context, Error, Result};
use rustix::process::{getegid, geteuid};

use crate::paths;

/// What an id that is not mapped appears as.
const OVERFLOW_UID: u32 = 65534;

#[derive(Clone)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    /// Root on the host, and not merely uid 0 of a user namespace.
    pub is_root: bool,
    pub name: String,
    /// Without links. It need not exist.
    pub home: PathBuf,
    pub cwd: PathBuf,
    pub state: StateDir,
}

impl Caller {
    pub fn detect() -> Result<Self> {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        let passwd = fs::read("/etc/passwd").unwrap_or_default();
        let account = Account::find(&passwd, uid);
        let name = account.as_ref().map(|account| account.name.to_owned()).or_else(|| env::var("USER").ok());
        let name = name
            .filter(|name| !name.is_empty() && !name.contains([':', '\n', '/']))
            .unwrap_or_else(|| "user".into());
        let homes = env::var_os("HOME").into_iter().chain(account.map(|account| account.home.to_owned()));
        let home = homes.map(PathBuf::from).find(|home| home.is_absolute() && home.parent().is_some());
        let home = paths::real_or_future(&home.unwrap_or_else(|| format!("/home/{name}").into()));
        let cwd = env::current_dir().context(|| "cannot find the current directory")?;
        Ok(Self {
            uid,
            gid,
            is_root: is_host_root(uid)?,
            name,
            state: StateDir::locate(&home, &cwd),
            home,
            cwd,
        })
    }

    /// Expands a leading `~` or `$NAME` of a profile's path. `None` if the variable holds no absolute path.
    pub fn expand(&self, pattern: &str) -> Option<PathBuf> {
        let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        let base: OsString = match first.strip_prefix('$') {
            Some(name) => env::var_os(name)?,
            None if first == "~" => self.home.clone().into(),
            None => format!("{first}/").into(),
        };
        let path = if rest.is_empty() { base.into() } else { PathBuf::from(base).join(rest) };
        path.is_absolute().then_some(path)
    }
}

fn is_host_root(uid: u32) -> Result<bool> {
    // The kernel's own files belong to the host's root, whatever a user namespace calls that.
    let is_root =
        uid != OVERFLOW_UID && rustix::fs::stat("/proc/version").map_or(uid == 0, |stat| stat.st_uid == uid);
    if is_root && !paths::read_small("/proc/self/uid_map").ends_with(b" 4294967295\n") {
        let error = Error::new(
            "this is the host's root in a user namespace that has no other range of ids for a sandbox",
        );
        return Err(error.with_remedy("run outside that namespace, or as an ordinary user"));
    }
    Ok(is_root)
}

/// A line of `/etc/passwd`.
pub struct Account<'a> {
    pub name: &'a str,
    pub home: &'a OsStr,
}

impl<'a> Account<'a> {
    pub fn find(passwd: &'a [u8], uid: u32) -> Option<Self> {
        let fields = line_with_id(passwd, uid)?;
        Some(Self { name: str::from_utf8(fields[0]).ok()?, home: OsStr::from_bytes(fields.get(5)?) })
    }
}

/// The fields of the line for `id` in a passwd or a group file.
pub fn line_with_id(table: &[u8], id: u32) -> Option<Vec<&[u8]>> {
    let id = id.to_string();
    let mut lines = table.split(|byte| *byte == b'\n').map(|line| line.split(|byte| *byte == b':'));
    lines.find(|fields| fields.clone().nth(2) == Some(id.as_bytes())).map(Iterator::collect)
}

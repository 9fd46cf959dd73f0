//! Files of another user or group, which an overlay without root cannot copy up.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Stat, access, lstat};

use crate::caller::Caller;
use crate::{paths, shell_word};

/// How much of a project is searched for one.
const MAX_OWNERS_CHECKED: usize = 2000;

pub fn is_writable(path: &Path) -> bool {
    access(path, Access::WRITE_OK).is_ok()
}

/// The cause.
pub fn foreign_owner(stat: &Stat) -> String {
    format!(
        "it belongs to {}:{}, and without root only your own user and group can be mapped",
        stat.st_uid, stat.st_gid
    )
}

/// The remedy.
pub fn own_it(caller: &Caller, root: &Path, stat: &Stat) -> String {
    match stat.st_uid == caller.uid {
        true => format!("run \"chgrp -R {} {}\"", caller.gid, shell_word(root)),
        false => format!("run \"sudo chown -R {}:{} {}\"", caller.uid, caller.gid, shell_word(root)),
    }
}

/// A file near the project's top that the caller may write to on the host, and cannot in an overlay.
pub fn find_foreign_file(caller: &Caller, root: &Path) -> Option<(PathBuf, Stat)> {
    let is_foreign = |stat: &Stat| (stat.st_uid, stat.st_gid) != (caller.uid, caller.gid);
    // A project that is foreign at its top has been copied, and a user with one group has no such files.
    if lstat(root).is_ok_and(|stat| is_foreign(&stat))
        || rustix::process::getgroups().ok()?.iter().all(|group| group.as_raw() == caller.gid)
    {
        return None;
    }
    let mut queue = VecDeque::from([root.to_path_buf()]);
    for _ in 0..MAX_OWNERS_CHECKED {
        let path = queue.pop_front()?;
        let Ok(stat) = lstat(&path) else { continue };
        if is_foreign(&stat) && is_writable(&path) {
            return Some((path, stat));
        }
        if paths::kind(&stat).is_dir() && queue.len() < MAX_OWNERS_CHECKED {
            queue.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .take(MAX_OWNERS_CHECKED)
                    .map(|found| found.path()),
            );
        }
    }
    None
}

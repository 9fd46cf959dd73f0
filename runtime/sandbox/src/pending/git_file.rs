//! The files of a git folder that are not compared by their bytes alone.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_profiles::matches;

use super::places::Place;
use crate::git::packed_refs;

const NOTES: [&str; 7] =
    ["*_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "gc.log", "gc.pid", "info/refs"];
const LOCKS: [&str; 5] = ["index.lock", "*HEAD.lock", "config.lock", "packed-refs.lock", "shallow.lock"];

#[derive(Clone, Copy, PartialEq)]
pub enum GitFile {
    /// By what is staged.
    Index,
    /// By its value, whether that is loose or packed.
    Ref,
    /// It holds many refs, so that one version must never simply replace another.
    RefTable,
    /// Named by its content, or a cache of what is.
    Object,
    /// Two versions merge, line by line.
    Log,
    /// What git noted of its last command. The latest version serves.
    Note,
    /// A lock that outlived its process.
    Lock,
}

pub fn git_file(path: &Path, place: Place) -> Option<GitFile> {
    let inner = place.in_git(path)?;
    let (bytes, is_in) = (inner.as_os_str().as_bytes(), |folder| inner.starts_with(folder));
    let is_one_of = |patterns: &[&str]| patterns.iter().any(|pattern| matches(pattern, bytes));
    Some(match bytes {
        _ if bytes.ends_with(b".lock")
            && (is_one_of(&LOCKS) || ["refs", "objects", "logs", "reftable"].into_iter().any(is_in)) =>
        {
            GitFile::Lock
        }
        b"index" => GitFile::Index,
        _ if is_one_of(&[packed_refs::NAME, "reftable/tables.list"]) => GitFile::RefTable,
        _ if is_one_of(&NOTES) => GitFile::Note,
        _ if is_in("refs") => GitFile::Ref,
        _ if is_in("logs") => GitFile::Log,
        _ if is_in("objects") && !bytes.ends_with(b"alternates") => GitFile::Object,
        _ => return None,
    })
}

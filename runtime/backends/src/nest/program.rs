//! Finding the other program on the host.

use std::path::{Path, PathBuf};
use std::{env, fs};

use aio_profiles::Profile;
use aio_sandbox::caller::Caller;
use aio_sandbox::doctor::try_run;
use aio_sandbox::engine::Runner;
use aio_sys::Result;
use aio_sys::text::escaped;
use rustix::fs::{Access, access};

/// An ordinary user's `PATH` often lacks them.
const ADMIN_FOLDERS: [&str; 2] = ["/usr/local/sbin", "/usr/sbin"];

/// `name` may be an absolute path. The result has no links.
pub fn locate(name: &str) -> Option<PathBuf> {
    let beside = env::current_exe().ok().and_then(|own| own.parent().map(PathBuf::from));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(env::split_paths(&path)).chain(ADMIN_FOLDERS.map(PathBuf::from));
    folders
        .filter(|folder| folder.is_absolute())
        .filter_map(|folder| fs::canonicalize(folder.join(name)).ok())
        .find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
}

/// With the libraries of an installation outside the system's folders.
pub fn files(program: &Path) -> Vec<PathBuf> {
    let prefix = program.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    prefix.map(|prefix| prefix.join("lib")).into_iter().chain([program.into()]).collect()
}

pub fn examine(program: &Path, runner: &dyn Runner, caller: &Caller) -> Result<String> {
    try_run(caller, Profile::default(), None, Some(runner))?;
    Ok(format!("{} runs a sandbox", escaped(program)))
}

//! The `host` image: the machine's own software, read-only.

use std::path::{Path, PathBuf};
use std::{env, fs};

use aio_launch::plan::{Entry, Step};
use aio_sys::Result;
use rustix::fs::{FileType, lstat};

use super::tree::{Tree, View};
use super::{Session, accounts, add_home, home, packages};
use crate::caller::Caller;
use crate::paths;
use crate::private::FOLDER as ETC;

const USR: &str = "/usr";

pub fn add(tree: &mut Tree<'_>) -> Result<Session> {
    let inputs = tree.inputs;
    let (caller, image) = (inputs.caller, &inputs.policy.host);
    let credentials = image.credentials.iter().flat_map(|pattern| expand_all(caller, pattern));
    // A whiteout would bring its parent folders into being.
    tree.hidden.extend(credentials.filter_map(|path| lstat(&path).ok().and(real_parent(&path))));
    tree.add(
        Path::new("/"),
        [tree.empty_folder("/".as_ref(), 0o755), Step::Create(Entry::dir("/var", 0o755))],
    );

    let mut shown = vec![Path::new(ETC)];
    for path in image.system.iter().filter(|_| !inputs.is_bare) {
        match lstat(path).map(|stat| paths::kind(&stat)) {
            Ok(FileType::Symlink) => {
                tree.add(path, fs::read_link(path).map(|target| Step::Create(Entry::link(path, target))))
            }
            Ok(FileType::Directory) => {
                let mut view =
                    View { host: paths::real_or_future(path), target: path.clone(), ..View::default() };
                if path == Path::new(USR) {
                    view.entries = package_entries(tree)?;
                    view.writable = (!inputs.policy.read_only).then_some(0o555);
                }
                tree.add_view(view)?;
                shown.push(path);
            }
            _ => {}
        }
    }

    let is_shown = |path: &Path| image.system.iter().any(|folder| path.starts_with(folder));
    let shell = env::var_os("SHELL")
        .map(PathBuf::from)
        .filter(|shell| is_shown(shell) && !shell.ends_with("nologin"));
    let session = Session {
        user: accounts::user_name(inputs),
        home: caller.home.clone(),
        shell: shell.unwrap_or_else(|| "/bin/sh".into()),
    };

    if inputs.is_bare {
        return Ok(session);
    }
    // A home inside one of those folders must be covered, or the real one would show.
    add_home(tree, &caller.home, shown.iter().any(|folder| caller.home.starts_with(folder)));
    home::add(tree, &shown)?;
    Ok(session)
}

/// Relative to `/usr`. The host's own folders stay unwritable under an overlay, since their owner is not mapped.
fn package_entries(tree: &mut Tree<'_>) -> Result<Vec<Entry>> {
    let usr = Path::new(USR);
    let folder_at = |path: &Path| {
        let has_link = path.ancestors().take_while(|folder| *folder != usr).any(Path::is_symlink);
        path.strip_prefix(usr).ok().filter(|_| !has_link).map(PathBuf::from)
    };
    let mut entries = packages::entries(tree, folder_at, |path| lstat(usr.join(path)).is_err())?;
    if entries.iter().any(|entry| entry.path.starts_with("local")) {
        entries.insert(0, Entry::dir("local", 0o555));
    }
    Ok(entries)
}

pub fn add_etc(tree: &mut Tree<'_>, session: &Session) -> Result<()> {
    let inputs = tree.inputs;
    let accounts = accounts::files(inputs, session, accounts::BASE_PASSWD, accounts::BASE_GROUP);
    let entries: Vec<_> = accounts.into_iter().chain(super::network::files(inputs)).collect();
    let is_generated = |path: &Path| entries.iter().any(|entry| Path::new(ETC).join(&entry.path) == path);
    tree.hidden.extend(inputs.private.wait()?.iter().filter(|path| !is_generated(path)).cloned());
    tree.add_view(View { host: ETC.into(), target: ETC.into(), entries, ..View::default() })
}

/// The paths that a pattern may stand for, where one of its folders can be `*`.
fn expand_all(caller: &Caller, pattern: &str) -> Vec<PathBuf> {
    let Some((parent, rest)) = pattern.split_once("/*/") else {
        return caller.expand(pattern).into_iter().collect();
    };
    let folders = caller.expand(parent).and_then(|parent| fs::read_dir(parent).ok());
    folders.into_iter().flatten().flatten().map(|folder| folder.path().join(rest)).collect()
}

/// `path` with the links among its parents resolved.
fn real_parent(path: &Path) -> Option<PathBuf> {
    Some(paths::real(path.parent()?).ok()?.0.join(path.file_name()?))
}

//! The `host` image: the machine's own software, read-only.

use std::path::{Path, PathBuf};
use std::{env, fs};

use aio_launch::plan::{Entry, Step};
use aio_sys::Result;
use rustix::fs::{FileType, lstat};

use super::tree::{Tree, View, tmpfs};
use super::{Session, accounts, add_home, home};
use crate::caller::Caller;
use crate::paths;
use crate::private::FOLDER as ETC;

/// The folders of `/usr` that packages are installed into, and their modes. Those of the host stay
/// unwritable under an overlay, since their owner is not mapped.
const PACKAGE_FOLDERS: [(&str, u32); 4] =
    [("bin", 0o755), ("local", 0o555), ("local/bin", 0o755), ("local/aio-pkgs", 0o755)];

pub fn add(tree: &mut Tree<'_>) -> Result<Session> {
    let inputs = tree.inputs;
    let (caller, image) = (inputs.caller, &inputs.policy.host);
    let credentials = image.credentials.iter().flat_map(|pattern| expand_all(caller, pattern));
    // A whiteout would bring its parent folders into being.
    tree.hidden.extend(credentials.filter_map(|path| lstat(&path).ok().and(real_parent(&path))));
    tree.add(Path::new("/"), [tmpfs("/", "50%", 0o755), Step::Create(Entry::dir("/var", 0o755))]);

    let mut shown = vec![Path::new(ETC)];
    for path in &image.system {
        match lstat(path).map(|stat| paths::kind(&stat)) {
            Ok(FileType::Symlink) => {
                tree.add(path, fs::read_link(path).map(|target| Step::Create(Entry::link(path, target))))
            }
            Ok(FileType::Directory) => {
                let mut view =
                    View { host: paths::real_or_future(path), target: path.clone(), ..View::default() };
                if path == Path::new("/usr") && !inputs.policy.read_only {
                    let is_no_link =
                        |(name, _): &(&str, u32)| !path.join(name).ancestors().take(2).any(Path::is_symlink);
                    view.entries = PACKAGE_FOLDERS
                        .into_iter()
                        .filter(is_no_link)
                        .map(|(name, mode)| Entry::dir(name, mode))
                        .collect();
                    view.writable = Some(0o555);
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

    // A home inside one of those folders must be covered, or the real one would show.
    add_home(tree, &caller.home, shown.iter().any(|folder| caller.home.starts_with(folder)));
    home::add(tree, &shown)?;
    Ok(session)
}

pub fn add_etc(tree: &mut Tree<'_>, session: &Session) -> Result<()> {
    let inputs = tree.inputs;
    let accounts = accounts::files(inputs, session, accounts::BASE_PASSWD, accounts::BASE_GROUP);
    let entries: Vec<_> = accounts.into_iter().chain(accounts::network_files(inputs)).collect();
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

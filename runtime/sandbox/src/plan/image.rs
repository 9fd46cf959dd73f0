//! A folder as the image, under a private upper layer.

use std::path::{Path, PathBuf};

use aio_launch::plan::{Entry, Mode, MountIds, Overlay, Source, Upper};
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, Root};
use rustix::fs::OFlags;

use super::tree::{Tree, mount, why_not_a_layer};
use super::{Session, accounts, add_home};
use crate::caller::Account;
use crate::paths::{self, if_exists};

const MAX_ACCOUNTS_BYTES: u64 = 16 << 20;

pub fn add(tree: &mut Tree<'_>, dir: &Path) -> Result<Session> {
    let inputs = tree.inputs;
    let cannot_use = || format!("cannot use {} as the image", escaped(dir));
    let remedy = "--image takes host, or a folder that holds a root filesystem";
    let opened = paths::real(dir).and_then(|(real, _)| Ok((Root::open(&real)?, real)));
    let (root, real) = opened.context(cannot_use).map_err(|error| error.with_remedy(remedy))?;
    if let Some(reason) = why_not_a_layer(inputs.mounts, &real) {
        let remedy = "use a copy of it on one filesystem, or --image host for this machine's own software";
        return Err(Error::new(format!("{}: {reason}", cannot_use())).with_remedy(remedy));
    }

    let read = |name: &str, base: &[u8]| {
        let content = if_exists(root.read(Path::new(name), MAX_ACCOUNTS_BYTES));
        content
            .map(|content| content.unwrap_or_else(|| base.into()))
            .context(|| format!("cannot read the image's {name}"))
    };
    let passwd = read("/etc/passwd", accounts::BASE_PASSWD)?;
    let account = Account::find(&passwd, inputs.identity.uid);
    let user = account.as_ref().map_or_else(|| accounts::user_name(inputs), |account| account.name.into());
    let home =
        account.map(|account| paths::normalize(account.home.as_ref())).filter(|home| is_fit_for_home(home));
    let home = home.unwrap_or_else(|| Path::new("/home").join(user.replace(['/', '.'], "_")));
    let has_bash = inputs.command.is_empty() && root.resolve(Path::new("/bin/bash"), OFlags::PATH).is_ok();
    let session = Session { user, home, shell: if has_bash { "/bin/bash" } else { "/bin/sh" }.into() };

    // Folders in the upper layer are the sandbox user's, and replace any link that the image has there.
    let mut entries = vec![Entry::dir("sandbox", 0o755), Entry::dir(&session.home, 0o700)];
    let files = accounts::files(inputs, &session, &passwd, &read("/etc/group", accounts::BASE_GROUP)?);
    let etc = real_etc(&root);
    entries.extend(
        files
            .into_iter()
            .chain(accounts::network_files(inputs))
            .map(|file| Entry { path: etc.join(&file.path), ..file }),
    );
    entries.extend(tree.hidden_in(&real).into_iter().map(Entry::whiteout));
    let lower = vec![tree.host_path(&real, inputs.caller.is_root.then_some(MountIds::Same)).into()];
    tree.add(
        Path::new("/"),
        [mount(
            "/",
            Source::Overlay(Overlay { upper: Upper::Memory(Mode(0o755)), entries, lower, only: Vec::new() }),
            false,
        )],
    );
    add_home(tree, &session.home, false);
    Ok(session)
}

/// The image chooses this path, so it must not be one that the sandbox relies on.
fn is_fit_for_home(home: &Path) -> bool {
    home == Path::new("/root")
        || ["/home", "/var"].iter().any(|parent| home.starts_with(parent) && home != Path::new(parent))
}

/// Where `/etc` is in the image. A link that does not lead straight to a folder there is replaced.
fn real_etc(root: &Root) -> PathBuf {
    let is_folder = |path: &Path| root.resolve_without_links(path, OFlags::PATH | OFlags::DIRECTORY);
    let etc = PathBuf::from("etc");
    if is_folder(&etc).err() != Some(Errno::LOOP) {
        return etc;
    }
    let target =
        rustix::fs::readlinkat(root, &etc, Vec::new()).ok().and_then(|target| target.into_string().ok());
    target
        .map(|target| paths::normalize(&Path::new("/").join(target)))
        .filter(|target| is_folder(target).is_ok())
        .unwrap_or(etc)
}

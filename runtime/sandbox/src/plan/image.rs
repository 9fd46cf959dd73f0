//! A folder or a stored image as the root, under a private upper layer.

use std::path::{Path, PathBuf};

use aio_launch::plan::{Entry, Layer, Mode, MountIds, Overlay, Source, Step, Upper};
use aio_sys::text::escaped;
use aio_sys::{Error, Result};

use super::tree::{Tree, mount, why_not_a_layer};
use super::{HOME_FOLDERS, Inputs, Session, accounts, add_home, network, packages};
use crate::caller::Account;
use crate::image::{Files, Image};
use crate::paths;

const SYSTEM_FOLDERS: [&str; 11] =
    ["bin", "dev", "etc", "lib", "proc", "run", "sandbox", "sbin", "sys", "tmp", "usr"];
const MAX_RUN_FOLDERS: usize = 64;
/// apt downloads as a user of its own, and stops if it cannot become that user.
const APT_AS_ROOT: &str = "APT::Sandbox::User \"root\";\n";

pub fn add(tree: &mut Tree<'_>, image: &Image) -> Result<Session> {
    let inputs = tree.inputs;
    let lower = lower_layers(tree, image)?;
    let passwd = image.accounts("/etc/passwd")?;
    let account = Account::find(passwd.as_deref().unwrap_or(accounts::BASE_PASSWD), inputs.identity.uid);
    let session = session(inputs, image, account.as_ref());

    // Folders in the upper layer are the sandbox user's, and replace any link that the image has there.
    let mut entries = vec![Entry::dir("sandbox", 0o755), Entry::dir(&session.home, 0o700)];
    let group = image.accounts("/etc/group")?;
    let is_known = passwd.is_some() && account.is_some_and(|account| account.home == session.home);
    let [own_passwd, own_group] = accounts::files(
        inputs,
        &session,
        passwd.as_deref().unwrap_or(accounts::BASE_PASSWD),
        group.as_deref().unwrap_or(accounts::BASE_GROUP),
    );
    let has_group =
        group.is_some_and(|group| crate::caller::line_with_id(&group, inputs.identity.gid).is_some());
    let accounts =
        [(!is_known).then_some(own_passwd), (!has_group).then_some(own_group)].into_iter().flatten();
    let etc = existing_folder(image, "/etc").unwrap_or_else(|| "etc".into());
    let files = accounts.chain(network::files(inputs));
    entries.extend(files.map(|file| Entry { path: etc.join(&file.path), ..file }));

    entries.extend(network::apt_sources(&tree.clients, image)?);
    entries.extend(packages::entries(tree, |path| image.folder_at(path), |path| image.is_free(path))?);
    if inputs.pretends_to_chown() {
        let settings = existing_folder(image, "/etc/apt/apt.conf.d");
        entries.extend(settings.map(|folder| Entry::file(folder.join("99aio-one-user"), APT_AS_ROOT)));
    }
    if let Files::Folder(_, real) = &image.files {
        entries.extend(tree.hidden_in(real).into_iter().map(Entry::whiteout));
    }
    if inputs.policy.read_only {
        add_home(tree, &session.home, true);
    } else if !inputs.saves_layer {
        let folders = HOME_FOLDERS.map(|name| session.home.join(name));
        entries.extend(
            folders
                .into_iter()
                .filter(|path| !image.leads_somewhere(path))
                .map(|path| Entry::dir(path, 0o700)),
        );
    }
    let overlay = Overlay { upper: Upper::Memory(Mode(0o755)), entries, lower, only: Vec::new() };
    // Made before any share is mounted, and through the overlay, which keeps the parents as they are.
    let workdir = image.working_directory().filter(|path| !image.leads_somewhere(path));
    let workdir =
        workdir.and_then(|path| image.folder_at(&path)).map(|path| Step::Create(Entry::dir(path, 0o755)));
    tree.add(Path::new("/"), [mount("/", Source::Overlay(overlay), false)].into_iter().chain(workdir));
    add_run_folders(tree, image);
    Ok(session)
}

/// Servers expect the folders that their packages made in `/run`, which a tmpfs covers.
fn add_run_folders(tree: &mut Tree<'_>, image: &Image) {
    let Files::Layers { stack, .. } = &image.files else { return };
    let run = Path::new("run");
    for name in stack.names_in(run).unwrap_or_default().iter().take(MAX_RUN_FOLDERS) {
        if let Some(found) = stack.find(&run.join(name)).ok().flatten().filter(|found| found.kind().is_dir())
        {
            tree.add_entry(Entry::dir(Path::new("/run").join(name), found.stat.st_mode & 0o1777));
        }
    }
}

fn lower_layers(tree: &Tree<'_>, image: &Image) -> Result<Vec<Layer>> {
    let host = |path| tree.host_path(path, tree.inputs.caller.is_root.then_some(MountIds::Same));
    match &image.files {
        Files::Folder(_, real) => match why_not_a_layer(tree.inputs.mounts, real) {
            None => Ok(vec![host(real).into()]),
            Some(reason) => Err(Error::new(format!("cannot use {} as the image: {reason}", escaped(real)))
                .with_remedy(
                    "use a copy of it on one filesystem, or --image host for this machine's own software",
                )),
        },
        Files::Layers { stored, .. } if stored.layers.is_empty() => Ok(Vec::new()),
        Files::Layers { folder, stored, .. } => Ok(vec![Layer {
            folders: stored.distinct_layers().map(Into::into).collect(),
            ..host(folder).into()
        }]),
    }
}

fn session(inputs: &Inputs<'_>, image: &Image, account: Option<&Account<'_>>) -> Session {
    let user = account.map_or_else(|| accounts::user_name(inputs), |account| account.name.into());
    let home = account
        .map(|account| paths::normalize(account.home.as_ref()))
        .filter(|home| is_fit_for_home(inputs, image, home));
    let home = home.unwrap_or_else(|| Path::new("/home").join(user.replace(['/', '.'], "_")));
    let has_bash = inputs.command.is_empty() && image.leads_somewhere(Path::new("/bin/bash"));
    Session { user, home, shell: if has_bash { "/bin/bash" } else { "/bin/sh" }.into() }
}

/// The image chooses this path, so it must not be one that the sandbox relies on.
fn is_fit_for_home(inputs: &Inputs<'_>, image: &Image, home: &Path) -> bool {
    let Some(top) = home.iter().nth(1).filter(|_| home.is_absolute()).and_then(|top| top.to_str()) else {
        return false;
    };
    match top {
        "root" | "home" | "var" => home == Path::new("/root") || home.iter().count() > 2,
        // On a read-only root the home is an empty tmpfs, and elsewhere it may hold the image's program.
        _ if inputs.policy.read_only || SYSTEM_FOLDERS.contains(&top) => false,
        _ => existing_folder(image, home).is_some_and(|real| Path::new("/").join(real) == home),
    }
}

/// Where the folder at `path` is in the image.
fn existing_folder(image: &Image, path: impl AsRef<Path>) -> Option<PathBuf> {
    let real = image.folder_at(path.as_ref())?;
    (real == Path::new("etc") || !image.is_free(&real)).then_some(real)
}

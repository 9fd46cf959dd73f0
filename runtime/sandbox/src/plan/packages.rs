//! `aio-pkg`, `mcp-cli`, the local repository and the packages of `--with`, as the sandbox sees them.

use std::path::{Path, PathBuf};

use aio_launch::plan::{Entry, Source, Step};
use aio_packages::{MOUNT, PREFIX, SOCKET};
use aio_sys::paths::companion;
use aio_sys::text::escaped;
use aio_sys::{Result, fail};

use super::tree::{Tree, mount};
use crate::named::TOOLS_PROGRAM;

const PROGRAM: &str = "/sandbox/bin/aio-pkg";
/// The same file as `TOOLS_PROGRAM`, which goes by the name that it is called by.
const TOOLS_CLIENT: &str = "/sandbox/bin/mcp-cli";
const LOCAL_BIN: &str = "/usr/local/bin";

/// Each is a bind mount, so that a package that the host adds meanwhile shows at once.
pub fn add_mounts(tree: &mut Tree<'_>) {
    let (packages, identity) = (tree.inputs.packages, tree.inputs.identity);
    let tools = tools_program(tree);
    for (host, target) in [
        (&packages.program, PROGRAM),
        (&tools, TOOLS_PROGRAM),
        (&packages.repository, MOUNT),
        (&packages.socket, SOCKET),
    ] {
        let Some(host) = host.as_ref().filter(|_| !tree.is_covered(Path::new(target))) else { continue };
        let is_roots_program = [PROGRAM, TOOLS_PROGRAM].contains(&target) && tree.inputs.caller.is_root;
        let closed = is_roots_program.then(|| rustix::fs::stat(host).ok()).flatten();
        let owner = closed.filter(|stat| stat.st_mode & 0o001 == 0).map(|stat| (stat.st_uid, stat.st_gid));
        let source = Source::Bind(tree.host_path(host, owner.and_then(|owner| identity.as_owner_of(owner))));
        let link = (target == TOOLS_PROGRAM).then(|| Step::Create(Entry::link(TOOLS_CLIENT, target)));
        tree.add(Path::new(target), [mount(target, source, true)].into_iter().chain(link));
    }
}

fn tools_program(tree: &Tree<'_>) -> Option<PathBuf> {
    tree.inputs.is_named.then(|| companion("aio-mcp")).flatten()
}

/// The folders that packages go in, and the links in them. Being generated, the folders are the sandbox's
/// user's. `folder_at` says where each really is, and `is_free` whether the image has nothing at a place there.
pub fn entries(
    tree: &mut Tree<'_>,
    folder_at: impl Fn(&Path) -> Option<PathBuf>,
    is_free: impl Fn(&Path) -> bool,
) -> Result<Vec<Entry>> {
    let packages = tree.inputs.packages;
    let [bin, local_bin, prefix] = ["/usr/bin", LOCAL_BIN, PREFIX].map(|path| folder_at(Path::new(path)));
    let mut entries: Vec<_> =
        [&bin, &local_bin, &prefix].into_iter().flatten().map(|path| Entry::dir(path, 0o755)).collect();
    entries.retain(|entry| entry.path.file_name().is_some());

    tree.search_path.push(LOCAL_BIN.into());
    let own = [packages.program.as_ref().map(|_| PROGRAM), tools_program(tree).map(|_| TOOLS_CLIENT)];
    for program in own.into_iter().flatten().map(Path::new) {
        let is_replaced =
            tree.inputs.policy.tmpfs.iter().any(|tmpfs| Path::new(LOCAL_BIN).starts_with(&tmpfs.path));
        let folder = local_bin.as_ref().filter(|_| !is_replaced && !tree.is_covered(Path::new(LOCAL_BIN)));
        match folder.zip(program.file_name()).map(|(folder, name)| folder.join(name)) {
            // It may cover the host's, which can be of another release, and never an image's.
            Some(place) if tree.inputs.image.is_none() || is_free(&place) => {
                entries.push(Entry::link(place, program));
            }
            _ => tree.search_path.extend(program.parent().map(Into::into)),
        }
    }
    for package in &packages.linked {
        let Some(prefix) = &prefix else { fail!("--with: the image's {PREFIX} cannot be a folder") };
        entries.push(Entry::link(prefix.join(&package.name), &package.copy));
        entries.extend(package.mark.iter().map(|(path, content)| Entry::file(prefix.join(path), content)));
        let is_taken =
            |(name, _): &&(String, _)| local_bin.as_ref().is_some_and(|folder| !is_free(&folder.join(name)));
        if let Some((name, target)) = package.programs.iter().find(is_taken) {
            let (name, target) = (escaped(name), escaped(target));
            tree.warnings
                .push(format!("--with: {LOCAL_BIN}/{name} is taken and stays; the package's is {target}"));
        }
        for (name, target) in &package.programs {
            let places = [&local_bin, &bin].into_iter().flatten().map(|folder| folder.join(name));
            entries.extend(places.filter(|place| is_free(place)).map(|place| Entry::link(place, target)));
        }
    }
    Ok(entries)
}

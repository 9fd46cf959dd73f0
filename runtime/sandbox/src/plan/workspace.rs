//! The project in the sandbox.

use std::path::{Path, PathBuf};

use aio_launch::plan::{Entry, HostPath, Layer, Mode, Overlay, Source, Step, Upper};
use aio_profiles::{Image, WORKSPACE_PATH, WorkspaceMode};
use aio_sys::text::escaped;
use aio_sys::{Error, Result};

use super::shares::add_writable;
use super::tree::{Tree, View, mount};
use crate::project::Project;

pub struct Workspace<'a> {
    pub project: &'a Project,
    pub mode: WorkspaceMode,
    pub parts: Vec<Part>,
}

/// The project's folder, or its repository where that lies outside.
#[derive(Default)]
pub struct Part {
    pub host: PathBuf,
    /// A private copy to show in place of a folder that cannot be a layer.
    pub copy: Option<PathBuf>,
    /// Earlier runs' changes, the latest first.
    pub pending: Vec<PathBuf>,
    /// In review mode, the folder that holds this run's `upper` and `work`.
    pub slot: Option<PathBuf>,
    /// Where the host's files are writable, the existing protected paths, relative to `host`.
    pub protected: Vec<PathBuf>,
}

/// Returns the command's working directory.
pub fn add(tree: &mut Tree<'_>, Workspace { project, mode, parts }: &Workspace<'_>) -> Result<PathBuf> {
    let inputs = tree.inputs;
    let alternates = project.repository.iter().flat_map(|repository| repository.alternates());
    let alternates: Vec<_> =
        alternates.filter(|objects| project.parts().all(|part| !objects.starts_with(part))).collect();
    // Git's pointers to what lies outside the project hold only at its real path.
    let at_real_path = inputs.policy.image == Image::Host || parts.len() > 1 || !alternates.is_empty();
    let root = if at_real_path { &project.root } else { Path::new(WORKSPACE_PATH) };
    if root != Path::new(WORKSPACE_PATH) {
        tree.add(Path::new(WORKSPACE_PATH), [Step::Create(Entry::link(WORKSPACE_PATH, root))]);
    }

    let id_map = inputs.identity.as_owner_of((project.stat.st_uid, project.stat.st_gid));
    for (part, target) in parts.iter().zip([root].into_iter().chain(project.outer_git_dir())) {
        if *mode == WorkspaceMode::Write {
            add_writable(tree, &part.host, target, id_map.clone(), &part.protected)?;
            continue;
        }
        let in_memory = (*mode == WorkspaceMode::Scratch).then_some(project.stat.st_mode & 0o777);
        if part.slot.is_none() && part.pending.is_empty() {
            tree.add_view(View {
                host: part.host.clone(),
                target: target.into(),
                id_map: id_map.clone(),
                writable: in_memory,
                ..View::default()
            })?;
            continue;
        }
        let state = inputs.caller.state.path();
        if id_map.is_some() && !tree.can_id_map(state) {
            let error = format!(
                "cannot keep root's changes in {}: its filesystem cannot be id-mapped here",
                escaped(state)
            );
            return Err(Error::new(error)
                .with_remedy("run as an ordinary user, or set AIO_HOME to a folder on ext4, XFS or Btrfs"));
        }
        let stored = |path: &PathBuf| HostPath { path: path.clone(), id_map: id_map.clone() };
        let base = match &part.copy {
            Some(copy) => stored(copy).into(),
            None => Layer {
                host: tree.host_path(&part.host, id_map.clone()),
                without: tree.hidden_in(&part.host),
                folders: Vec::new(),
            },
        };
        let lower = part.pending.iter().map(|layer| stored(layer).into()).chain([base]).collect();
        let upper = match &part.slot {
            Some(slot) => Upper::Disk(stored(slot)),
            None => in_memory.map_or(Upper::None, |mode| Upper::Memory(Mode(mode))),
        };
        tree.add(
            target,
            [mount(
                target,
                Source::Overlay(Overlay { upper, entries: Vec::new(), lower, only: Vec::new() }),
                *mode == WorkspaceMode::Read,
            )],
        );
    }
    for objects in alternates {
        tree.add_view(View {
            host: objects.clone(),
            target: objects,
            id_map: id_map.clone(),
            ..View::default()
        })?;
    }
    Ok(root
        .components()
        .chain(inputs.caller.cwd.components().skip(project.root.components().count()))
        .collect())
}

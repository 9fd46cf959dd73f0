//! The sandbox's tree of mounts, and the ways of showing a host folder in it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aio_launch::mountinfo::MountTable;
use aio_launch::plan::{Entry, EntryKind, HostPath, Mode, Mount, MountIds, Overlay, Source, Step, Upper};
use aio_profiles::{Policy, Share, Tmpfs, TmpfsSize};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use super::Inputs;
use crate::network::clients::Client;
use crate::paths;

/// The kernel refuses these as layers. None of them can hold a socket, so a bind mount is as safe.
const NOT_LAYERS: [&str; 6] = ["vfat", "msdos", "exfat", "proc", "sysfs", "efivarfs"];

pub struct Tree<'a> {
    pub inputs: &'a Inputs<'a>,
    /// Host paths that no view shows.
    pub hidden: Vec<PathBuf>,
    /// Every path of the sandbox's own data.
    pub state_paths: Vec<PathBuf>,
    pub has_writable_share: bool,
    /// Folders that `PATH` must have.
    pub search_path: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// The package managers whose indexes are allowed.
    pub clients: Vec<Client>,
    /// Each group's depth, and its steps.
    groups: Vec<(usize, Vec<Step>)>,
}

/// A host folder as the sandbox sees it. It is an overlay even when read-only, because a socket or a FIFO
/// stays connected through a bind mount.
#[derive(Clone, Default)]
pub struct View {
    pub host: PathBuf,
    pub target: PathBuf,
    pub id_map: Option<MountIds>,
    /// Placed over the folder's own content.
    pub entries: Vec<Entry>,
    /// The mode of a copy-on-write layer's top. `None` is read-only.
    pub writable: Option<u32>,
    /// If any are given, only these folders of it are shown. The whole must then be fit for a layer.
    pub only: Vec<PathBuf>,
}

pub fn mount(target: impl Into<PathBuf>, source: Source, read_only: bool) -> Step {
    Step::Mount(Mount { target: target.into(), source, read_only })
}

pub fn tmpfs(target: impl Into<PathBuf>, size: &str, mode: u32) -> Step {
    mount(target, Source::Tmpfs { size: size.into(), mode: Mode(mode), files: None }, false)
}

/// Why the kernel would not take `folder` as one layer of an overlay, or would show it incomplete.
pub fn why_not_a_layer(mounts: &MountTable, folder: &Path) -> Option<String> {
    if let Some(below) = mounts.below(folder).next() {
        return Some(format!("{} is a mount point inside it", escaped(below)));
    }
    let kind = mounts.containing(folder)?.fs_type;
    NOT_LAYERS.contains(&kind).then(|| format!("an overlay cannot be made of {kind}"))
}

impl<'a> Tree<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        let state_paths = inputs.mounts.aliases(inputs.caller.state.path());
        Self {
            inputs,
            hidden: state_paths.clone(),
            state_paths,
            has_writable_share: false,
            search_path: Vec::new(),
            warnings: Vec::new(),
            clients: Vec::new(),
            groups: Vec::new(),
        }
    }

    /// Adds steps that act at or below `target`. They run after those of its parents, whenever those are added.
    pub fn add(&mut self, target: &Path, steps: impl IntoIterator<Item = Step>) {
        self.groups.push((target.components().count(), steps.into_iter().collect()));
    }

    /// Adds something generated, unless the project or a share will be where it goes.
    pub fn add_entry(&mut self, entry: Entry) {
        if !self.is_covered(&entry.path) {
            self.add(&entry.path.clone(), [Step::Create(entry)]);
        }
    }

    /// Whether the project or a share will be at `path`.
    pub fn is_covered(&self, path: &Path) -> bool {
        let Inputs { policy, workspace, .. } = self.inputs;
        let covers = |share: &Share| match &share.guest {
            Some(guest) => path.starts_with(guest),
            None => {
                path.starts_with(paths::normalize(&share.host))
                    || path.starts_with(paths::real_or_future(&share.host))
            }
        };
        workspace.is_some_and(|workspace| workspace.project.parts().any(|part| path.starts_with(part)))
            || policy.mounts.iter().any(covers)
    }

    /// Adds steps that nothing else depends on. They run after all the others.
    pub fn add_last(&mut self, steps: Vec<Step>) {
        self.groups.push((usize::MAX, steps));
    }

    pub fn into_steps(mut self) -> Vec<Step> {
        self.groups.sort_by_key(|(depth, _)| *depth);
        let (seals, others): (Vec<_>, Vec<_>) = self
            .groups
            .into_iter()
            .flat_map(|(_, steps)| steps)
            .partition(|step| matches!(step, Step::Seal(_)));
        // Sealing waits until every mount point has been made.
        others.into_iter().chain(seals).collect()
    }

    pub fn add_tmpfs(&mut self, tmpfs @ Tmpfs { path, size }: &Tmpfs) {
        let Inputs { policy, is_named, .. } = self.inputs;
        // The files outlast the command that wrote them, and no kill would give their memory back.
        let share = policy
            .memory
            .filter(|_| *is_named && Policy::new().is_ok_and(|default| default.tmpfs.contains(tmpfs)));
        let share = share.map(|limit| limit.0 / 10 * if path == Path::new("/tmp") { 4 } else { 1 });
        let size = match (size, share) {
            (TmpfsSize::Bytes(bytes), _) => share.map_or(bytes.0, |share| share.min(bytes.0)).to_string(),
            (TmpfsSize::Percent(_), Some(share)) => share.to_string(),
            (TmpfsSize::Percent(percent), None) => format!("{percent}%"),
        };
        // An empty file takes about 1 KiB too.
        let files = share.map(|share| (share >> 12).max(64));
        self.add(path, [mount(path, Source::Tmpfs { size, mode: Mode(0o1777), files }, false)]);
    }

    /// A private place that starts empty. A named sandbox's is an overlay, so that it can have layers.
    pub fn empty_folder(&self, target: &Path, mode: u32) -> Step {
        if !self.inputs.is_named {
            return tmpfs(target, "50%", mode);
        }
        let (entries, lower, only) = Default::default();
        mount(
            target,
            Source::Overlay(Overlay { upper: Upper::Memory(Mode(mode)), entries, lower, only }),
            false,
        )
    }

    pub fn can_id_map(&self, path: &Path) -> bool {
        let Inputs { mounts, unmappable, .. } = self.inputs;
        let refuses = |point: &Path| unmappable.iter().any(|known| known == point);
        unmappable.is_empty() || !mounts.containing(path).is_some_and(|mount| refuses(mount.point))
    }

    /// Without its id-mapping, where that is impossible, root's sandbox reads a path as any other user would.
    pub fn host_path(&self, path: &Path, id_map: Option<MountIds>) -> HostPath {
        HostPath { path: path.into(), id_map: id_map.filter(|_| self.can_id_map(path)) }
    }

    /// What is hidden below `folder`, relative to it.
    pub fn hidden_in(&self, folder: &Path) -> Vec<PathBuf> {
        let below = self.hidden.iter().filter_map(|path| path.strip_prefix(folder).ok());
        below.filter(|path| !path.as_os_str().is_empty()).map(PathBuf::from).collect()
    }

    pub fn add_view(&mut self, mut view: View) -> Result<()> {
        let mut hidden = self.hidden_in(&view.host);
        hidden.retain(|path| view.only.is_empty() || view.only.iter().any(|folder| path.starts_with(folder)));
        // Whatever lies under a hidden folder is gone with it.
        hidden.sort();
        hidden.dedup_by(|later, earlier| later.starts_with(earlier));
        view.entries.retain(|entry| !hidden.iter().any(|path| entry.path.starts_with(path)));
        view.entries.extend(hidden.into_iter().map(Entry::whiteout));
        let (target, mut steps) = (view.target.clone(), Vec::new());
        self.view_steps(view, &mut steps)?;
        self.add(&target, steps);
        Ok(())
    }

    fn view_steps(&self, view: View, steps: &mut Vec<Step>) -> Result<()> {
        let is_flat = self.inputs.mounts.below(&view.host).next().is_none();
        let is_layer = why_not_a_layer(self.inputs.mounts, &view.host).is_none();
        if !is_layer && (!is_flat || !view.entries.is_empty()) {
            return self.piecewise(&view, steps);
        }
        let host = self.host_path(&view.host, view.id_map);
        let upper = view.writable.map_or(Upper::None, |mode| Upper::Memory(Mode(mode)));
        steps.push(if is_layer {
            let overlay = Overlay { upper, entries: view.entries, lower: vec![host.into()], only: view.only };
            mount(view.target, Source::Overlay(overlay), view.writable.is_none())
        } else {
            mount(view.target, Source::Bind(host), true)
        });
        Ok(())
    }

    /// Shows a folder that cannot be a layer as a tmpfs with a view of each thing in it.
    fn piecewise(&self, view: &View, steps: &mut Vec<Step>) -> Result<()> {
        let cannot_list = || format!("cannot list {}", escaped(&view.host));
        let names =
            fs::read_dir(&view.host).and_then(|list| list.map(|found| Ok(found?.file_name())).collect());
        let mut names: Vec<_> = names.context(cannot_list)?;
        names.sort();
        steps.push(tmpfs(&view.target, "50%", view.writable.unwrap_or(0o755)));
        let mut left = view.entries.clone();
        for name in names {
            let (host, target) = (view.host.join(&name), view.target.join(&name));
            let replaces = |entry: &Entry| entry.path == name && !matches!(entry.kind, EntryKind::Dir(_));
            let is_automount =
                self.inputs.mounts.containing(&host).is_some_and(|mount| mount.fs_type == "autofs");
            if left.iter().any(replaces) || is_automount {
                continue;
            }
            let Ok(found) = fs::symlink_metadata(&host) else { continue };
            let own: Vec<_> = left.extract_if(.., |entry| entry.path.starts_with(&name)).collect();
            if found.is_symlink() {
                steps.push(Step::Create(Entry::link(target, fs::read_link(&host).context(cannot_list)?)));
            } else if found.is_file() {
                steps.push(mount(target, Source::Bind(self.host_path(&host, view.id_map.clone())), true));
            } else if found.is_dir() && self.may_enter(&host, found.mode(), view) {
                let writable = own.iter().find_map(|entry| match entry.kind {
                    EntryKind::Dir(mode) if entry.path == name => Some(mode.0),
                    _ => None,
                });
                let inner =
                    |entry: Entry| Some(Entry { path: entry.path.strip_prefix(&name).ok()?.into(), ..entry });
                let entries = own
                    .into_iter()
                    .filter_map(inner)
                    .filter(|entry| entry.path.file_name().is_some())
                    .collect();
                let writable = view.writable.and(writable.or(view.writable));
                self.view_steps(
                    View { host, target, id_map: view.id_map.clone(), entries, writable, only: Vec::new() },
                    steps,
                )?;
            }
        }
        let left = left.into_iter().filter(|entry| !matches!(entry.kind, EntryKind::Whiteout));
        steps.extend(left.map(|entry| Step::Create(Entry { path: view.target.join(&entry.path), ..entry })));
        steps.extend(view.writable.is_none().then(|| Step::Seal(view.target.clone())));
        Ok(())
    }

    fn may_enter(&self, folder: &Path, mode: u32, view: &View) -> bool {
        if self.inputs.caller.is_root {
            mode & 0o005 == 0o005 || view.id_map.is_some() && self.can_id_map(folder)
        } else {
            rustix::fs::access(folder, rustix::fs::Access::READ_OK | rustix::fs::Access::EXEC_OK).is_ok()
        }
    }
}

//! From a plan's filesystem steps to the client's flags.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use aio_launch::Plan;
use aio_launch::plan::{Entry, EntryKind, Mode, Mount, Overlay, Source, Step, Upper};
use aio_sandbox::project::KERNEL_FOLDERS;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};

use super::graft::{self, Mapping, OVERLAY_OPTIONS};
use super::image::Image;
use super::place::Place;

pub struct Mounts<'a> {
    place: &'a Place,
    plan: &'a Plan,
    /// Root can give what it makes to the container's user.
    is_root: bool,
    mapping: Option<Mapping>,
    /// What is to cover the engine's stand-ins, the outermost first.
    grafts: Vec<(PathBuf, OwnedFd)>,
    pub flags: Vec<String>,
    /// What pid 1 is to create.
    pub entries: Vec<Entry>,
    /// Each mount's place, and whether it shows the host's files.
    targets: Vec<(PathBuf, bool)>,
}

impl<'a> Mounts<'a> {
    pub fn of(
        plan: &'a Plan,
        mapping: Option<Mapping>,
        image: &Image,
        place: &'a Place,
        is_root: bool,
    ) -> Result<Self> {
        let (grafts, flags, entries, targets) = Default::default();
        let mut mounts = Self { place, plan, is_root, mapping, grafts, flags, entries, targets };
        let Some((Step::Mount(Mount { source: Source::Overlay(root), .. }), steps)) =
            plan.filesystem.split_first()
        else {
            fail!("the plan mounts no root")
        };
        let is_read_only =
            steps.iter().any(|step| matches!(step, Step::Seal(path) if path.parent().is_none()));
        mounts.flags.extend(is_read_only.then(|| "--read-only".into()));
        // The engine takes one mount for a place, and the last would cover the others.
        let is_covered = |at: usize, mount: &Mount| {
            steps[at + 1..].iter().filter_map(Step::as_mount).any(|later| later.target == mount.target)
        };
        for (at, step) in steps.iter().enumerate() {
            match step {
                Step::Mount(mount) if is_covered(at, mount) => {}
                step => mounts.add(step)?,
            }
        }
        root.entries.iter().try_for_each(|entry| mounts.add_to_root(entry, image, is_read_only))?;
        mounts.judge_links(image)?;
        mounts.judge_volumes(image, is_read_only).map(|()| mounts)
    }

    /// Call it once the container is there, and before its command starts.
    pub fn graft(&mut self, namespace: OwnedFd) -> Result<()> {
        let targets: Vec<_> = self.targets.iter().map(|(target, _)| target.as_path()).collect();
        graft::attach_all(namespace, std::mem::take(&mut self.grafts), &targets)
    }

    fn add(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Mount(Mount { target, source, read_only }) => match source {
                Source::Tmpfs { .. } if target == Path::new("/dev") => {}
                Source::Tmpfs { size, mode, .. } => self.tmpfs(target, size, *mode)?,
                Source::Bind(host) if *read_only => {
                    if let Some(mapping) = self.mapping.filter(|mapping| mapping.changes(host)) {
                        self.grafts.push((target.clone(), mapping.bind(host)?));
                    }
                    self.bind(&self.link(&host.path)?, target)?;
                }
                Source::Overlay(overlay) => self.overlay(overlay, target)?,
                Source::Proc | Source::Sysfs | Source::Devpts | Source::Mqueue => {}
                Source::Device { owner: None, .. } if is_kernels(target) => {}
                _ => fail!("the back end docker cannot mount {}", escaped(target)),
            },
            Step::Create(Entry { path, .. }) | Step::Mask(path) | Step::ReadOnly(path)
                if is_kernels(path) => {}
            // The image's working folder, which is to lie below every mount. Only the engine can write there.
            Step::Create(Entry { path, kind: EntryKind::Dir(_) }) if self.targets.is_empty() => {
                let path = Path::new("/").join(path);
                if !self.plan.mounts().skip(1).any(|mount| path.starts_with(&mount.target)) {
                    self.flags.push(format!("--workdir={}", text_of(&path, &[])?));
                }
            }
            Step::Create(entry) => self.entries.push(entry.clone()),
            Step::Seal(path) if path.parent().is_none() => {}
            Step::Seal(path) => {
                return Err(Error::new(format!(
                    "the back end docker cannot show {}, which has mounts inside",
                    escaped(path)
                ))
                .with_remedy("share the folders in it one by one, or use --backend namespace"));
            }
            _ => fail!("the back end docker cannot guard a writable share"),
        }
        Ok(())
    }

    /// The root is not the user's to write, so what is generated there comes as mounts.
    fn add_to_root(&mut self, entry: &Entry, image: &Image, is_read_only: bool) -> Result<()> {
        let path = Path::new("/").join(&entry.path);
        let is_mounted = self.targets.iter().any(|(target, _)| path.starts_with(target));
        let is_shared = self.targets.iter().any(|(target, of_host)| *of_host && path.starts_with(target));
        match &entry.kind {
            _ if is_shared => Ok(()),
            EntryKind::File(content) if !is_mounted => {
                let file = self.fresh_path();
                fs::write(&file, content.as_bytes())
                    .and_then(|()| fs::set_permissions(&file, Permissions::from_mode(0o644)))
                    .context(|| format!("cannot write {}", escaped(&file)))?;
                self.bind(&file, &path)
            }
            // The home.
            EntryKind::Dir(mode @ Mode(0o700)) if !is_mounted && (is_read_only || !image.has(&path)) => {
                let is_in_home = self.entries.iter().any(|made| path.parent() == Some(made.path.as_path()));
                self.entries.push(Entry { path: path.clone(), ..entry.clone() });
                if is_in_home { Ok(()) } else { self.tmpfs(&path, "50%", *mode) }
            }
            EntryKind::Dir(Mode(0o700)) => {
                self.entries.push(Entry { path, ..entry.clone() });
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn tmpfs(&mut self, target: &Path, size: &str, Mode(mode): Mode) -> Result<()> {
        let (path, uid, gid) = (text_of(target, &[':'])?, self.plan.process.uid, self.plan.process.gid);
        self.flags
            .push(format!("--tmpfs={path}:exec,nosuid,nodev,size={size},mode={mode:o},uid={uid},gid={gid}"));
        self.targets.push((target.into(), false));
        Ok(())
    }

    fn bind(&mut self, source: &Path, target: &Path) -> Result<()> {
        self.flags.push(bind(source, target, true)?);
        self.targets.push((target.into(), true));
        Ok(())
    }

    /// An unnamed volume, which the engine mounts and removes with the container.
    fn overlay(&mut self, overlay: &Overlay, target: &Path) -> Result<()> {
        if !overlay.entries.is_empty() || overlay.lower.iter().any(|layer| !layer.without.is_empty()) {
            let error =
                format!("the back end docker cannot hide the sandbox's own data in {}", escaped(target));
            return Err(Error::new(error).with_remedy("set AIO_HOME to a folder outside it"));
        }
        let (own, cannot) =
            (self.fresh_path(), || format!("cannot prepare the layers of {}", escaped(target)));
        let bottom = own.join("bottom");
        fs::create_dir_all(&bottom).and_then(|()| self.make_mount_points(&bottom, target)).context(cannot)?;
        if let Some(mapping) =
            self.mapping.filter(|mapping| overlay.sources().any(|host| mapping.changes(host)))
        {
            self.grafts.push((target.into(), mapping.overlay(overlay, &own).context(cannot)?));
            return self.bind(&bottom, target);
        }
        let make = || {
            let mut lower = Vec::new();
            for (at, layer) in overlay.lower.iter().enumerate() {
                // The engine splits the options at commas, so no path of the user's choosing is among them.
                lower.push(own.join(at.to_string()));
                symlink(&layer.host.path, &lower[at])?;
            }
            lower.push(bottom);
            let lower: Vec<_> = lower.iter().map(|path| path.to_string_lossy()).collect();
            let options = format!("nosuid,nodev,{OVERLAY_OPTIONS},lowerdir={}", lower.join(":"));
            let upper = own.join("upper");
            match &overlay.upper {
                Upper::None => return Ok(format!("ro,{options}")),
                Upper::Memory(Mode(mode)) => {
                    fs::create_dir(&upper)?;
                    fs::set_permissions(&upper, Permissions::from_mode(*mode))?;
                }
                Upper::Disk(folder) | Upper::Lasting { folder, .. } => {
                    symlink(folder.path.join("upper"), &upper)?
                }
            }
            if self.is_root {
                chown(&upper, Some(self.plan.process.uid), Some(self.plan.process.gid))?;
            }
            // Not the one beside the upper layer: the engine leaves root's files in it.
            fs::create_dir(own.join("work"))?;
            io::Result::Ok(format!("{options},upperdir={0}/upper,workdir={0}/work", own.display()))
        };
        let options = make().context(cannot)?;
        let fixed =
            "type=volume,volume-nocopy,volume-driver=local,volume-opt=type=overlay,volume-opt=device=overlay";
        let (target_field, options) =
            (field("target", text_of(target, &[])?), field("volume-opt=o", &options));
        self.flags.push(format!("--mount={fixed},{target_field},{options}"));
        self.targets.push((target.into(), true));
        Ok(())
    }

    /// In the bottom layer they need no write, and count as no change.
    fn make_mount_points(&self, bottom: &Path, base: &Path) -> io::Result<()> {
        for mount in self.plan.mounts().filter(|mount| mount.target != base) {
            let Ok(rest) = mount.target.strip_prefix(base) else { continue };
            let point = bottom.join(rest);
            fs::create_dir_all(point.parent().unwrap_or(bottom))?;
            match &mount.source {
                Source::Bind(host) if !host.path.is_dir() => fs::write(point, "")?,
                _ => fs::create_dir_all(point)?,
            }
            // Whatever the caller's umask, the container's user must get through.
            let open = |folder| fs::set_permissions(bottom.join(folder), Permissions::from_mode(0o755));
            rest.ancestors().skip(1).try_for_each(open)?;
        }
        Ok(())
    }

    /// The engine follows the image's links, and a mount over `/dev` would put another program in pid 1's place.
    fn judge_links(&self, image: &Image) -> Result<()> {
        for (target, _) in self.targets.iter().filter(|(target, _)| !is_kernels(target)) {
            if let Some(real) = image.real(target).filter(|real| is_kernels(real) || real.parent().is_none())
            {
                let (target, real) = (escaped(target), escaped(&real));
                fail!(
                    "the image's links lead from {target} to {real}, where the back end docker mounts nothing"
                );
            }
        }
        Ok(())
    }

    /// Elsewhere, a volume is only a throw-away copy of the image's folder.
    fn judge_volumes(&self, image: &Image, is_read_only: bool) -> Result<()> {
        for volume in image.volumes() {
            let below = self.targets.iter().filter(|(target, _)| volume.starts_with(target));
            let what = match below.max_by_key(|(target, _)| target.as_os_str().len()) {
                Some((target, _)) if *target == volume => continue,
                _ if is_kernels(&volume) => "cover the kernel's files",
                Some((_, true)) => "cover shared files",
                None if is_read_only => "be writable in spite of --read-only",
                _ => continue,
            };
            let volume = escaped(&volume);
            return Err(Error::new(format!(
                "under the back end docker, the image's volume {volume} would {what}"
            ))
            .with_remedy("use an image without it, or --backend namespace"));
        }
        Ok(())
    }

    fn fresh_path(&self) -> PathBuf {
        self.place.path().join(self.flags.len().to_string())
    }

    /// A name for `host` that is text.
    fn link(&self, host: &Path) -> Result<PathBuf> {
        let link = self.fresh_path();
        symlink(host, &link).context(|| format!("cannot make {}", escaped(&link))).map(|()| link)
    }
}

/// The engine furnishes these itself.
fn is_kernels(path: &Path) -> bool {
    KERNEL_FOLDERS.iter().any(|top| path.starts_with(top))
}

pub fn bind(source: &Path, target: &Path, read_only: bool) -> Result<String> {
    let (source, target) = (field("source", text_of(source, &[])?), field("target", text_of(target, &[])?));
    Ok(format!("--mount=type=bind,{source},{target}{}", if read_only { ",readonly" } else { "" }))
}

/// `--mount` takes a line of CSV.
fn field(key: &str, value: &str) -> String {
    format!("\"{key}={}\"", value.replace('"', "\"\""))
}

pub fn text_of<'a>(path: &'a Path, separators: &[char]) -> Result<&'a str> {
    let is_plain =
        |text: &&str| !text.contains(char::is_control) && !text.contains(separators) && text.trim() == *text;
    path.to_str().filter(is_plain).ok_or_else(|| {
        let others: String = separators.iter().map(|separator| format!(", \"{separator}\"")).collect();
        Error::new(format!("the Docker engine cannot take the path {}", escaped(path)))
            .with_remedy(format!("use one in UTF-8 with no control character{others} or final space"))
    })
}

//! The user's local repository, as a launch needs it: where it is, a lease on it, and what to link.

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use rustix::fs::{FlockOperation, Mode, OFlags, flock, fstat, open, stat};
use rustix::io::{Errno, retry_on_intr};

use crate::resolve::{Want, resolve};
use crate::{Index, Listed, MOUNT, Mark, Package, Requirement, stored};

const FOLDER: &str = "packages";
const SHARED_MODE: u32 = 0o755;
/// Each further attempt takes another change of the repository within microseconds.
const MAX_ATTEMPTS: usize = 100;

pub struct Local {
    state: StateDir,
}

/// While this lives, nothing that the repository lists now or later is deleted.
pub struct Lease(OwnedFd);

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What makes one package installed.
pub struct Linked {
    pub name: String,
    /// The target of the link `PREFIX/name`.
    pub copy: PathBuf,
    /// Each command's name, and the target of its links.
    pub programs: Vec<(String, PathBuf)>,
    /// A file to write, relative to `PREFIX`, and its content.
    pub mark: Option<(PathBuf, String)>,
}

impl Local {
    pub fn new(state: &StateDir) -> Self {
        Self { state: state.clone() }
    }

    /// Holds the shared folder, and beside it all that sandboxes must not see or lock.
    pub fn private_folder(&self) -> PathBuf {
        self.state.path().join(FOLDER)
    }

    /// The folder that sandboxes see at [`MOUNT`].
    pub fn shared_folder(&self) -> PathBuf {
        self.private_folder().join("repository")
    }

    pub fn lease_file(&self) -> PathBuf {
        self.private_folder().join("lease")
    }

    /// Makes an empty repository if there is none.
    pub fn create(&self) -> Result<()> {
        self.state.create(Path::new(FOLDER).join("repository"))?;
        let shared = self.shared_folder();
        // A sandbox that root starts has other ids.
        fs::set_permissions(&shared, Permissions::from_mode(SHARED_MODE))
            .context(|| format!("cannot share {}", escaped(&shared)))
    }

    pub fn lease(&self) -> Result<Lease> {
        if !stat(self.shared_folder()).is_ok_and(|found| found.st_mode & SHARED_MODE == SHARED_MODE) {
            self.create()?;
        }
        let path = self.lease_file();
        let attempt = || {
            let file =
                open(&path, OFlags::RDONLY | OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
            match retry_on_intr(|| flock(&file, FlockOperation::NonBlockingLockShared)) {
                // Only a retired lease is ever locked exclusively, or deleted.
                Err(Errno::WOULDBLOCK) => Ok(None),
                locked => locked.and_then(|()| Ok((fstat(&file)?.st_nlink > 0).then_some(Lease(file)))),
            }
        };
        for _ in 0..MAX_ATTEMPTS {
            if let Some(lease) = attempt().context(|| format!("cannot lock {}", escaped(&path)))? {
                return Ok(lease);
            }
        }
        fail!("cannot lock {}: another program holds it", escaped(&path))
    }

    /// Resolves `requirements` with their dependencies, beside what an image has `installed`. Take the lease first.
    pub fn plan_links(
        &self,
        requirements: &[Requirement],
        installed: &[(Package, Mark)],
    ) -> Result<Vec<Linked>> {
        let index = Index::load(&self.shared_folder())?;
        let listed = index.native();
        let of_image = installed.iter().map(|(package, _)| package);
        let offers: Vec<_> = of_image.chain(listed.iter().map(|listed| &listed.package)).collect();
        let is_asked = |package: &Package| requirements.iter().any(|wanted| wanted.name == package.name);
        let staying = installed.iter().filter(|(package, mark)| !mark.dependency && !is_asked(package));
        let staying = staying.map(|(package, mark)| Want::installed(&package.name, mark));
        let wants: Vec<_> = requirements.iter().cloned().map(Want::asked).chain(staying).collect();
        let chosen = resolve(&wants, &offers).map_err(|failure| failure.with_host_command())?;
        let link = |listed: &Listed| {
            let package = &listed.package;
            let earlier = installed.iter().find(|(known, _)| known.name == package.name);
            let mark = Mark::of(&package.name, requirements);
            let needs_mark =
                earlier.map_or(mark != Mark::default(), |(_, known)| is_asked(package) && mark != *known);
            let content = || String::from_utf8_lossy(&stored::to_bytes(&mark)).into_owned();
            Linked {
                name: package.name.to_string(),
                copy: Path::new(MOUNT).join(listed.copy_path()),
                programs: package.installed_programs().map(|(name, path)| (name.into(), path)).collect(),
                mark: needs_mark.then(|| (Mark::file_name(&package.name).into(), content())),
            }
        };
        Ok(chosen.into_iter().filter_map(|at| Some(link(listed[at.checked_sub(installed.len())?]))).collect())
    }
}

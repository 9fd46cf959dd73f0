//! What a run gathers and settles once, before its first attempt to launch.

use std::path::PathBuf;

use aio_launch::mountinfo::MountTable;
use aio_profiles::{Policy, WorkspaceMode};
use aio_sys::{Context, Result, fail};
use rustix::fs::CWD;

use super::Run;
use crate::caller::Caller;
use crate::identity::{Identity, as_owner};
use crate::image::Image;
use crate::packages::Packages;
use crate::paths::real_or_future;
use crate::pending::Session;
use crate::pending::files::remove_tree;
use crate::plan::{Part, Workspace};
use crate::private::PrivatePaths;
use crate::project::Project;
use crate::protected::Protection;
use crate::scratch::Scratch;

/// What the root is made of. Getting it may take a download, so it comes before all else.
pub(crate) struct Supplies {
    pub(super) image: Option<Image>,
    pub(super) packages: Packages,
    pub(super) private: PrivatePaths,
}

/// What is settled before the first attempt to launch.
pub(crate) struct Prepared<'a> {
    /// For a named sandbox, the folder that keeps the layers which a run has in memory.
    pub lasting: Option<PathBuf>,
    pub(super) identity: Identity,
    pub(super) mounts: MountTable,
    pub(super) workspace: Option<Workspace<'a>>,
    pub(super) unmappable: Vec<PathBuf>,
    pub(super) supplies: Supplies,
    /// Where the project is writable on the host, one for each part of the project.
    protections: Vec<Protection<'a>>,
    pub(super) scratch: Option<Scratch<'a>>,
}

impl Prepared<'_> {
    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.workspace.iter().flat_map(|workspace| &workspace.parts)
    }

    /// Call it once the sandbox's mounts are gone.
    pub fn remove_copies(&self, caller: &Caller) -> Result<()> {
        self.parts().filter_map(|part| part.copy.as_ref()).try_for_each(|copy| {
            as_owner(caller, || remove_tree(CWD, copy).context(|| "cannot remove the project's copy"))
        })
    }

    /// For each part of a project in review, the folder that holds its upper layer.
    pub fn slots(&self) -> impl Iterator<Item = &PathBuf> {
        self.parts().filter_map(|part| part.slot.as_ref())
    }

    /// Whether the command's working directory follows the caller's.
    pub fn starts_in_project(&self, policy: &Policy) -> bool {
        let of_image = self.supplies.image.as_ref().and_then(Image::working_directory);
        self.workspace.is_some() && policy.workdir.is_none() && of_image.is_none()
    }

    pub fn has_copies(&self) -> bool {
        self.parts().any(|part| part.copy.is_some())
    }

    /// The protected paths that have appeared on the host since the launch, or since the last call.
    pub fn new_protected(&mut self, caller: &Caller) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        let parts = self.workspace.iter_mut().flat_map(|workspace| &mut workspace.parts);
        // Each scan remembers where the settings led before the run, since the run may have redirected them.
        for (part, protection) in parts.zip(&mut self.protections) {
            let now = protection.scan(caller.state.path())?;
            let created = now.iter().filter(|path| part.protected.binary_search(path).is_err());
            found.extend(created.map(|path| part.host.join(path)));
            part.protected = now;
        }
        Ok(found)
    }
}

impl<'a> Run<'a> {
    /// Unless `really`, nothing is downloaded or written.
    pub(crate) fn gather(&self, really: bool) -> Result<Supplies> {
        let image = Image::open(self.caller, &self.policy.image, really)?;
        // Root's sandbox has no groups and is nobody to the host's files, so it needs no search.
        let needs_search = image.is_none() && !self.caller.is_root && !self.is_bare();
        let private = needs_search.then(|| PrivatePaths::search(self.caller, really)).transpose()?;
        let packages = Packages::gather(self.caller, self.policy, image.as_ref(), really)?;
        Ok(Supplies { image, packages, private: private.unwrap_or_default() })
    }

    pub(crate) fn identity(&self, image: Option<&Image>) -> Result<Identity> {
        let (of_image, groups) =
            image.filter(|_| self.policy.user.is_none()).map_or(Ok(None), Image::user)?.unzip();
        let identity = Identity::new(self.caller, self.policy, self.policy.user.or(of_image))
            .with_groups(groups.unwrap_or_default());
        if self.layer.is_some() && (image.is_none() || (identity.uid, identity.gid) != (0, 0)) {
            fail!("--save-layer needs --image, and root inside as --profile build gives");
        }
        Ok(identity)
    }

    pub(crate) fn prepare(&self, session: Option<&Session>, supplies: Supplies) -> Result<Prepared<'a>> {
        let mode = self.mode();
        let mut workspace = self.project.filter(|_| mode != WorkspaceMode::None).map(|project| Workspace {
            project,
            mode,
            parts: Vec::new(),
        });
        let mut protections = Vec::new();
        if let Some(Workspace { project, parts, .. }) = &mut workspace {
            for (at, host) in project.parts().enumerate() {
                let mut part = Part { host: host.into(), ..Part::default() };
                if let Some(session) = session {
                    (part.pending, part.slot) = (session.layers(at)?, session.slot(at));
                }
                if session.is_none() || self.shares_writable(project) {
                    let mut protection = Protection::new(host, self.policy, &self.caller.home);
                    part.protected = protection.scan(self.caller.state.path())?;
                    protections.push(protection);
                }
                parts.push(part);
            }
        }
        Ok(Prepared {
            lasting: None,
            identity: self.identity(supplies.image.as_ref())?,
            mounts: MountTable::read()?,
            workspace,
            unmappable: Vec::new(),
            supplies,
            protections,
            scratch: None,
        })
    }

    /// Whether a writable mount overlaps the project, whose protected paths must then be found.
    fn shares_writable(&self, project: &Project) -> bool {
        let mut writable =
            self.policy.mounts.iter().filter(|share| share.writable).map(|share| real_or_future(&share.host));
        writable.any(|host| project.parts().any(|part| part.starts_with(&host) || host.starts_with(part)))
    }
}

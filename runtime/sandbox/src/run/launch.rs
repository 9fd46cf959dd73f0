//! The attempts to launch a run: each makes a plan that does without what the last one was refused.

use std::path::Path;

use aio_launch::mountinfo::Entry;
use aio_launch::{Plan, cgroup};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Kind, Result, fail};

use super::{Prepared, Run};
use crate::pending::copy_project;
use crate::plan::{self, Inputs, why_not_a_layer};
use crate::scratch::{self, Scratch};
use crate::{hints, ownership, refusal};

const CGROUP_RECORDS: &str = "cgroups";

impl<'a> Run<'a> {
    pub(super) fn resolve(&self, prepared: &Prepared<'_>, for_display: bool) -> Result<(Plan, Vec<String>)> {
        plan::resolve(&Inputs {
            caller: self.caller,
            policy: self.policy,
            identity: &prepared.identity,
            mounts: &prepared.mounts,
            unmappable: &prepared.unmappable,
            workspace: prepared.workspace.as_ref(),
            image: prepared.supplies.image.as_ref(),
            packages: &prepared.supplies.packages,
            private: &prepared.supplies.private,
            command: self.command,
            always_survey: self.thorough,
            saves_layer: self.layer.is_some(),
            is_bare: self.is_bare(),
            is_named: prepared.lasting.is_some(),
            for_display,
        })
    }

    /// Only trying shows which filesystems can be id-mapped. Each refusal leads to a plan that does without.
    ///
    /// `start` takes a plan and the folder for its cgroup's record.
    pub(crate) fn launch<T>(
        &self,
        prepared: &mut Prepared<'a>,
        mut start: impl FnMut(&Plan, &Path) -> Result<T>,
    ) -> Result<(T, Plan)> {
        let records = self.caller.state.path().join(CGROUP_RECORDS);
        loop {
            self.copy_where_needed(prepared, true)?;
            let (mut plan, warnings) = self.resolve(prepared, false)?;
            self.place_layers(prepared, &mut plan)?;
            if prepared.unmappable.is_empty() {
                warnings.iter().for_each(|warning| (self.warn)(warning));
            }
            if plan.limits.is_empty() {
                cgroup::sweep(&records);
            } else {
                self.caller.state.create(CGROUP_RECORDS)?;
            }
            let error = match start(&plan, &records) {
                Ok(started) => return Ok((started, plan)),
                Err(error) => error,
            };
            if let Some(error) = hints::unmappable_tree(&error, &plan, &prepared.mounts) {
                return Err(error);
            }
            let refusing =
                if let Kind::NoIdMap(path) = &error.kind { prepared.mounts.containing(path) } else { None };
            match refusing
                .map(|mount| mount.point.to_path_buf())
                .filter(|point| !prepared.unmappable.contains(point))
            {
                Some(point) => prepared.unmappable.push(point),
                None if error.kind == Kind::NamespacesRefused => {
                    return Err(refusal::explain(error, &prepared.mounts));
                }
                None => return Err(hints::explain(error, self, &plan, &prepared.mounts)),
            }
        }
    }

    /// Moves the upper layers that `plan` has in memory to the disk, where they must last or do not work there.
    fn place_layers(&self, prepared: &mut Prepared<'a>, plan: &mut Plan) -> Result<()> {
        let state = || prepared.mounts.containing(self.caller.state.path());
        let fits = |mount: Entry<'_>| {
            hints::can_hold_upper(mount.fs_type)
                && prepared.unmappable.iter().all(|point| point != mount.point)
        };
        let id_map = || prepared.identity.as_owner_of((0, self.caller.gid));
        if let Some(folder) = &prepared.lasting {
            plan::make_lasting(plan, self.caller, folder, id_map())?;
        } else if self.layer.is_some() || scratch::is_needed() && state().is_some_and(fits) {
            prepared.scratch = Some(Scratch::adopt(plan, self.caller, id_map())?);
        } else {
            // Without a fit place on disk, layers in memory still serve most work.
            prepared.scratch = None;
        }
        Ok(())
    }

    /// Puts a private copy in the place of each part of the project that cannot be an overlay's layer.
    pub(super) fn copy_where_needed(&self, prepared: &mut Prepared<'_>, really: bool) -> Result<()> {
        let Prepared { mounts, workspace: Some(workspace), unmappable, .. } = prepared else { return Ok(()) };
        let (caller, root) = (self.caller, &workspace.project.stat);
        let refuses = |path: &Path| {
            mounts.containing(path).is_some_and(|mount| unmappable.iter().any(|point| point == mount.point))
        };
        for part in workspace
            .parts
            .iter_mut()
            .filter(|part| part.copy.is_none() && (part.slot.is_some() || !part.pending.is_empty()))
        {
            let (reason, remedy) = match why_not_a_layer(mounts, &part.host) {
                Some(reason) => (reason, String::new()),
                // No copy helps if its place cannot be id-mapped either.
                None if part.slot.is_none() || refuses(caller.state.path()) => continue,
                None if refuses(&part.host) => {
                    ("its filesystem cannot be id-mapped".into(), "run as an ordinary user, or ".into())
                }
                None if !caller.is_root
                    && (root.st_uid, root.st_gid) != (caller.uid, caller.gid)
                    && ownership::is_writable(&part.host) =>
                {
                    (
                        ownership::foreign_owner(root),
                        format!("{}, or ", ownership::own_it(caller, &part.host, root)),
                    )
                }
                None => continue,
            };
            let what = format!("{} cannot be shown copy-on-write: {reason}", escaped(&part.host));
            let Some(slot) = &part.slot else {
                fail!("{what}; apply or discard its pending changes, or use --fresh")
            };
            let copy = part.copy.insert(slot.join(crate::pending::COPY));
            if really {
                let copied =
                    copy_project(&part.host, copy, caller.state.path(), caller.is_root).context(|| what);
                copied.map_err(|error: Error| {
                    error.with_remedy(format!("{remedy}use --workspace write or read"))
                })?;
            }
        }
        Ok(())
    }
}

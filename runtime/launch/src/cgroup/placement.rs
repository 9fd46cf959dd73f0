//! Choosing the parent of the new group in each hierarchy.

use std::path::Path;

use aio_sys::{Context, Errno, Error, Result};
use rustix::process::geteuid;

use super::delegated::{self, Annex};
use super::group::Group;
use super::layout::{Controller, Layout, Version, cannot_limit};
use super::record::{Intent, Record};
use super::systemd;

pub struct Placement {
    pub version: Version,
    pub parent: Group,
    /// Those that the limits need from this hierarchy.
    pub controllers: Vec<Controller>,
    tenure: Tenure,
}

/// On what terms this process uses a parent.
enum Tenure {
    /// It takes children as it is, and others may use it too.
    Shared,
    /// This process is alone in it, and must step aside for the time being.
    Borrowed(Annex),
    /// systemd made it for this process, and removes all of it when the last process has gone.
    Scope(Annex),
}

/// Leaves nothing that would need cleaning up, so that the groups can be recorded afterwards.
pub fn choose(
    layout: &Layout,
    controllers: &[Controller],
    name: &str,
    records: &Path,
) -> Result<Vec<Placement>> {
    let mut hierarchies: Vec<Placement> = Vec::new();
    for &controller in controllers {
        let (version, parent) = layout.own_group(controller).context(|| cannot_limit(&[controller]))?;
        match hierarchies.iter_mut().find(|known| known.parent == parent) {
            Some(known) => known.controllers.push(controller),
            None => {
                let controllers = vec![controller];
                hierarchies.push(Placement { version, parent, controllers, tenure: Tenure::Shared });
            }
        }
    }
    for placement in &mut hierarchies {
        let settled = match placement.version {
            Version::V1 => placement.check_v1(),
            Version::V2 => placement.settle_v2(layout, name, records),
        };
        settled.context(|| cannot_limit(&placement.controllers))?;
    }
    Ok(hierarchies)
}

impl Placement {
    /// On v1 the parent is always the caller's own group, so that the caller's limits still bind.
    fn check_v1(&self) -> Result<()> {
        self.parent.writable().map_err(|errno| match errno {
            Errno::ROFS => delegated::read_only(&self.parent),
            _ => Error::new(format!("on cgroup v1, this user may not create groups in {}", self.parent))
                .with_remedy("run as root, or boot with systemd.unified_cgroup_hierarchy=1 to get cgroup v2"),
        })
    }

    fn settle_v2(&mut self, layout: &Layout, name: &str, records: &Path) -> Result<()> {
        let own = self.parent.clone();
        if own.writable() == Err(Errno::ROFS) {
            return Err(delegated::read_only(&own));
        }
        let managed = layout.systemd_manages_v2();
        // Staying in a unit that is delegated already keeps the sandbox under that unit's limits.
        if (!managed || systemd::has_delegated(&own)) && delegated::can_borrow(&own, &self.controllers) {
            self.tenure = Tenure::Borrowed(Annex::of(&own, name));
            return Ok(());
        }
        if !managed {
            self.parent = delegated::shared_parent(&own, &self.controllers)?;
            return Ok(());
        }
        match systemd::Manager::connect() {
            Ok(manager) => {
                // systemd never notices that a scope is empty if its process died on the way in.
                let unit = format!("{name}.scope");
                let intent = Intent { scope: Some(unit.clone()), ..Intent::default() };
                let record = Record::write(records, &unit, intent)?;
                manager.enter_scope(&unit, &own, &self.controllers).and(record.discard())?;
                self.parent = layout.current_v2()?;
                systemd::check_scope(&self.parent, &unit, &self.controllers)?;
                self.tenure = Tenure::Scope(Annex::of(&self.parent, name));
            }
            // Root can write to any group, which would not make it root's to use.
            Err(error) if geteuid().is_root() => return Err(error),
            Err(_) if delegated::can_borrow(&own, &self.controllers) => {
                self.tenure = Tenure::Borrowed(Annex::of(&own, name));
            }
            Err(error) => self.parent = delegated::shared_parent(&own, &self.controllers).or(Err(error))?,
        }
        Ok(())
    }

    pub fn annex_to_undo(&self) -> Option<Annex> {
        match &self.tenure {
            Tenure::Borrowed(annex) => Some(annex.clone()),
            Tenure::Shared | Tenure::Scope(_) => None,
        }
    }

    /// Makes the parent pass the controllers on to its children.
    pub fn prepare(&self) -> Result<()> {
        let mut controllers = self.controllers.clone();
        if let Tenure::Borrowed(annex) | Tenure::Scope(annex) = &self.tenure {
            annex.enter()?;
            // No one else has this parent, so memory can be measured even when it has no limit.
            if !controllers.contains(&Controller::Memory) && self.parent.offers(Controller::Memory) {
                controllers.push(Controller::Memory);
            }
        }
        match self.version {
            Version::V1 => Ok(()),
            Version::V2 => delegated::pass_on(&self.parent, &controllers),
        }
    }
}

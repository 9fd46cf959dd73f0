//! Changing what a named sandbox's network allows.

use aio_profiles::{Network as Mode, Policy, Port, Rule};
use aio_sys::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Locked;
use super::control::Ask;
use crate::network::sets::Sets;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reach {
    pub rules: Vec<Rule>,
    pub host_ports: Vec<Port>,
}

impl Reach {
    pub(super) fn put_in(&self, policy: &mut Policy) {
        (policy.allow, policy.host_ports) = (self.rules.clone(), self.host_ports.clone());
    }

    /// Repeats what the user has allowed and denied since, which has made `old` of `policy`'s.
    pub(super) fn carry_over(&mut self, old: &Self, policy: &Policy) {
        fn repeat<T: Clone + PartialEq>(list: &mut Vec<T>, before: &[T], after: &[T]) {
            list.retain(|item| after.contains(item) || !before.contains(item));
            let added = after.iter().filter(|item| !before.contains(item) && !list.contains(item));
            list.extend(Vec::from_iter(added.cloned()));
        }
        repeat(&mut self.rules, &policy.allow, &old.rules);
        repeat(&mut self.host_ports, &policy.host_ports, &old.host_ports);
    }
}

impl Locked<'_> {
    /// It holds from now on, and at later starts. `policy` is that of the sandbox's first start.
    pub fn set_reach(&self, policy: &Policy, reach: Reach) -> Result<()> {
        if policy.net != Mode::Restricted && !reach.rules.is_empty() {
            let error =
                format!("the sandbox {} has no allow-list, as its network is {}", self.name, policy.net);
            return Err(Error::new(error)
                .with_remedy("a sandbox gets one if it is first started with --allow or --net restricted"));
        }
        let mut settings = self.settings()?;
        let before = std::mem::replace(&mut settings.reach, reach.clone());
        // A set is read where it is added. One that cannot be read now must not keep a rule from being taken off.
        let new = Vec::from_iter(reach.rules.iter().filter(|rule| !before.rules.contains(rule)).cloned());
        let added = Sets::new(self.caller, policy).expand(&new)?;
        let published = policy.publish.iter().filter(|_| !settings.is_fork).map(|publish| publish.port);
        added.check(&reach.host_ports, &Vec::from_iter(published))?;
        settings.write(&self.folder)?;
        let told = match self.is_running()? {
            true => self.connect().and_then(|control| control.order(&Ask::Reach { reach, added })),
            false => Ok(()),
        };
        told.or_else(|error| {
            settings.reach = before;
            settings.write(&self.folder).and(Err(error))
        })
    }
}

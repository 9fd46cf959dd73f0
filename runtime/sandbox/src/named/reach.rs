//! Changing what a named sandbox's network allows.

use aio_profiles::{Network as Mode, Policy, Port, Rule};
use aio_sys::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Locked;
use super::control::Ask;
use crate::network::Network;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reach {
    pub rules: Vec<Rule>,
    pub host_ports: Vec<Port>,
}

impl Reach {
    pub(super) fn put_in(&self, policy: &mut Policy) {
        (policy.allow, policy.host_ports) = (self.rules.clone(), self.host_ports.clone());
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
        Network::expand(self.caller, policy, &reach.rules)?;
        let tell = |reach: &Reach| match self.is_running()? {
            true => self.connect()?.order(&Ask::Reach(reach.clone())),
            false => Ok(()),
        };
        let before = std::mem::replace(&mut settings.reach, reach);
        tell(&settings.reach).and_then(|()| settings.write(&self.folder)).inspect_err(|_| drop(tell(&before)))
    }
}

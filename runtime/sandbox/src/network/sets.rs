//! Turns rules into the gateway's allow-list: each `@NAME` becomes the hosts that it stands for.

use std::collections::BTreeMap;

use aio_net::{AllowList, Entry};
use aio_profiles::{Pattern, Policy, Profile, Rule};
use aio_sys::{Error, Result};

use super::clients::{Client, HostFiles};
use crate::caller::Caller;

pub struct Sets {
    caller: Caller,
    own: BTreeMap<String, Vec<Pattern>>,
}

impl Sets {
    pub fn new(caller: &Caller, policy: &Policy) -> Self {
        Self { caller: caller.clone(), own: policy.sets.clone() }
    }

    pub fn expand(&self, rules: &[Rule]) -> Result<AllowList> {
        let mut entries = Vec::new();
        for rule in rules {
            let (fixed, configured) = match rule {
                Rule::One(pattern) => (vec![pattern.clone()], Vec::new()),
                Rule::Set(name) => self.members(name)?,
            };
            let entry =
                |is_configured| move |pattern| Entry { pattern, rule: rule.to_string(), is_configured };
            entries
                .extend(fixed.into_iter().map(entry(false)).chain(configured.into_iter().map(entry(true))));
        }
        Ok(AllowList(entries))
    }

    /// Those from a profile, and those from the configuration of the host's client.
    fn members(&self, name: &str) -> Result<(Vec<Pattern>, Vec<Pattern>)> {
        if let Some(own) = self.own.get(name) {
            return Ok((own.clone(), Vec::new()));
        }
        let mut built_in = Profile::built_in_sets()?;
        let Some(defaults) = built_in.remove(name) else {
            let known: Vec<_> =
                built_in.keys().chain(self.own.keys()).map(|name| format!("@{name}")).collect();
            return Err(Error::new(format!("--allow @{name}: there is no such set"))
                .with_remedy(format!("the sets are {}", known.join(", "))));
        };
        let client = Client::read(name, &HostFiles::new(&self.caller))?.unwrap_or_default();
        Ok(client.members(defaults))
    }
}

//! A sandbox's network, from its policy to the gateway that serves it.

pub(crate) mod clients;
pub(crate) mod sets;

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use aio_net::pasta::{self, Pasta};
pub use aio_net::{AllowList, Cursor, Denial, Published};
use aio_net::{Gateway, Journal, Listener, Settings};
use aio_profiles::{Network as Mode, Policy};
pub use aio_profiles::{Port, Rule};
use aio_sys::{Context, Error, Result};

use self::sets::Sets;
use crate::caller::Caller;

/// Dropping it closes the network.
///
/// From the launch on, the process has other threads: it may start programs, and must not fork otherwise. The
/// gateway starts and reaps short-lived children of its own.
#[derive(Default)]
pub struct Network(Option<Box<Served>>);

struct Served {
    settings: Settings,
    pasta: Option<PathBuf>,
    running: RefCell<(Option<Gateway>, Option<Pasta>)>,
}

/// Whether anything outside has a part in the sandbox's network namespace.
pub(crate) fn is_served(policy: &Policy) -> bool {
    match policy.net {
        Mode::None => !policy.publish.is_empty() || !policy.host_ports.is_empty(),
        Mode::Restricted | Mode::Bridge => true,
        Mode::Host => false,
    }
}

impl Network {
    /// Resolves the sets and takes the published ports. It starts no thread. `log` takes JSON Lines.
    pub fn prepare(caller: &Caller, policy: &Policy, log: Option<File>) -> Result<Self> {
        if let Some(port) = policy.publish.first().filter(|_| policy.net == Mode::Host) {
            let error =
                format!("cannot publish port {}: with --net host it is the host's already", port.port);
            return Err(Error::new(error).with_remedy("drop one of the two"));
        }
        if !is_served(policy) {
            return Ok(Self::default());
        }
        let sets = Sets::new(caller, policy);
        let settings = Settings {
            rules: (policy.net == Mode::Restricted).then(|| sets.expand(&policy.allow)).transpose()?,
            host_ports: policy.host_ports.clone(),
            published: policy.publish.iter().copied().map(Listener::publish).collect::<Result<_>>()?,
            journal: Arc::new(Journal::new(log)),
        };
        let pasta = (policy.net == Mode::Bridge).then(pasta::find).transpose()?;
        Ok(Self(Some(Box::new(Served { settings, pasta, running: RefCell::default() }))))
    }

    /// What `rules` stand for with this policy's sets. It changes nothing.
    pub fn expand(caller: &Caller, policy: &Policy, rules: &[Rule]) -> Result<Vec<Rule>> {
        let entries = Sets::new(caller, policy).expand(rules)?.0;
        Ok(entries.into_iter().map(|entry| Rule::One(entry.pattern)).collect())
    }

    /// For [`Handles::connect`](aio_launch::Handles::connect). The launching thread must outlive the sandbox.
    pub fn connector(&self) -> Option<impl Fn(OwnedFd) -> Result<()>> {
        self.0.as_deref().map(|served| |namespace| served.connect(namespace))
    }

    /// Undoes the connector's work, and keeps the published ports and the denials for another launch.
    pub fn disconnect(&self) {
        self.0.iter().for_each(|served| drop(served.running.take()));
    }

    /// Keeps those of the present rules that are among `rules`, takes on `added`, and cuts the connections that are no
    /// longer allowed. An error changes nothing.
    pub(crate) fn change(&mut self, rules: &[Rule], added: AllowList, host_ports: &[Port]) -> Result<()> {
        let Some(served) = &mut self.0 else {
            return Err(Error::new("the sandbox's network has no gateway")
                .with_remedy("start it with --allow-host-port or --net restricted"));
        };
        let (mut list, kept) =
            (served.settings.rules.clone(), Vec::from_iter(rules.iter().map(Rule::to_string)));
        if let Some(AllowList(entries)) = &mut list {
            entries.retain(|entry| kept.contains(&entry.rule));
            entries.extend(added.0);
        }
        if let (Some(gateway), _) = served.running.get_mut() {
            gateway.change(list.clone().unwrap_or_default(), host_ports)?;
        }
        (served.settings.rules, served.settings.host_ports) = (list, host_ports.into());
        Ok(())
    }

    /// Each of the latest denials after `cursor` once, and the cursor for the next call. The first is 0.
    pub fn denials_since(&self, cursor: Cursor) -> (Vec<Denial>, Cursor) {
        self.0.as_ref().map(|served| served.settings.journal.denials_since(cursor)).unwrap_or_default()
    }

    /// A line for the user on each port that `policy` has left to the host to choose.
    pub fn chosen_ports(&self, policy: &Policy) -> impl Iterator<Item = String> {
        let chosen = policy.publish.iter().zip(self.published()).filter(|(asked, _)| asked.host.port() == 0);
        chosen.map(|(_, port)| format!("port {} is published at {}", port.port, port.host))
    }

    /// With the ports that the host has given.
    pub fn published(&self) -> Vec<Published> {
        self.0.iter().flat_map(|served| &served.settings.published).filter_map(Listener::published).collect()
    }
}

impl Served {
    fn connect(&self, namespace: OwnedFd) -> Result<()> {
        let start_pasta = |program: &PathBuf| {
            Pasta::start(program, namespace.try_clone().context(|| "cannot duplicate the network namespace")?)
        };
        let pasta = self.pasta.as_ref().map(start_pasta).transpose()?;
        self.running.replace((Some(Gateway::start(namespace, self.settings.clone())?), pasta));
        Ok(())
    }
}

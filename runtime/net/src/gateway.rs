//! The gateway's life, the changes of its rules, and what its threads share.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use aio_profiles::Port;
use aio_sys::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::address::loopbacks;
use crate::connection::{Basis, Open};
use crate::doors::{Listener, Way};
use crate::intercept::Attempt;
use crate::journal::{Denial, Journal, Record};
use crate::names::Names;
use crate::namespace::Namespace;
use crate::proxy::Proxies;
use crate::rules::{AllowList, Mirror};
use crate::threads::{self, Quota, Tally};
use crate::watch::Watch;
use crate::{lock, relay};

const MAX_CONNECTIONS: u64 = 4096;
const MAX_LOOKUPS: usize = 256;
/// Descriptors for all but the two of each connection.
const RESERVED_FILES: u64 = 256;

#[derive(Clone)]
pub struct Settings {
    /// `None` leaves the namespace's routes and name server alone.
    pub rules: Option<AllowList>,
    pub host_ports: Vec<Port>,
    pub published: Vec<Listener>,
    pub journal: Arc<Journal>,
}

/// Dropping it delivers what the sandbox has already sent, and ends every connection.
pub struct Gateway {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

pub(crate) struct Shared {
    pub namespace: Namespace,
    pub is_restricted: bool,
    pub has_ipv6: bool,
    pub proxies: Proxies,
    pub journal: Arc<Journal>,
    pub names: Mutex<Names>,
    /// Those that have a thread, each with its line of the log while it is being dialled.
    pub attempts: Mutex<HashMap<Attempt, Option<Record>>>,
    pub connections: Quota,
    pub lookups: Quota,
    /// The connections that may hold bytes from the sandbox. One that is still being dialled holds none.
    pub carrying: Tally,
    /// Readable from the moment that the gateway closes.
    pub closing: OwnedFd,
    /// Readable when the listeners have changed.
    pub changed: OwnedFd,
    rules: Mutex<Arc<AllowList>>,
    pub listeners: Mutex<Vec<Listener>>,
    open: Mutex<HashMap<RawFd, Arc<Open>>>,
}

impl Gateway {
    /// Serves the sandbox whose network namespace is `network`. Call it after the sandbox has been forked, which
    /// must inherit neither the proxy's credentials nor the raised limit on descriptors.
    pub fn start(network: OwnedFd, settings: Settings) -> Result<Self> {
        let cannot = || "cannot start the network's gateway";
        let namespace = Namespace::new(network).context(cannot)?;
        let is_restricted = settings.rules.is_some();
        let (watch, proxies) = match is_restricted {
            true => (Watch::install(&namespace)?, Proxies::from_variables(|name| std::env::var(name).ok())?),
            false => Default::default(),
        };
        let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).context(cannot);
        let shared = Arc::new(Shared {
            namespace,
            is_restricted,
            has_ipv6: watch.has_ipv6,
            proxies,
            journal: settings.journal,
            names: Mutex::default(),
            attempts: Mutex::default(),
            connections: Quota::new(make_room_for_connections()),
            lookups: Quota::new(MAX_LOOKUPS),
            carrying: Tally::default(),
            closing: event()?,
            changed: event()?,
            rules: Mutex::default(),
            listeners: Mutex::new(settings.published),
            open: Mutex::default(),
        });
        let mut gateway = Self { shared: shared.clone(), thread: None };
        gateway.change(settings.rules.unwrap_or_default(), &settings.host_ports)?;
        // Signals are the supervisor's. The threads inherit this mask, which also keeps SIGPIPE from them.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).context(cannot)?;
        let spawned = threads::start(move || watch.serve(&shared));
        gateway.thread = Some(mask.thread_set_mask().context(cannot).and(spawned.context(cannot))?);
        Ok(gateway)
    }

    /// Cuts the connections that are no longer allowed. After an error, nothing has changed.
    pub fn change(&mut self, rules: AllowList, host_ports: &[Port]) -> Result<()> {
        let shared = &self.shared;
        let of_port = |port: &Port| Mirror {
            addresses: loopbacks(port.0).into(),
            rule: format!("--allow-host-port {port}"),
        };
        let old = lock(&shared.listeners).clone();
        let mut new: Vec<_> = old.iter().filter(|listener| listener.published().is_some()).cloned().collect();
        let published: Vec<_> = new.iter().filter_map(|listener| Some(listener.published()?.port)).collect();
        rules.check(host_ports, &published)?;
        for mirror in host_ports.iter().map(of_port).chain(rules.mirrors()) {
            for &address in &mirror.addresses {
                let is_it =
                    |listener: &&Listener| listener.published().is_none() && listener.address == address;
                if new.iter().any(|listener| is_it(&listener)) {
                    continue;
                }
                let mut listener = old.iter().find(is_it).cloned();
                match &mut listener {
                    Some(kept) => kept.way = Way::Out(mirror.clone()),
                    None => listener = Listener::mirror(&shared.namespace, address, &mirror)?,
                }
                new.extend(listener);
            }
        }
        let is_kept =
            |old: &Listener| new.iter().any(|new| new.as_fd().as_raw_fd() == old.as_fd().as_raw_fd());
        old.iter().filter(|old| !is_kept(old)).for_each(Listener::close);
        *lock(&shared.listeners) = new;
        *lock(&shared.rules) = Arc::new(rules);
        if self.thread.is_some() {
            signal(&shared.changed);
        }
        lock(&shared.open).values().filter(|open| !shared.allows(open)).for_each(|open| open.cut());
        Ok(())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        signal(&self.shared.closing);
        self.thread.take().map(JoinHandle::join);
        self.shared.carrying.await_none(relay::LAST_WORDS + Duration::from_secs(1));
        lock(&self.shared.open).values().for_each(|open| open.cut());
        // A lookup that hangs keeps what is shared alive, which must not keep a port.
        lock(&self.shared.listeners).clear();
        for record in lock(&self.shared.attempts).values_mut().filter_map(Option::take) {
            self.shared.journal.write(record.failed("the network closed before it was connected"));
        }
        self.shared.journal.flush();
    }
}

fn signal(event: &OwnedFd) {
    let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
}

/// Raises the limit on descriptors. Returns how many connections fit.
fn make_room_for_connections() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = if raised.is_ok() { maximum } else { current }.unwrap_or(u64::MAX);
    (files.saturating_sub(RESERVED_FILES).max(files / 2) / 2).min(MAX_CONNECTIONS) as usize
}

impl Shared {
    pub fn rules(&self) -> Arc<AllowList> {
        lock(&self.rules).clone()
    }

    pub fn too_many(&self, destination: String) -> Denial {
        let reason = format!(
            "the gateway has no room for it, and carries at most {} connections",
            self.connections.limit
        );
        Denial::new(destination, reason, None)
    }

    /// Runs `relay` where a change of the rules can cut it.
    pub fn while_open(&self, open: &Arc<Open>, relay: impl FnOnce()) {
        let key = open.inside.as_raw_fd();
        lock(&self.open).insert(key, open.clone());
        // The rules may have changed while it was dialled.
        if self.allows(open) {
            relay()
        } else {
            open.cut()
        }
        lock(&self.open).remove(&key);
    }

    fn allows(&self, open: &Open) -> bool {
        let is_at =
            |listener: &Listener, address| listener.published().is_none() && listener.address == address;
        match open.basis {
            Basis::Mirror(address) => lock(&self.listeners).iter().any(|listener| is_at(listener, address)),
            _ => open.is_allowed_by(&self.rules()),
        }
    }
}

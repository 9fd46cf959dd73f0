//! One connection out of the sandbox, from its SYN to its end.

use std::ffi::OsStr;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aio_profiles::HostName;
use aio_sys::text::escaped;
use rustix::net::sockopt::set_socket_keepalive;

use crate::address::{Class, class_of};
use crate::forward::{Censor, Requests};
use crate::gateway::Shared;
use crate::hello::{Gate, Opening};
use crate::intercept::{Attempt, Tap};
use crate::journal::{Denial, Kind, Record};
use crate::relay::{self, Filter, Flow};
use crate::resolver::Name;
use crate::rules::{AllowList, Answer, Entry};
use crate::{dial, lock};

/// How long a name's addresses serve its connections.
const MAX_AGE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Host {
    Name(HostName),
    Address(IpAddr),
}

#[derive(Clone)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

/// A connection that is being relayed.
pub struct Open {
    pub inside: OwnedFd,
    pub outside: OwnedFd,
    pub basis: Basis,
}

/// What a connection was allowed on. It lasts only as long as that does.
pub enum Basis {
    Rules {
        target: Target,
        answer: Option<Answer>,
        server_name: OnceLock<HostName>,
    },
    /// The address of its listener in the sandbox.
    Mirror(SocketAddr),
    /// The port in the sandbox.
    Published(u16),
}

struct Upstream {
    socket: OwnedFd,
    answer: Option<Answer>,
    /// For a proxy that forwards requests.
    filters: Option<(Requests, Option<Censor>)>,
}

impl Target {
    pub(crate) fn of(shared: &Shared, destination: SocketAddr) -> (Self, Option<Arc<Name>>) {
        let address = destination.ip().to_canonical();
        let name = lock(&shared.names).at(address);
        let host = name.as_ref().map_or(Host::Address(address), |name| Host::Name(name.text.clone()));
        (Self { host, port: destination.port() }, name)
    }

    fn rule_in<'a>(&self, rules: &'a AllowList) -> Option<&'a Entry> {
        match &self.host {
            Host::Name(name) => rules.for_name(name, self.port),
            Host::Address(address) => rules.for_address((*address, self.port).into()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(f, "{name}:{}", self.port),
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
        }
    }
}

impl Open {
    pub fn is_allowed_by(&self, rules: &AllowList) -> bool {
        let Basis::Rules { target, answer, server_name } = &self.basis else { return true };
        let is_admitted = match (&target.host, answer) {
            (Host::Name(name), Some(answer)) => rules.admits(name, target.port, answer),
            _ => target.rule_in(rules).is_some(),
        };
        is_admitted && server_name.get().is_none_or(|name| rules.for_name(name, target.port).is_some())
    }

    pub fn cut(&self) {
        [self.inside.as_fd(), self.outside.as_fd()].into_iter().for_each(relay::reset);
    }

    pub fn relay<'a>(
        self: &'a Arc<Self>,
        shared: &'a Shared,
        outward: Option<&'a mut dyn Filter>,
        inward: Option<&'a mut dyn Filter>,
    ) {
        // The client's own setting does not reach the far side.
        let _ = set_socket_keepalive(&self.outside, true);
        let (inside, outside) = (self.inside.as_fd(), self.outside.as_fd());
        shared.while_open(self, || {
            let flows = (Flow::new(inside, outside, outward), Flow::new(outside, inside, inward));
            if relay::run(flows.0, flows.1, shared.closing.as_fd()) {
                let (kind, destination) = match &self.basis {
                    Basis::Rules { target, .. } => (Kind::Tcp, target.to_string()),
                    Basis::Mirror(address) => (Kind::HostPort, address.to_string()),
                    Basis::Published(port) => (Kind::Published, format!("sandbox:{port}")),
                };
                let reason =
                    "the connection was cut, as its last bytes were not taken after the sandbox's end";
                shared.journal.deny(kind, Denial::new(destination, reason, None));
            }
        });
    }
}

/// Judges a SYN, and never waits. What is allowed goes on in a thread of its own.
pub fn begin(shared: &Arc<Shared>, tap: &Arc<Tap>, attempt: Attempt) {
    let (target, name) = Target::of(shared, attempt.destination);
    let destination = target.to_string();
    let denial = match target.rule_in(&shared.rules()) {
        None => Denial::unlisted(destination),
        Some(_) if lock(&shared.attempts).contains_key(&attempt) => return,
        Some(entry) => {
            let (record, tap) = (Record::allowed(Kind::Tcp, destination.clone(), &entry.rule), tap.clone());
            let own = shared.clone();
            lock(&shared.attempts).insert(attempt, Some(record.clone()));
            let job = move || {
                if serve(&own, &attempt, target, name.as_deref(), record).is_none() {
                    tap.refuse(&attempt);
                }
                lock(&own.attempts).remove(&attempt);
            };
            if shared.connections.spawn(job) {
                return;
            }
            lock(&shared.attempts).remove(&attempt);
            shared.too_many(destination)
        }
    };
    shared.journal.deny(Kind::Tcp, denial);
    tap.refuse(&attempt);
}

/// `None` if the client is still waiting.
fn serve(
    shared: &Shared,
    attempt: &Attempt,
    target: Target,
    name: Option<&Name>,
    record: Record,
) -> Option<()> {
    let reached = reach(shared, &target, name, record);
    lock(&shared.attempts).insert(*attempt, None);
    let Upstream { socket: outside, answer, filters } = reached?;
    let (_ticket, destination) = (shared.carrying.add(), target.to_string());
    let inside = attempt.accept(&shared.namespace).ok()?;
    let basis = Basis::Rules { target, answer, server_name: OnceLock::new() };
    let open = Arc::new(Open { inside, outside, basis });
    match filters {
        Some((mut requests, mut censor)) => {
            open.relay(shared, Some(&mut requests), censor.as_mut().map(|censor| censor as _));
            if requests.has_refused {
                let reason = "the host's proxy takes only ordinary HTTP requests for that host on this port";
                shared.journal.deny(Kind::Tcp, Denial::new(destination, reason, None));
            }
        }
        // An address that is allowed is so under any name.
        None if name.is_none() => open.relay(shared, None, None),
        None => open.relay(shared, Some(&mut Gate::new(|opening| judge_hello(shared, &open, opening))), None),
    }
    Some(())
}

/// Dials, and logs how that went.
fn reach(shared: &Shared, target: &Target, name: Option<&Name>, mut record: Record) -> Option<Upstream> {
    let is_near = matches!(target.host, Host::Address(address) if class_of(address) != Class::Public);
    let reached = if let Some(proxy) = shared.proxies.choose(target).filter(|_| !is_near) {
        record.proxied = true;
        let tunnel = proxy.open(target).map_err(|error| {
            let reason = format!("the host's proxy failed: {error}");
            shared.journal.remember(Denial::new(target.to_string(), &reason, None));
            reason
        });
        tunnel.map(|tunnel| {
            let host = target.to_string().trim_end_matches(":80").to_owned();
            let filters = || (Requests::new(host, proxy.token()), proxy.token().as_deref().map(Censor::new));
            (
                Upstream { socket: tunnel.socket, answer: None, filters: tunnel.forwards.then(filters) },
                tunnel.proxy,
            )
        })
    } else {
        match name.map_or(Ok(Vec::new()), |name| name.resolve(MAX_AGE)) {
            Ok(answers) => dial_directly(target, &admitted(shared, target, answers)?),
            Err(failure) => Err(failure.text().into()),
        }
    };
    match reached {
        Ok((upstream, address)) => {
            record.address = Some(address);
            shared.journal.write(record);
            Some(upstream)
        }
        Err(error) => {
            shared.journal.write(record.failed(error));
            None
        }
    }
}

/// Those of a name's addresses that may be dialled. If there is none, it is a denial.
fn admitted(shared: &Shared, target: &Target, mut answers: Vec<Answer>) -> Option<Vec<Answer>> {
    let (Host::Name(name), Some(&first)) = (&target.host, answers.first()) else { return Some(answers) };
    let rules = shared.rules();
    answers.retain(|answer| rules.admits(name, target.port, answer));
    if answers.is_empty() {
        let reason = format!("it resolves to {}, which is not a public address", first.address);
        let rule = SocketAddr::new(first.address, target.port).to_string();
        shared.journal.deny(Kind::Tcp, Denial::new(target.to_string(), reason, Some(rule)));
        return None;
    }
    Some(answers)
}

fn dial_directly(target: &Target, answers: &[Answer]) -> Result<(Upstream, SocketAddr), String> {
    let addresses: Vec<SocketAddr> = match target.host {
        Host::Address(address) => vec![(address, target.port).into()],
        Host::Name(_) => answers.iter().map(|answer| (answer.address, target.port).into()).collect(),
    };
    let (socket, address) =
        dial::first_of(&addresses, dial::host_socket).map_err(|errno| errno.to_string())?;
    let answer = answers.iter().find(|answer| answer.address == address.ip()).copied();
    Ok((Upstream { socket, answer, filters: None }, address))
}

/// One address can serve many names, and TLS chooses among them.
fn judge_hello(shared: &Shared, open: &Open, opening: Opening) -> bool {
    let Basis::Rules { target, server_name, .. } = &open.basis else { return true };
    let denial = match opening {
        Opening::NotTls | Opening::Hello(None) => return true,
        Opening::Hello(Some(bytes)) => {
            let reason = format!("TLS asked for it on a connection to {target}");
            match str::from_utf8(&bytes).ok().and_then(|text| text.parse().ok()) {
                Some(name) => {
                    // Recorded first, so that a change of the rules meanwhile finds it.
                    let name = server_name.get_or_init(|| name);
                    if shared.rules().for_name(name, target.port).is_some() {
                        return true;
                    }
                    let destination = format!("{name}:{}", target.port);
                    Denial::new(destination.clone(), reason, Some(destination))
                }
                None => Denial::new(
                    escaped(OsStr::from_bytes(&bytes[..bytes.len().min(255)])).to_string(),
                    reason,
                    None,
                ),
            }
        }
        Opening::Incomplete | Opening::Malformed => {
            Denial::new(target.to_string(), "the TLS hello is malformed, so its server name is unknown", None)
        }
    };
    shared.journal.deny(Kind::Tls, denial);
    false
}

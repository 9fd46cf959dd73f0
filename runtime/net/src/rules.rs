//! The allow-list, and what it says of a name or an address. Nothing here touches the network.

use std::net::SocketAddr;

use aio_profiles::{HostName, Hosts, Pattern, Port, Ports};
use aio_sys::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::address::{Class, loopbacks};

/// A rule for the loopback takes a listener for each port.
const MAX_MIRRORED_SPAN: u16 = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AllowList(pub Vec<Entry>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub pattern: Pattern,
    /// The rule as the user gave it, which may be a set.
    pub rule: String,
    /// The user's own package manager uses this host, wherever it is.
    pub is_configured: bool,
}

/// One of the addresses that a name has.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub address: std::net::IpAddr,
    pub class: Class,
    /// It is from the host's `/etc/hosts`, which no stranger writes.
    pub is_pinned: bool,
}

/// A port of the host's loopback that appears on the sandbox's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mirror {
    /// The same inside and outside. Any that answers will do.
    pub addresses: Vec<SocketAddr>,
    pub rule: String,
}

/// Whether it is one host, and that is the loopback.
fn is_loopback(hosts: &Hosts) -> bool {
    match hosts {
        Hosts::Name(name) => &**name == "localhost",
        Hosts::Range(range) => range.addr().is_loopback() && range.addr() == range.broadcast(),
        Hosts::Below(_) => false,
    }
}

impl Entry {
    fn covers(&self, name: &HostName) -> bool {
        match &self.pattern.hosts {
            Hosts::Name(own) => own == name,
            Hosts::Below(parent) => name.is_below(parent),
            Hosts::Range(_) => false,
        }
    }
}

impl AllowList {
    fn on_port(&self, port: u16) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.pattern.ports.contains(port))
    }

    pub(crate) fn for_lookup(&self, name: &HostName) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.covers(name))
    }

    pub(crate) fn for_name(&self, name: &HostName, port: u16) -> Option<&Entry> {
        self.on_port(port).find(|entry| entry.covers(name))
    }

    pub(crate) fn for_address(&self, address: SocketAddr) -> Option<&Entry> {
        self.on_port(address.port()).find(
            |entry| matches!(&entry.pattern.hosts, Hosts::Range(range) if range.contains(&address.ip())),
        )
    }

    /// Whether a connection to `name` may go to this one of its addresses.
    pub(crate) fn admits(&self, name: &HostName, port: u16, answer: &Answer) -> bool {
        let vouches = |entry: &Entry| {
            let is_exact = matches!(entry.pattern.hosts, Hosts::Name(_));
            match answer.class {
                Class::Public => true,
                Class::Private => is_exact && (answer.is_pinned || entry.is_configured),
                Class::Special => false,
            }
        };
        let is_listed = self.for_address((answer.address, port).into()).is_some();
        self.on_port(port).any(|entry| entry.covers(name) && (is_listed || vouches(entry)))
    }

    /// Fails where a rule or one of `host_ports` cannot have its place on the sandbox's loopback.
    pub fn check(&self, host_ports: &[Port], published: &[u16]) -> Result<()> {
        for Entry { pattern: Pattern { hosts, ports }, rule, .. } in &self.0 {
            if is_loopback(hosts)
                && matches!(ports, Ports::Span(first, last) if last - first >= MAX_MIRRORED_SPAN)
            {
                let error =
                    format!("--allow {rule}: a rule shows at most {MAX_MIRRORED_SPAN} of the host's ports");
                return Err(Error::new(error).with_remedy("name those that are needed"));
            }
        }
        let mirrored = self.mirrors().into_iter().map(|mirror| mirror.addresses[0].port());
        match host_ports.iter().map(|port| port.0).chain(mirrored).find(|port| published.contains(port)) {
            Some(port) => Err(Error::new(format!(
                "the sandbox's port {port} cannot both be published and lead to the host"
            ))
            .with_remedy("publish another port")),
            None => Ok(()),
        }
    }

    /// The sandbox has a loopback of its own, so a rule for the host's takes a listener there.
    pub(crate) fn mirrors(&self) -> Vec<Mirror> {
        let mut mirrors = Vec::new();
        for Entry { pattern, rule, .. } in self.0.iter().filter(|entry| is_loopback(&entry.pattern.hosts)) {
            let ports = match pattern.ports {
                Ports::Web => vec![80, 443],
                Ports::Span(first, last) => (first..=last).collect(),
            };
            for port in ports {
                let addresses = match &pattern.hosts {
                    Hosts::Range(range) => vec![(range.addr(), port).into()],
                    _ => loopbacks(port).into(),
                };
                mirrors.push(Mirror { addresses, rule: rule.clone() });
            }
        }
        mirrors
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::class_of;

    /// A rule that starts with `!` is from a package manager's configuration.
    fn list(rules: &str) -> AllowList {
        let entry = |rule: &str| Entry {
            pattern: rule.trim_start_matches('!').parse().unwrap(),
            rule: rule.into(),
            is_configured: rule.starts_with('!'),
        };
        AllowList(rules.split_whitespace().map(entry).collect())
    }

    #[test]
    fn a_name_matches_whole_labels_and_its_own_ports() {
        let rules = list("a.test *.b.test:22");
        let allows = |name: &str, port| rules.for_name(&name.parse().unwrap(), port).is_some();
        assert!(allows("a.test", 80) && allows("A.test.", 443) && allows("x.y.b.test", 22));
        for (name, port) in [
            ("a.test", 22),
            ("xa.test", 80),
            ("x.a.test", 80),
            ("a.test.x", 80),
            ("b.test", 22),
            ("xb.test", 22),
        ] {
            assert!(!allows(name, port), "{name}:{port}");
        }
    }

    #[test]
    fn an_inner_answer_needs_a_rule_or_the_users_own_word() {
        for (rules, address, is_pinned, expected) in [
            ("x.a.test", "8.8.8.8", false, true),
            ("x.a.test", "10.0.0.1", false, false),
            ("x.a.test", "10.0.0.1", true, true),
            ("*.a.test", "10.0.0.1", true, false),
            ("!x.a.test", "127.0.0.1", false, true),
            ("!x.a.test:22 x.a.test", "127.0.0.1", false, false),
            ("!x.a.test", "169.254.169.254", true, false),
            ("*.a.test 10.0.0.0/8", "10.0.0.1", false, true),
            ("*.a.test 10.0.0.0/8:22", "10.0.0.1", false, false),
            ("10.0.0.0/8", "10.0.0.1", false, false),
            ("", "8.8.8.8", false, false),
        ] {
            let address = address.parse().unwrap();
            let answer = Answer { address, class: class_of(address), is_pinned };
            let admits = list(rules).admits(&"x.a.test".parse().unwrap(), 443, &answer);
            assert_eq!(admits, expected, "{rules}: {answer:?}");
        }
    }
}

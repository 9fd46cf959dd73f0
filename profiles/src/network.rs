//! The values of the network's settings: rules of the allow-list, and ports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::str::FromStr;

use ipnet::IpNet;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// One `--allow`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// `@NAME`.
    Set(String),
    One(Pattern),
}

/// `HOST[:PORTS]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub hosts: Hosts,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hosts {
    Name(HostName),
    /// `*.NAME`: at any depth, and not the name itself.
    Below(HostName),
    /// One address is a range of one.
    Range(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ports {
    /// 80 and 443.
    Web,
    /// The first and the last.
    Span(u16, u16),
}

/// In lower case, without a final dot, safe to print, and never a spelling of an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(String);

/// A TCP port other than 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Port(pub u16);

/// `[[ADDRESS:]HOST_PORT:]PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    /// Port 0 stands for any that is free.
    pub host: SocketAddr,
    pub port: u16,
}

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // The C library reads 2130706433, 127.1 and 0x7f000001 as addresses.
        let is_number = |label: &str| match label.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => label.bytes().all(|byte| byte.is_ascii_digit()),
        };
        if !name.is_ascii() {
            Err("write an international name in its ASCII form, which starts with xn--".into())
        } else if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) {
            Err("expected a name such as example.com or *.example.com, an IP address, or a range".into())
        } else if name.rsplit('.').next().is_some_and(is_number) {
            Err("expected an IPv4 address as four decimal numbers from 0 to 255".into())
        } else {
            Ok(Self(name))
        }
    }
}

impl Deref for HostName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl HostName {
    pub fn is_below(&self, parent: &str) -> bool {
        self.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Range(address.to_canonical().into()));
        }
        match text.split_once('/') {
            Some((address, bits)) => {
                let range = address.parse().ok().zip(bits.parse().ok());
                match range.and_then(|(address, bits)| IpNet::new(address, bits).ok()) {
                    Some(range) if range == range.trunc() => Ok(Self::Range(canonical(range))),
                    Some(range) => {
                        Err(format!("the range has bits set past its length; write {}", range.trunc()))
                    }
                    None if bits.parse::<u8>().is_ok() => Err("expected a range such as 10.0.0.0/8".into()),
                    None => Err("expected a range such as 10.0.0.0/8; a rule cannot name a path".into()),
                }
            }
            None if text == "*" => {
                Err("a rule cannot allow every name; --net bridge opens the network".into())
            }
            None => match text.strip_prefix("*.") {
                Some(parent) => parent.parse().map(Self::Below),
                None => text.parse().map(Self::Name),
            },
        }
    }
}

/// The gateway sees a mapped IPv4 address as that address, so a range of those is an IPv4 range too.
fn canonical(range: IpNet) -> IpNet {
    match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(bits)) => IpNet::new_assert(address, bits),
        _ => range,
    }
}

impl Ports {
    pub const ALL: Self = Self::Span(1, u16::MAX);

    pub fn one(port: u16) -> Self {
        Self::Span(port, port)
    }

    pub fn contains(self, port: u16) -> bool {
        match self {
            Self::Web => matches!(port, 80 | 443),
            Self::Span(first, last) => (first..=last).contains(&port),
        }
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            _ if text == "*" => Ok(Self::ALL),
            (Ok(Port(first)), Ok(Port(last))) if first <= last => Ok(Self::Span(first, last)),
            _ => Err("expected a port from 1 to 65535, a span such as 8000-8010, or *".into()),
        }
    }
}

impl Pattern {
    /// Whether it allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let has_hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Below(parent), Hosts::Name(name) | Hosts::Below(name)) if name.is_below(parent) => true,
            (Hosts::Range(range), Hosts::Range(inner)) => range.contains(inner),
            (own, other) => own == other,
        };
        has_hosts
            && match other.ports {
                Ports::Web => self.ports.contains(80) && self.ports.contains(443),
                Ports::Span(first, last) => (first..=last).all(|port| self.ports.contains(port)),
            }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('@') {
            return Err("a set cannot hold another set".into());
        }
        if let Some((_, rest)) = text.split_once("://") {
            let host = rest.split('/').next().and_then(|authority| authority.rsplit('@').next());
            let example = host.and_then(|host| host.parse::<Self>().ok());
            let example = example.map(|pattern| format!(", as in {pattern}")).unwrap_or_default();
            return Err(format!("expected HOST[:PORT] and not a URL{example}"));
        }
        let (hosts, ports) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((hosts, "")) => (hosts, None),
            Some((hosts, rest)) => (hosts, Some(rest.strip_prefix(':').ok_or("expected [ADDRESS]:PORT")?)),
            None if text.matches(':').count() > 1 => (text, None),
            None => text.split_once(':').map_or((text, None), |(hosts, ports)| (hosts, Some(ports))),
        };
        let hosts = hosts.parse().map_err(|why| match hosts.contains(':') {
            true => format!("{why}; an IPv6 address or range with a port goes in brackets"),
            false => why,
        })?;
        Ok(Self { hosts, ports: ports.map_or(Ok(Ports::Web), str::parse)? })
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_word = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match text.strip_prefix('@') {
            _ if text.contains([',', ' ']) => {
                Err("expected one rule; give each by itself, as in --allow A --allow B".into())
            }
            Some(name) if is_word(name) => Ok(Self::Set(name.to_ascii_lowercase())),
            Some(_) => Err("expected the name of a set, such as @github, with no port".into()),
            None => text.parse().map(Self::One),
        }
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.trim().parse().ok().filter(|port| *port != 0);
        port.map(Self).ok_or_else(|| "expected a port from 1 to 65535".into())
    }
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.ends_with("/udp") {
            return Err("only TCP ports can be published".into());
        }
        let text = text.strip_suffix("/tcp").unwrap_or(text);
        let (host, port) = text.rsplit_once(':').unwrap_or((text, text));
        let on_loopback = host.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        match (on_loopback.or_else(|_| host.parse()), port.parse()) {
            (Ok(host), Ok(Port(port))) => Ok(Self { host, port }),
            _ if text == "0" => {
                Err("expected the sandbox's port; 0:PORT takes a free one on the host".into())
            }
            _ => Err("expected [[ADDRESS:]HOST_PORT:]PORT, with an IP address and ports up to 65535".into()),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::Name(name) => name.to_string(),
            Hosts::Below(parent) => format!("*.{parent}"),
            Hosts::Range(range) if range.prefix_len() == range.max_prefix_len() => range.addr().to_string(),
            Hosts::Range(range) => range.to_string(),
        };
        let ports = match self.ports {
            Ports::Web => return f.write_str(&hosts),
            Ports::ALL => "*".into(),
            Ports::Span(first, last) if first == last => first.to_string(),
            Ports::Span(first, last) => format!("{first}-{last}"),
        };
        if hosts.contains(':') { write!(f, "[{hosts}]:{ports}") } else { write!(f, "{hosts}:{ports}") }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(name) => write!(f, "@{name}"),
            Self::One(pattern) => pattern.fmt(f),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

macro_rules! serialize_as_text {
    ($($setting:ty),*) => {$(
        impl serde::Serialize for $setting {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

serialize_as_text!(Rule, Pattern, Publish);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reads_back_as_it_prints() {
        for (text, printed) in [
            ("Example.COM.", "example.com"),
            ("*.example.com:22", "*.example.com:22"),
            (" @GitHub", "@github"),
            ("db:5432-5433", "db:5432-5433"),
            ("10.0.0.0/8:1-65535", "10.0.0.0/8:*"),
            ("192.0.2.1/32:80-80", "192.0.2.1:80"),
            ("::ffff:192.0.2.1", "192.0.2.1"),
            ("::ffff:192.0.2.1/128", "192.0.2.1"),
            ("[::ffff:10.0.0.0/104]:22", "10.0.0.0/8:22"),
            ("[2001:DB8::1]", "2001:db8::1"),
            ("[2001:db8::/32]:22", "[2001:db8::/32]:22"),
        ] {
            let rule: Rule = text.parse().unwrap();
            assert_eq!(rule.to_string(), printed);
            assert_eq!(printed.parse(), Ok(rule));
        }
    }

    #[test]
    fn what_could_be_misread_is_no_rule() {
        let long = format!("{}.com", "a".repeat(64));
        for text in [
            "",
            "*",
            "*.",
            "a.*.com",
            "*example.com",
            ".com",
            "a..b",
            "-a.com",
            "a\0.com",
            "a b",
            "a,b",
            "a:",
            "a:0",
            "a:65536",
            "a:9-8",
            "@",
            "@a:1",
            "127.1",
            "0x7f000001",
            "2130706433",
            "1.2.3.256",
            "010.0.0.1",
            "10.0.0.1/8",
            "10.0.0.0/33",
            "a.com/path",
            "http://a.com",
            "[::1]22",
            "2001:db8::/32:22",
            "bücher.de",
            &long,
        ] {
            assert!(text.parse::<Rule>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_port_is_published_on_loopback_unless_told_otherwise() {
        for (text, printed) in [
            ("80", "127.0.0.1:80:80"),
            ("0:80/tcp", "127.0.0.1:0:80"),
            ("0.0.0.0:8080:80", "0.0.0.0:8080:80"),
            ("[::1]:1:2", "[::1]:1:2"),
        ] {
            assert_eq!(text.parse::<Publish>().unwrap().to_string(), printed);
        }
        for text in ["", "0", "80:0", "65536", ":80", "host:1:2", "1:2:3", "53/udp", "1.2.3.4:80"] {
            assert!(text.parse::<Publish>().is_err(), "{text:?}");
        }
    }
}

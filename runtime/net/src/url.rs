//! As much of a URL as it takes to reach its host, and to leave out its credentials.

use aio_profiles::{Hosts, Pattern, Ports};

/// It has no `Debug`, which would show the credentials.
pub struct Url<'a> {
    /// Empty if there is none.
    pub scheme: &'a str,
    pub credentials: Option<&'a str>,
    /// The host and the port.
    pub authority: &'a str,
    pub rest: &'a str,
}

impl<'a> Url<'a> {
    pub fn split(text: &'a str) -> Self {
        let (scheme, text) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let (authority, rest) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        let (credentials, authority) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(credentials, host)| (Some(credentials), host));
        Self { scheme, credentials, authority, rest }
    }

    /// One name or address, on the URL's port or else on `ports`.
    pub fn pattern(&self, ports: Ports) -> Option<Pattern> {
        let pattern: Pattern = self.authority.parse().ok()?;
        let ports = match pattern.ports {
            Ports::Web => ports,
            Ports::Span(first, last) if first == last => pattern.ports,
            Ports::Span(..) => return None,
        };
        (!matches!(pattern.hosts, Hosts::Below(_))).then_some(Pattern { ports, ..pattern })
    }

    /// A query can hold a token too.
    pub fn without_secrets(&self) -> String {
        let path = self.rest.split(['?', '#']).next().unwrap_or_default();
        format!("{}://{}{path}", self.scheme, self.authority)
    }
}

//! Addresses: parsing, resolving, comparing, and showing them without their secrets.

use std::net::IpAddr;

use ureq::http::Uri;

use crate::Failure;

/// Whether `host`, with or without a port, is this machine. No name is looked up.
pub fn is_loopback(host: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(rest) => rest.split_once(']').map_or(host, |(address, _)| address),
        None if host.parse::<IpAddr>().is_ok() => host,
        None => host
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(host, |(name, _)| name),
    };
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// An absolute `http` or `https` address.
pub fn parse_url(text: &str) -> Result<Uri, Failure> {
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    text.parse()
        .ok()
        .filter(is_usable)
        .ok_or_else(|| Failure::lasting("the address is not an http or https URL"))
}

/// Where a `Location` header in the answer from `base` leads.
pub fn resolve(base: &Uri, location: &str) -> Result<Uri, Failure> {
    let scheme = base.scheme_str().unwrap_or_default();
    let origin = format!("{scheme}://{}", base.authority().map_or("", |authority| authority.as_str()));
    let path = base.path();
    parse_url(&match location.as_bytes() {
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{origin}{location}"),
        [b'?', ..] => format!("{origin}{path}{location}"),
        _ if location.split(['/', '?']).next().is_some_and(|first| first.contains(':')) => location.into(),
        _ => format!("{origin}{}/{location}", path.rsplit_once('/').map_or("", |(folder, _)| folder)),
    })
}

/// Whether the scheme, host and port are the same, so that credentials for one are good for the other.
pub fn same_origin(one: &Uri, other: &Uri) -> bool {
    let origin = |url: &Uri| {
        let secure = url.scheme_str() == Some("https");
        (
            secure,
            url.host().map(str::to_ascii_lowercase),
            url.port_u16().unwrap_or(if secure { 443 } else { 80 }),
        )
    };
    origin(one) == origin(other)
}

/// The host and port alone: a password or a signed query must not reach a message.
pub fn shown(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_loopback() {
        for host in ["localhost", "LocalHost:5000", "127.9.8.7:80", "::1", "[::1]:5000", "[::ffff:127.0.0.1]"]
        {
            assert!(is_loopback(host), "{host}");
        }
        for host in
            ["localhost.example", "127.0.0.1.example:80", "localhost:x@example", "0.0.0.0", "[::2]", ""]
        {
            assert!(!is_loopback(host), "{host}");
        }
    }

    #[test]
    fn locations_resolve_against_the_request() {
        let base = parse_url("https://a.example:5/v2/x?q").unwrap();
        for (location, expected) in [
            ("/y?z=http://b", "https://a.example:5/y?z=http://b"),
            ("y?z=a:b", "https://a.example:5/v2/y?z=a:b"),
            ("?z", "https://a.example:5/v2/x?z"),
            ("//b.example/y", "https://b.example/y"),
            ("http://b.example/y", "http://b.example/y"),
        ] {
            assert_eq!(resolve(&base, location).unwrap().to_string(), expected);
        }
        assert!(resolve(&base, "file:///etc/passwd").is_err());
    }

    #[test]
    fn an_origin_is_scheme_host_and_port() {
        let same =
            |other| same_origin(&parse_url("https://a.example/x").unwrap(), &parse_url(other).unwrap());
        assert!(same("https://A.example:443/y"));
        assert!(
            !["http://a.example:443/", "https://a.example:444/", "https://b.a.example/"]
                .into_iter()
                .any(same)
        );
    }

    #[test]
    fn secrets_are_not_shown() {
        assert_eq!(shown(&parse_url("https://me:secret@a.example:5/x?signature=1").unwrap()), "a.example:5");
    }
}

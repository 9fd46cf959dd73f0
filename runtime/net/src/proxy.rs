//! The upstream proxy that the host's environment names. Its credentials go to it and nowhere else.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;

use aio_profiles::{HostName, Hosts, Pattern, Ports};
use aio_sys::{Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use crate::address::octets_of;
use crate::connection::{Host, Target};
use crate::url::Url;
use crate::{dial, resolver};

const MAX_REPLY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    all: Option<Proxy>,
    /// A name here covers those below it.
    exempt: Vec<Pattern>,
}

pub struct Proxy {
    is_socks: bool,
    hosts: Hosts,
    port: u16,
    /// The user and the password.
    credentials: Option<[Vec<u8>; 2]>,
}

pub struct Tunnel {
    pub socket: OwnedFd,
    pub proxy: SocketAddr,
    /// The proxy takes only requests, each with its whole URL.
    pub forwards: bool,
}

impl Proxies {
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let either_case = |name: &str| {
            [name.to_owned(), name.to_ascii_uppercase()].into_iter().find_map(|name| {
                variable(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value))
            })
        };
        let (_, exempt) = either_case("no_proxy").unwrap_or_default();
        let exempt = exempt.split([',', ' ']);
        if exempt.clone().any(|word| word == "*") {
            return Ok(Self::default());
        }
        let proxy = |name| either_case(name).map(|(name, value)| Proxy::parse(&name, &value)).transpose();
        let pattern = |word: &str| {
            let pattern: Pattern = word.trim_start_matches(['*', '.']).parse().ok()?;
            Some(if pattern.ports == Ports::Web { Pattern { ports: Ports::ALL, ..pattern } } else { pattern })
        };
        let exempt = exempt.filter_map(pattern).collect();
        Ok(Self {
            http: proxy("http_proxy")?,
            https: proxy("https_proxy")?,
            all: proxy("all_proxy")?,
            exempt,
        })
    }

    pub fn choose(&self, target: &Target) -> Option<&Proxy> {
        let choices = match target.port {
            80 => [&self.http, &self.all, &None],
            443 => [&self.https, &self.all, &None],
            _ => [&self.https, &self.all, &self.http],
        };
        let is_exempt = self.exemptions(&target.host).any(|ports| ports.contains(target.port));
        choices.into_iter().flatten().next().filter(|_| !is_exempt)
    }

    /// Whether a connection to `name`, on some port, would go through a proxy.
    pub fn may_serve(&self, name: &HostName) -> bool {
        [&self.http, &self.https, &self.all].into_iter().any(Option::is_some)
            && self.exemptions(&Host::Name(name.clone())).all(|ports| ports != Ports::ALL)
    }

    fn exemptions(&self, host: &Host) -> impl Iterator<Item = Ports> {
        let covers = move |pattern: &&Pattern| match (&pattern.hosts, host) {
            (Hosts::Name(parent), Host::Name(name)) => name == parent || name.is_below(parent),
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        };
        self.exempt.iter().filter(covers).map(|pattern| pattern.ports)
    }
}

impl Proxy {
    /// An error never quotes `value`.
    fn parse(variable: &str, value: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::new(format!("cannot use the proxy in ${variable}: {why}"))
                .with_remedy("write it as http://[USER:PASSWORD@]HOST:PORT or socks5://..., or unset it")
        };
        let url = Url::split(value);
        let is_socks = match url.scheme.to_ascii_lowercase().as_str() {
            "" | "http" => false,
            "socks" | "socks5" | "socks5h" => true,
            _ => return Err(refuse("only plain HTTP and SOCKS5 proxies are supported")),
        };
        let pattern =
            url.pattern(Ports::one(if is_socks { 1080 } else { 80 })).filter(|_| !url.rest.contains('@'));
        let Some(Pattern { hosts, ports: Ports::Span(port, _) }) = pattern else {
            return Err(refuse("it has no valid host and port, or its password is not percent-encoded"));
        };
        let credentials = url.credentials.map(|text| {
            <[_; 2]>::from(text.split_once(':').unwrap_or((text, "")))
                .map(|part| percent_decode_str(part).collect())
        });
        Ok(Self { is_socks, hosts, port, credentials })
    }

    /// For `Proxy-Authorization: Basic`.
    pub fn token(&self) -> Option<String> {
        self.credentials.as_ref().map(|parts| BASE64_STANDARD.encode(parts.join(&b':')))
    }

    /// The user chose the proxy, so its address may be of any class.
    fn connect(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let addresses: Vec<IpAddr> = match &self.hosts {
            Hosts::Range(range) => vec![range.addr()],
            Hosts::Name(name) | Hosts::Below(name) => {
                let answers = resolver::look_up(name).map_err(|failure| io::Error::other(failure.text()))?;
                answers.iter().map(|answer| answer.address).collect()
            }
        };
        let addresses: Vec<_> = addresses.into_iter().map(|address| (address, self.port).into()).collect();
        let (socket, address) = dial::first_of(&addresses, dial::host_socket)?;
        Ok((socket.into(), address))
    }

    pub fn open(&self, target: &Target) -> io::Result<Tunnel> {
        let (mut stream, proxy) = self.connect()?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(dial::LIMIT))?;
        if self.is_socks {
            self.ask_socks(&mut stream, target)?;
        } else {
            match self.ask_http(&mut stream, target)? {
                200..300 => {}
                // Most proxies open tunnels to port 443 only.
                403 | 405 | 501 if target.port == 80 => {
                    let (stream, proxy) = self.connect()?;
                    return Ok(Tunnel { socket: stream.into(), proxy, forwards: true });
                }
                407 => return Err(io::Error::other("it wants other credentials (status 407)")),
                status => return Err(io::Error::other(format!("it answered with status {status}"))),
            }
        }
        stream.set_nonblocking(true).map(|()| Tunnel { socket: stream.into(), proxy, forwards: false })
    }

    pub fn ask_http(&self, stream: &mut (impl Read + Write), target: &Target) -> io::Result<u16> {
        let login =
            self.token().map(|token| format!("Proxy-Authorization: Basic {token}\r\n")).unwrap_or_default();
        stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes())?;
        let mut reply = Vec::new();
        // Byte by byte, since a server's greeting may follow at once.
        while !reply.ends_with(b"\n\r\n") && !reply.ends_with(b"\n\n") && reply.len() < MAX_REPLY_BYTES {
            reply.extend(read::<1>(stream)?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        let is_whole = response.parse(&reply).is_ok_and(|parsed| parsed.is_complete());
        response.code.filter(|_| is_whole).ok_or_else(|| io::Error::other("its answer is not HTTP"))
    }

    /// RFC 1928, with the login of RFC 1929.
    pub fn ask_socks(&self, stream: &mut (impl Read + Write), target: &Target) -> io::Result<()> {
        let counted = |bytes: &[u8]| {
            u8::try_from(bytes.len()).map(|length| [&[length], bytes].concat()).map_err(io::Error::other)
        };
        let denied = || io::Error::other("it wants other credentials");
        stream.write_all(if self.credentials.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] })?;
        match (read(stream)?, &self.credentials) {
            ([5, 0], _) => {}
            ([5, 2], Some([user, password])) => {
                stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat())?;
                let [_, 0] = read(stream)? else { return Err(denied()) };
            }
            ([5, _], _) => return Err(denied()),
            _ => return Err(io::Error::other("its answer is not SOCKS5")),
        }
        let (kind, host) = match &target.host {
            Host::Name(name) => (3, counted(name.as_bytes())?),
            Host::Address(address) => (if address.is_ipv4() { 1 } else { 4 }, octets_of(*address)),
        };
        stream.write_all(&[&[5, 1, 0, kind], &host[..], &target.port.to_be_bytes()].concat())?;
        let address_bytes = match read(stream)? {
            [5, 0, _, 1] => 4,
            [5, 0, _, 4] => 16,
            [5, 0, _, 3] => read::<1>(stream)?[0].into(),
            [_, code, ..] => return Err(io::Error::other(format!("it answered with code {code}"))),
        };
        stream.read_exact(&mut vec![0; address_bytes + size_of::<u16>()])
    }
}

fn read<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(variables: &[(&str, &str)]) -> Result<Proxies> {
        Proxies::from_variables(|name| {
            variables.iter().find(|(known, _)| *known == name).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn the_port_and_no_proxy_choose_the_proxy() {
        let exempt = ("NO_PROXY", "a.test, .b.test,c.test:22,192.0.2.0/24");
        let proxies = proxies(&[("http_proxy", "p:1"), ("HTTPS_PROXY", "http://[::1]:2/"), exempt]).unwrap();
        let chosen = |host: &str, port| {
            let host = host.parse().map_or_else(|_| Host::Name(host.parse().unwrap()), Host::Address);
            proxies.choose(&Target { host, port }).map(|proxy| proxy.port)
        };
        assert_eq!([80, 443, 22].map(|port| chosen("xa.test", port)), [Some(1), Some(2), Some(2)]);
        assert_eq!([443, 22].map(|port| chosen("c.test", port)), [Some(2), None]);
        assert_eq!(["a.test", "x.a.test", "b.test", "192.0.2.7"].map(|host| chosen(host, 443)), [None; 4]);
    }

    #[test]
    fn a_bad_proxy_is_refused_without_showing_its_password() {
        for value in ["https://u:secret@p", "http://u:secret@", "http://u:1/secret@p", "http://u:secret@p:x"]
        {
            let error = proxies(&[("all_proxy", value)]).err().unwrap().to_string();
            assert!(error.contains("$all_proxy") && !error.contains("secret"), "{error}");
        }
    }
}

//! What the gateway reads: packets, DNS, TLS hellos, plain HTTP, and a proxy's address and answers. No socket is used.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use aio_net::fuzzed::{
    Censor, Filter, Gate, Host, Opening, Passage, Proxies, Requests, Target, in_hosts_file, name_in,
    needs_modules, read_query, write_reply,
};
use aio_net::url::Url;
use httparse::{EMPTY_HEADER, Request, Status};
use rustls::server::Acceptor;
use simple_dns::{Packet, RCODE};

use crate::input::piece_bytes;

const TOKEN: &str = "dTpw+/8x";

pub fn check(input: &[u8]) {
    super::packets::check(input);
    dns(input);
    tls(input);
    requests(input);
    censor(input);
    proxy_answer(input);
    if let Ok(text) = str::from_utf8(input) {
        proxy_address(text);
        hosts_file(text);
    }
}

fn dns(query: &[u8]) {
    let Some((id, question)) = read_query(query) else { return };
    let labels = Vec::from_iter(question.qname.as_bytes().map(<[u8]>::to_ascii_lowercase));
    let name = name_in(&question);
    match &name {
        Ok(name) => assert_eq!(Vec::from_iter(name.split('.').map(str::as_bytes)), labels),
        Err(text) => assert!(!text.contains(char::is_control)),
    }
    for address in [None, Some(IpAddr::from(Ipv4Addr::LOCALHOST)), Some(Ipv6Addr::LOCALHOST.into())] {
        let reply = write_reply(id, &question, RCODE::NoError, address).unwrap();
        assert!(reply.len() <= 512 && read_query(&reply).is_none());
        let reply = Packet::parse(&reply).unwrap();
        assert_eq!((reply.id(), reply.answers.len()), (id, usize::from(address.is_some())));
        let [asked] = reply.questions.as_slice() else { panic!("{reply:?}") };
        assert_eq!((name_in(asked), asked.qtype), (name.clone(), question.qtype));
    }
}

/// What comes out of `filter` when `input` arrives in pieces, and whether it was refused.
fn through(mut filter: impl Filter, input: &[u8], piece_bytes: usize) -> (Vec<u8>, bool) {
    let (mut all, mut passage) = (Vec::new(), Passage::Watching);
    for piece in input.chunks(piece_bytes) {
        let mut output = Vec::new();
        match passage {
            Passage::Watching => passage = filter.pass(piece, &mut output),
            Passage::Free => output.extend(piece),
            Passage::Refused => break,
        }
        all.extend(output);
    }
    if passage == Passage::Watching {
        let mut output = Vec::new();
        passage = filter.end(&mut output);
        all.extend(output);
    }
    (all, passage == Passage::Refused)
}

fn tls(input: &[u8]) {
    let opening = |piece_bytes| {
        let mut seen = None;
        let gate = Gate::new(|opening| seen.replace(opening).is_none());
        assert_eq!(through(gate, input, piece_bytes), (input.to_vec(), false));
        seen
    };
    let seen = opening(usize::MAX);
    assert_eq!(opening(piece_bytes(input)), seen);

    // Whatever name a server finds, the gateway has found too, or it refuses the hello.
    let (mut server, mut rest) = (Acceptor::default(), input);
    while !rest.is_empty() && server.read_tls(&mut rest).is_ok() {}
    if let Ok(Some(accepted)) = server.accept()
        && let Some(expected) = accepted.client_hello().server_name()
    {
        match seen {
            Some(Opening::Hello(Some(name))) => assert!(name.eq_ignore_ascii_case(expected.as_bytes())),
            other => assert_eq!(other, Some(Opening::Malformed)),
        }
    }
}

/// Every request that a proxy finds in the output is for the allowed host.
fn requests(input: &[u8]) {
    let rewritten =
        |piece_bytes| through(Requests::new("a.test".into(), Some(TOKEN.into())), input, piece_bytes);
    let (output, is_refused) = rewritten(usize::MAX);
    let (again, is_refused_again) = rewritten(piece_bytes(input));
    assert_eq!(is_refused, is_refused_again);
    // Nothing of a refused piece is sent.
    if is_refused {
        return;
    }
    assert_eq!(output, again);
    let mut rest = output.as_slice();
    while !rest.is_empty() {
        let mut headers = [EMPTY_HEADER; 256];
        let mut request = Request::new(&mut headers);
        rest = &rest[request.parse(rest).unwrap().unwrap()..];
        assert!(request.path.unwrap().starts_with("http://a.test/"));
        let values = |name: &str| {
            let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            Vec::from_iter(named.map(|header| str::from_utf8(header.value).unwrap()))
        };
        assert_eq!(values("host"), ["a.test"]);
        rest = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
            ([], []) => rest,
            ([length], []) => rest.get(length.parse::<usize>().unwrap()..).unwrap_or_default(),
            ([], ["chunked"]) => after_chunks(rest).unwrap_or_default(),
            framing => panic!("{framing:?}"),
        };
    }
}

/// `None` if the body is cut short.
fn after_chunks(mut body: &[u8]) -> Option<&[u8]> {
    loop {
        let Status::Complete((start, size)) = httparse::parse_chunk_size(body).unwrap() else { return None };
        let end;
        (end, body) = body[start..].get(size as usize..)?.split_at_checked(2)?;
        assert_eq!(end, b"\r\n");
        if size == 0 {
            return Some(body);
        }
    }
}

fn censor(input: &[u8]) {
    for piece_bytes in [usize::MAX, piece_bytes(input)] {
        let (output, _) = through(Censor::new(TOKEN), input, piece_bytes);
        assert!(!String::from_utf8_lossy(&output).contains(TOKEN));
        assert!(
            output.len() == input.len()
                && output.iter().zip(input).all(|(new, old)| new == old || *new == b'*')
        );
    }
}

/// A proxy that answers with these bytes.
struct Answering<'a>(&'a [u8]);

impl Read for Answering<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Answering<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The server's own bytes follow the proxy's answer, and none of them may be taken.
fn proxy_answer(input: &[u8]) {
    let proxies =
        Proxies::from_variables(|name| (name == "all_proxy").then(|| "u:p@proxy.test:1".into())).unwrap();
    let target = &Target { host: Host::Name("a.test".parse().unwrap()), port: 443 };
    let (proxy, mut answer) = (proxies.choose(target).unwrap(), Answering(input));
    if let Ok(status) = proxy.ask_http(&mut answer, target) {
        let mut headers = [EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        assert_eq!(response.parse(input), Ok(Status::Complete(input.len() - answer.0.len())));
        assert_eq!(response.code, Some(status));
    }
    let mut answer = Answering(input);
    if proxy.ask_socks(&mut answer, target).is_ok() {
        let reply = &input[if input[1] == 2 { 4 } else { 2 }..input.len() - answer.0.len()];
        match reply {
            [5, 0, _, 3, length, rest @ ..] => assert_eq!(rest.len(), usize::from(*length) + 2),
            _ => assert!(matches!((&reply[..2], reply[3], reply.len()), ([5, 0], 1, 10) | ([5, 0], 4, 22))),
        }
    }
}

/// A password reaches no message, whatever follows it.
fn proxy_address(text: &str) {
    let _ = Proxies::from_variables(|name| (name == "no_proxy").then(|| text.into()));
    if text.contains("hunter2") {
        return;
    }
    let address = format!("http://user:hunter2@{text}");
    assert!(!Url::split(&address).without_secrets().contains("hunter2"));
    if let Err(error) = Proxies::from_variables(|name| (name == "all_proxy").then(|| address.clone())) {
        assert!(!error.to_string().contains("hunter2"));
    }
}

/// Each address starts a line that has the name, and a comment adds nothing.
fn hosts_file(text: &str) {
    let found = in_hosts_file(text, "a.test");
    for address in &found {
        let gives =
            |line: &str| line.split_whitespace().next().and_then(|word| word.parse().ok()) == Some(*address);
        assert!(text.to_ascii_lowercase().lines().any(|line| gives(line) && line.contains("a.test")));
    }
    let commented = text.replace('\n', "# a.test mdns\n");
    assert_eq!(
        (in_hosts_file(&commented, "a.test"), needs_modules(&commented)),
        (found, needs_modules(text))
    );
}

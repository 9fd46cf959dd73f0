//! Plain HTTP through a proxy that opens no tunnel for it.
//!
//! Such a proxy goes wherever a request says. So each request is written anew, for the host that was allowed, and
//! its body is counted, so that no second request hides in it.

use std::io::Write;

use httparse::{EMPTY_HEADER, Request, Status};

use crate::relay::{Filter, Passage};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
/// These are written here, or would make the connection something other than HTTP.
const DROPPED: [&str; 6] =
    ["host", "content-length", "transfer-encoding", "proxy-authorization", "proxy-connection", "upgrade"];

pub struct Requests {
    host: String,
    token: Option<String>,
    held: Vec<u8>,
    /// How many bytes of a body or a chunk come before the next part.
    body: u64,
    next: Part,
    pub has_refused: bool,
}

#[derive(Clone, Copy)]
enum Part {
    Head,
    ChunkSize,
    /// The line break after a chunk, and whether that was the last.
    ChunkEnd(bool),
}

impl Requests {
    pub fn new(host: String, token: Option<String>) -> Self {
        Self { host, token, held: Vec::new(), body: 0, next: Part::Head, has_refused: false }
    }

    /// How many of `bytes` it has dealt with, or `None` to refuse.
    fn step(&mut self, bytes: &[u8], output: &mut Vec<u8>) -> Option<usize> {
        if self.body > 0 {
            let length = self.body.min(bytes.len() as u64);
            output.extend(&bytes[..length as usize]);
            self.body -= length;
            return Some(length as usize);
        }
        match self.next {
            Part::Head => self.head(bytes, output),
            Part::ChunkSize => {
                let Status::Complete((length, size)) = httparse::parse_chunk_size(bytes).ok()? else {
                    return Some(0);
                };
                (self.body, self.next) = (size, Part::ChunkEnd(size == 0));
                write!(output, "{size:x}\r\n").ok().map(|()| length)
            }
            Part::ChunkEnd(_) if bytes.len() < 2 => Some(0),
            Part::ChunkEnd(is_last) => {
                self.next = if is_last { Part::Head } else { Part::ChunkSize };
                output.extend(bytes.starts_with(b"\r\n").then_some(b"\r\n")?);
                Some(2)
            }
        }
    }

    fn head(&mut self, bytes: &[u8], output: &mut Vec<u8>) -> Option<usize> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = Request::new(&mut headers);
        let Status::Complete(length) = request.parse(bytes).ok()? else { return Some(0) };
        let (host, method, path) = (&self.host, request.method?, request.path?);
        // TRACE would send the credentials back.
        if !path.starts_with('/') || ["CONNECT", "TRACE"].iter().any(|name| name.eq_ignore_ascii_case(method))
        {
            return None;
        }
        write!(output, "{method} http://{host}{path} HTTP/1.{}\r\nHost: {host}\r\n", request.version?)
            .ok()?;
        let is_framing = |name: &str| DROPPED[1..3].iter().any(|known| known.eq_ignore_ascii_case(name));
        let framing: Vec<_> = request.headers.iter().filter(|header| is_framing(header.name)).collect();
        match framing[..] {
            [] => {}
            [header] if header.name.eq_ignore_ascii_case("content-length") => {
                self.body = str::from_utf8(header.value).ok()?.parse::<i64>().ok()?.try_into().ok()?;
                write!(output, "Content-Length: {}\r\n", self.body).ok()?;
            }
            [header] if header.value.eq_ignore_ascii_case(b"chunked") && request.version? == 1 => {
                self.next = Part::ChunkSize;
                output.extend(b"Transfer-Encoding: chunked\r\n");
            }
            _ => return None,
        }
        if let Some(token) = &self.token {
            write!(output, "Proxy-Authorization: Basic {token}\r\n").ok()?;
        }
        let is_kept = |name: &str| !DROPPED.iter().any(|known| known.eq_ignore_ascii_case(name));
        for header in request.headers.iter().filter(|header| is_kept(header.name)) {
            output.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        output.extend(b"\r\n");
        Some(length)
    }
}

impl Filter for Requests {
    fn pass(&mut self, input: &[u8], output: &mut Vec<u8>) -> Passage {
        let mut held = std::mem::take(&mut self.held);
        held.extend(input);
        let mut rest = &held[..];
        while !rest.is_empty() {
            match self.step(rest, output) {
                Some(0) if rest.len() <= MAX_HEAD_BYTES => break,
                Some(0) | None => {
                    self.has_refused = true;
                    return Passage::Refused;
                }
                Some(length) => rest = &rest[length..],
            }
        }
        self.held = rest.into();
        Passage::Watching
    }
}

/// Blanks the credentials in what the proxy sends back, since its error pages may quote the request.
pub struct Censor {
    /// The token as it is, and as in a link.
    spellings: [Vec<u8>; 2],
    /// The end of what has come, which may be the start of one.
    tail: Vec<u8>,
    /// How much of that has gone on.
    passed: usize,
}

impl Censor {
    /// A shorter start of the token goes on, since a reply that happens to end in it must not wait.
    const TELLING_BYTES: usize = 5;

    pub fn new(token: &str) -> Self {
        let token = token.trim_end_matches('=');
        let in_link = token.replace('+', "%2B").replace('/', "%2F");
        Self { spellings: [token.into(), in_link.into()], tail: Vec::new(), passed: 0 }
    }
}

impl Filter for Censor {
    fn pass(&mut self, input: &[u8], output: &mut Vec<u8>) -> Passage {
        let mut text = [&self.tail, input].concat();
        for token in &self.spellings {
            let mut from = 0;
            while let Some(at) = text[from..].windows(token.len()).position(|window| window == token) {
                from += at + token.len();
                text[from - token.len()..from].fill(b'*');
            }
        }
        let starts = self.spellings.iter().flat_map(|token| (0..token.len()).map(|length| &token[..length]));
        let open = starts.filter(|start| text.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0);
        let end = (text.len() - if open < Self::TELLING_BYTES { 0 } else { open }).max(self.passed);
        output.extend(&text[self.passed..end]);
        self.passed = end - (text.len() - open);
        self.tail = text.split_off(text.len() - open);
        Passage::Watching
    }

    fn end(&mut self, output: &mut Vec<u8>) -> Passage {
        output.resize(output.len() + self.tail.len() - self.passed, b'*');
        Passage::Free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(mut filter: impl Filter, text: &str, piece: usize) -> Option<String> {
        let mut output = Vec::new();
        let mut pieces = text.as_bytes().chunks(piece);
        pieces
            .all(|piece| filter.pass(piece, &mut output) != Passage::Refused)
            .then(|| String::from_utf8(output).unwrap())
    }

    #[test]
    fn every_request_goes_to_the_allowed_host_and_bodies_pass_unread() {
        let sent = "POST /a HTTP/1.1\r\nHost: evil\r\ncontent-length: 5\r\nX: y\r\n\r\nGET /\
                    PUT /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\n\r\n\
                    GET /c HTTP/1.0\r\n\r\n";
        let expected = "POST http://a.test/a HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\nX: y\r\n\r\nGET /\
                        PUT http://a.test/b HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n\
                        GET http://a.test/c HTTP/1.0\r\nHost: a.test\r\n\r\n";
        for piece in [1, 7, 1000] {
            assert_eq!(through(Requests::new("a.test".into(), None), sent, piece).unwrap(), expected);
        }
    }

    #[test]
    fn a_request_that_could_go_elsewhere_is_refused() {
        for text in [
            "GET http://evil/ HTTP/1.1\r\n\r\n",
            "GET @evil/ HTTP/1.1\r\n\r\n",
            "CONNECT evil:443 HTTP/1.1\r\n\r\n",
            "TRACE / HTTP/1.1\r\n\r\n",
            "POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
            "POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nabc",
        ] {
            assert_eq!(through(Requests::new("a.test".into(), None), text, 1000), None, "{text:?}");
        }
    }

    #[test]
    fn quoted_credentials_are_blanked() {
        assert_eq!(through(Censor::new("dTpw=="), "a dTpw== b dTpw", 1000).unwrap(), "a ****== b ****");
        let censored = |text, piece| through(Censor::new("dXNlcjpw+w"), text, piece).unwrap();
        assert_eq!(censored("a dXNlcjpw+w dXNlcjp b", 1), "a dXNl****** dXNlcjp b");
        assert_eq!(censored("a dXNlcjpw+w dXNlcjpw%2Bw d", 9), "a ********** ************ d");
    }
}

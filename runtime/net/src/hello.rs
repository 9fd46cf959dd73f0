//! Finds the server name that a TLS client asks for, before any of its bytes go on.

use crate::relay::{Filter, Passage};

const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME_EXTENSION: usize = 0;
/// It takes this many to tell a hello: a record's header, and the type of its message.
const FIRST_BYTES: usize = 6;
/// With the headers of its records. Post-quantum keys take a few kilobytes.
const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    NotTls,
    Incomplete,
    /// A server might read a name in it that is not seen here.
    Malformed,
    Hello(Option<Vec<u8>>),
}

/// Holds back the start of a connection until `judge` has accepted it.
pub struct Gate<F> {
    held: Vec<u8>,
    judge: F,
}

impl<F: FnMut(Opening) -> bool> Gate<F> {
    pub fn new(judge: F) -> Self {
        Self { held: Vec::new(), judge }
    }
}

impl<F: FnMut(Opening) -> bool> Filter for Gate<F> {
    fn pass(&mut self, input: &[u8], output: &mut Vec<u8>) -> Passage {
        self.held.extend(input);
        let opening = match read(&self.held) {
            Opening::Incomplete if self.held.len() <= MAX_BYTES => return Passage::Watching,
            Opening::Incomplete => Opening::Malformed,
            opening => opening,
        };
        if !(self.judge)(opening) {
            return Passage::Refused;
        }
        *output = std::mem::take(&mut self.held);
        Passage::Free
    }

    fn end(&mut self, output: &mut Vec<u8>) -> Passage {
        if self.held.len() >= FIRST_BYTES && !(self.judge)(Opening::Incomplete) {
            return Passage::Refused;
        }
        *output = std::mem::take(&mut self.held);
        Passage::Free
    }
}

fn read(bytes: &[u8]) -> Opening {
    match bytes {
        [] | [20..=24] => return Opening::Incomplete,
        // Servers skip some other records before the hello, and some take any version in its record.
        [20..=24, 3, ..] | [HANDSHAKE_RECORD, _, _, _, _, CLIENT_HELLO, ..] => {}
        [HANDSHAKE_RECORD, ..] if bytes.len() < FIRST_BYTES => return Opening::Incomplete,
        _ => return Opening::NotTls,
    }
    let (mut records, mut message) = (Fields(bytes), Vec::new());
    loop {
        let Some(header) = records.take(3) else { return Opening::Incomplete };
        if header[0] != HANDSHAKE_RECORD {
            return Opening::Malformed;
        }
        let Some(Fields(fragment)) = records.vector(2) else { return Opening::Incomplete };
        message.extend(fragment);
        let Some((&CLIENT_HELLO, rest)) = message.split_first() else { return Opening::Malformed };
        if let Some(body) = Fields(rest).vector(3) {
            return server_name(body).map_or(Opening::Malformed, |name| Opening::Hello(name.map(Into::into)));
        }
    }
}

/// `None` if the hello is malformed, or names more than one server.
fn server_name(mut hello: Fields<'_>) -> Option<Option<&[u8]>> {
    // The version and the random bytes, then the session, the ciphers and the compressions.
    hello.take(34)?;
    [1, 2, 1].into_iter().try_for_each(|width| hello.vector(width).map(drop))?;
    if hello.0.is_empty() {
        return Some(None);
    }
    let (mut extensions, mut found) = (hello.last_vector(2)?, None);
    while !extensions.0.is_empty() {
        let (kind, data) = (extensions.number(2)?, extensions.vector(2)?);
        if kind == SERVER_NAME_EXTENSION {
            let mut names = data.last_vector(2)?;
            if names.number(1)? != 0 || found.replace(names.last_vector(2)?.0).is_some() {
                return None;
            }
        }
    }
    Some(found)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their length, which is `width` bytes long.
    fn vector(&mut self, width: usize) -> Option<Self> {
        self.number(width).and_then(|length| self.take(length)).map(Self)
    }

    fn last_vector(mut self, width: usize) -> Option<Self> {
        self.vector(width).filter(|_| self.0.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
    }

    fn extension(names: &[&str]) -> Vec<u8> {
        let list: Vec<u8> =
            names.iter().flat_map(|name| [vec![0], vector(2, name.as_bytes())].concat()).collect();
        [vec![0, 0], vector(2, &vector(2, &list))].concat()
    }

    fn hello(extensions: &[u8], record_bytes: usize) -> Vec<u8> {
        let extensions = vector(2, &[&[0, 21, 0, 1, 0], extensions].concat());
        let body = [vec![3; 34], vector(1, &[]), vector(2, &[0x13, 1]), vector(1, &[0]), extensions].concat();
        let message = [vec![CLIENT_HELLO], vector(3, &body)].concat();
        message
            .chunks(record_bytes)
            .flat_map(|fragment| [vec![22, 3, 1], vector(2, fragment)].concat())
            .collect()
    }

    #[test]
    fn the_name_is_found_however_the_hello_is_split() {
        for record_bytes in [1, 2, 7, 1000] {
            let bytes = hello(&extension(&["a.test"]), record_bytes);
            (0..bytes.len()).for_each(|length| assert_eq!(read(&bytes[..length]), Opening::Incomplete));
            assert_eq!(read(&bytes), Opening::Hello(Some("a.test".into())));
        }
        assert_eq!(read(&hello(&[], 1000)), Opening::Hello(None));
    }

    #[test]
    fn a_hello_that_could_be_read_two_ways_is_malformed() {
        let plain = hello(&extension(&["a.test"]), 1000);
        for bytes in [
            hello(&extension(&["a.test", "b.test"]), 1000),
            hello(&[extension(&["a.test"]), extension(&["b.test"])].concat(), 1000),
            hello(&[0, 0, 9], 1000),
            [&[21, 3, 1, 0, 2, 1, 90], &plain[..]].concat(),
            [&[22, 3, 1, 0, 0], &plain[..]].concat(),
        ] {
            assert_eq!(read(&bytes), Opening::Malformed, "{bytes:?}");
        }
        assert_eq!(read(&[&[22, 0, 0], &plain[3..]].concat()), Opening::Hello(Some("a.test".into())));
        ["G", "SSH-2.0", "\0\0\0\x08"]
            .iter()
            .for_each(|text| assert_eq!(read(text.as_bytes()), Opening::NotTls));
    }

    #[test]
    fn a_damaged_hello_passes_whole_or_not_at_all() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = hello(&extension(&["a.test"]), random.usize(1..80));
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let mut output = Vec::new();
            let passage = Gate::new(|opening| opening != Opening::Malformed).pass(&bytes, &mut output);
            assert_eq!(output, if passage == Passage::Free { bytes } else { Vec::new() });
        }
    }
}

//! A blocking D-Bus connection straight to one peer. zbus encodes the messages, and does no I/O.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use aio_sys::{Cause, Context, Errno, Error, Result, fail};
use rustix::net::SendFlags;
use serde::Deserialize;
use zbus::message::{Message, PrimaryHeader};
use zbus::wire::serialized::{self, Data};
use zbus::{Type, Variant};

/// For the whole conversation. It is what D-Bus libraries allow a call.
const PATIENCE: Duration = Duration::from_secs(25);
/// The part of a header that gives the message's length.
const FIXED_HEADER_BYTES: usize = 16;
const MOST_GREETING_BYTES: u64 = 512;
const MEMBER_FIELD: u8 = 3;
const ERROR_NAME_FIELD: u8 = 4;

pub struct Connection {
    stream: BufReader<Timed>,
}

impl Connection {
    /// `uid` is this process's as the peer sees it.
    pub fn open(socket: &Path, uid: u32) -> Result<Self> {
        let stream =
            UnixStream::connect(socket).context(|| format!("cannot connect to {}", socket.display()))?;
        let mut connection =
            Self { stream: BufReader::new(Timed { stream, deadline: Instant::now() + PATIENCE }) };
        connection.authenticate(uid)?;
        Ok(connection)
    }

    fn authenticate(&mut self, uid: u32) -> Result<()> {
        let hex: String = uid.to_string().bytes().map(|digit| format!("{digit:02x}")).collect();
        // BEGIN goes ahead of the answer: systemd can overlook a message that it reads together with BEGIN.
        self.write(format!("\0AUTH EXTERNAL {hex}\r\nBEGIN\r\n").as_bytes())?;
        let mut answer = String::new();
        self.stream.by_ref().take(MOST_GREETING_BYTES).read_line(&mut answer).map_err(unanswered)?;
        if !answer.starts_with("OK ") {
            fail!("it refused uid {uid}");
        }
        Ok(())
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        self.write(message.data())
    }

    /// The next reply or signal. An error reply becomes an error.
    pub fn receive(&mut self) -> Result<Received> {
        let mut bytes = vec![0; FIXED_HEADER_BYTES];
        self.stream.read_exact(&mut bytes).map_err(unanswered)?;
        // zbus refuses a length over the protocol's 128 MiB.
        let (header, length) = PrimaryHeader::parse_with_len(&bytes).map_err(malformed)?;
        bytes.resize(length, 0);
        self.stream.read_exact(&mut bytes[FIXED_HEADER_BYTES..]).map_err(unanswered)?;
        Received::decode(&header, bytes)
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let send = || rustix::net::send(&self.stream.get_ref().stream, bytes, SendFlags::NOSIGNAL);
            bytes = &bytes[rustix::io::retry_on_intr(send).context(|| "cannot send a D-Bus message")?..];
        }
        Ok(())
    }
}

pub struct Received {
    /// A signal's name. A reply has none.
    pub member: Option<String>,
    body: Data<'static, 'static>,
}

impl Received {
    /// zbus's own `Message` refuses a sender that is a well-known name, as systemd's is on its own socket.
    fn decode(header: &PrimaryHeader, bytes: Vec<u8>) -> Result<Self> {
        type Header<'a> = (u8, u8, u8, u8, u32, u32, Vec<(u8, Variant<'a>)>);
        let data = Data::new(bytes, serialized::Context::new(header.endian_sig().into(), 0));
        let ((.., fields), _) = data.deserialize::<Header<'_>>().map_err(malformed)?;
        let text = |wanted| {
            fields.iter().find_map(|field| match field {
                (code, Variant::Str(text)) if *code == wanted => Some(text.as_str()),
                _ => None,
            })
        };
        let body = data.slice(data.len() - header.body_len() as usize..);
        let received = Self { member: text(MEMBER_FIELD).map(String::from), body };
        match text(ERROR_NAME_FIELD) {
            Some(name) if name.ends_with(".NoSuchUnit") => Err(Errno::NOENT.explain("no such unit".into())),
            Some(name) => fail!("{}", received.body::<&str>().unwrap_or(name).trim_end_matches('.')),
            None => Ok(received),
        }
    }

    pub fn body<'a, T: Deserialize<'a> + Type>(&'a self) -> Result<T> {
        self.body.deserialize().map(|(value, _)| value).map_err(malformed)
    }
}

/// A stream whose reads share one deadline, so that a flow of unrelated signals cannot extend the wait.
struct Timed {
    stream: UnixStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.stream.set_read_timeout(Some(left))?;
        self.stream.read(buffer)
    }
}

pub fn malformed(error: zbus::Error) -> Error {
    Error::new(format!("malformed D-Bus message: {error}"))
}

fn unanswered(error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => Error::new(format!("no answer came within {} s", PATIENCE.as_secs())),
        ErrorKind::UnexpectedEof => Error::new("the connection was closed"),
        _ => error.explain("cannot receive a D-Bus message".into()),
    }
}

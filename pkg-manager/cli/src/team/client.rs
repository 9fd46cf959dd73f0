//! Reading a team repository. Nothing in it is believed until the signed index vouches for it.

use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use aio_archive::Digest;
use aio_http::{Client, Failure};
use aio_packages::{Index, Listed, stored};
use aio_sys::paths::if_exists;
use aio_sys::text::{byte_size, escaped};
use aio_sys::{Cause, Context, Error, Result, fail};

use super::keys;
use super::remotes::{Remote, Seen};

/// After this long, a download must have averaged the rate below.
const GRACE: Duration = Duration::from_secs(120);
const MIN_BYTES_PER_SECOND: u64 = 8 << 10;

static CLIENT: LazyLock<Client> = LazyLock::new(|| Client::new("aio-pkg"));

/// An index that is there and cannot be trusted is neither of these, but an error.
pub enum Answer {
    Index(Index),
    Unreachable(Error),
}

impl Remote {
    pub fn fetch_index(&self) -> Result<Answer> {
        let title = format!("the repository {} at {}", self.name, escaped(&self.shown()));
        let download = || {
            let index = self.read(Index::FILE, stored::MAX_BYTES)?;
            let Some(index) = index else { fail!("it has no {}", Index::FILE) };
            Ok((self.read(&keys::signature_file(&index), keys::MAX_BYTES)?, index))
        };
        let (signature, bytes) = match download() {
            Ok(files) => files,
            Err(error) => return Ok(Answer::Unreachable(error.explain(format!("cannot reach {title}")))),
        };
        let (index, seen) =
            self.accept(&bytes, signature.as_deref()).context(|| format!("refusing {title}"))?;
        if self.seen != Some(seen) {
            self.remember(seen)?;
        }
        Ok(Answer::Index(index))
    }

    fn accept(&self, bytes: &[u8], signature: Option<&[u8]>) -> Result<(Index, Seen)> {
        let index = authentic(bytes, signature, &self.key)?;
        let now = Seen { serial: index.serial, digest: Digest::of(bytes) };
        if let Some(seen) = self.seen.filter(|seen| now.serial <= seen.serial && now != *seen) {
            let how = match now.serial == seen.serial {
                true => "with other content".into(),
                false => format!("and its serial is {}", now.serial),
            };
            return Err(Error::new(format!(
                "its index is rolled back: serial {} was seen before, {how}",
                seen.serial
            ))
            .with_remedy("if the team has started it afresh, remove the repository and add it again"));
        }
        match index.expires() {
            None => fail!("its index has no expiry"),
            Some(time) if time <= SystemTime::now() => {
                Err(Error::new(format!("its index expired at {}", humantime::format_rfc3339_seconds(time)))
                    .with_remedy("its publisher renews it with \"aio-pkg publish --renew\""))
            }
            Some(_) => Ok((index, now)),
        }
    }

    /// The caller bounds and checks what it reads.
    pub fn open_archive(&self, listed: &Listed) -> Result<Box<dyn Read>> {
        if !self.is_folder() {
            let (title, size) = (listed.package.title(), byte_size(listed.size));
            crate::say(format_args!("downloading {title} ({size}) from {}", self.name));
        }
        let archive = self.open(&listed.archive_path().to_string_lossy());
        let archive = archive.context(|| format!("cannot read from the repository {}", self.name))?;
        archive.ok_or_else(|| Error::new(format!("its archive is missing from the repository {}", self.name)))
    }

    fn read(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let read = |source| stored::read_within(source, limit).context(|| format!("cannot read {path}"));
        self.open(path)?.map(read).transpose()
    }

    /// `None` if the repository says that there is no such file.
    fn open(&self, path: &str) -> Result<Option<Box<dyn Read>>> {
        if self.is_folder() {
            let file = if_exists(stored::open(&Path::new(&self.location).join(path)));
            return Ok(file.context(|| format!("cannot open {path}"))?.map(|file| Box::new(file) as _));
        }
        // Some object stores read a plus as a space.
        let url = format!("{}/{}", self.location, path.replace('+', "%2B"));
        let response = CLIENT.get(&url).map_err(|failure| failure.error)?;
        match response.status().as_u16() {
            200 => {
                let source = response.into_body().into_reader();
                Ok(Some(Box::new(Paced { source, start: Instant::now(), bytes: 0 })))
            }
            404 | 410 => Ok(None),
            // An object store that hides its listing answers so for a missing file.
            403 if path != Index::FILE => Ok(None),
            _ => fail!("the server answered {}", response.status()),
        }
    }
}

/// The index in `bytes`, if `key` signed it.
pub fn authentic(bytes: &[u8], signature: Option<&[u8]>, key: &str) -> Result<Index> {
    let Some(signature) = signature else {
        fail!("its index is unsigned or altered: there is no signature {}", keys::signature_file(bytes));
    };
    keys::check(bytes, signature, key)?;
    Index::parse(bytes).context(|| "its index is invalid")
}

/// Ends a download that trickles.
struct Paced<R> {
    source: R,
    start: Instant,
    bytes: u64,
}

impl<R: Read> Read for Paced<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.start.elapsed() > GRACE + Duration::from_secs(self.bytes / MIN_BYTES_PER_SECOND) {
            return Err(io::Error::other(format!(
                "it arrives at under {} a second",
                byte_size(MIN_BYTES_PER_SECOND)
            )));
        }
        let length =
            self.source.read(buffer).map_err(|error| io::Error::other(Failure::from(error).error))?;
        self.bytes += length as u64;
        Ok(length)
    }
}

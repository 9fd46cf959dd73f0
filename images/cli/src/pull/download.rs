//! Downloading a blob so that a later try, or a later run, goes on where this one stopped.
//!
//! `HEX.part` grows under a lock, and becomes `HEX` once its digest is right. The store links to that file, so
//! nothing opens it for writing again.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aio_archive::{Digest, Hashing};
use aio_http::http::header::RANGE;
use aio_http::http::{Method, StatusCode};
use aio_http::{Failure, Payload};
use aio_store::oci::Descriptor;
use aio_sys::paths::if_exists;
use aio_sys::text::{byte_size, escaped};
use aio_sys::{Context, Error};
use indicatif::ProgressBar;

use crate::registry::{Registry, Setback, header, success};
use crate::resolve::check_digest;

const BUFFER: usize = 128 << 10;
/// How long another run may hold a download without adding to it, before this one makes its own.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// A lock cannot be awaited with a deadline.
const LOCK_POLL: Duration = Duration::from_millis(20);

pub struct Downloads<'a> {
    pub registry: &'a Registry,
    /// Shared with other runs.
    shared: PathBuf,
    private: PathBuf,
}

/// A file that is being filled.
struct Partial {
    file: File,
    /// Of all that is in the file.
    hash: Hashing<io::Sink>,
    length: u64,
}

impl<'a> Downloads<'a> {
    pub fn new(registry: &'a Registry, shared: PathBuf, private: &Path) -> Self {
        Self { registry, shared, private: private.into() }
    }

    /// Returns a file of this run's own, with the right size and digest.
    pub fn fetch(&self, blob: &Descriptor) -> Result<PathBuf, Setback> {
        let bar = self.registry.progress.bar(blob, "downloading");
        let (whole, part) = self.paths(&blob.digest);
        let own = self.private.join(format!("{}.download", blob.digest.hex()));
        let cannot = || format!("cannot download into {}", escaped(&self.shared));
        let lock = self.lock(&part, &bar).context(cannot)?;
        if take_over(&whole, &own, blob).context(cannot)? {
            self.registry.progress.done(blob, "was downloaded before");
            return Ok(own);
        }
        let is_shared = lock.is_some();
        let file = lock.map_or_else(|| open(&own), Ok).context(cannot)?;
        let mut partial = Partial::resume(file, blob).context(cannot)?;
        self.fill(&mut partial, blob, &bar)?;
        if is_shared {
            fs::hard_link(&part, &own).and_then(|()| fs::rename(&part, &whole)).context(cannot)?;
        }
        self.registry.progress.done(blob, "downloaded");
        Ok(own)
    }

    /// Removes what there is of a blob, unless another run is at work on it.
    pub fn forget(&self, digest: &Digest) {
        let (whole, part) = self.paths(digest);
        let _ = fs::remove_file(whole);
        if let Ok(file) = File::open(&part)
            && file.try_lock().is_ok()
            && is_at(&file, &part)
        {
            let _ = fs::remove_file(part);
        }
    }

    fn paths(&self, digest: &Digest) -> (PathBuf, PathBuf) {
        let whole = self.shared.join(digest.hex());
        (whole.clone(), whole.with_extension("part"))
    }

    /// `None` if its holder makes no progress.
    fn lock(&self, part: &Path, bar: &ProgressBar) -> io::Result<Option<File>> {
        let (mut seen, mut since) = (0, Instant::now());
        while since.elapsed() < LOCK_PATIENCE {
            let file = open(part)?;
            match file.try_lock() {
                Ok(()) if is_at(&file, part) => return Ok(Some(file)),
                Ok(()) => continue,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
            let length = file.metadata()?.len();
            if length != seen {
                (seen, since) = (length, Instant::now());
                bar.set_position(length);
            }
            if !self.registry.pause(LOCK_POLL) {
                return Err(io::Error::other("it was cancelled"));
            }
        }
        Ok(None)
    }

    fn fill(&self, partial: &mut Partial, blob: &Descriptor, bar: &ProgressBar) -> Result<(), Setback> {
        let (mut furthest, mut had_wrong_digest) = (partial.length, false);
        if let Ok(disk) = rustix::fs::fstatvfs(&partial.file)
            && disk.f_blocks > 0
            && let free = disk.f_bfree.saturating_mul(disk.f_frsize)
            && free < blob.size - partial.length
        {
            let (size, free) = (byte_size(blob.size), byte_size(free));
            let error = Error::new(format!("no space left on device: it takes {size}, and {free} are free"));
            return Err(error
                .with_remedy("run \"aio-image prune\", or set AIO_HOME to a larger disk")
                .into());
        }
        self.registry.retrying(|| {
            if partial.length < blob.size {
                let received = self.receive(partial, blob, bar);
                let advanced = partial.length > furthest;
                furthest = furthest.max(partial.length);
                received.map_err(|setback| Setback { advanced, ..setback })?;
            }
            let Err(error) = check_digest(partial.digest(), blob.digest) else { return Ok(()) };
            // The fault may be in what an earlier run left, so one more try starts from nothing.
            partial.clear()?;
            let retry = (!had_wrong_digest).then_some(Duration::ZERO);
            had_wrong_digest = true;
            Err(Setback { retry, advanced: true, ..error.into() })
        })
    }

    /// One request for the rest. A descriptor's `urls` are never followed: an image does not choose hosts.
    fn receive(&self, partial: &mut Partial, blob: &Descriptor, bar: &ProgressBar) -> Result<(), Setback> {
        let url = self.registry.url(format_args!("blobs/{}", blob.digest))?;
        let range = format!("bytes={}-", partial.length);
        let headers = if partial.length == 0 { &[][..] } else { &[(RANGE, range.as_str())] };
        let response = self.registry.send(&Method::GET, &url, headers, Payload::None)?;
        let continues = header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {}-", partial.length)));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if continues => {}
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                partial.clear()?;
                return Err(Setback::transient("the download is truncated, and the server cannot resume it"));
            }
            status if status.is_success() => partial.clear()?,
            _ => {}
        }
        let (mut body, mut buffer) = (success(response)?.into_body().into_reader(), vec![0; BUFFER]);
        bar.set_position(partial.length);
        let end = loop {
            match body.read(&mut buffer) {
                Ok(0) => break Failure::transient("the answer ended"),
                Ok(length) if partial.length + length as u64 > blob.size => {
                    return Err(
                        Error::new(format!("wrong size: it has more than {} bytes", blob.size)).into()
                    );
                }
                Ok(length) => partial.append(&buffer[..length])?,
                Err(error) => break error.into(),
            }
            bar.set_position(partial.length);
        };
        if partial.length == blob.size {
            return Ok(());
        }
        Err(Setback::from(end).during(format!("truncated at {} of {} bytes", partial.length, blob.size)))
    }
}

impl Partial {
    fn resume(mut file: File, blob: &Descriptor) -> io::Result<Self> {
        if file.metadata()?.len() > blob.size {
            file.set_len(0)?;
        }
        let mut hash = Hashing::new(io::sink());
        let length = io::copy(&mut file, &mut hash)?;
        Ok(Self { file, hash, length })
    }

    fn append(&mut self, bytes: &[u8]) -> aio_sys::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).and_then(|()| self.hash.write_all(bytes)).context(|| "cannot store it")
    }

    fn clear(&mut self) -> aio_sys::Result<()> {
        (self.hash, self.length) = (Hashing::new(io::sink()), 0);
        self.file.set_len(0).and_then(|()| self.file.rewind()).context(|| "cannot store it")
    }

    /// Nothing can be appended afterwards, unless it is cleared.
    fn digest(&mut self) -> Digest {
        std::mem::replace(&mut self.hash, Hashing::new(io::sink())).finish().0
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Whoever held the lock before may have renamed or removed the file.
fn is_at(file: &File, path: &Path) -> bool {
    file.metadata().is_ok_and(|held| fs::metadata(path).is_ok_and(|named| named.ino() == held.ino()))
}

/// Links a finished download to `own`. It is hashed again, as a crash may have lost its content.
fn take_over(whole: &Path, own: &Path, blob: &Descriptor) -> io::Result<bool> {
    if if_exists(fs::hard_link(whole, own))?.is_none() {
        return Ok(false);
    }
    let is_right = Digest::read(File::open(own)?)? == (blob.digest, blob.size);
    if !is_right {
        fs::remove_file(own)?;
    }
    Ok(is_right)
}

//! Telling an image's archive from a root filesystem, with as little reading and copying as the input allows.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use aio_archive::{Compression, Entries, Limits, decompress};
use aio_sys::{Context, Result, fail};

use super::files::{Files, Members, scan};

const BUFFER: usize = 128 << 10;

pub struct Source {
    /// `None` if it is a root filesystem for certain.
    pub files: Option<Files>,
    pub whole: Whole,
}

/// The input from its start, in case it is a root filesystem.
pub enum Whole {
    /// Without links.
    Folder(PathBuf),
    Tarball(Box<dyn Read + Send>, Option<u64>),
}

/// Copies what is read through it into a file, and counts it.
struct Tee<'a, R> {
    source: R,
    copy: &'a File,
    count: &'a AtomicU64,
    /// The count of the compressed bytes behind `source`, which bounds it.
    compressed: Option<&'a AtomicU64>,
}

impl Source {
    pub fn open(path: &Path, scratch: &Path) -> Result<Self> {
        let opened = if path == Path::new("-") {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let (metadata, file) =
            opened.and_then(|file| Ok((file.metadata()?, file))).context(|| "opening it failed")?;
        if file.is_terminal() {
            fail!("it is a terminal; name a file, or redirect the input");
        }
        if metadata.is_dir() {
            let files = Files::Folder(OwnedFd::from(file).into());
            let whole = Whole::Folder(path.canonicalize().context(|| "opening it failed")?);
            return Ok(Self { files: (!files.is_root_filesystem()).then_some(files), whole });
        }
        let is_whole_file = metadata.is_file() && (&file).stream_position().is_ok_and(|at| at == 0);
        if is_whole_file {
            Self::of_file(file, metadata.len(), scratch)
        } else {
            Self::of_pipe(file, scratch)
        }
        .context(|| "reading it failed")
    }

    fn of_file(mut file: File, size: u64, scratch: &Path) -> io::Result<Self> {
        let compression = Compression::read(&file)?;
        file.rewind()?;
        let files = if compression == Compression::None {
            let members = scan(BufReader::new(&file), Entries::skip_content)?;
            members.map(|members| file.try_clone().map(|file| Files::Archive(file, members))).transpose()?
        } else {
            expand(decompress(&file)?.1, &size.into(), scratch)?
        };
        file.rewind()?;
        Ok(Self { files, whole: Whole::Tarball(Box::new(file), Some(size)) })
    }

    /// A root filesystem shows itself early as a rule, so little of it is copied aside.
    fn of_pipe(pipe: File, scratch: &Path) -> io::Result<Self> {
        let (mut seen, count) = (spool(scratch, "input")?, AtomicU64::new(0));
        let files = match decompress(Tee { source: &pipe, copy: &seen, count: &count, compressed: None })? {
            (Compression::None, plain) => scan_stream(plain)?
                .map(|members| seen.try_clone().map(|file| Files::Archive(file, members)))
                .transpose()?,
            (_, plain) => expand(plain, &count, scratch)?,
        };
        seen.rewind()?;
        Ok(Self { files, whole: Whole::Tarball(Box::new(seen.chain(pipe)), None) })
    }
}

/// An archive's documents can come after the layers that they explain, so a compressed one is first written out.
fn expand(plain: impl Read, compressed: &AtomicU64, scratch: &Path) -> io::Result<Option<Files>> {
    let (file, count) = (spool(scratch, "expanded")?, AtomicU64::new(0));
    let members =
        scan_stream(Tee { source: plain, copy: &file, count: &count, compressed: Some(compressed) })?;
    Ok(members.map(|members| Files::Archive(file, members)))
}

fn scan_stream(plain: impl Read) -> io::Result<Option<Members>> {
    let mut plain = BufReader::with_capacity(BUFFER, plain);
    let members = scan(&mut plain, |_| Ok(()))?;
    if members.is_some() {
        // Reaching the end checks the compression's checksum, and spares a writer its SIGPIPE.
        io::copy(&mut plain.take(Limits::for_archive(0).bytes), &mut io::sink())?;
    }
    Ok(members)
}

/// It has no name, so its space is free again as soon as it is closed.
fn spool(scratch: &Path, name: &str) -> io::Result<File> {
    let path = scratch.join(name);
    File::create_new(&path).and_then(|file| std::fs::remove_file(path).map(|()| file))
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let total = self.count.fetch_add(length as u64, Ordering::Relaxed) + length as u64;
        if let Some(compressed) = self.compressed {
            Limits::for_archive(compressed.load(Ordering::Relaxed)).check(total)?;
        }
        self.copy.write_all(&buffer[..length]).map(|()| length)
    }
}

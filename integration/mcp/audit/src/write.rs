//! Appending to the log, and its rotation.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Result};
use serde::Serialize;

use crate::chain::{self, FORMAT, HEAD, Head, Link};

const FILE_BYTES: u64 = 32 << 20;
const FILES_KEPT: usize = 16;
/// A younger file is never dropped, so that no flood of calls can push out what came before it.
const LEAST_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_FILES: usize = 128;

pub struct Log {
    folder: PathBuf,
    file_bytes: u64,
    open: Mutex<Open>,
}

struct Open {
    head: File,
    inode: u64,
    /// The newest file, as far as this process knows, and its first record.
    newest: Option<(u64, File)>,
}

impl Open {
    fn in_folder(folder: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let head =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join(HEAD))?;
        Ok(Self { inode: head.metadata()?.ino(), head, newest: None })
    }
}

impl Log {
    pub fn open(state: &StateDir) -> Result<Self> {
        Self::in_folder(state.create(crate::FOLDER)?, FILE_BYTES)
    }

    pub(crate) fn in_folder(folder: PathBuf, file_bytes: u64) -> Result<Self> {
        let open = Open::in_folder(&folder)
            .context(|| format!("cannot open the audit log in {}", escaped(&folder)))?;
        Ok(Self { folder, file_bytes, open: open.into() })
    }

    /// `fields` is an object that is not empty. Once this returns, no kill can lose the record.
    pub fn write(&self, fields: &impl Serialize) -> Result<()> {
        let write = || {
            let fields = serde_json::to_vec(fields)?;
            let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
            // The user may have removed the log, or moved it away.
            if self.folder.join(HEAD).metadata().map_or(true, |found| found.ino() != open.inode) {
                *open = Open::in_folder(&self.folder)?;
            }
            open.head.lock()?;
            let appended = self.append(&mut open, &fields[1..fields.len() - 1]);
            open.head.unlock().and(appended)
        };
        write().context(|| format!("cannot write the audit log in {}", escaped(&self.folder)))
    }

    fn append(&self, open: &mut Open, fields: &[u8]) -> io::Result<()> {
        let (mut head, was_lost) = match Head::read(&open.head)? {
            Some(head) => (head, false),
            None => match chain::files(&self.folder)?[..] {
                [] => Head::default().write(&open.head).map(|()| (Head::default(), false))?,
                [first @ file] | [first, .., file] => (Head { first, file, ..Head::default() }, true),
            },
        };
        if head.bytes >= self.file_bytes {
            let (full, length) = self.newest(&mut open.newest, &head)?;
            catch_up(&mut head, full, length)?;
            self.rotate(&mut head, &open.head)?;
        }
        let (mut file, length) = self.newest(&mut open.newest, &head)?;
        catch_up(&mut head, file, length)?;
        head.seq += 1;
        let mut line = Vec::with_capacity(fields.len() + 256);
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        write!(line, "{{\"format\":{FORMAT},\"seq\":{},\"time\":\"{time}\",", head.seq)?;
        line.extend(fields);
        line.extend(if was_lost { &br#","lost_head":true"#[..] } else { b"" });
        write!(line, ",\"prev\":\"{}\"", head.hash)?;
        head.hash = chain::seal(&mut line);
        // A full disk must not leave half a record.
        file.write_all(&line).inspect_err(|_| drop(file.set_len(head.bytes)))?;
        head.bytes += line.len() as u64;
        head.write(&open.head)
    }

    /// With its length.
    fn newest<'a>(&self, known: &'a mut Option<(u64, File)>, head: &Head) -> io::Result<(&'a File, u64)> {
        let measured = |file: File| file.metadata().map(|found| (file, found));
        let kept = known.take().filter(|(first, _)| *first == head.file).map(|(_, file)| measured(file));
        let path = || chain::path_of(&self.folder, head.file);
        let (file, found) = match kept.transpose()? {
            Some((file, found)) if found.nlink() > 0 => (file, found),
            _ => measured(File::options().read(true).append(true).create(true).open(path())?)?,
        };
        Ok((&known.insert((head.file, file)).1, found.len()))
    }

    fn rotate(&self, head: &mut Head, stored: &File) -> io::Result<()> {
        let files = chain::files(&self.folder)?;
        let is_old = |first: &&u64| {
            let written = chain::path_of(&self.folder, **first).metadata().and_then(|found| found.modified());
            written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= LEAST_AGE))
        };
        let surplus = &files[..(files.len() + 1).saturating_sub(FILES_KEPT)];
        let (dropped, kept) = files.split_at(surplus.iter().take_while(is_old).count());
        if kept.len() >= MAX_FILES {
            let why =
                format!("it has filled {MAX_FILES} files within a day; the user can move that folder away");
            return Err(io::Error::other(why));
        }
        (head.file, head.bytes) = (head.seq + 1, 0);
        if !dropped.is_empty() {
            head.first = kept[0];
        }
        head.write(stored)?;
        dropped.iter().try_for_each(|first| fs::remove_file(chain::path_of(&self.folder, *first)))
    }
}

/// Takes in what a killed writer has appended after its last head. Any other difference stays, for `--verify` to find.
fn catch_up(head: &mut Head, mut file: &File, length: u64) -> io::Result<()> {
    if length > head.bytes {
        file.seek(SeekFrom::Start(head.bytes))?;
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0 {
            match Link::of(&line) {
                Some(link) if link.prev == head.hash || head.bytes == 0 => {
                    (head.seq, head.hash) = (link.seq, link.hash)
                }
                None if !line.ends_with(b"\n") => return file.set_len(head.bytes),
                _ => {}
            }
            head.bytes += std::mem::take(&mut line).len() as u64;
        }
    }
    head.bytes = length;
    Ok(())
}

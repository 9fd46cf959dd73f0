//! Copies the sandbox's network log into the audit log. Of several servers, whichever comes first takes a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use aio_sys::paths::if_exists;
use aio_sys::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::{Map, Value};

use crate::hub::Hub;
use crate::sandbox::Sandbox;
use crate::{lock, say};

pub struct Connections {
    changes: OwnedFd,
    /// Which log it is, and how much of it has been copied.
    cursor: Mutex<File>,
}

impl Connections {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let open = || {
            let path = sandbox.folder.join("network-cursor");
            let cursor = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            io::Result::Ok(Self { changes: inotify::init(CreateFlags::CLOEXEC)?, cursor: cursor.into() })
        };
        open().context(|| "cannot follow the sandbox's connections")
    }

    pub fn follow(&self, hub: &Hub) {
        loop {
            self.copy(hub);
            let _ = rustix::io::read(&self.changes, &mut [MaybeUninit::uninit(); 1024]);
        }
    }

    /// Also watches the log, which a restart may have replaced.
    pub fn copy(&self, hub: &Hub) {
        let (path, cursor) = (hub.sandbox.named.network_log(), lock(&self.cursor));
        let copy = || {
            let Some(mut log) = if_exists(File::open(&path))? else { return Ok(()) };
            inotify::add_watch(&self.changes, &path, WatchFlags::MODIFY)?;
            let found = log.metadata()?;
            let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let identity = found.ino() ^ born.unwrap_or_default().as_nanos() as u64;
            let mut stored = [[0; 8]; 2];
            cursor.read_at(stored.as_flattened_mut(), 0)?;
            let [known, offset] = stored.map(u64::from_le_bytes);
            let mut offset = log.seek(SeekFrom::Start(if known == identity { offset } else { 0 }))?;
            let (mut lines, mut line) = (BufReader::new(log), Vec::new());
            while offset < found.len() && lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                let mut fields: Map<String, Value> = serde_json::from_slice(&line).unwrap_or_default();
                fields.remove("time").map(|time| fields.insert("at".into(), time));
                hub.record("network", hub.shell.only_call().as_ref(), &fields).map_err(io::Error::other)?;
                offset += std::mem::take(&mut line).len() as u64;
                cursor.write_all_at([identity, offset].map(u64::to_le_bytes).as_flattened(), 0)?;
            }
            Ok(())
        };
        let copied = cursor.lock().and_then(|()| copy());
        if let Err(error) = cursor.unlock().and(copied) {
            say(format_args!("cannot add the sandbox's connections to the audit log: {error}"));
        }
    }
}

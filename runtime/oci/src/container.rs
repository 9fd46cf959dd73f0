//! A container's folder under the state root, and what it says of the container.
//!
//! Its `state` file is only ever appended to: the format's name, the [`Record`], the first process's
//! [`Identity`], and the word `created`. A line counts once it is complete, and names nothing that exists
//! before it is written, so that a container can be deleted whenever its creation was killed. Whoever creates
//! or deletes it holds a lock on that file, and so does the first process until it has its root.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use aio_launch::cgroup::Groups;
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Errno, Error, Result, fail};
use oci_spec::runtime::Hook;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::identity::{Identity, Process};

const FORMAT: &str = "aio-container 1";
const STATE: &str = "state";
const CREATED: &str = "created";
/// How long another command's creation or deletion is waited for.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Id(String);

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte);
        match text.len() {
            1..=255 if text.bytes().all(is_fit) && text != "." && text != ".." => Ok(Self(text.into())),
            _ => Err("a container's id is 1 to 255 letters, digits and _+-. characters, and not . or .."),
        }
    }
}

impl Id {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// All that is settled before anything is made.
#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(with = "exact")]
    pub bundle: PathBuf,
    #[serde(with = "exact")]
    pub rootfs: PathBuf,
    pub created: String,
    pub annotations: BTreeMap<String, String>,
    pub poststart: Vec<Hook>,
    pub poststop: Vec<Hook>,
    pub groups: Groups,
    pub rdt: Option<crate::rdt::Groups>,
    pub has_process: bool,
    /// Its first process takes all the others with it.
    pub has_pid_namespace: bool,
    pub keyring: Option<String>,
    /// Without a mount namespace: the id of the mount that held the root beforehand.
    pub mount_beneath: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(into = "String")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["creating", "created", "running", "paused", "stopped"][*self as usize])
    }
}

impl From<Status> for String {
    fn from(status: Status) -> Self {
        status.to_string()
    }
}

/// A container's folder, which may hold nothing of use.
pub struct Folder {
    pub id: Id,
    pub path: PathBuf,
    /// The `state` file, for reading and locking.
    pub lock: File,
}

pub struct Container {
    pub folder: Folder,
    pub record: Record,
    pub first: Option<Identity>,
    pub is_created: bool,
}

/// Engines match on the last words.
pub fn missing(id: &Id) -> Error {
    Error::new(format!("container {id} does not exist"))
}

impl Folder {
    /// Makes the folder, locked. Of several callers, one succeeds.
    pub fn claim(host: &Host, id: &Id) -> Result<Self> {
        let path = host.root.join(id.as_str());
        let claim = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let flags = rustix::fs::OFlags::CREATE | rustix::fs::OFlags::EXCL | rustix::fs::OFlags::CLOEXEC;
            Ok(File::from(rustix::fs::open(path.join(STATE), flags, 0o600.into())?))
        };
        let folder = match claim() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => fail!("container {id} already exists"),
            claimed => Self {
                id: id.clone(),
                lock: claimed.context(|| format!("cannot make {}", escaped(&path))).map_err(|error| {
                    match error.errno() {
                        Some(Errno::ACCESS) => {
                            error.with_remedy("pass a --root of your own, or set XDG_RUNTIME_DIR")
                        }
                        _ => error,
                    }
                })?,
                path,
            },
        };
        if !folder.acquire()? {
            fail!("container {id} was deleted while it was being created");
        }
        folder.check_unused().map(|()| folder)
    }

    /// For a folder without a record, with the lock. The record comes first and goes last, so any other file
    /// is another program's.
    pub fn check_unused(&self) -> Result<()> {
        let cannot = || format!("cannot examine {}", escaped(&self.path));
        if fs::read_dir(&self.path).context(cannot)?.count() > 1 {
            fs::remove_file(self.path.join(STATE)).context(cannot)?;
            return Err(Error::new(format!(
                "{} already exists, and is not aio-runtime's",
                escaped(&self.path)
            ))
            .with_remedy("use the runtime that created that container, or another --root"));
        }
        Ok(())
    }

    /// With `to_remove`, a folder that lacks the file gets an empty one, which keeps creators out.
    pub fn open(host: &Host, id: &Id, to_remove: bool) -> Result<Option<Self>> {
        let path = host.root.join(id.as_str());
        let flags = if to_remove { libc::O_CREAT } else { 0 };
        match File::options().read(true).custom_flags(flags).mode(0o600).open(path.join(STATE)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            opened => Ok(Some(Self {
                id: id.clone(),
                lock: opened.context(|| format!("cannot open {}", escaped(&path)))?,
                path,
            })),
        }
    }

    /// Takes the lock. Returns false if the container has been deleted meanwhile.
    pub fn acquire(&self) -> Result<bool> {
        let cannot = || format!("cannot lock {}", escaped(&self.path));
        if self.lock.try_lock().is_err() {
            // The call has no time-out of its own.
            let (file, (sender, locked)) =
                (self.lock.try_clone().context(cannot)?, std::sync::mpsc::channel());
            let waiter =
                std::thread::Builder::new().spawn(move || sender.send(file.lock())).context(cannot)?;
            let Ok(locked) = locked.recv_timeout(LOCK_PATIENCE) else {
                fail!(
                    "another command has been creating or deleting {} for {} s",
                    self.id,
                    LOCK_PATIENCE.as_secs()
                );
            };
            let _ = waiter.join();
            locked.context(cannot)?;
        }
        Ok(self.lock.metadata().context(cannot)?.nlink() > 0)
    }

    fn append(&self, lines: &str) -> Result<()> {
        let file = File::options().append(true).open(self.path.join(STATE));
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .context(|| format!("cannot write to {}", escaped(&self.path)))
    }

    /// The record, the first process and whether it was created, as far as they have been written.
    pub fn read(&self) -> Result<Option<(Record, Option<Identity>, bool)>> {
        let cannot = || format!("cannot read the state in {}", escaped(&self.path));
        let mut bytes = Vec::new();
        io::Seek::rewind(&mut &self.lock)
            .and_then(|()| (&self.lock).read_to_end(&mut bytes))
            .context(cannot)?;
        let mut lines =
            bytes.split_inclusive(|byte| *byte == b'\n').filter_map(|line| line.strip_suffix(b"\n"));
        if lines.next().is_some_and(|format| format != FORMAT.as_bytes()) {
            fail!("{}: its format is not {FORMAT:?}; use the runtime that created it", cannot());
        }
        let Some(record) = lines.next() else { return Ok(None) };
        let mut parse = || -> io::Result<_> {
            let first = lines.next().map(serde_json::from_slice).transpose()?;
            Ok((serde_json::from_slice(record)?, first, lines.next() == Some(CREATED.as_bytes())))
        };
        parse().map(Some).context(cannot)
    }

    /// Call it with the lock. The state goes last, so that a killed removal can be repeated.
    pub fn remove(&self) -> Result<()> {
        let remove = || -> io::Result<()> {
            for entry in fs::read_dir(&self.path)? {
                match entry? {
                    entry if entry.file_name() == STATE => {}
                    entry if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path())?,
                    entry => fs::remove_file(entry.path())?,
                }
            }
            fs::remove_file(self.path.join(STATE))?;
            match fs::remove_dir(&self.path) {
                // The id has been taken again already.
                Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound) => {
                    Ok(())
                }
                removed => removed,
            }
        };
        remove().context(|| format!("cannot remove {}", escaped(&self.path)))
    }
}

fn line(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map(|json| json + "\n")
        .map_err(|error| Error::new(format!("cannot record the state: {error}")))
}

impl Container {
    /// Stores `record` in a folder that has been claimed, or else removes that.
    pub fn begin(folder: Folder, record: Record) -> Result<Self> {
        line(&record)
            .and_then(|line| folder.append(&format!("{FORMAT}\n{line}")))
            .inspect_err(|_| drop(folder.remove()))?;
        Ok(Self { folder, record, first: None, is_created: false })
    }

    pub fn store_first(&self, first: Identity) -> Result<()> {
        self.folder.append(&line(&first)?)
    }

    /// Lets other commands at the container.
    pub fn finish_creation(&mut self, first: Identity) -> Result<()> {
        self.folder.append(&format!("{CREATED}\n"))?;
        (self.first, self.is_created) = (Some(first), true);
        self.folder.lock.unlock().context(|| "cannot unlock the state")
    }

    pub fn load(host: &Host, id: &Id) -> Result<Self> {
        let folder = Folder::open(host, id, false)?.ok_or_else(|| missing(id))?;
        let (record, first, is_created) = folder.read()?.ok_or_else(|| missing(id))?;
        Ok(Self { folder, record, first, is_created })
    }

    /// Those that have a folder, in order.
    pub fn ids(host: &Host) -> io::Result<Vec<Id>> {
        let entries = fs::read_dir(&host.root)?;
        let mut ids: Vec<_> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        ids.sort();
        Ok(ids)
    }

    pub fn id(&self) -> &Id {
        &self.folder.id
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path.join(name)
    }

    /// The kernel is the judge, so no crash can leave the status wrong.
    pub fn status(&self) -> Result<(Status, Option<Process>)> {
        let first = self.first.map(Identity::find).transpose()?.flatten();
        let status = match &first {
            None if self.first.is_none() && self.is_locked() => Status::Creating,
            None => Status::Stopped,
            Some(_) if !self.is_created => Status::Creating,
            Some(_) if self.record.groups.is_frozen() => Status::Paused,
            Some(process) if process.has_executed => Status::Running,
            Some(_) => Status::Created,
        };
        Ok((status, first))
    }

    fn is_locked(&self) -> bool {
        File::open(self.file(STATE)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

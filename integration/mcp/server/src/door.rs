//! The sockets by which the user's own commands find a server. Only that user can reach their folder.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use aio_rules::Source;
use aio_sandbox::caller::Caller;
use aio_sys::{Context, Result};
use sha2::{Digest, Sha256};

use crate::sandbox::folder_of;

/// Of the servers that have one sandbox and one policy.
pub struct Door {
    folder: File,
    prefix: String,
    /// Of the socket that this process makes. A later server's sorts after it.
    name: String,
}

impl Door {
    pub fn of(caller: &Caller, sandbox: &str, policy: &Source) -> Result<Self> {
        let policy = match policy {
            Source::BuiltIn(name) => name.as_bytes(),
            Source::File(path) => path.as_os_str().as_encoded_bytes(),
        };
        let prefix = format!("socket-{:.16x}", Sha256::digest(policy));
        let name = format!("{prefix}-{:020}", UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        Ok(Self { prefix, name, ..Self::of_any_policy(caller, sandbox)? })
    }

    /// It only connects.
    pub fn of_any_policy(caller: &Caller, sandbox: &str) -> Result<Self> {
        let folder = File::open(folder_of(caller, sandbox)?).context(|| "cannot open the server's folder")?;
        Ok(Self { folder, prefix: "socket-".into(), name: String::new() })
    }

    /// The real one is often too long for an address.
    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    pub fn listen(&self) -> Result<tokio::net::UnixListener> {
        // Until it listens, it would be taken for a killed server's.
        let staged = self.path(&format!(".{}", self.name));
        let bound = tokio::net::UnixListener::bind(&staged);
        let named = bound.and_then(|socket| fs::rename(staged, self.path(&self.name)).map(|()| socket));
        named.context(|| "cannot make the server's socket")
    }

    /// The newest comes first.
    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("")).into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.retain(|name| name.starts_with(&self.prefix));
        names.sort_by(|one, other| other.rsplit('-').next().cmp(&one.rsplit('-').next()));
        names
    }

    /// To the newest server that still runs.
    pub fn connect(&self) -> Option<UnixStream> {
        self.names().iter().map(|name| self.path(name)).find_map(|path| match UnixStream::connect(&path) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                fs::remove_file(path).ok().and(None)
            }
            connected => connected.ok(),
        })
    }

    /// Keeps other commands from starting a server, until this is dropped.
    pub fn lock(&self) -> Result<()> {
        self.folder.lock().context(|| "cannot lock the server's folder")
    }

    pub fn is_newest(&self) -> bool {
        self.names().first() == Some(&self.name)
    }

    pub fn close(&self) {
        let _ = fs::remove_file(self.path(&self.name));
    }
}

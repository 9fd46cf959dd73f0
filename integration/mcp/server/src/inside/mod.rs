//! The socket at which programs in the sandbox call tools and get events.
//!
//! Each server has one of its own in `/run`, which its commands find in a variable. The well-known path is a link
//! to the newest server's.

pub mod cli;
mod connection;
mod pace;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use aio_sys::{Context, Result};
pub use connection::is_offered;
use tokio::net::UnixListener;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use crate::hub::Hub;
use crate::sandbox::Up;
use crate::sockets::{Order, obtain};
use crate::{lock, say};

const LINK: &str = "/tmp/aio-mcp.sock";
const VARIABLE: &str = "AIO_MCP_SOCKET";
/// In the servers' folder. The server that the link leads to has a lock on it.
const OWNER: &str = "inside-owner";
const MAX_CONNECTIONS: usize = 128;
const MAX_CALLS: usize = 64;

pub struct Inside {
    path: PathBuf,
    open: Mutex<Open>,
    connections: Semaphore,
    calls: Semaphore,
    pace: pace::Pace,
}

#[derive(Default)]
struct Open {
    /// The start of the sandbox that has the socket.
    since: Option<SystemTime>,
    accepting: Option<AbortHandle>,
    claim: Option<File>,
}

impl Inside {
    pub fn new(server_id: &str) -> Self {
        Self {
            path: format!("/run/aio-mcp-{server_id}.sock").into(),
            open: Mutex::default(),
            connections: Semaphore::new(MAX_CONNECTIONS),
            calls: Semaphore::new(MAX_CALLS),
            pace: pace::Pace::default(),
        }
    }

    /// As `NAME=VALUE`.
    pub fn variable(&self) -> String {
        format!("{VARIABLE}={}", self.path.display())
    }

    /// Makes the socket, unless this start of the sandbox has it. It must be called on one of tokio's threads.
    pub fn ensure(&'static self, hub: &'static Hub, up: &Up) {
        let mut open = lock(&self.open);
        if open.since != Some(up.since) {
            let takes_link = open.since.is_none() || open.has_claim();
            self.listen(hub, up, &mut open, takes_link);
        }
    }

    /// Follows a restart by the user, and the end of the server that the link led to.
    pub fn tend(&'static self, hub: &'static Hub) {
        let Some(up) = hub.sandbox.up_if_running() else { return };
        self.ensure(hub, &up);
        let is_unclaimed =
            File::open(hub.sandbox.folder.join(OWNER)).is_ok_and(|file| file.try_lock_shared().is_ok());
        if is_unclaimed {
            self.listen(hub, &up, &mut lock(&self.open), true);
        }
    }

    /// The tools work without the socket, so a failure is only told.
    fn listen(&'static self, hub: &'static Hub, up: &Up, open: &mut Open, takes_link: bool) {
        open.since = Some(up.since);
        let mut listen = || -> Result<()> {
            if takes_link {
                open.claim = Some(claim(hub).context(|| "cannot write to the servers' folder")?);
            }
            let order = Order::Listen { path: self.path.clone(), link: takes_link.then(|| LINK.into()) };
            let socket = UnixListener::from_std(obtain(&hub.sandbox, &order)?.into());
            let accept = self.accept(hub, socket.context(|| "cannot use the sandbox's socket")?);
            open.accepting.replace(Handle::current().spawn(accept).abort_handle()).inspect(|old| old.abort());
            Ok(())
        };
        if let Err(error) = listen() {
            say(format_args!("programs in the sandbox cannot call tools: {error}"));
        }
    }

    async fn accept(&'static self, hub: &'static Hub, listener: UnixListener) {
        // Further connections wait in the socket's queue.
        while let Ok(place) = self.connections.acquire().await {
            self.pace.wait(0).await;
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(async move {
                    connection::serve(hub, socket).await;
                    drop(place);
                })),
                Err(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
            }
        }
    }
}

fn claim(hub: &Hub) -> std::io::Result<File> {
    let staged = tempfile::NamedTempFile::new_in(&hub.sandbox.folder)?;
    staged.as_file().lock()?;
    Ok(staged.persist(hub.sandbox.folder.join(OWNER))?)
}

impl Open {
    /// A later server's claim replaces the file.
    fn has_claim(&self) -> bool {
        self.claim.as_ref().is_some_and(|file| file.metadata().is_ok_and(|found| found.nlink() > 0))
    }
}

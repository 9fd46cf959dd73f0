//! The socket at which programs in the sandbox call tools and get events.
//!
//! Each server has one of its own in `/run`, which its commands find in a variable. The well-known path is a link
//! to the newest server's.

pub mod cli;
mod connection;
mod methods;
mod request;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use aio_sys::{Context, Result};
pub use methods::is_offered;
use tokio::net::UnixListener;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;

use crate::budget::Budget;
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
const MAX_UNREAD_BYTES: usize = 64 << 20;
/// For `sh`. It puts back the link that a clean-up of `/tmp` has removed.
pub const MEND_LINK: &str = r#"[ -e /tmp/aio-mcp.sock ] || [ ! -w /tmp ] || ln -sf "${AIO_MCP_SOCKET-}" /tmp/aio-mcp.sock 2>/dev/null; "#;

pub struct Inside {
    path: PathBuf,
    open: Mutex<Open>,
    connections: Semaphore,
    calls: Semaphore,
    /// In bytes.
    unread: Semaphore,
    pace: Budget,
    /// All sandboxes share the log, which refuses calls once a day's records have filled it.
    log_share: Budget,
    /// The start of the sandbox that has the socket.
    start: watch::Sender<Option<SystemTime>>,
}

#[derive(Default)]
struct Open {
    has_failed: bool,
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
            unread: Semaphore::new(MAX_UNREAD_BYTES),
            pace: Budget::new(1 << 20, 4 << 20),
            log_share: Budget::new(8 << 10, 256 << 20),
            start: watch::Sender::new(None),
        }
    }

    /// As `NAME=VALUE`.
    pub fn variable(&self) -> String {
        format!("{VARIABLE}={}", self.path.display())
    }

    /// Makes the socket, unless this start of the sandbox has it. It must be called on one of tokio's threads.
    pub fn ensure(&'static self, hub: &'static Hub, up: &Up) {
        let mut open = lock(&self.open);
        let known = *self.start.borrow();
        if known != Some(up.since) && hub.sandbox.named.started_at() == Some(up.since) {
            self.start.send_replace(Some(up.since));
            let takes_link = known.is_none() || open.has_claim();
            self.listen(hub, up, &mut open, takes_link);
        }
    }

    /// Follows a restart by the user, a failure, and the end of the server that the link led to.
    pub fn tend(&'static self, hub: &'static Hub) {
        let Some(up) = hub.sandbox.up_if_running() else { return };
        self.ensure(hub, &up);
        let is_unclaimed =
            File::open(hub.sandbox.folder.join(OWNER)).is_ok_and(|file| file.try_lock_shared().is_ok());
        let mut open = lock(&self.open);
        if is_unclaimed || open.has_failed {
            let takes_link = is_unclaimed || open.has_claim();
            self.listen(hub, &up, &mut open, takes_link);
        }
    }

    /// The tools work without the socket, so a failure is only told.
    fn listen(&'static self, hub: &'static Hub, up: &Up, open: &mut Open, takes_link: bool) {
        let mut listen = || -> Result<()> {
            if takes_link {
                open.claim = Some(claim(hub).context(|| "cannot write to the servers' folder")?);
            }
            let order = Order::Listen { path: self.path.clone(), link: takes_link.then(|| LINK.into()) };
            let socket = UnixListener::from_std(obtain(&hub.sandbox, &order)?.into());
            let accept = self.accept(hub, up.since, socket.context(|| "cannot use the sandbox's socket")?);
            open.accepting.replace(Handle::current().spawn(accept).abort_handle()).inspect(|old| old.abort());
            Ok(())
        };
        let failure = listen().err();
        let is_news = !std::mem::replace(&mut open.has_failed, failure.is_some());
        if let Some(error) = failure.filter(|_| is_news) {
            say(format_args!("programs in the sandbox cannot call tools: {error}"));
        }
    }

    async fn accept(&'static self, hub: &'static Hub, since: SystemTime, listener: UnixListener) {
        // Further connections wait in the socket's queue.
        while let Ok(place) = self.connections.acquire().await {
            self.pace.take(connection::REQUEST_BYTES / 4).await;
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(async move {
                    connection::serve(hub, since, socket).await;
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

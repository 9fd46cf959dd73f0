//! The ways out of and into a sandbox's network namespace.
//!
//! The namespace has only `lo`, and nothing but the [`Gateway`] carries a byte out of it. Its routes make every
//! address local and drop the kernel's own answer to a SYN (`routes`). The gateway sees that SYN, judges its
//! destination, dials from the host, and only then completes the handshake (`intercept`).

mod address;
mod connection;
mod dial;
mod dns;
mod doors;
mod forward;
mod gateway;
mod hello;
mod intercept;
mod journal;
mod names;
mod namespace;
pub mod pasta;
mod proxy;
mod relay;
mod resolver;
mod routes;
mod rules;
mod threads;
pub mod url;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use address::OWN_V4;
pub use doors::{Listener, Published};
pub use gateway::{Gateway, Settings};
pub use journal::{Cursor, Denial, Journal};
pub use rules::{AllowList, Entry};

/// The private parsers that `aio-fuzz` calls.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::connection::{Host, Target};
    pub use crate::dns::{name_in, read_query, write_reply};
    pub use crate::forward::{Censor, Requests};
    pub use crate::hello::{Gate, Opening};
    pub use crate::intercept::Attempt;
    pub use crate::proxy::Proxies;
    pub use crate::relay::{Filter, Passage};
    pub use crate::resolver::{in_hosts_file, needs_modules};
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The socket through which a sandbox asks the host for a missing package.
//!
//! The client sends one line, which holds a requirement and nothing else. The server answers with any
//! number of `say TEXT` lines, and then `ok` or `error TEXT`.

pub mod client;
pub mod server;

use std::time::Duration;

/// For one request, from its arrival to its answer.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

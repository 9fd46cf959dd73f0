//! aio-mcp's hash-chained audit log, which all of a user's servers share.
//!
//! ```text
//! $AIO_HOME/audit/
//!   head              locked by whoever writes; where the chain starts and ends
//!   000000000001.jsonl    the records from that number on
//! ```

mod chain;
mod mask;
mod read;
mod show;
mod verify;
mod write;

pub use mask::Mask;
pub use read::{Reader, find};
pub use show::{AuditArgs, TraceArgs, audit, trace};
pub use write::Log;

/// The private parsers that `aio-fuzz` calls.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::chain::seal;
    pub use crate::verify::verify;
}

const FOLDER: &str = "audit";

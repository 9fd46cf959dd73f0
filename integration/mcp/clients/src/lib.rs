//! Registers aio-mcp with agents' clients, and takes it out again.
//!
//! `clients` says what each client's files should hold, `edit` works out their new text with the editors in
//! `format`, and `plan` writes them once all have been worked out. `record` keeps what `uninstall` needs.

mod args;
mod clients;
mod edit;
mod file;
mod format;
mod host;
mod plan;
mod record;
mod server;
#[cfg(test)]
mod tests;

use aio_sys::{Result, output};

pub use args::{InstallArgs, UninstallArgs};
use host::Host;

/// The private parsers that `aio-fuzz` calls.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::format::{Syntax, json, markdown};
}

/// Registers this program with a client, and prints what changed.
pub fn install(args: InstallArgs) -> Result<()> {
    output::print_line(plan::install(&Host::current()?, &args)?)
}

/// Undoes [`install`], and prints what changed.
pub fn uninstall(args: UninstallArgs) -> Result<()> {
    output::print_line(plan::uninstall(&Host::current()?, &args.installed)?)
}

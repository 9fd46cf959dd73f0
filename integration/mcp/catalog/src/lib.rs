//! A team's reviewed definitions of sandboxes: their folder, signatures and differences.
//!
//! ```text
//! CATALOGUE/NAME/VERSION/
//!   definition.toml           all that a run is made from
//!   approved-HEX.minisig      one for each key that has approved it
//!   rejected.toml             why it must not run
//! ```

mod catalog;
mod compare;
mod definition;
mod draft;
mod entrypoint;
mod folder;
mod image;
mod name;
mod own;
mod review;
mod show;
mod submit;
mod trial;

pub use catalog::{Approved, Catalog};
pub use definition::Definition;
pub use entrypoint::{Invocation, joined};
pub use name::{Name, Selector, TOOL_PREFIX};
pub use review::{Action, act};

fn say(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("aio-mcp: {message}\n").as_bytes());
}

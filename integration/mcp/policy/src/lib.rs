//! aio-mcp's policy: which calls and commands an agent may make.

mod address;
mod commands;
mod config;
mod glob;
mod locate;
mod policy;
mod rules;
mod settings;
mod shell;
mod source;
mod tools;

pub use address::complete_url;
pub use config::{ConfigArgs, config};
pub use policy::{Call, Policy, Verdict};
pub use source::Source;
pub use tools::TOOLS;

/// The private parsers that `aio-fuzz` calls.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::glob::matches;
    pub use crate::shell::{Budget, parse};
}

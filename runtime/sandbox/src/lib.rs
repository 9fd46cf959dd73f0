//! A sandbox's life: from a policy to a plan, a supervised run, and the changes that it leaves for review.

pub mod caller;
pub mod doctor;
pub mod engine;
mod git;
mod hints;
mod identity;
mod image;
mod layer;
pub mod named;
pub mod network;
mod packages;
mod paths;
pub mod pause;
pub mod pending;
pub mod pins;
mod plan;
mod private;
pub mod project;
mod protected;
mod refusal;
pub mod review;
pub mod run;
mod scratch;
pub mod snapshot;
mod stacks;
mod supervisor;
pub mod trust;

use std::path::Path;

use aio_sys::text::escaped;

/// `path` as one word of a command that a message suggests.
pub fn shell_word(path: &Path) -> String {
    let text = escaped(path).to_string();
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+:,@=".contains(c)) {
        text
    } else if path.to_str() == Some(&text) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        let parts: Vec<_> =
            std::os::unix::ffi::OsStrExt::as_bytes(path.as_os_str()).escape_ascii().map(char::from).collect();
        format!("$'{}'", String::from_iter(parts))
    }
}
pub use paths::real_or_future;

//! Manifests, versions, dependencies and the local repository.

mod index;
mod local;
pub mod lock;
mod manifest;
mod mark;
mod name;
mod requirement;
pub mod resolve;
pub mod stored;
mod version;

pub use index::{Index, Listed};
pub use local::{Lease, Linked, Local};
pub use manifest::{Manifest, Package};
pub use mark::Mark;
pub use name::Name;
pub use requirement::Requirement;
pub use version::Version;

/// Where packages are installed, each under its name.
pub const PREFIX: &str = "/usr/local/aio-pkgs";
/// Where a sandbox sees the user's local repository.
pub const MOUNT: &str = "/sandbox/packages";
/// Where a sandbox asks the host for a missing package, under `aio-run --fetch-packages`.
pub const SOCKET: &str = "/sandbox/packages.sock";
/// What this machine's packages are built for.
pub const ARCHITECTURE: &str = std::env::consts::ARCH;

/// Stores a type as the text that it displays as, and validates that text on the way back.
macro_rules! stored_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use stored_as_text;

/// Enough of a hostile `text` to recognise it in a message.
fn quoted(text: &str) -> String {
    let start: String = text.chars().take(120).collect();
    format!("\"{}{}\"", aio_sys::text::escaped(&start), if start.len() < text.len() { "..." } else { "" })
}

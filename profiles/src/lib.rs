//! What a sandbox may do: the policy model, the built-in profiles and the seccomp compiler.

mod backend;
mod document;
mod network;
mod policy;
mod profile;
mod quantity;
pub mod seccomp;
mod setting;

pub use backend::Backend;
pub use document::{MAX_FILE_BYTES, list, parse_toml, read_text};
pub use network::{HostName, Hosts, Pattern, Port, Ports, Publish, Rule};
pub use policy::Policy;
pub use profile::{HostImage, Profile};
pub use quantity::{Count, Cpus, Size, Timeout};
pub use setting::{Capability, EnvVar, Image, Network, Share, Tmpfs, TmpfsSize, User, WorkspaceMode};

/// Where an image names none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// It always leads to the project.
pub const WORKSPACE_PATH: &str = "/sandbox/workspace";

/// Whether `name` matches `pattern`, in which one `*` stands for any bytes but `/`.
pub fn matches(pattern: &str, name: &[u8]) -> bool {
    let Some((start, end)) = pattern.split_once('*') else { return pattern.as_bytes() == name };
    let middle = name.strip_prefix(start.as_bytes()).and_then(|rest| rest.strip_suffix(end.as_bytes()));
    middle.is_some_and(|middle| !middle.contains(&b'/'))
}

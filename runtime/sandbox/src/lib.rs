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
mod ownership;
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

pub use paths::shell_word;

/// The private parsers that `aio-fuzz` calls.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::git::{config, ignore, index, layout, packed_refs, safe_config};
    pub use crate::image::{find_ids, groups_of};
    pub use crate::named::control::{Answer, Ask};
    pub use crate::network::clients::apt::sources;
    pub use crate::network::clients::pip::read_ini;
    pub use crate::network::clients::{Client, HostFiles};
    pub use crate::pending::live::{Journals, Marks, read_note, write_note};
    pub use crate::pending::state::{encode, read_all, read_head};
    pub use crate::snapshot::Record;
    pub use crate::snapshot::capture::Captured;
    pub use crate::snapshot::record::{read as read_record, write as write_record};
}

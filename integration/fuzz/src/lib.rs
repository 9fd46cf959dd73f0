//! The fuzz targets. Each gives one input to a group of related parsers, and panics if a property fails.

mod input;
mod targets;

// aio-image, aio-mcp and aio-runtime have no library, so their parsers are compiled here, at the paths that they expect.
#[path = "../../../images/cli/src/registry/challenge.rs"]
mod challenge;
#[allow(dead_code, unused_imports, reason = "only its parser is used")]
#[path = "../../../runtime/oci/src/config/mod.rs"]
mod config;
#[path = "../../../runtime/oci/src/go_flags.rs"]
mod go_flags;
#[allow(dead_code, reason = "only its parser is used")]
#[path = "../../mcp/server/src/browser/keys.rs"]
mod keys;
#[path = "../../mcp/server/src/protocol/message.rs"]
mod message;
#[allow(dead_code, unused_imports, reason = "only its parser is used")]
#[path = "../../../runtime/oci/src/plan/mod.rs"]
mod plan;
#[allow(dead_code, reason = "only its parser is used")]
#[path = "../../../runtime/oci/src/rdt.rs"]
mod rdt;
#[allow(dead_code, reason = "only its parser is used")]
#[path = "../../../images/cli/src/build/recipe.rs"]
mod recipe;
#[path = "../../mcp/server/src/inside/request.rs"]
mod request;
#[allow(dead_code, reason = "only its parser is used")]
#[path = "../../mcp/server/src/shell/state.rs"]
mod state;
#[allow(dead_code, reason = "only its parser is used")]
#[path = "../../mcp/server/src/browser/text.rs"]
mod text;

/// What those use of the rest of their programs.
mod surroundings {
    pub type Fields = serde_json::Map<String, serde_json::Value>;

    pub struct Host {
        pub cache: std::path::PathBuf,
    }

    pub fn warn(_: &str) {}

    pub fn debug(_: impl std::fmt::Display) {}

    pub fn check(_: &crate::config::Hooks) -> aio_sys::Result<()> {
        Ok(())
    }
}
use {surroundings as hooks, surroundings as host, surroundings as hub, surroundings as log};

pub use targets::{TARGETS, Target};

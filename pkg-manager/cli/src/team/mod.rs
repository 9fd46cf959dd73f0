//! Team repositories: static files under a signed index.

pub mod client;
pub mod keys;
pub mod publish;
pub mod pull;
pub mod remotes;

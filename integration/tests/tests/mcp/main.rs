//! `aio-mcp`, as clients and users see it.

mod audit;
mod client;
mod files;
mod http;
mod install;
mod life;
mod policy;
mod protocol;
mod sandbox;
mod sdks;
mod shell;

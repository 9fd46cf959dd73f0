//! `aio-mcp`, as clients and users see it.

mod audit;
mod browser;
mod catalog;
mod client;
mod console;
mod devtools;
mod editor;
mod events;
mod files;
mod http;
mod install;
mod life;
mod policy;
mod protocol;
mod sandbox;
mod sdks;
mod shell;
mod site;
mod socket;
mod story;

//! The Model Context Protocol, over lines and over HTTP.

pub mod devtools;
mod handler;
pub mod http;
pub mod lines;
pub mod links;
mod message;
mod notifications;

pub use handler::{CONSOLE_METHOD, Handler, result_of};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

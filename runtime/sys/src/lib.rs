//! Thin, typed system calls, and the error that every crate reports them with.
//!
//! This is the only crate with `unsafe`. A call that `rustix` or `nix` wraps safely is made there.

#![allow(unsafe_code)]

pub mod attributes;
mod background;
pub mod bpf;
pub mod descendants;
pub mod entry;
mod error;
pub mod follow;
pub mod lease;
pub mod mount;
pub mod net;
pub mod output;
pub mod paths;
pub mod pidfd;
pub mod process;
pub mod program;
pub mod release;
pub mod resolver;
mod root;
pub mod seccomp;
pub mod stat;
pub mod state;
pub mod terminal;
pub mod text;
pub mod trace;
pub mod tree;
pub mod wasm;

pub use background::Background;
pub use error::{Cause, Context, Error, Kind, Result};
pub use root::Root;
pub use rustix::io::Errno;

/// Turns libc's "-1 and errno" into a `Result`.
fn check(value: impl Into<i64>) -> rustix::io::Result<i64> {
    match value.into() {
        -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        value => Ok(value),
    }
}

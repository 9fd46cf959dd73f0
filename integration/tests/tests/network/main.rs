//! Black-box tests of `--allow`, `--allow-host-port`, `--publish` and `--net bridge`.
//!
//! Whatever resolves or dials a name runs in the [`lab`], whose networks lead nowhere else.

mod bad_input;
mod bridge;
mod clients;
mod egress;
mod indexes;
mod lab;
mod named;
mod ports;
mod proxy;
mod reporting;
mod sockets;

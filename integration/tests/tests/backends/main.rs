//! The back ends. Each passes the checks in `contract`, and has tests of its own beside them.

mod choosing;
mod contract;
mod docker;
mod lxc;
mod namespace;
mod oci;
mod wasm;

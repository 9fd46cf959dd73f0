//! The back end `wasm`.

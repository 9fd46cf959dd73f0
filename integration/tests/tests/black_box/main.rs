//! Every black-box test, in one executable because linking many is slow.

mod bad_input;
mod control;
mod crashes;
mod devices;
mod exhaustion;
mod filesystems;
mod handles;
mod hints;
mod identity;
mod image;
mod limits;
mod links;
mod mounts;
mod network;
mod processes;
mod profiles;
mod refusal;
mod reporting;
mod secrets;
mod shares;
mod streams;
mod syscalls;
mod terminal;
mod toolchains;
mod workspace;

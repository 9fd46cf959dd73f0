//! Black-box tests of `aio-pkg`, on the host and inside sandboxes.

mod catalogue;
mod door;
mod fixtures;
mod hostile;
mod installing;
mod interrupted;
mod repository;
mod sandbox;
mod teams;

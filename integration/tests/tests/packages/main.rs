//! Black-box tests of `aio-pkg`, on the host and inside sandboxes.

mod all_in_one;
mod catalogue;
mod door;
mod fixtures;
mod hostile;
mod installing;
mod interrupted;
mod repository;
mod sandbox;
mod teams;

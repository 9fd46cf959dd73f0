//! `aio-run`: runs a command in a sandbox, and reviews what it changed.

#![no_main]

aio_sys::entry_point!(aio_run::main);

//! `aio-mcp`: serves a sandbox's shell and files to agents.
//!
//! Only `protocol` and the `hub` are asynchronous. Whatever waits for the sandbox has a thread of its own.

mod args;
mod call;
mod connections;
mod files;
mod hub;
mod ids;
mod policy;
mod protocol;
mod sandbox;
mod serve;
mod shell;
mod tools;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use args::{Action, Args};
use clap::Parser;

fn main() -> ExitCode {
    let done = match Args::parse().action {
        Action::Serve(args) => serve::run(&args),
        Action::Install(args) => {
            sandbox::check_options(&args.options).and_then(|()| aio_clients::install(args))
        }
        Action::Uninstall(args) => aio_clients::uninstall(args),
        Action::Call(args) => call::run(&args),
        Action::Trace(args) => aio_audit::trace(&args),
        Action::Audit(args) => aio_audit::audit(&args),
        Action::Config(args) => aio_rules::config(args),
        Action::Inside => files::worker::run(),
    };
    done.inspect_err(|error| say(error)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// One line on standard error, which a client may have closed.
fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("aio-mcp: {message}\n").as_bytes());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(job: impl FnOnce() + Send + 'static) -> aio_sys::Result<()> {
    aio_sys::Context::context(std::thread::Builder::new().spawn(job), || "cannot start a thread").map(drop)
}

//! `aio-mcp`: serves a sandbox's shell, files, browser and editor to agents.
//!
//! One thread runs all that is asynchronous. Whatever blocks on the sandbox has a thread of its own.

mod args;
mod browser;
mod budget;
mod call;
mod catalog;
mod component;
mod connections;
mod console;
mod door;
mod editor;
mod events;
mod files;
mod hub;
mod ids;
mod init;
mod inside;
mod look;
mod policy;
mod protocol;
mod proxy;
mod sandbox;
mod serve;
mod shell;
mod sockets;
mod tools;

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use args::Action;

fn main() -> ExitCode {
    let done = if program() == inside::cli::NAME {
        inside::cli::run().map(|()| ExitCode::SUCCESS)
    } else {
        act(args::parse())
    };
    done.inspect_err(|error| say(error)).unwrap_or(ExitCode::FAILURE)
}

/// In a sandbox, `mcp-cli` is a link to this program.
fn program() -> &'static str {
    let called = std::env::args_os().next().unwrap_or_default();
    if std::path::Path::new(&called).ends_with(inside::cli::NAME) { inside::cli::NAME } else { "aio-mcp" }
}

fn act(action: Action) -> aio_sys::Result<ExitCode> {
    let done = match action {
        Action::Catalog(args) => return catalog::act(&args),
        Action::Serve(args) => return init::around(|| serve::run(&args)),
        Action::Install(args) => {
            sandbox::check_options(&args.options).and_then(|()| aio_clients::install(args))
        }
        Action::Uninstall(args) => aio_clients::uninstall(args),
        Action::Call(args) => call::run(&args),
        Action::Trace(args) => aio_audit::trace(&args),
        Action::Audit(args) => aio_audit::audit(&args),
        Action::Config(args) => aio_rules::config(args),
        Action::Console(args) => call::open_console(&args),
        Action::ConsolePart { part } => console::run(&part),
        Action::Inside => files::worker::run(),
        Action::Socket { order } => sockets::hand_out(&order),
    };
    done.map(|()| ExitCode::SUCCESS)
}

/// One line on standard error, which a client may have closed.
fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("{}: {message}\n", program()).as_bytes());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(job: impl FnOnce() + Send + 'static) -> aio_sys::Result<()> {
    aio_sys::Context::context(std::thread::Builder::new().spawn(job), || "cannot start a thread").map(drop)
}

/// Runs `job` on a thread that may wait.
async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> aio_sys::Result<T> + Send + 'static,
) -> aio_sys::Result<T> {
    let done = tokio::task::spawn_blocking(job).await;
    done.unwrap_or_else(|_| Err(aio_sys::Error::new("the server is shutting down")))
}

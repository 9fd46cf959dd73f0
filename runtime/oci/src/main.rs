//! `aio-runtime`: an OCI runtime with runc's command line.

#![cfg_attr(not(test), no_main)]
#![cfg_attr(test, allow(dead_code, reason = "the test harness has its own entry point"))]

mod args;
mod binary;
mod config;
mod container;
mod create;
mod descriptors;
mod events;
mod exec;
mod features;
mod foreground;
mod go_flags;
mod hooks;
mod host;
mod identity;
mod inspect;
mod lifecycle;
mod log;
mod notify;
mod plan;
mod rdt;
mod session;
mod sockets;
mod stats;
mod template;
mod update;

use aio_sys::{Error, Result};
use args::{Action, Args};
use host::Host;

/// The version of the runtime spec that is implemented.
const SPEC_VERSION: &str = "1.3.0";
/// Any other status of `exec` may be its command's.
const EXEC_FAILED: u8 = 255;

#[cfg(not(test))]
aio_sys::entry_point!(main);

fn main() -> u8 {
    // First, since it makes the process map its code again.
    let protected = if args::may_enter_container() { binary::protect() } else { Ok(()) };
    let args = match args::parse() {
        Ok(args) => args,
        Err(status) => return status,
    };
    let failed = if matches!(args.action, Action::Exec(_)) { EXEC_FAILED } else { 1 };
    log::configure(&args.global).and(protected).and_then(|()| dispatch(args)).unwrap_or_else(|error| {
        log::error(&error);
        failed
    })
}

fn dispatch(Args { global, action }: Args) -> Result<u8> {
    let host = &Host::new(&global)?;
    log::debug(format_args!("the state is in {}", host.root.display()));
    match action {
        Action::Run(args) => return create::run(host, &args),
        Action::Exec(args) => return exec::run(host, &args),
        Action::Create(args) => create::create(host, &args),
        Action::Start { id } => lifecycle::start(host, &id),
        Action::Kill { all, id, signal } => lifecycle::kill(host, &id, signal, all),
        Action::Delete { force, id } => lifecycle::delete(host, &id, force),
        Action::Pause { id } => lifecycle::pause(host, &id),
        Action::Resume { id } => lifecycle::resume(host, &id),
        Action::Update(args) => update::run(host, &args),
        Action::Events(args) => events::run(host, &args),
        Action::State { id } => inspect::state(host, &id),
        Action::List { format, quiet } => inspect::list(host, format, quiet),
        Action::Ps { format, id, options } => inspect::ps(host, &id, format, &options),
        Action::Spec { bundle, rootless } => template::write(&bundle, rootless),
        Action::Features => features::print(),
        Action::Checkpoint(_) | Action::Restore(_) => {
            Err(Error::new("checkpoint and restore are not supported by aio-runtime")
                .with_remedy("run containers that need them with runc or crun"))
        }
    }
    .map(|()| 0)
}

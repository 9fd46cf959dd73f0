//! `aio-run`: runs a command in a sandbox, and reviews what it changed.

#![no_main]

mod args;
mod changes;
mod output;
mod report;
mod run;
mod sets;
mod setup;

use aio_sandbox::caller::Caller;
use aio_sys::{Error, Kind, Result};
use args::{Action, Args};

aio_sys::entry_point!(main);

fn main() -> u8 {
    args::parse().and_then(|args| args.map_or(Ok(0), dispatch)).unwrap_or_else(|error| {
        output::say(&error);
        status_of(&error)
    })
}

fn dispatch(Args { action, run }: Args) -> Result<u8> {
    let caller = Caller::detect()?;
    match action {
        None => run::run(&caller, run),
        Some(Action::Diff(args)) => changes::diff(&caller, &args),
        Some(Action::Discard(target)) => changes::discard(&caller, &target),
        Some(Action::Apply(args)) => changes::apply(&caller, &args),
        Some(Action::List { json }) => sets::list(&caller, json),
        Some(Action::Remove { name, force }) => sets::remove(&caller, &name, force),
        Some(Action::Prune(args)) => sets::prune(&caller, &args),
        Some(Action::Trust { revoke }) => setup::trust(&caller, revoke),
        Some(Action::Doctor { json }) => setup::doctor(&caller, json),
    }
}

fn status_of(error: &Error) -> u8 {
    match error.kind {
        Kind::CommandNotFound => 127,
        Kind::CommandNotExecutable => 126,
        _ => 125,
    }
}

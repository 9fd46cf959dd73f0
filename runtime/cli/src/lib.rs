//! The command line of `aio-run`. `aio-backend` shares the part that runs a command.

mod args;
pub mod backend;
mod changes;
mod named;
mod network;
mod output;
mod report;
mod run;
mod sets;
mod setup;

use std::fs;
use std::os::unix::process::parent_id;
use std::path::Path;

use aio_sandbox::caller::Caller;
use aio_sys::{Error, Kind, Result, fail};
use args::{Action, Args};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

pub fn main() -> u8 {
    exit_status(|| args::parse()?.map_or(Ok(0), dispatch))
}

fn exit_status(work: impl FnOnce() -> Result<u8>) -> u8 {
    refuse_to_be_the_workload().and_then(|()| work()).unwrap_or_else(|error| {
        output::say(&error);
        status_of(&error)
    })
}

/// An image can name `/proc/self/exe` as its command. That is this program on the host's own, writable mount,
/// and any process that it started would reach the file through `/proc`. As the first command, it is alone.
fn refuse_to_be_the_workload() -> Result<()> {
    const OWN: &str = "/proc/self/exe";
    let mount_of = |path: &Path| {
        statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok().map(|found| found.stx_mnt_id)
    };
    let is_visible = || fs::read_link(OWN).is_ok_and(|path| mount_of(&path) == mount_of(OWN.as_ref()));
    if parent_id() == 1 && !is_visible() {
        fail!("{OWN} is the host's aio-run, which a sandbox may not run");
    }
    Ok(())
}

fn dispatch(Args { action, run }: Args) -> Result<u8> {
    let caller = Caller::detect()?;
    match action {
        None => run::run(&caller, &run, None),
        Some(Action::Start(args)) => named::start(&caller, &args),
        Some(Action::Exec(args)) => named::exec(&caller, &args),
        Some(Action::Stop(args)) => named::stop(&caller, &args),
        Some(Action::Logs(args)) => named::logs(&caller, &args),
        Some(Action::Snapshot(args)) => named::snapshot(&caller, &args),
        Some(Action::Restore { name, tag }) => named::restore(&caller, &name, tag.as_deref()),
        Some(Action::Fork { origin, new_name }) => named::fork(&caller, &origin, &new_name),
        Some(Action::Allow(args)) => named::allow(&caller, &args),
        Some(Action::Deny(args)) => named::deny(&caller, &args),
        Some(Action::Supervise { name }) => named::supervise(&caller, &name),
        Some(Action::CatchUp { name }) => named::catch_up(&caller, &name),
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

//! `aio-image`: pulls, imports, builds and exports the images that `aio-run --image` runs.

mod args;
mod build;
mod commit;
mod export;
mod import;
mod names;
mod progress;
mod pull;
mod push;
mod registry;
mod resolve;
mod tar_header;

use std::process::ExitCode;

use aio_store::Store;
use aio_sys::Result;
use aio_sys::state::StateDir;
use args::Action;

fn main() -> ExitCode {
    aio_sys::resolver::use_built_in_services();
    match dispatch(args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            progress::say(error);
            ExitCode::FAILURE
        }
    }
}

fn dispatch(action: Action) -> Result<()> {
    let state = StateDir::find()?;
    let store = Store::new(&state);
    match action {
        Action::Pull(args) => pull::run(&store, &args),
        Action::Push(args) => push::run(&store, &args),
        Action::Import(args) => import::run(&state, &store, &args),
        Action::Build(args) => build::build(&state, &args),
        Action::Commit { snapshot, name } => commit::run(&store, &snapshot, &name),
        Action::Export { name, file } => export::run(&store, &name, &file),
        Action::Tag { source, name } => names::tag(&store, &source, &name),
        Action::List { json } => names::list(&store, json),
        Action::Inspect { name, json: _ } => names::inspect(&store, &name),
        Action::Remove { name } => names::remove(&store, &name),
        Action::Prune { json } => names::prune(&store, json),
    }
}

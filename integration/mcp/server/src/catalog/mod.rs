//! Running the catalogue's definitions: by hand, and as a server's tools.

mod by_hand;
mod launch;
mod output;
mod served;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use aio_audit::Mask;
use aio_catalog::Definition;
use aio_profiles::matches;
use aio_sandbox::caller::Caller;
use aio_sandbox::project::Project;
pub use served::{Admitted, META_KEY, Offer, Report, Served};

use crate::args::{CatalogAction, CatalogArgs};
use crate::say;

pub fn act(CatalogArgs { dir, action }: &CatalogArgs) -> aio_sys::Result<ExitCode> {
    match action {
        CatalogAction::Keep(action) => aio_catalog::act(dir.as_deref(), action).map(|()| ExitCode::SUCCESS),
        CatalogAction::Run { definition, changes_of, command } => {
            let status = by_hand::run(dir.as_deref(), definition, changes_of.as_deref(), command);
            Ok(status.inspect_err(|error| say(error)).unwrap_or(launch::FAILED).into())
        }
    }
}

fn project_of(caller: &Caller) -> Option<PathBuf> {
    Project::find(caller).ok().map(|project| project.root)
}

/// The values of the variables that a run gets, apart from paths that the definition spells out.
fn add_secrets(definition: &Definition, mask: &mut Mask) {
    for variable in definition.variables() {
        match &variable.value {
            Some(value) if value.as_bytes().starts_with(b"/") => {}
            Some(value) => mask.add(&value.to_string_lossy()),
            None => std::env::vars_os()
                .filter(|(name, _)| matches(&variable.name, name.as_bytes()))
                .for_each(|(_, value)| mask.add(&value.to_string_lossy())),
        }
    }
}

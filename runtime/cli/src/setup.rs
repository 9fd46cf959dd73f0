//! `trust` and `doctor`.

use aio_sandbox::caller::Caller;
use aio_sandbox::doctor;
use aio_sandbox::project::Project;
use aio_sandbox::trust::ProjectProfile;
use aio_sys::text::escaped;
use aio_sys::{Result, fail};

use crate::output::{print, print_json, print_line};

pub fn trust(caller: &Caller, revoke: bool) -> Result<u8> {
    let project = Project::find(caller)?;
    let line = if revoke {
        let was = if ProjectProfile::revoke(&project, caller)? { "is no longer" } else { "was not" };
        format!("The aio.toml of {} {was} trusted.", escaped(&project.root))
    } else {
        let Some(profile) = ProjectProfile::read(&project, caller)? else {
            fail!("{} has no aio.toml to trust", escaped(&project.root))
        };
        let wider = Some(profile.trust(caller)?.join(", "))
            .filter(|keys| !keys.is_empty())
            .unwrap_or_else(|| "nothing".into());
        format!("Trusted {} as it is now. It widens: {wider}.", escaped(&profile.path))
    };
    print_line(line).map(|()| 0)
}

/// Fails if a run with the defaults would.
pub fn doctor(caller: &Caller, json: bool) -> Result<u8> {
    let mut checks = doctor::examine(caller)?;
    checks.extend(crate::backend::examine(&checks));
    if json {
        print_json(&checks)?;
    } else {
        print(|out| {
            checks.iter().try_for_each(|check| {
                let verdict = if check.ok {
                    "ok"
                } else if check.required {
                    "FAIL"
                } else {
                    "warn"
                };
                writeln!(out, "{verdict:4}  {:19}  {}", check.name, check.detail)
            })
        })?;
    }
    Ok(checks.iter().any(|check| check.required && !check.ok).into())
}

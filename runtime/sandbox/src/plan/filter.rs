//! The seccomp filters of a plan.

use std::path::Path;

use aio_launch::plan::Filter;
use aio_profiles::seccomp::{Custom, Guards, assemble, without_listener};
use aio_profiles::{Image, WorkspaceMode};
use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use super::Inputs;

pub struct Filters {
    pub init: Filter,
    pub command: Filter,
    pub command_with_listener: Filter,
    pub warnings: Vec<String>,
}

pub fn resolve(inputs: &Inputs<'_>, writable_share: bool) -> Result<Filters> {
    let mut warnings = Vec::new();
    let custom =
        inputs.policy.seccomp.as_deref().map(|path| load(inputs, path, &mut warnings)).transpose()?;
    let (custom, flags) = custom.unzip();
    let copies_on_write = (inputs.workspace)
        .is_some_and(|workspace| matches!(workspace.mode, WorkspaceMode::Review | WorkspaceMode::Scratch));
    let writable_overlay = copies_on_write || inputs.is_named || inputs.policy.image != Image::Host;
    let guards = Guards { writable_share, writable_overlay, pretends_to_chown: inputs.pretends_to_chown() };
    let (program, flags) = (assemble(guards, custom.as_deref())?, flags.unwrap_or(0));
    Ok(Filters {
        init: Filter { program: without_listener(&assemble(Guards::default(), None)?), flags: 0 },
        command: Filter { program: without_listener(&program), flags },
        command_with_listener: Filter { program, flags },
        warnings,
    })
}

fn load(inputs: &Inputs<'_>, path: &Path, warnings: &mut Vec<String>) -> Result<(Vec<u8>, u32)> {
    let named = || escaped(path).to_string();
    let custom = Custom::parse(&aio_profiles::read_text(path)?, &inputs.policy.capabilities)
        .context(|| format!("{} is not a seccomp profile in Docker's JSON format", named()))?;
    let unknown = |name| format!("{}: {name:?} is not a system call, so its rule has no effect", named());
    warnings.extend(custom.unknown_denials().map(unknown));

    // A cache that cannot be made only costs time.
    let cache = if inputs.for_display { None } else { inputs.caller.state.create("cache").ok() };
    Ok((custom.compile(cache.as_deref()).context(named)?, custom.flags))
}

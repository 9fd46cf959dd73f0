//! Asking a definition's back end about it, before it is too late to change the version.

use std::io::Write;
use std::process::{Command, Stdio};

use aio_profiles::Backend;
use aio_store::Image;
use aio_sys::process::die_with_caller;
use aio_sys::{Context, Result, fail, paths};
use tempfile::NamedTempFile;

use crate::{Definition, say};

/// Fails for a setting that the back end refuses. What only this machine lacks gets a warning. Nothing is run.
pub fn check(definition: &Definition, image: &Image) -> Result<()> {
    let program = paths::companion("aio-run").filter(|_| definition.policy.backend != Backend::Namespace);
    let Some(program) = program else { return Ok(()) };
    let ask = || {
        let (mut command, mut files) = (Command::new(program), Vec::new());
        die_with_caller(&mut command).args(["--defined", "--dry-run", &format!("--image={}", image.digest)]);
        let filter = definition.seccomp.clone().map(|text| ("--seccomp", text));
        for (flag, text) in [("--profile", definition.profile())].into_iter().chain(filter) {
            let mut file = NamedTempFile::new()?;
            file.write_all(text.as_bytes())?;
            command.arg(flag).arg(file.path());
            files.push(file);
        }
        command.args(["--", "true"]).stdin(Stdio::null()).stdout(Stdio::null()).output()
    };
    let ended = ask().context(|| "cannot run aio-run")?;
    let said = String::from_utf8_lossy(&ended.stderr);
    match said.lines().next_back().unwrap_or_default().trim_start_matches("aio-run: ") {
        _ if ended.status.success() => {}
        why if why.starts_with(&format!("the back end {} cannot enforce", definition.policy.backend)) => {
            fail!("{why}")
        }
        why => say(format_args!("warning: it cannot run on this machine: {why}")),
    }
    Ok(())
}

//! Handing a run over to `aio-backend`, so that the default back end carries none of the others' code.
//!
//! That program gets the same arguments, and resolves them in the same way.

use std::convert::Infallible;
use std::env;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use aio_profiles::Backend;
use aio_sandbox::caller::Caller;
use aio_sandbox::doctor::Check;
use aio_sandbox::engine::Runner;
use aio_sandbox::run::Run;
use aio_sys::{Context, Error, Result, fail};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::args::{Action, Args};
use crate::output::print_json;

const PROGRAM: &str = "aio-backend";

/// What `aio-backend` adds to the command line.
pub trait Backends {
    /// The back end of `run`, if it is installed and enforces every setting.
    fn choose(&self, run: &Run<'_>) -> Result<Box<dyn Runner>>;
    /// One check for each back end.
    fn examine(&self, caller: &Caller) -> Vec<Check>;
}

/// The whole of `aio-backend`.
pub fn main(backends: &dyn Backends) -> u8 {
    crate::exit_status(|| match crate::args::parse()? {
        None => Ok(0),
        Some(Args { action: None, run }) => crate::run::run(&Caller::detect()?, &run, Some(backends)),
        Some(Args { action: Some(Action::Doctor { .. }), .. }) => {
            print_json(&backends.examine(&Caller::detect()?)).map(|()| 0)
        }
        Some(_) => fail!("{PROGRAM} is a part of aio-run, and has no actions of its own"),
    })
}

fn command() -> Result<Command> {
    aio_sys::paths::companion(PROGRAM).map(Command::new).ok_or_else(|| {
        Error::new(format!("the other back ends need {PROGRAM}, which is not installed"))
            .with_remedy("put it beside aio-run, as \"make install\" does")
    })
}

pub(crate) fn hand_over(profile: Option<&str>) -> Result<Infallible> {
    let mut command = command()?;
    let copy = profile.map(|text| {
        let mut copy = File::from(memfd_create(c"profile", MemfdFlags::empty())?);
        copy.write_all(text.as_bytes()).map(|()| copy)
    });
    let copy = copy.transpose().context(|| "cannot copy the profile")?;
    command.args(copy.iter().map(|copy| format!("--profile-copy={}", copy.as_raw_fd())));
    command.args(env::args_os().skip(1));
    Err(command.exec()).context(|| format!("cannot run {PROGRAM}"))
}

/// In `aio-backend`, the profile that `aio-run` has read. It may hold the values of variables.
pub(crate) fn handed_profile(copy: RawFd) -> Result<String> {
    aio_sys::process::close_on_exec(copy).context(|| "cannot take over the profile")?;
    aio_profiles::read_text(format!("/proc/self/fd/{copy}").as_ref())
}

/// One check for each back end. `own` are those of the engine.
pub(crate) fn examine(own: &[Check]) -> Vec<Check> {
    let default = match own.iter().find(|check| check.required && !check.ok) {
        Some(failed) => Err(Error::new(format!("see the check \"{}\"", failed.name))),
        None => Ok("the default runs a sandbox".into()),
    };
    let ask = || {
        let output = command()?.arg("doctor").stderr(Stdio::inherit()).output();
        let output = output.context(|| format!("cannot run {PROGRAM}"))?;
        serde_json::from_slice(&output.stdout).map_err(|_| Error::new(format!("{PROGRAM} failed")))
    };
    let mut checks = ask().unwrap_or_else(|error| vec![Check::new("other back ends", false, Err(error))]);
    checks.insert(0, Check::new("--backend namespace", false, default));
    checks
}

/// A sandbox that stays is reviewed, paused and entered through the engine's own processes.
pub(crate) fn refuse_for_named(backend: &Backend) -> Result<()> {
    if *backend == Backend::Namespace {
        return Ok(());
    }
    Err(Error::new(format!("--backend {backend} runs one command, and a sandbox that is started runs many"))
        .with_remedy("use --backend namespace"))
}

//! `aio-backend`: what `aio-run` becomes for a back end other than its own engine.

#![no_main]

mod docker;
mod lxc;
mod message;
mod nest;
mod oci;
mod setting;
mod wasm;

use aio_profiles::Backend as Name;
use aio_run::backend::Backends;
use aio_sandbox::caller::Caller;
use aio_sandbox::doctor::Check;
use aio_sandbox::engine::Runner;
use aio_sandbox::run::Run;
use aio_sys::{Error, Result, fail};
use setting::Setting;

aio_sys::entry_point!(main);

/// A way to isolate a command. Its [`Runner`] gets the plan that the engine would have launched.
trait Backend: Runner {
    /// Where it is false, a run with that setting is refused.
    fn enforces(&self, setting: Setting) -> bool;
    /// What to do in place of a setting that it refuses.
    fn alternative(&self, _: Setting) -> Option<&'static str> {
        None
    }
    /// Catches a mistake before the run fetches or makes anything.
    fn check(&self, _: &Run<'_>) -> Result<()> {
        Ok(())
    }
    /// Tries it out, and says what was found.
    fn examine(&self, caller: &Caller) -> Result<String>;
}

fn main() -> u8 {
    match nest::role().as_deref() {
        Some(nest::init::ROLE) => nest::init::main(),
        Some(oci::ROLE) => nest::stage::main(oci::stage),
        Some(lxc::ROLE) => nest::stage::main(lxc::stage),
        Some(lxc::ENTRY_ROLE) => lxc::enter(),
        _ => docker::inside::main().unwrap_or_else(|| {
            aio_manual::answer_for_part(
                "aio-backend",
                env!("CARGO_PKG_DESCRIPTION"),
                aio_manual::notes::BACKEND,
            );
            aio_run::backend::main(&Installed)
        }),
    }
}

/// The error says what to install.
fn find(name: &Name) -> Result<Box<dyn Backend>> {
    Ok(match name {
        Name::Namespace => fail!("the back end {name} is aio-run's own"),
        Name::Oci(runtime) => Box::new(oci::Oci::find(runtime)?),
        Name::Wasm => Box::new(wasm::Wasm::find()?),
        Name::Docker => Box::new(docker::Docker::find()?),
        Name::Lxc => Box::new(lxc::Lxc::find()?),
    })
}

struct Installed;

impl Backends for Installed {
    fn choose(&self, run: &Run<'_>) -> Result<Box<dyn Runner>> {
        let backend = find(&run.policy.backend)?;
        let refused = Setting::of(run).filter(|setting| !backend.enforces(*setting));
        let (refused, alternatives): (Vec<_>, Vec<_>) =
            refused.map(|setting| (setting.name(), backend.alternative(setting))).unzip();
        if refused.is_empty() {
            backend.check(run)?;
            return Ok(backend);
        }
        let them = if refused.len() == 1 { "it" } else { "them" };
        let remedy = alternatives.into_iter().collect::<Option<Vec<_>>>();
        let remedy = remedy.map_or_else(|| format!("change {them}"), |all| all.join(", and "));
        Err(Error::new(format!("the back end {} cannot enforce {}", run.policy.backend, refused.join(", ")))
            .with_remedy(format!("{remedy}, or use --backend namespace")))
    }

    fn examine(&self, caller: &Caller) -> Vec<Check> {
        let names = oci::runtimes().into_iter().map(Name::Oci).chain([Name::Wasm, Name::Docker, Name::Lxc]);
        let check = |name: Name| {
            Check::new(
                &format!("--backend {name}"),
                false,
                find(&name).and_then(|found| found.examine(caller)),
            )
        };
        names.map(check).collect()
    }
}

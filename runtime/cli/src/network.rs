//! The command line's side of the network: its log, and what the user is told.

use aio_launch::Plan;
use aio_profiles::{Network as Mode, Policy, Port, Publish, Rule, WorkspaceMode};
use aio_sandbox::caller::Caller;
use aio_sandbox::network::{Denial, Network};
use aio_sandbox::project::Project;
use aio_sys::paths::real_or_future;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use serde::Serialize;

use crate::output::{create_file, say};

const DENIALS_SHOWN: usize = 10;

pub fn prepare(caller: &Caller, policy: &Policy) -> Result<Network> {
    let log = policy.net_log.as_deref().map(|path| {
        if policy.net >= Mode::Bridge {
            say(format_args!(
                "--net {} goes past the gateway, so --net-log does not record its traffic",
                policy.net
            ));
        }
        let cannot = || format!("cannot write the network's log to {}", escaped(path));
        let project = Project::find(caller).ok();
        let root = project.as_ref().map(|project| project.root.as_path());
        let shares = policy.mounts.iter().filter(|share| share.writable).map(|share| share.host.as_path());
        let mut writable = shares.chain(root.filter(|_| policy.workspace == Some(WorkspaceMode::Write)));
        if writable.any(|folder| real_or_future(path).starts_with(real_or_future(folder))) {
            return Err(Error::new(format!("{}: the command could rewrite it there", cannot()))
                .with_remedy("choose a folder that it cannot write to"));
        }
        create_file(path, root).map(|(file, _)| file).context(cannot)
    });
    let network = Network::prepare(caller, policy, log.transpose()?)?;
    network.chosen_ports(policy).for_each(say);
    Ok(network)
}

pub fn say_denials(denials: &[Denial]) {
    denials.iter().take(DENIALS_SHOWN).for_each(|denial| say(format_args!("denied {denial}")));
    if denials.len() > DENIALS_SHOWN {
        say("more was denied; --report FILE and --net-log FILE list it");
    }
}

/// The plan, and beside it what the gateway would be given.
pub fn described(plan: Plan, caller: &Caller, policy: &Policy) -> Result<impl Serialize> {
    #[derive(Serialize)]
    struct Described {
        #[serde(flatten)]
        plan: Plan,
        backend: String,
        network: Settings,
    }
    #[derive(Serialize)]
    struct Settings {
        mode: String,
        allow: Vec<Rule>,
        host_ports: Vec<Port>,
        publish: Vec<Publish>,
    }
    let network = Settings {
        mode: policy.net.to_string(),
        allow: Network::expand(caller, policy, &policy.allow)?,
        host_ports: policy.host_ports.clone(),
        publish: policy.publish.clone(),
    };
    Ok(Described { plan, backend: policy.backend.to_string(), network })
}

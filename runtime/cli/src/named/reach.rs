//! `allow` and `deny`.

use aio_profiles::{Policy, Rule};
use aio_sandbox::caller::Caller;
use aio_sandbox::named::{Reach, Sandbox};
use aio_sandbox::network::{Denial, Network};
use aio_sys::{Error, Result};

use super::args::ReachArgs;
use super::first_start;
use crate::output::{print, print_json, say};

pub fn allow(caller: &Caller, args: &ReachArgs) -> Result<u8> {
    change(caller, args, |reach, _| {
        add(&mut reach.rules, &args.rule);
        add(&mut reach.host_ports, &args.host_port);
        Ok(())
    })
}

pub fn deny(caller: &Caller, args: &ReachArgs) -> Result<u8> {
    let missing = |what: String| {
        Error::new(format!("{what} is not on the allow-list of {}, so it cannot be taken off", args.name))
            .with_remedy(format!("\"aio-run allow {}\" shows the list", args.name))
    };
    change(caller, args, |reach, policy| {
        let removed = remove(&mut reach.rules, &args.rule);
        for rule in &args.rule {
            let covers = |wider: &&Rule| {
                let members =
                    Network::expand(caller, policy, std::slice::from_ref(wider)).unwrap_or_default();
                members
                    .iter()
                    .any(|member| matches!((member, rule), (Rule::One(a), Rule::One(b)) if a.covers(b)))
            };
            if let Some(wider) = reach.rules.iter().filter(|wider| *wider != rule).find(covers) {
                say(format_args!("{rule} is still allowed by the rule {wider}"));
            }
        }
        removed.map_err(|rule| missing(rule.to_string()))?;
        remove(&mut reach.host_ports, &args.host_port)
            .map_err(|port| missing(format!("the host's port {port}")))
    })
}

fn add<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T]) {
    for item in items {
        list.extend((!list.contains(item)).then(|| item.clone()));
    }
}

/// The error is an item that the list lacks.
fn remove<'a, T: PartialEq>(list: &mut Vec<T>, items: &'a [T]) -> Result<(), &'a T> {
    items.iter().find(|item| !list.contains(item)).map_or(Ok(()), Err)?;
    list.retain(|item| !items.contains(item));
    Ok(())
}

/// With nothing to change, it prints the list.
fn change(
    caller: &Caller,
    args: &ReachArgs,
    edit: impl FnOnce(&mut Reach, &Policy) -> Result<()>,
) -> Result<u8> {
    let sandbox = Sandbox::named(caller, &args.name)?.lock()?;
    let settings = sandbox.settings()?;
    let (mut reach, only_shows) = (settings.reach.clone(), args.rule.is_empty() && args.host_port.is_empty());
    if !only_shows {
        let (policy, ..) = first_start(caller, &settings)?;
        edit(&mut reach, &policy)?;
        sandbox.set_reach(&policy, reach.clone())?;
    }
    drop(sandbox);
    if args.json {
        print_json(&reach)?;
    } else if only_shows {
        let ports = reach.host_ports.iter().map(|port| format!("--host-port {port}"));
        let mut lines = reach.rules.iter().map(ToString::to_string).chain(ports);
        print(|out| lines.try_for_each(|line| writeln!(out, "{line}")))?;
    }
    Ok(0)
}

pub fn say_denials(name: &str, denials: &[Denial]) {
    crate::network::say_denials(denials);
    if denials.iter().any(|denial| denial.rule.is_some()) {
        say(format_args!("to allow it while the sandbox runs, give that rule to \"aio-run allow {name}\""));
    }
}

//! `remove`: the named packages go, and with them the dependencies that nothing else needs.

use std::collections::{BTreeMap, BTreeSet};

use aio_packages::{Name, Requirement};
use aio_sys::output::print_line;
use aio_sys::{Error, Result, fail};

use super::transaction::Transaction;
use super::{Installed, Prefix, Target};

pub fn remove(target: &Target, requirements: &[Requirement]) -> Result<()> {
    let prefix = Prefix::open(target)?;
    let installed = prefix.as_ref().map_or(Ok(BTreeMap::new()), Prefix::installed)?;
    for wanted in requirements {
        match installed.get(&wanted.name).map(|found| &found.package) {
            None => fail!("{} is not installed", wanted.name),
            Some(Ok(package)) if !wanted.is_met_by(package) => {
                fail!("{wanted} is not installed: the installed version is {}", package.version)
            }
            _ => {}
        }
    }
    let Some(prefix) = &prefix else { return Ok(()) };
    let named: BTreeSet<_> = requirements.iter().map(|wanted| &wanted.name).collect();
    let staying = staying(&installed, &named);
    for name in &named {
        let needs = |user: &&&Name| dependencies(&installed[**user]).any(|needed| needed == *name);
        let users: Vec<&str> = staying.iter().filter(needs).map(|user| &***user).collect();
        if !users.is_empty() {
            return Err(Error::new(format!("cannot remove {name}: it is needed by {}", users.join(", ")))
                .with_remedy("remove them together"));
        }
    }
    let going: Vec<_> = installed.iter().filter(|(name, _)| !staying.contains(name)).collect();
    let transaction = Transaction::begin(prefix)?;
    going.iter().try_for_each(|(name, _)| transaction.remove(name))?;
    transaction.commit(&[])?;
    going.iter().try_for_each(|(name, found)| match &found.package {
        Ok(package) => print_line(format_args!("removed {}", package.title())),
        Err(_) => print_line(format_args!("removed {name}")),
    })
}

fn dependencies(installed: &Installed) -> impl Iterator<Item = &Name> {
    installed.package.iter().flat_map(|package| &package.dependencies).map(|needed| &needed.name)
}

/// What was asked for and is not `named`, and all that it needs apart from those.
fn staying<'a>(installed: &'a BTreeMap<Name, Installed>, named: &BTreeSet<&Name>) -> BTreeSet<&'a Name> {
    let others = || installed.iter().filter(|(name, _)| !named.contains(name));
    // Nobody knows what a damaged package needs.
    let is_unsure = others().any(|(_, found)| found.package.is_err());
    let mut pending: Vec<_> =
        others().filter(|(_, found)| is_unsure || !found.mark.dependency).map(|(name, _)| name).collect();
    let mut staying = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if let Some(found) = installed.get(name).filter(|_| !named.contains(name))
            && staying.insert(name)
        {
            pending.extend(dependencies(found));
        }
    }
    staying
}

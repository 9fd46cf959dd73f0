//! Chooses one version of each package that is wanted or needed, or explains why none will do.
//!
//! The search backtracks. A dead end names the choices that led to it, and the search jumps over
//! all others, so a conflict costs the same however many unrelated packages are installed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use aio_sys::Error;

use crate::{Mark, Name, Package, Requirement};

/// Versions tried, far above what a real repository takes.
const MAX_STEPS: usize = 50_000;
/// Packages in one installation, which is also the depth of the recursion.
pub const MAX_PACKAGES: usize = 1000;
/// Versions or demands that a message lists.
const MAX_SHOWN: usize = 8;

#[derive(Clone)]
pub struct Want {
    pub requirement: Requirement,
    pub reason: Reason,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Asked,
    /// It is installed, and stays within its pin if it has one.
    Installed,
    /// The offer at this position depends on it.
    NeededBy(usize),
}

impl Want {
    pub fn asked(requirement: Requirement) -> Self {
        Self { requirement, reason: Reason::Asked }
    }

    pub fn installed(name: &Name, mark: &Mark) -> Self {
        Self {
            requirement: mark.pin.clone().unwrap_or_else(|| name.clone().into()),
            reason: Reason::Installed,
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    message: String,
    /// What no offer meets at all, if that is the trouble.
    pub lacking: Option<Requirement>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Failure {
    /// Adds a remark, such as which repository was out of reach.
    pub fn note(&mut self, remark: impl fmt::Display) {
        self.message += &format!(" ({remark})");
    }

    /// The error for someone who starts a sandbox or is inside one.
    pub fn with_host_command(self) -> Error {
        let error = Error::new(self.message);
        let Some(lacking) = self.lacking else { return error };
        error.with_remedy(format!(
            "run \"aio-pkg build {}\" on the host, or start the sandbox with --fetch-packages",
            lacking.for_shell()
        ))
    }
}

/// Returns the positions of the chosen `offers`. Among those of one name, an earlier one is preferred.
pub fn resolve(wants: &[Want], offers: &[&Package]) -> Result<Vec<usize>, Failure> {
    let mut search = Search {
        offers,
        by_name: BTreeMap::new(),
        demands: wants.iter().map(|want| (&want.requirement, want.reason)).collect(),
        chosen: BTreeMap::new(),
        steps: 0,
    };
    for (at, offer) in offers.iter().enumerate() {
        search.by_name.entry(&offer.name).or_default().push(at);
    }
    let message = match search.from(0) {
        Ok(()) => {
            // In the order of the demands, so that what was asked for has the first claim on a command's name.
            let names = search.demands.iter().map(|(requirement, _)| &requirement.name);
            return Ok(names.filter_map(|name| search.chosen.remove(name)).collect());
        }
        Err(Stop::DeadEnd(_, conflict)) => return Err(search.explain(&conflict)),
        Err(Stop::TooLong) => {
            format!("no set of versions was found in {MAX_STEPS} attempts; narrow it with NAME=VERSION")
        }
        Err(Stop::TooMany) => format!("that takes more than the limit of {MAX_PACKAGES} packages"),
    };
    Err(Failure { message, lacking: None })
}

type Demand<'a> = (&'a Requirement, Reason);

struct Search<'a> {
    offers: &'a [&'a Package],
    by_name: BTreeMap<&'a Name, Vec<usize>>,
    /// The wants, then the dependencies of each choice.
    demands: Vec<Demand<'a>>,
    chosen: BTreeMap<&'a Name, usize>,
    steps: usize,
}

enum Stop<'a> {
    /// Only another choice for one of these names can help.
    DeadEnd(BTreeSet<&'a Name>, Conflict<'a>),
    TooLong,
    TooMany,
}

/// The demands on one name at a dead end.
struct Conflict<'a> {
    name: &'a Name,
    demands: Vec<Demand<'a>>,
}

impl<'a> Search<'a> {
    /// Meets the demands from position `next` on. Those on a name that is chosen are met already.
    fn from(&mut self, next: usize) -> Result<(), Stop<'a>> {
        let is_open = |at: &usize| !self.chosen.contains_key(&self.demands[*at].0.name);
        let Some(open) = (next..self.demands.len()).find(is_open) else { return Ok(()) };
        if self.chosen.len() == MAX_PACKAGES {
            return Err(Stop::TooMany);
        }
        let here = self.conflict_on(&self.demands[open].0.name);
        let mut blamed: BTreeSet<_> = (here.demands.iter())
            .filter_map(|(_, reason)| match reason {
                Reason::NeededBy(offer) => Some(&self.offers[*offer].name),
                _ => None,
            })
            .collect();
        let mut clearest: Option<Conflict<'a>> = None;
        for offer in self.fitting(&here) {
            let (mut names, conflict) = match self.choose(offer, open) {
                Err(Stop::DeadEnd(names, conflict)) if names.contains(here.name) => (names, conflict),
                outcome => return outcome,
            };
            names.remove(here.name);
            blamed.append(&mut names);
            // Demands that contradict each other explain more than demands that one choice did not meet.
            if clearest.as_ref().is_none_or(|known| !self.fitting(known).is_empty()) {
                clearest = Some(conflict);
            }
        }
        Err(Stop::DeadEnd(blamed, clearest.unwrap_or(here)))
    }

    /// Goes on with `offer` for the demand at `position`, and takes it back at a dead end.
    fn choose(&mut self, offer: usize, position: usize) -> Result<(), Stop<'a>> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(Stop::TooLong);
        }
        let (package, before) = (self.offers[offer], self.demands.len());
        self.chosen.insert(&package.name, offer);
        self.demands.extend(package.dependencies.iter().map(|needed| (needed, Reason::NeededBy(offer))));
        let unmet = package.dependencies.iter().find(|needed| {
            self.chosen.get(&needed.name).is_some_and(|chosen| !needed.is_met_by(self.offers[*chosen]))
        });
        let outcome = match unmet {
            Some(Requirement { name, .. }) => {
                Err(Stop::DeadEnd([&package.name, name].into(), self.conflict_on(name)))
            }
            None => self.from(position + 1),
        };
        if outcome.is_err() {
            self.chosen.remove(&package.name);
            self.demands.truncate(before);
        }
        outcome
    }

    fn conflict_on(&self, name: &'a Name) -> Conflict<'a> {
        Conflict {
            name,
            demands: self.demands.iter().filter(|demand| demand.0.name == *name).copied().collect(),
        }
    }

    fn offers_of(&self, name: &Name) -> impl Iterator<Item = usize> {
        self.by_name.get(name).into_iter().flatten().copied()
    }

    fn fitting(&self, conflict: &Conflict<'_>) -> Vec<usize> {
        let fits = |at: &usize| conflict.demands.iter().all(|demand| demand.0.is_met_by(self.offers[*at]));
        self.offers_of(conflict.name).filter(fits).collect()
    }

    fn explain(&self, conflict @ Conflict { name, demands }: &Conflict<'_>) -> Failure {
        let describe = |(requirement, reason): &Demand<'_>| match reason {
            Reason::Asked => format!("you asked for {requirement}"),
            Reason::Installed if requirement.limits_versions() => {
                format!("it is pinned to {requirement} (naming it in the install lifts that)")
            }
            Reason::Installed => "it is installed".into(),
            Reason::NeededBy(offer) => format!("{} needs {requirement}", self.offers[*offer].title()),
        };
        let versions: BTreeSet<_> = self.offers_of(name).map(|at| &self.offers[at].version).collect();
        let available = listed(versions.iter().rev().map(ToString::to_string));
        let lacking = demands.iter().find(|demand| !versions.iter().any(|version| demand.0.allows(version)));
        let message = match lacking {
            Some(demand @ (requirement, reason)) => {
                let who = if *reason == Reason::Asked { String::new() } else { describe(demand) + ", but " };
                match versions.is_empty() {
                    true => format!("{who}there is no package {name}{}", self.suggestions(name)),
                    false => format!("{who}there is no package {requirement} (available: {available})"),
                }
            }
            None => format!(
                "conflict over {name}: {}, and {} (available: {available})",
                listed(demands.iter().map(describe)),
                match self.fitting(conflict).is_empty() {
                    true => "no version suits all",
                    false => "the versions that suit all conflict with other packages",
                }
            ),
        };
        Failure { message, lacking: lacking.map(|demand| demand.0.clone()) }
    }

    /// Packages with a similar name, or with a program of that name.
    fn suggestions(&self, name: &Name) -> String {
        let is_near = |offer: &&&Package| {
            offer.programs.contains_key(&**name)
                || name.len() >= 3 && offer.name.starts_with(&**name)
                || strsim::osa_distance(&offer.name, name) <= 1 + name.len() / 6
        };
        let near: BTreeSet<_> =
            self.offers.iter().filter(is_near).map(|offer| offer.name.to_string()).collect();
        if near.is_empty() { String::new() } else { format!(" (did you mean {}?)", listed(near.into_iter())) }
    }
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let left_out = items.len().saturating_sub(MAX_SHOWN);
    let more = (left_out > 0).then(|| format!("{left_out} more"));
    items.take(MAX_SHOWN).chain(more).collect::<Vec<_>>().join(", ")
}

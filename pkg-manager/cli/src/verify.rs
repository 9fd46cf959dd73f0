//! `verify`: installed packages, or on the host the local repository, against their manifests.

use aio_packages::{Listed, Name, Requirement, Version};
use aio_sys::output::{print, print_json};
use aio_sys::text::count;
use aio_sys::{Error, Result, fail};
use serde::Serialize;

use crate::archive::is_stored;
use crate::compare::{Difference, Problem, inspect};
use crate::inside::{Prefix, Target, programs};
use crate::sources::Sources;

#[derive(Serialize)]
struct Report {
    name: Name,
    version: Option<Version>,
    intact: bool,
    problems: Vec<Difference>,
    /// Why the package could not be compared at all.
    error: Option<String>,
}

impl Report {
    fn new(name: &Name, version: Option<&Version>, found: Result<Vec<Difference>>) -> Self {
        let (problems, error) = match found {
            Ok(problems) => (problems, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        let intact = problems.is_empty() && error.is_none();
        Self { name: name.clone(), version: version.cloned(), intact, problems, error }
    }
}

pub fn verify(target: Option<&Target>, requirements: &[Requirement], json: bool) -> Result<()> {
    let names = |wanted: &Requirement, name: &Name, version: Option<&Version>| {
        wanted.name == *name && version.is_none_or(|version| wanted.allows(version))
    };
    let is_named = |name: &Name, version: Option<&Version>| {
        requirements.is_empty() || requirements.iter().any(|wanted| names(wanted, name, version))
    };
    let (reports, absence, remedy) = match target {
        Some(target) => (
            installed(target, is_named)?,
            "is not installed",
            "\"aio-pkg install --reinstall NAME\" repairs one",
        ),
        None => (
            local(is_named)?,
            "is not in the local repository",
            "building, adding or pulling one again repairs it",
        ),
    };
    let is_there = |wanted| reports.iter().any(|report| names(wanted, &report.name, report.version.as_ref()));
    if let Some(absent) = requirements.iter().find(|wanted| !is_there(wanted)) {
        fail!("{absent} {absence}");
    }
    if json { print_json(&reports) } else { print_reports(&reports) }?;
    match reports.iter().filter(|report| !report.intact).count() {
        0 => Ok(()),
        bad => Err(Error::new(format!("found {}", count(bad, "altered package"))).with_remedy(remedy)),
    }
}

fn installed(target: &Target, is_named: impl Fn(&Name, Option<&Version>) -> bool) -> Result<Vec<Report>> {
    let Some(prefix) = Prefix::open(target)? else { return Ok(Vec::new()) };
    let mut reports = Vec::new();
    for (name, installed) in &prefix.installed()? {
        let version = installed.package.as_ref().ok().map(|package| &package.version);
        let check = || {
            let unlinked = programs::unlinked(&prefix, installed.package.as_ref().map_err(Error::clone)?);
            let mut found = prefix.inspect(name, installed)?;
            found.extend(unlinked.iter().map(|path| Difference::new(path, Problem::Unlinked)));
            Ok(found)
        };
        reports.extend(is_named(name, version).then(|| Report::new(name, version, check())));
    }
    Ok(reports)
}

fn local(is_named: impl Fn(&Name, Option<&Version>) -> bool) -> Result<Vec<Report>> {
    let sources = Sources::open()?;
    let check = |listed: &Listed| {
        let mut found = inspect(&sources.folder.join(listed.copy_path()), Some(listed.id))?;
        let archive = sources.folder.join(listed.archive_path());
        if !is_stored(&sources.folder, listed) {
            let problem = if archive.exists() { Problem::Altered } else { Problem::Missing };
            found.push(Difference::new(archive, problem));
        }
        Ok(found)
    };
    let named =
        sources.local.packages.iter().filter(|one| is_named(&one.package.name, Some(&one.package.version)));
    Ok(named.map(|one| Report::new(&one.package.name, Some(&one.package.version), check(one))).collect())
}

fn print_reports(reports: &[Report]) -> Result<()> {
    print(|out| {
        for Report { name, version, intact, problems, error } in reports {
            let title = version.as_ref().map_or(name.to_string(), |version| format!("{name} {version}"));
            let lines = problems.iter().map(ToString::to_string).chain(error.clone());
            lines
                .chain(intact.then(|| "intact".into()))
                .try_for_each(|line| writeln!(out, "{title}: {line}"))?;
        }
        Ok(())
    })
}

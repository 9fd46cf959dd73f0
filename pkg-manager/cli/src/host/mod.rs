//! The commands that change the local repository, which only the host can.

pub mod build;
mod repository;
mod retire;

use std::io;
use std::path::PathBuf;

use aio_packages::{Listed, Requirement, stored};
use aio_sys::output::print_line;
use aio_sys::text::{count, escaped};
use aio_sys::{Context, Error, Result, fail};
pub use repository::Repository;

use crate::{in_sandbox, say};

pub fn open(command: &str) -> Result<Repository> {
    if in_sandbox() {
        return Err(Error::new(format!(
            "cannot {command} in a sandbox, where the local repository is read-only"
        ))
        .with_remedy(format!("run \"aio-pkg {command}\" on the host")));
    }
    Repository::open()
}

pub fn add(repository: &Repository, files: &[PathBuf]) -> Result<()> {
    let prepare = |path: &PathBuf| {
        let mut file = stored::open(path).context(|| "cannot open it")?;
        repository
            .stage()?
            .prepare(None, |out| io::copy(&mut file, out).map(drop).context(|| "cannot copy it"))
    };
    let prepared = files.iter().map(|path| prepare(path).context(|| format!("cannot add {}", escaped(path))));
    let added = repository.add(prepared.collect::<Result<_>>()?)?;
    added.iter().try_for_each(|listed| print_line(format_args!("added {}", listed.package.title())))
}

pub fn drop_packages(repository: &Repository, requirements: &[Requirement]) -> Result<()> {
    let (dropped, kept) = repository.change(|index| {
        let has =
            |wanted: &Requirement| index.packages.iter().any(|listed| wanted.is_met_by(&listed.package));
        if let Some(absent) = requirements.iter().find(|wanted| !has(wanted)) {
            fail!("the local repository has no package {absent}");
        }
        let is_named =
            |listed: &mut Listed| requirements.iter().any(|wanted| wanted.is_met_by(&listed.package));
        let dropped: Vec<_> = index.packages.extract_if(.., is_named).collect();
        Ok((dropped, index.packages.clone()))
    })?;
    for Listed { package, .. } in &kept {
        for needed in &package.dependencies {
            let is_in = |all: &[Listed]| all.iter().any(|listed| needed.is_met_by(&listed.package));
            if is_in(&dropped) && !is_in(&kept) {
                say(format_args!("{} needs {needed}, and cannot be installed without it", package.title()));
            }
        }
    }
    dropped.iter().try_for_each(|listed| print_line(format_args!("dropped {}", listed.package.title())))
}

pub fn prune(repository: &Repository) -> Result<()> {
    let swept = repository.prune()?;
    let kept = match swept.kept {
        0 => String::new(),
        kept => format!(", and kept {kept} that running sandboxes may use"),
    };
    print_line(format_args!(
        "deleted the cached downloads and {}{kept}",
        count(swept.deleted, "dropped package")
    ))
}

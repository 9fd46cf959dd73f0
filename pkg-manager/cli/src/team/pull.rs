//! `pull`: copies packages into the local repository, where sandboxes without a network find them.

use aio_packages::Requirement;
use aio_packages::resolve::{Want, resolve};
use aio_sys::output::print_line;
use aio_sys::{Context, Error, Result, fail};

use crate::archive::is_stored;
use crate::compare::is_intact;
use crate::host::Repository;
use crate::say;
use crate::sources::{Available, Sources};

pub fn pull(repository: &Repository, requirements: &[Requirement]) -> Result<()> {
    let mut sources = Sources::open()?;
    if !sources.ask_teams()? && sources.unreachable.is_empty() {
        return Err(Error::new("there is no team repository").with_remedy("see \"aio-pkg repo add --help\""));
    }
    let mut offers = sources.available();
    offers.retain(|one| {
        one.team.is_some() || requirements.iter().all(|wanted| wanted.name != one.listed.package.name)
    });
    let wants: Vec<_> = requirements.iter().cloned().map(Want::asked).collect();
    let chosen = match resolve(&wants, &offers.iter().map(|one| &one.listed.package).collect::<Vec<_>>()) {
        Ok(chosen) => chosen,
        Err(mut failure) => {
            sources.unreachable.iter().for_each(|error| failure.note(error));
            fail!("cannot pull from the team repositories: {failure}");
        }
    };
    sources.unreachable.iter().for_each(say);
    let (mut prepared, mut lines) = (Vec::new(), Vec::new());
    for Available { listed, team } in chosen.into_iter().map(|at| offers[at]) {
        let (Some(team), title) = (team, listed.package.title()) else { continue };
        let is_there = sources.local.packages.contains(listed)
            && is_intact(&sources.folder.join(listed.copy_path()), listed.id)
            && is_stored(&sources.folder, listed);
        if is_there {
            lines.push(format!("{title} is already in the local repository"));
            continue;
        }
        let download = || repository.stage()?.download(team.open_archive(listed)?, listed);
        prepared.push(download().context(|| format!("cannot pull {title}"))?);
        lines.push(format!("pulled {title} from {}", team.name));
    }
    // Its lease would keep what is replaced.
    drop(sources);
    repository.add(prepared)?;
    lines.into_iter().try_for_each(print_line)
}

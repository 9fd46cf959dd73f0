//! `install` and `upgrade`: choose versions, then make the installed set match the choice.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use aio_archive::Digest;
use aio_packages::resolve::{Failure, Want, resolve};
use aio_packages::{Manifest, Mark, Name, PREFIX, Package, Requirement};
use aio_sys::output::print_line;
use aio_sys::{Context, Error, Result, fail};
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::transaction::Transaction;
use super::{Installed, Prefix, Target, programs};
use crate::archive::{Archive, copy_checked, is_path};
use crate::sources::{Available, Sources};
use crate::{door, parse, say};

#[derive(Default)]
struct Order {
    /// These become wanted for their own sake, with their versions as pins.
    asked: Vec<Requirement>,
    /// Each is the only offer of its name.
    files: Vec<Archive>,
    /// For these, a newer version beats the installed one.
    upgraded: BTreeSet<Name>,
    copy: bool,
    reinstall: bool,
}

#[derive(Clone, Copy)]
enum Offer<'a> {
    File(&'a Archive),
    Installed(&'a Package),
    Repository(Available<'a>),
}

impl<'a> Offer<'a> {
    fn package(self) -> &'a Package {
        match self {
            Self::File(archive) => &archive.manifest.package,
            Self::Installed(package) => package,
            Self::Repository(available) => &available.listed.package,
        }
    }

    fn id(self) -> Option<Digest> {
        match self {
            Self::File(archive) => Some(archive.id),
            Self::Installed(_) => None,
            Self::Repository(available) => Some(available.listed.id),
        }
    }
}

struct Job<'a> {
    prefix: &'a Prefix<'a>,
    installed: BTreeMap<Name, Installed>,
    order: Order,
}

pub fn install(target: &Target, words: &[String], copy: bool, reinstall: bool) -> Result<()> {
    let mut order = Order { copy, reinstall, ..Order::default() };
    for word in words {
        if !is_path(word) {
            order.asked.push(parse(word)?);
            continue;
        }
        let archive = Archive::open(Path::new(word))?;
        let name = &archive.manifest.package.name;
        if order.files.iter().any(|other| other.manifest.package.name == *name && other.id != archive.id) {
            fail!("two of the files hold the package {name}");
        }
        order.asked.push(name.clone().into());
        order.files.push(archive);
    }
    let prefix = Prefix::create(target)?;
    Job { installed: prefix.installed()?, prefix: &prefix, order }.run(Sources::open()?)
}

pub fn upgrade(target: &Target, requirements: &[Requirement]) -> Result<()> {
    let prefix = Prefix::open(target)?;
    let installed = prefix.as_ref().map_or(Ok(BTreeMap::new()), Prefix::installed)?;
    if let Some(absent) = requirements.iter().find(|wanted| !installed.contains_key(&wanted.name)) {
        return Err(Error::new(format!("{} is not installed", absent.name))
            .with_remedy(format!("run \"aio-pkg install {}\"", absent.for_shell())));
    }
    let Some(prefix) = prefix.as_ref().filter(|_| !installed.is_empty()) else {
        return print_line("nothing is installed");
    };
    let is_named =
        |name: &&Name| requirements.is_empty() || requirements.iter().any(|wanted| wanted.name == **name);
    let order = Order {
        asked: requirements.iter().filter(|wanted| wanted.limits_versions()).cloned().collect(),
        upgraded: installed.keys().filter(is_named).cloned().collect(),
        ..Order::default()
    };
    let mut sources = Sources::open()?;
    sources.ask_teams()?;
    sources.unreachable.drain(..).for_each(say);
    let job = Job { prefix, installed, order };
    job.run(sources)?;
    // The choice passes over what it cannot read, unless something else makes it replace that.
    let mut passed_over =
        job.installed.iter().filter(|(name, found)| is_named(name) && found.package.is_err());
    passed_over.try_for_each(|(name, _)| match prefix.read(name).package {
        Ok(_) => Ok(()),
        Err(error) => fail!("cannot upgrade {name}: {error}"),
    })
}

impl Job<'_> {
    /// Looks further afield only for as long as the choice fails: the teams first, then the host.
    fn run(&self, mut sources: Sources) -> Result<()> {
        let (wants, mut requested) = (self.wants(), Vec::new());
        loop {
            let offers = self.offers(&sources);
            let packages: Vec<_> = offers.iter().map(|offer| offer.package()).collect();
            let mut failure: Failure = match resolve(&wants, &packages) {
                Ok(chosen) => {
                    return self.apply(&sources, &chosen.iter().map(|at| offers[*at]).collect::<Vec<_>>());
                }
                Err(failure) => failure,
            };
            if sources.ask_teams()? {
                continue;
            }
            sources.unreachable.iter().for_each(|error| failure.note(error));
            let Some(lacking) = failure.lacking.clone().filter(|_| door::client::is_open()) else {
                let from_team = failure.lacking.as_ref().filter(|_| !sources.unreachable.is_empty());
                let remedy = from_team.map(|lacking| {
                    format!(
                        "run \"aio-pkg pull {0}\" or \"aio-pkg build {0}\" on the host",
                        lacking.for_shell()
                    )
                });
                return Err(remedy.into_iter().fold(failure.with_host_command(), Error::with_remedy));
            };
            if requested.contains(&lacking) {
                fail!("{failure}");
            }
            sources.unreachable.drain(..).for_each(say);
            door::client::request(&lacking)?;
            requested.push(lacking);
            sources.reload()?;
        }
    }

    fn is_asked(&self, name: &Name) -> bool {
        self.order.asked.iter().any(|wanted| wanted.name == *name)
    }

    fn wants(&self) -> Vec<Want> {
        let mut staying: Vec<_> = (self.installed.iter())
            .filter(|(name, found)| found.package.is_ok() && !found.mark.dependency && !self.is_asked(name))
            .collect();
        // An earlier want has the first choice.
        staying.sort_by_key(|(name, _)| !self.order.upgraded.contains(*name));
        let staying = staying.into_iter().map(|(name, found)| Want::installed(name, &found.mark));
        self.order.asked.iter().cloned().map(Want::asked).chain(staying).collect()
    }

    /// Whether the order is to replace `name` even by the same package.
    fn replaces(&self, name: &Name) -> bool {
        let is_link = self.installed.get(name).is_some_and(|found| found.link.is_some());
        let is_file = self.order.files.iter().any(|file| file.manifest.package.name == *name);
        self.is_asked(name) && (self.order.reinstall || is_link && (self.order.copy || is_file))
    }

    /// Best first.
    fn offers<'a>(&'a self, sources: &'a Sources) -> Vec<Offer<'a>> {
        let installed = self.installed.values().filter_map(|found| found.package.as_ref().ok());
        let mut offers: Vec<_> =
            (installed.filter(|package| !self.replaces(&package.name)).map(Offer::Installed))
                .chain(sources.available().into_iter().map(Offer::Repository))
                .filter(|offer| {
                    self.order.files.iter().all(|file| file.manifest.package.name != offer.package().name)
                })
                .chain(self.order.files.iter().map(Offer::File))
                .collect();
        offers.sort_by_key(|offer| {
            let Package { name, version, .. } = offer.package();
            let is_upgraded = self.order.upgraded.contains(name);
            let present = self.installed.get(name).and_then(|found| found.package.as_ref().ok());
            let is_kept = !is_upgraded && present.is_some_and(|present| present.version == *version);
            // An upgrade also takes a version that has been rebuilt.
            let yields = is_upgraded && matches!(offer, Offer::Installed(_));
            (!is_kept, Reverse(version), yields)
        });
        offers
    }

    fn is_new(&self, offer: Offer<'_>) -> bool {
        let name = &offer.package().name;
        let present = self.installed.get(name).filter(|found| found.package.is_ok() && !self.replaces(name));
        offer.id().is_some_and(|id| present.is_none_or(|present| self.prefix.id(name, present) != Some(id)))
    }

    /// The mark that `name` needs, unless it has that.
    fn new_mark(&self, name: &Name) -> Option<Mark> {
        let present = self.prefix.mark(name).ok();
        if present.is_some() && self.installed.contains_key(name) && !self.is_asked(name) {
            return None;
        }
        Some(Mark::of(name, &self.order.asked)).filter(|mark| present.as_ref() != Some(mark))
    }

    fn apply(&self, sources: &Sources, chosen: &[Offer<'_>]) -> Result<()> {
        let names: Vec<_> = chosen.iter().map(|offer| &offer.package().name).collect();
        let (new, kept): (Vec<Offer<'_>>, Vec<_>) = chosen.iter().partition(|offer| self.is_new(**offer));
        let marks: Vec<_> = names.iter().filter_map(|name| Some((*name, self.new_mark(name)?))).collect();
        let mut orphans: Vec<_> = self.installed.iter().filter(|(name, _)| !names.contains(name)).collect();
        // Nobody knows what a damaged package needs.
        if orphans.iter().any(|(_, found)| found.package.is_err()) {
            orphans.clear();
        }
        if !(new.is_empty() && marks.is_empty() && orphans.is_empty()) {
            let transaction = Transaction::begin(self.prefix)?;
            for offer in &new {
                self.stage(&transaction, sources, *offer)
                    .and_then(|()| transaction.reserve_links(offer.package()))
                    .context(|| format!("cannot install {}", offer.package().title()))?;
            }
            marks.iter().try_for_each(|(name, mark)| transaction.mark(name, mark))?;
            orphans.iter().try_for_each(|(name, _)| transaction.remove(name))?;
            transaction.commit(&names)?;
        }
        let kept = kept.iter().map(|offer| offer.package());
        let kept: Vec<_> = kept
            .filter(|kept| self.is_asked(&kept.name) || self.order.upgraded.contains(&kept.name))
            .collect();
        let unlinked = kept.iter().filter(|package| !programs::unlinked(self.prefix, package).is_empty());
        programs::reconcile(
            self.prefix,
            &unlinked.map(|package| &package.name).collect::<Vec<_>>(),
            &[].into(),
        )?;

        let lines = (new.iter().map(|offer| self.describe_change(offer.package())))
            .chain(
                orphans
                    .iter()
                    .flat_map(|(_, found)| &found.package)
                    .map(|old| format!("removed {}", old.title())),
            )
            .chain(kept.iter().map(|package| self.describe_kept(sources, package)));
        lines.into_iter().try_for_each(print_line)
    }

    fn stage(&self, transaction: &Transaction<'_>, sources: &Sources, offer: Offer<'_>) -> Result<()> {
        let name = &offer.package().name;
        let present = self.installed.get(name);
        if let Some(Installed { package: Err(error), link: None, .. }) = present
            && !(self.order.reinstall && self.is_asked(name))
        {
            return Err(Error::new(format!("{PREFIX}/{name} is in the way ({error})"))
                .with_remedy(format!("\"aio-pkg install --reinstall {name}\" replaces it")));
        }
        let Available { listed, team } = match offer {
            Offer::File(archive) => return transaction.put_files(name, archive),
            Offer::Installed(_) => return Ok(()),
            Offer::Repository(available) => available,
        };
        let archive = match team {
            Some(team) => {
                let file = transaction.scratch_file()?;
                copy_checked(team.open_archive(listed)?, &file, listed)?;
                Archive::read(file)?
            }
            None => {
                let copy = sources.folder.join(listed.copy_path());
                let has_files = present.is_some_and(|found| found.link.is_none()) && !self.replaces(name);
                if self.prefix.target.is_own && !self.order.copy && !has_files && can_run_from(&copy) {
                    return transaction.put_link(name, &copy);
                }
                Archive::open(&sources.folder.join(listed.archive_path()))?
            }
        };
        transaction.put_files(name, &archive.matching(listed)?)
    }

    fn describe_change(&self, new: &Package) -> String {
        let Some(Ok(old)) = self.installed.get(&new.name).map(|found| &found.package) else {
            return format!("installed {}", new.title());
        };
        match new.version.cmp(&old.version) {
            Ordering::Equal => format!("reinstalled {}", new.title()),
            Ordering::Greater => format!("upgraded {} to {}", old.title(), new.version),
            Ordering::Less => format!("downgraded {} to {}", old.title(), new.version),
        }
    }

    fn describe_kept(&self, sources: &Sources, package: &Package) -> String {
        let (name, title) = (&package.name, package.title());
        if !self.order.upgraded.contains(name) {
            return format!("{title} is already installed");
        }
        let newest =
            sources.available().into_iter().map(|one| &one.listed.package).find(|one| one.name == *name);
        let Some(newer) = newest.map(|newest| &newest.version).filter(|newest| **newest > package.version)
        else {
            return format!("{title} is up to date");
        };
        match self.prefix.mark(name).ok().and_then(|mark| mark.pin).filter(|pin| !pin.allows(newer)) {
            Some(pin) => format!("{title} stays: {newer} is available, but it is pinned to {pin}"),
            None => format!("{title} stays: {newer} is available, but dependencies rule it out"),
        }
    }
}

/// Whether an unpacked copy is there, on a mount that lets programs run.
fn can_run_from(copy: &Path) -> bool {
    statvfs(copy.join(Manifest::FILE)).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

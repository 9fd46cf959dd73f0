//! `list`, `remove` and `prune`.

use std::io::{self, IsTerminal, Write};

use aio_sandbox::caller::Caller;
use aio_sandbox::named::{Sandbox, Summary};
use aio_sandbox::pending::ChangeSet;
use aio_sandbox::review::choose;
use aio_sandbox::review::inventory::{self, Listing};
use aio_sandbox::snapshot::Tag;
use aio_sys::text::{byte_size, count, escaped};
use aio_sys::{Context, Error, Result};
use serde::Serialize;

use crate::args::PruneArgs;
use crate::output::{print, print_json, print_line};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Entry<'a> {
    Sandbox(&'a Summary),
    Changes(&'a Listing),
}

/// What `remove` can be given.
enum Removable<'a> {
    Sandbox(Sandbox<'a>),
    Snapshot(Sandbox<'a>, Tag),
    Changes(ChangeSet),
}

fn listings(caller: &Caller) -> Result<Vec<(ChangeSet, Listing)>> {
    let sets = ChangeSet::all(caller)?.into_iter();
    sets.filter_map(|set| Listing::of(caller, &set).map(|listing| Some(set).zip(listing)).transpose())
        .collect()
}

pub fn list(caller: &Caller, json: bool) -> Result<u8> {
    let listings: Vec<_> =
        listings(caller)?.into_iter().map(|(_, listing)| listing).filter(Listing::has_content).collect();
    let sandboxes = Summary::of_all(caller)?;
    if json {
        let sandboxes = sandboxes.iter().map(Entry::Sandbox);
        return print_json(&Vec::from_iter(sandboxes.chain(listings.iter().map(Entry::Changes)))).map(|()| 0);
    }
    print(|out| {
        crate::named::table::write(out, &sandboxes)?;
        if !sandboxes.is_empty() && !listings.is_empty() {
            writeln!(out)?;
        }
        write_table(out, &listings)
    })
    .map(|()| 0)
}

fn write_table(out: &mut dyn Write, listings: &[Listing]) -> io::Result<()> {
    let Some(width) = listings.iter().map(|listing| listing.name.len()).max() else { return Ok(()) };
    writeln!(out, "{:width$}  {:>7}  {:>7}  {:>10}  PROJECT", "NAME", "FILES", "IGNORED", "SIZE")?;
    for listing in listings {
        let states = [
            (!listing.project_exists).then(|| "gone".to_owned()),
            listing.running.then(|| "running".into()),
            (listing.conflicts > 0).then(|| count(listing.conflicts, "conflict")),
            listing.error.clone(),
        ];
        let states: String = states.into_iter().flatten().map(|state| format!(" ({state})")).collect();
        let is_counted = listing.project_exists && listing.error.is_none();
        let [files, ignored] = [listing.files, listing.ignored]
            .map(|number| if is_counted { number.to_string() } else { "?".into() });
        let (name, size, project) = (&listing.name, byte_size(listing.bytes), escaped(&listing.project));
        writeln!(out, "{name:width$}  {files:>7}  {ignored:>7}  {size:>10}  {project}{states}")?;
    }
    Ok(())
}

pub fn remove(caller: &Caller, names: &[String], force: bool) -> Result<u8> {
    let find = |name: Option<&str>| {
        if let Some((name, tag)) = name.and_then(|name| name.split_once('@')) {
            return Ok(Removable::Snapshot(Sandbox::find(caller, name)?, tag.parse()?));
        }
        match choose(caller, name)? {
            set if !set.is_of_sandbox() => Ok(Removable::Changes(set)),
            set if name.is_some() => Sandbox::named(caller, &set.name).map(Removable::Sandbox),
            set => Err(Error::new(format!(
                "this project's pending changes are those of the sandbox {}",
                set.name
            ))
            .with_remedy("name it to remove it, or drop only them with \"aio-run discard\"")),
        }
    };
    let names = names.iter().map(|name| Some(name.as_str())).chain(names.is_empty().then_some(None));
    for found in names.map(find).collect::<Result<Vec<_>>>()? {
        match found {
            Removable::Sandbox(sandbox) => sandbox.lock()?.remove(force),
            Removable::Snapshot(sandbox, tag) => sandbox.lock()?.shelf().remove(&tag),
            Removable::Changes(set) => inventory::remove(caller, &set, force),
        }?;
    }
    Ok(0)
}

pub fn prune(caller: &Caller, args: &PruneArgs) -> Result<u8> {
    let mut found = listings(caller)?;
    found.retain(|(_, listing)| {
        !listing.running && (!listing.project_exists || listing.has_leftovers() || !listing.has_content())
    });
    let shown: Vec<_> =
        found.iter().map(|(_, listing)| listing).filter(|listing| listing.has_content()).collect();
    if args.json {
        print_json(&shown)?;
    } else {
        for Listing { name, project, project_exists, ignored, bytes, .. } in &shown {
            let what = if *project_exists {
                format!("{} of", count(*ignored, "git-ignored file"))
            } else {
                "all changes of the missing".into()
            };
            print_line(format_args!("{name}: {what} {} ({})", escaped(project), byte_size(*bytes)))?;
        }
    }
    let must_ask = !shown.is_empty() && !args.yes && io::stdin().is_terminal();
    if args.dry_run || must_ask && !confirm()? {
        return Ok(0);
    }
    found.iter().try_for_each(|(set, listing)| inventory::prune(caller, set, listing))?;
    aio_sandbox::snapshot::collect(caller)?;
    if !args.json {
        print_line(if shown.is_empty() { "Nothing to prune." } else { "Dropped." })?;
    }
    Ok(0)
}

fn confirm() -> Result<bool> {
    eprint!("Drop these? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context(|| "cannot read the answer")?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

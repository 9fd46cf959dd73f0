//! `snapshot`, `restore` and `fork`.

use aio_profiles::WorkspaceMode;
use aio_sandbox::caller::Caller;
use aio_sandbox::named::{Origin, Sandbox};
use aio_sandbox::snapshot::{Snapshot, Tag};
use aio_sys::text::byte_size;
use aio_sys::{Error, Result};
use serde::Serialize;

use super::args::SnapshotArgs;
use super::{first_start, restart, say_mismatches};
use crate::output::{print, print_json, say};

#[derive(Serialize)]
struct Entry {
    tag: String,
    created: String,
    bytes: u64,
}

impl From<&Snapshot> for Entry {
    fn from(snapshot: &Snapshot) -> Self {
        let created = humantime::format_rfc3339_seconds(snapshot.created()).to_string();
        Self { tag: snapshot.tag().to_string(), created, bytes: snapshot.bytes() }
    }
}

pub fn snapshot(caller: &Caller, args: &SnapshotArgs) -> Result<u8> {
    let (name, tag) = name_and_tag(&args.name, args.tag.as_deref());
    let sandbox = Sandbox::find(caller, name)?;
    if let Some(tag) = tag.map(str::parse::<Tag>).transpose()? {
        let taken = Entry::from(&sandbox.lock()?.snapshot(&tag)?);
        return args.json.then(|| print_json(&taken)).transpose().map(|_| 0);
    }
    let entries: Vec<_> = sandbox.shelf().list()?.iter().map(Entry::from).collect();
    if args.json {
        return print_json(&entries).map(|()| 0);
    }
    let Some(width) = entries.iter().map(|entry| entry.tag.len().max(3)).max() else { return Ok(0) };
    print(|out| {
        writeln!(out, "{:width$}  {:20}  SIZE", "TAG", "TAKEN")?;
        entries.iter().try_for_each(|Entry { tag, created, bytes }| {
            writeln!(out, "{tag:width$}  {created:20}  {}", byte_size(*bytes))
        })
    })
    .map(|()| 0)
}

pub fn restore(caller: &Caller, name: &str, tag: Option<&str>) -> Result<u8> {
    let (name, Some(tag)) = name_and_tag(name, tag) else {
        return Err(
            Error::new("the tag is missing").with_remedy(format!("\"aio-run snapshot {name}\" lists them"))
        );
    };
    let sandbox = Sandbox::named(caller, name)?.lock()?;
    sandbox.restore(&tag.parse()?)?.then(|| restart(&sandbox)).transpose()?;
    if first_start(caller, &sandbox.settings()?)?.0.workspace == Some(WorkspaceMode::Write) {
        say("the project stays as it is, since --workspace write changes the host's own files");
    }
    Ok(0)
}

/// `NAME TAG` can be written as `NAME@TAG`.
fn name_and_tag<'a>(name: &'a str, tag: Option<&'a str>) -> (&'a str, Option<&'a str>) {
    name.split_once('@').filter(|_| tag.is_none()).map_or((name, tag), |(name, tag)| (name, Some(tag)))
}

pub fn fork(caller: &Caller, origin: &str, new_name: &str) -> Result<u8> {
    let (name, tag) = name_and_tag(origin, None);
    let (origin, fork) = (Sandbox::named(caller, name)?.lock()?, Sandbox::named(caller, new_name)?);
    if fork.exists() {
        return Err(
            Error::new(format!("the sandbox {new_name} already exists")).with_remedy("choose another name")
        );
    }
    let snapshot = match tag {
        Some(tag) => origin.shelf().get(&tag.parse()?)?,
        None => origin
            .snapshot_for_fork()
            .inspect(|taken| say(format_args!("took the snapshot {name}@{}", taken.tag())))?,
    };
    let fork = origin.fork(&snapshot, &fork)?;
    drop(origin);
    say_mismatches(new_name, &fork.start(Origin::New)?);
    Ok(0)
}

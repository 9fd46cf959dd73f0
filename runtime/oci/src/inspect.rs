//! `state`, `list` and `ps`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use aio_launch::account::Account;
use aio_sys::output::{print, print_json, print_json_line};
use aio_sys::text::escaped;
use aio_sys::{Context, Result, Root, fail};
use serde::Serialize;

use crate::args::Format;
use crate::container::{Container, Folder, Id, Status};
use crate::host::Host;
use crate::log;

const HEADINGS: [&str; 6] = ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    oci_version: &'static str,
    id: Id,
    pid: i32,
    status: Status,
    bundle: String,
    rootfs: String,
    created: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
    owner: String,
}

impl Summary {
    fn of(container: Container, owner: String) -> Result<Self> {
        let (status, first) = container.status()?;
        let Container { folder, record, .. } = container;
        Ok(Self {
            oci_version: crate::SPEC_VERSION,
            id: folder.id,
            pid: first.map_or(0, |first| first.pid.as_raw_pid()),
            status,
            bundle: record.bundle.to_string_lossy().into(),
            rootfs: record.rootfs.to_string_lossy().into(),
            created: record.created,
            annotations: record.annotations,
            owner,
        })
    }

    fn cells(&self) -> [String; 6] {
        let Self { id, pid, status, bundle, created, owner, .. } = self;
        let cells: [&dyn std::fmt::Display; 6] =
            [id, pid, status, &escaped(bundle), created, &escaped(owner)];
        cells.map(ToString::to_string)
    }
}

pub fn state(host: &Host, id: &Id) -> Result<()> {
    print_json(&Summary::of(Container::load(host, id)?, String::new())?)
}

pub fn list(host: &Host, format: Format, quiet: bool) -> Result<()> {
    let ids = match Container::ids(host) {
        Err(error) if error.kind() == ErrorKind::NotFound && !host.root_was_named => Vec::new(),
        ids => ids.context(|| format!("cannot list {}", escaped(&host.root)))?,
    };
    let mut owners = BTreeMap::new();
    let mut summarize = |id: &Id| {
        let Some(folder) = Folder::open(host, id, false)? else { return Ok(None) };
        let Some((record, first, is_created)) = folder.read()? else { return Ok(None) };
        let uid = folder.lock.metadata().map_or(0, |found| found.uid());
        let owner = owners.entry(uid).or_insert_with(|| user_name(uid)).clone();
        Summary::of(Container { folder, record, first, is_created }, owner).map(Some)
    };
    let summaries: Vec<_> = ids
        .iter()
        .filter_map(|id| summarize(id).inspect_err(|error| log::warn(&error.to_string())).ok()?)
        .collect();
    match format {
        _ if quiet => print(|out| summaries.iter().try_for_each(|summary| writeln!(out, "{}", summary.id))),
        // As in runc, no containers are `null`.
        Format::Json => print_json_line(&Some(&summaries).filter(|all| !all.is_empty())),
        Format::Table => print_table(
            &[HEADINGS.map(String::from)]
                .into_iter()
                .chain(summaries.iter().map(Summary::cells))
                .collect::<Vec<_>>(),
        ),
    }
}

fn user_name(uid: u32) -> String {
    let account = Root::open(Path::new("/")).ok().and_then(|root| Account::find(&root, uid));
    account
        .as_ref()
        .map_or_else(|| format!("#{uid}").into(), |account| account.name.to_string_lossy())
        .into_owned()
}

fn print_table(rows: &[[String; 6]]) -> Result<()> {
    let widths =
        [0, 1, 2, 3, 4].map(|at| rows.iter().map(|row| row[at].chars().count() + 3).fold(12, usize::max));
    print(|out| {
        rows.iter().try_for_each(|[cells @ .., last]| {
            cells.iter().zip(widths).try_for_each(|(cell, width)| write!(out, "{cell:width$}"))?;
            writeln!(out, "{last}")
        })
    })
}

pub fn ps(host: &Host, id: &Id, format: Format, options: &[OsString]) -> Result<()> {
    let mut pids = Container::load(host, id)?.record.groups.processes()?;
    pids.sort_unstable();
    if format == Format::Json {
        return print_json_line(&Some(&pids).filter(|all| !all.is_empty()));
    }
    let options: Cow<'_, _> = if options.is_empty() { vec!["-ef".into()].into() } else { options.into() };
    let output = Command::new("ps").args(options.iter()).output().context(|| "cannot run ps")?;
    if !output.status.success() {
        fail!("ps failed: {}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default());
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let Some(column) = text
        .lines()
        .next()
        .and_then(|headings| headings.split_whitespace().position(|heading| heading == "PID"))
    else {
        fail!("the output of ps has no PID column");
    };
    let is_inside = |line: &&str| {
        line.split_whitespace()
            .nth(column)
            .and_then(|pid| pid.parse().ok())
            .is_some_and(|pid| pids.binary_search(&pid).is_ok())
    };
    let mut lines = text.lines().take(1).chain(text.lines().skip(1).filter(is_inside));
    print(|out| lines.try_for_each(|line| writeln!(out, "{}", escaped(line))))
}

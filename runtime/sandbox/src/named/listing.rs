//! What `list` shows of a named sandbox.

use aio_sys::descendants::Table;
use aio_sys::{Context, Result};
use rustix::process::Pid;
use serde::Serialize;

use super::{Sandbox, Status};
use crate::caller::Caller;
use crate::identity::as_owner;
use crate::paths::read_small;
use crate::review::inventory::{Listing, bytes_in};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting,
    Running,
    Stopped,
}

#[derive(Serialize)]
pub struct Summary {
    /// Its pending changes.
    #[serde(flatten)]
    pub changes: Listing,
    pub state: State,
    /// The supervisor's. This and the next three are `None` unless it is running.
    pub pid: Option<i32>,
    pub uptime_seconds: Option<u64>,
    /// What its processes have in memory that no file backs.
    pub memory_bytes: Option<u64>,
    pub cpu_seconds: Option<f64>,
    /// All its layers, and what its snapshots have added.
    pub disk_bytes: u64,
    pub ports: Vec<String>,
    pub snapshots: Vec<String>,
}

impl Summary {
    pub fn of_all(caller: &Caller) -> Result<Vec<Self>> {
        let sandboxes = Sandbox::all(caller)?;
        let table =
            (!sandboxes.is_empty()).then(Table::scan).transpose().context(|| "cannot list the processes")?;
        let summarize = |(sandbox, table): (&Sandbox<'_>, _)| match Self::of(sandbox, table) {
            Err(_) if !sandbox.exists() => None,
            summary => Some(summary),
        };
        sandboxes.iter().zip(table.iter().cycle()).filter_map(summarize).collect()
    }

    fn of(sandbox: &Sandbox<'_>, table: &Table) -> Result<Self> {
        let is_running = sandbox.is_running()?;
        let status = sandbox.status().filter(|_| is_running);
        let mut changes = Listing::of(sandbox.caller, &sandbox.changes())?.unwrap_or_else(|| {
            let project = sandbox.settings().ok().and_then(|settings| settings.project.into_iter().next());
            let (project_exists, project) =
                (project.as_ref().is_none_or(|root| root.is_dir()), project.unwrap_or_default());
            Listing { name: sandbox.name.clone(), project, project_exists, ..Listing::default() }
        });
        changes.running = is_running;
        let uppers: Vec<_> = sandbox.layers()?.iter().map(|folder| folder.join("upper")).collect();
        let in_layers =
            as_owner(sandbox.caller, || bytes_in(uppers.clone()).context(|| sandbox.cannot("measure")))?;
        let snapshots = sandbox.shelf().list().unwrap_or_else(|error| {
            changes.error.get_or_insert(error.to_string());
            Vec::new()
        });
        let (memory_bytes, cpu_seconds) = status.as_ref().and_then(|status| usage(status, table)).unzip();
        Ok(Self {
            state: match (is_running, &status) {
                (false, _) => State::Stopped,
                (true, None) => State::Starting,
                (true, Some(_)) => State::Running,
            },
            pid: status.as_ref().map(|status| status.supervisor),
            uptime_seconds: status
                .as_ref()
                .map(|status| status.since.elapsed().unwrap_or_default().as_secs()),
            memory_bytes,
            cpu_seconds,
            disk_bytes: changes.bytes
                + in_layers
                + snapshots.iter().map(|snapshot| snapshot.bytes()).sum::<u64>(),
            ports: status.map(|status| status.ports).unwrap_or_default(),
            snapshots: snapshots.iter().map(|snapshot| snapshot.tag().to_string()).collect(),
            changes,
        })
    }
}

/// Bytes of memory and seconds of CPU time. Both need no cgroup.
fn usage(status: &Status, table: &Table) -> Option<(u64, f64)> {
    let init = table.get(Pid::from_raw(status.init)?)?;
    let processes = || [init].into_iter().chain(table.descendants(init.pid));
    let own_pages = |pid: Pid| {
        let text = String::from_utf8(read_small(format!("/proc/{pid}/statm"))).ok()?;
        let mut pages = text.split(' ').skip(1).map(|number| number.parse::<u64>().ok());
        pages.next()??.checked_sub(pages.next()??)
    };
    let pages: u64 = processes().filter_map(|process| own_pages(process.pid)).sum();
    let ticks: u64 = processes().map(|process| process.cpu_ticks).sum();
    Some((
        pages * rustix::param::page_size() as u64,
        ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
    ))
}

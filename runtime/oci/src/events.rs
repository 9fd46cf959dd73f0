//! `events`: a container's statistics and out-of-memory events, one JSON object a line.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use aio_launch::cgroup::{Group, Groups};
use aio_sys::output::print_json_line;
use aio_sys::{Context, Errno, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use serde::Serialize;

use crate::container::{Container, Id};
use crate::host::Host;
use crate::lifecycle::not_running;
use crate::stats::Stats;

const LONGEST_INTERVAL: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(clap::Args)]
pub struct Args {
    /// The time between statistics, such as 500ms or 1m30s
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_interval)]
    interval: Duration,
    /// Print the statistics once, and exit
    #[arg(long)]
    stats: bool,
    id: Id,
}

#[derive(Serialize)]
struct Event<'a> {
    r#type: &'static str,
    id: &'a Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Stats>,
}

/// Runs until the container stops, or until nobody reads the output.
pub fn run(host: &Host, args: &Args) -> Result<()> {
    let (container, id) = (Container::load(host, &args.id)?, &args.id);
    let (status, first) = container.status()?;
    let first = first.ok_or_else(|| not_running(id, status))?;
    let groups = &container.record.groups;
    groups.processes().context(|| format!("cannot measure container {id}"))?;
    let print_stats = || print_json_line(&Event { r#type: "stats", id, data: Some(Stats::read(&container)) });
    if args.stats {
        return print_stats();
    }
    let (mut watch, output) = (OomWatch::start(groups)?, std::io::stdout());
    let mut due = Instant::now() + args.interval;
    loop {
        let mut awaited =
            vec![PollFd::new(&first.pidfd, PollFlags::IN), PollFd::new(&output, PollFlags::empty())];
        awaited.extend(watch.as_ref().map(OomWatch::event));
        let left = Timespec::try_from(due.saturating_duration_since(Instant::now())).unwrap_or_default();
        match poll(&mut awaited, Some(&left)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno).context(|| "cannot wait for events"),
        }
        let is_over = awaited[..2].iter().any(|event| !event.revents().is_empty());
        // Also at the end, which may be the kernel's doing.
        if watch.as_mut().is_some_and(OomWatch::has_struck) {
            print_json_line(&Event { r#type: "oom", id, data: None })?;
        }
        if is_over {
            return Ok(());
        }
        if Instant::now() >= due {
            print_stats()?;
            due = Instant::now().max(due + args.interval);
        }
    }
}

enum OomWatch {
    V1 { counter: OwnedFd, control: PathBuf },
    V2 { events: File, kills: u64 },
}

impl OomWatch {
    /// `None` for a container without the memory controller.
    fn start(groups: &Groups) -> Result<Option<Self>> {
        let Some(hierarchy) = groups.hierarchy_of("memory") else { return Ok(None) };
        let path =
            hierarchy.folder.join(if hierarchy.is_v2 { "memory.events" } else { "memory.oom_control" });
        let cannot = || format!("cannot watch {}", path.display());
        let file = match File::open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.context(cannot)?,
        };
        if hierarchy.is_v2 {
            return Ok(Some(Self::V2 { kills: count_kills(&file), events: file }));
        }
        let counter = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).context(cannot)?;
        let request = format!("{} {}", counter.as_raw_fd(), file.as_raw_fd());
        Group::at(hierarchy.folder).write("cgroup.event_control", request).context(cannot)?;
        Ok(Some(Self::V1 { counter, control: path }))
    }

    fn event(&self) -> PollFd<'_> {
        match self {
            Self::V1 { counter, .. } => PollFd::from_borrowed_fd(counter.as_fd(), PollFlags::IN),
            Self::V2 { events, .. } => PollFd::from_borrowed_fd(events.as_fd(), PollFlags::PRI),
        }
    }

    /// Whether the container has run out of memory since the last call.
    fn has_struck(&mut self) -> bool {
        match self {
            Self::V1 { counter, control } => {
                let mut count = [0; 8];
                // The group's removal counts as one event too.
                rustix::io::read(counter, &mut count).is_ok()
                    && u64::from_ne_bytes(count) > u64::from(!control.exists())
            }
            Self::V2 { events, kills } => {
                let now = count_kills(events);
                std::mem::replace(kills, now) < now
            }
        }
    }
}

/// Reading through the watched descriptor arms it again.
fn count_kills(events: &File) -> u64 {
    let mut text = [0; 512];
    let length = rustix::io::pread(events, &mut text, 0).unwrap_or(0);
    let mut lines = str::from_utf8(&text[..length]).unwrap_or_default().lines();
    lines.find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("the interval must be greater than 0".into()),
        Ok(interval) => Ok(interval.min(LONGEST_INTERVAL)),
        Err(_) => Err("expected a duration such as 5s, 500ms or 1m30s".into()),
    }
}

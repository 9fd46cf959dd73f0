//! The sandboxes in `list`.

use std::io::{self, Write};

use aio_sandbox::named::{State, Summary};
use aio_sys::text::{byte_size, count, escaped};

const HEADINGS: [&str; 9] =
    ["NAME", "STATE", "UPTIME", "MEMORY", "CPU", "DISK", "PORTS", "CHANGES", "PROJECT"];

pub fn write(out: &mut dyn Write, sandboxes: &[Summary]) -> io::Result<()> {
    if sandboxes.is_empty() {
        return Ok(());
    }
    let rows: Vec<_> = [HEADINGS.map(String::from)].into_iter().chain(sandboxes.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [_; HEADINGS.len()] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())
    })
}

fn row(sandbox: &Summary) -> [String; HEADINGS.len()] {
    let changes = &sandbox.changes;
    let state = match sandbox.state {
        State::Starting => "starting",
        State::Running => "running",
        State::Stopped => "stopped",
    };
    let pending = match (&changes.error, changes.files, changes.conflicts) {
        _ if !changes.project_exists => "?".into(),
        (Some(_), ..) => "?".into(),
        (None, files, 0) => count(files, "file"),
        (None, files, conflicts) => format!("{}, {}", count(files, "file"), count(conflicts, "conflict")),
    };
    let remark = changes.error.clone().or((!changes.project_exists).then(|| "gone".into()));
    [
        Some(changes.name.clone()),
        Some(state.into()),
        sandbox.uptime_seconds.map(span),
        sandbox.memory_bytes.map(byte_size),
        sandbox.cpu_seconds.map(|seconds| format!("{seconds:.1}s")),
        Some(byte_size(sandbox.disk_bytes)),
        Some(sandbox.ports.join(",")),
        Some(pending),
        Some(
            escaped(&changes.project).to_string()
                + &remark.map(|text| format!(" ({text})")).unwrap_or_default(),
        ),
    ]
    .map(|cell| cell.filter(|text| !text.is_empty()).unwrap_or("-".into()))
}

/// In the two largest units.
fn span(seconds: u64) -> String {
    match (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m{}s", seconds % 60),
        (0, hours, minutes) => format!("{hours}h{minutes}m"),
        (days, hours, _) => format!("{days}d{hours}h"),
    }
}

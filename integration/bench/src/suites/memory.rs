//! The proportional set size (PSS) of aio-run's own processes while sandboxes run.

use std::fs;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::figure::Figure;
use crate::{fixtures, report};

const TARGET_KIB: f64 = 2048.0;
/// Its echo proves that the launch is over, and it ends when its input does.
const WORKLOAD: &str = "cat";

pub fn run(bench: &Bench) -> Result<()> {
    [(1, "Memory of one sandbox"), (20, "Of each of 20")]
        .into_iter()
        .try_for_each(|(count, name)| record(bench, name, measure(bench, count)?))
}

/// `kib` is `None` where the kernel does not show it to the caller.
pub fn record(bench: &Bench, name: &str, kib: Option<u64>) -> Result<()> {
    let Some(kib) = kib else {
        return report::paragraph("Only root can read the memory of a process that is not dumpable.");
    };
    bench.record(Figure::new(name, kib as f64, "KiB").at_most(TARGET_KIB));
    Ok(())
}

fn measure(bench: &Bench, count: usize) -> Result<Option<u64>> {
    // A project each, so that no sandbox contends for another's pending changes.
    let jobs = (0..count)
        .map(|copy| Ok(bench.aio_run(&fixtures::small_project(bench, copy)?).args(["--", WORKLOAD])))
        .collect::<Result<Vec<_>>>()?;
    let mut sandboxes = Vec::new();
    for job in &jobs {
        let mut sandbox = job.start()?;
        // A sandbox that failed has closed the pipe, and the next step reports why.
        let _ = sandbox.child.stdin.as_mut().map(|stdin| stdin.write_all(b"\n"));
        sandbox.await_output()?;
        sandboxes.push(sandbox);
    }
    // A supervisor gives memory back once it has been idle for a moment.
    std::thread::sleep(std::time::Duration::from_millis(200));
    let supervisors: Vec<u32> = sandboxes.iter().map(|sandbox| sandbox.child.id()).collect();
    let usage = bench.account.observe(|| usage(&supervisors))??;
    sandboxes.iter_mut().try_for_each(|sandbox| sandbox.finish())?;
    Ok(usage)
}

/// The mean KiB of a sandbox. Everything below a supervisor counts as aio-run's, except the workload.
fn usage(supervisors: &[u32]) -> Result<Option<u64>> {
    let processes = processes()?;
    let (mut helpers, mut workloads) = (Vec::new(), 0);
    let mut parents = supervisors.to_vec();
    while let Some(parent) = parents.pop() {
        for child in processes.iter().filter(|process| process.parent == parent) {
            if child.name == WORKLOAD {
                workloads += 1;
            } else {
                helpers.push(child.pid);
                parents.push(child.pid);
            }
        }
    }
    ensure!(workloads == supervisors.len(), "cannot follow each aio-run down to its command in /proc");
    let total: Option<u64> =
        supervisors.iter().chain(&helpers).map(|&pid| pss_kib(pid)).sum::<Result<_>>()?;
    Ok(total.map(|total| total / supervisors.len() as u64))
}

/// The PSS of all the processes below this one.
pub fn descendants_kib() -> Result<u64> {
    let processes = processes()?;
    let (mut parents, mut total) = (vec![std::process::id()], 0);
    while let Some(parent) = parents.pop() {
        for child in processes.iter().filter(|process| process.parent == parent) {
            total +=
                pss_kib(child.pid)?.with_context(|| format!("cannot read the memory of {}", child.name))?;
            parents.push(child.pid);
        }
    }
    Ok(total)
}

pub fn pss_kib(pid: u32) -> Result<Option<u64>> {
    let path = format!("/proc/{pid}/smaps_rollup");
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(None),
        other => other.with_context(|| format!("cannot read {path}"))?,
    };
    let kib =
        text.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok());
    kib.map(Some).with_context(|| format!("{path} gives no PSS"))
}

#[derive(Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    name: String,
    pub parent: u32,
}

pub fn processes() -> Result<Vec<Process>> {
    let stats =
        fs::read_dir("/proc")?.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    Ok(stats.filter_map(|stat| parse_stat(&stat)).collect())
}

fn parse_stat(stat: &str) -> Option<Process> {
    let (pid, rest) = stat.split_once(" (")?;
    let (name, fields) = rest.rsplit_once(") ")?;
    Some(Process {
        pid: pid.parse().ok()?,
        name: name.into(),
        parent: fields.split(' ').nth(1)?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_may_hold_brackets_and_spaces() {
        let expected = Process { pid: 12, name: "a) S 9 (b".into(), parent: 7 };
        assert_eq!(parse_stat("12 (a) S 9 (b) S 7 12 12 0"), Some(expected));
    }
}

//! Where the time of a launch goes, by the instants at which the kernel sees a few of its calls.

use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rustix::time::{ClockId, clock_gettime};

use super::runtime::driver::Runtime;
use super::runtime::host;
use crate::bench::Bench;
use crate::job::Job;
use crate::race::{Contender, race};
use crate::stats::Samples;
use crate::tools::{SYSTEM_PATH, system_program};
use crate::{fixtures, report};

const ROUNDS: usize = 300;

pub const PHASES: [&str; 6] =
    ["Start and plan", "Namespaces", "Mounts", "Confinement", "The command", "Clean-up"];
const CALLS: [&str; 5] = ["clone", "mount", "pivot_root", "execve", "exit_group"];

pub struct Launch {
    pub name: String,
    pub milliseconds: [f64; PHASES.len()],
}

/// Milliseconds of the monotonic clock, and the call.
type Event<'a> = (f64, &'a str);

pub fn run(bench: &Bench) -> Result<()> {
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let Ok(perf) = system_program("perf") else {
        return report::paragraph("The phases of a launch are left out: install perf.");
    };
    let image = fixtures::image(bench)?;
    let project = fixtures::small_project(bench, 0)?;
    // perf mounts tracefs where it is missing.
    host::isolated(|group| {
        let runtime = Runtime::new("aio", &bench.tools.aio_runtime, group, &image)?;
        // It keeps the parent cgroup, as an engine does. Otherwise each run would make and remove that too.
        let neighbour = runtime.bundle("neighbour", &["/bin/true"], None)?;
        let _created = neighbour.create()?;
        let mut jobs = vec![("The floor".into(), bench.floor(&bench.tools.floor, &image)?)];
        jobs.extend(bench.bubblewrap_jobs(&image)?.pop());
        jobs.extend([
            ("aio-run on an image".into(), bench.on_image(&image)),
            ("aio-run in a project".into(), bench.aio_run(&project).args(["--", "true"])),
            ("aio-runtime run".into(), runtime.bundle("short", &["/bin/true"], None)?.job(&["run"])),
        ]);
        trace(bench, &perf, &jobs)
    })
}

fn trace(bench: &Bench, perf: &Path, jobs: &[(String, Job)]) -> Result<()> {
    let perf = Job::new(perf).env("PATH", SYSTEM_PATH).directory(Path::new("/run"));
    // Events that each new process inherits would slow every clone, so it watches the whole machine.
    let events = CALLS.map(|call| format!("syscalls:sys_enter_{call}")).join(",");
    let record =
        perf.clone().args(["record", "--all-cpus", "--clockid=monotonic", "--no-buildid", "-e", &events]);
    // Without a file's name, it writes to a pipe on standard output.
    let record = record.args(["--output=calls", "--", "sh", "-c", "echo; cat"]);
    let mut recording = record.start()?;
    recording.await_output()?;

    let spans = Vec::from_iter(jobs.iter().map(|_| std::cell::RefCell::new(Vec::new())));
    let contenders = Vec::from_iter(jobs.iter().zip(&spans).map(|((name, job), spans)| {
        Contender::timed_by(name, move || {
            let elapsed = job.run()?;
            let now = clock_gettime(ClockId::Monotonic);
            let end = now.tv_sec as f64 * 1e3 + now.tv_nsec as f64 / 1e6;
            spans.borrow_mut().push((end - elapsed.as_secs_f64() * 1e3, end));
            Ok(elapsed)
        })
    }));
    race(&contenders, bench.rounds_or(ROUNDS))?;
    recording.finish()?;

    let script = perf.args(["script", "--input=calls", "--ns", "--fields=time,event"]).output()?;
    let events = Vec::from_iter(script.lines().filter_map(parse));
    for ((name, _), spans) in jobs.iter().zip(&spans) {
        let splits = Vec::from_iter(spans.borrow().iter().filter_map(|span| split(&events, *span)));
        splits.first().with_context(|| format!("perf saw no whole launch of {name}"))?;
        let median = |at: usize| Samples::from_iter(splits.iter().map(|phases| phases[at])).median();
        let launch = Launch { name: name.clone(), milliseconds: std::array::from_fn(median) };
        eprintln!("aio-bench: {name}: {:.2?} ms", launch.milliseconds);
        bench.report.launches.lock().expect("no suite has panicked").push(launch);
    }
    Ok(())
}

fn parse(line: &str) -> Option<Event<'_>> {
    let (seconds, event) = line.trim().split_once(':')?;
    Some((seconds.parse::<f64>().ok()? * 1e3, event.split_once("sys_enter_")?.1.trim_end_matches(':')))
}

/// The phases end at the first `clone`, the first `mount`, the last `pivot_root`, the last `execve` and the exit
/// after that. Threads use `clone3`, and the spawn comes before the first `execve`.
fn split(events: &[Event], (start, end): (f64, f64)) -> Option<[f64; PHASES.len()]> {
    let [from, to] = [start, end].map(|bound| events.partition_point(|(time, _)| *time < bound));
    let times = |call| events[from..to].iter().filter(move |event| event.1 == call).map(|event| event.0);
    let command = times("execve").next_back()?;
    let bounds = [
        start,
        times("clone").find(|time| Some(*time) > times("execve").next())?,
        times("mount").next()?,
        times("pivot_root").next_back()?,
        command,
        times("exit_group").find(|time| *time > command)?,
        end,
    ];
    bounds.is_sorted().then(|| std::array::from_fn(|at| bounds[at + 1] - bounds[at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_split_at_its_own_calls() {
        let calls = "mount execve clone mount mount pivot_root pivot_root clone execve exit_group exit_group";
        let lines = Vec::from_iter(
            calls
                .split(' ')
                .zip(0..)
                .map(|(call, time)| format!("  {time}.000: syscalls:sys_enter_{call}: ")),
        );
        let events = Vec::from_iter(lines.iter().filter_map(|line| parse(line)));
        assert_eq!(split(&events, (500.0, 12e3)), Some([1500.0, 1e3, 3e3, 2e3, 1e3, 3e3]));
        assert_eq!(split(&events, (500.0, 8500.0)), None);
    }
}

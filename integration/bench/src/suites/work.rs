//! What a sandbox adds to real work: computing, building and scanning a large project.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::bench::Bench;
use crate::figure::Figure;
use crate::fixtures;
use crate::race::{Contender, race};
use crate::tools::system_program;

const CPU_TARGET: f64 = 1.02;
/// A launch of 5 ms is then a quarter of the margin that the target allows.
const CPU_JOB_LENGTH: Duration = Duration::from_secs(1);

struct Task {
    name: String,
    native: Contender<'static>,
    sandboxed: Contender<'static>,
    rounds: usize,
    target: Option<f64>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let tasks = [compute(bench)?, build(bench)?, git_status(bench)?];
    tasks.into_iter().try_for_each(|task| measure(bench, task))
}

fn compute(bench: &Bench) -> Result<Task> {
    const TRIAL_STEPS: u64 = 100_000_000;
    let project = fixtures::spin_project(bench)?;
    let spin = project.join("spin");
    let trial = bench.account.job(&spin, &project).args([TRIAL_STEPS.to_string()]).run()?;
    let steps = (TRIAL_STEPS as f64 * CPU_JOB_LENGTH.div_duration_f64(trial)) as u64;
    let (native, sandboxed) = both_ways(bench, &project, &spin, &[&steps.to_string()]);
    Ok(Task { name: "CPU-bound".into(), native, sandboxed, rounds: 15, target: Some(CPU_TARGET) })
}

fn build(bench: &Bench) -> Result<Task> {
    let (project, make) = (fixtures::c_project(bench)?, system_program("make")?);
    let jobs = format!("-j{}", thread::available_parallelism()?);
    let (native, sandboxed) = both_ways(bench, &project, &make, &[&jobs]);
    Ok(Task {
        name: format!("`make {jobs}`, {} C files", fixtures::C_FILES),
        native: native.undone_by(bench.account.job(make, &project).args(["clean"])),
        sandboxed: sandboxed.undone_by(bench.aio_run(&project).args(["discard"])),
        rounds: 6,
        target: None,
    })
}

fn git_status(bench: &Bench) -> Result<Task> {
    let project = fixtures::large_project(bench)?;
    let (native, sandboxed) = both_ways(bench, &project, &system_program("git")?, &["status"]);
    // git may rewrite its index, which would be a pending change in every later launch.
    let sandboxed = sandboxed.undone_by(bench.aio_run(&project).args(["discard"]));
    Ok(Task { name: "`git status`, 100,000 files".into(), native, sandboxed, rounds: 9, target: None })
}

fn both_ways(
    bench: &Bench,
    project: &Path,
    program: &Path,
    args: &[&str],
) -> (Contender<'static>, Contender<'static>) {
    let native = bench.account.job(program, project).args(args);
    let sandboxed = bench.aio_run(project).args(["--"]).args([program]).args(args);
    (Contender::new("native", native), Contender::new("sandbox", sandboxed))
}

/// The ratio is the median of each round's own.
fn measure(bench: &Bench, task: Task) -> Result<()> {
    let timings = race(&[task.native, task.sandboxed], bench.rounds_or(task.rounds))?;
    let peer = Some(("native".into(), timings[1].samples.relative_to(&timings[0].samples).median()));
    bench.record(Figure { peer, ..Figure::of(&timings[1]) }.named(task.name).at_most(task.target));
    Ok(())
}
